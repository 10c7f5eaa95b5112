//! The values of a pool that it cannot free or find by itself. Most pools have none.

use std::alloc::Layout;
use std::cell::UnsafeCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::{BuildHasherDefault, Hasher};
use std::ptr::NonNull;

use spawnpool::__private::{uncharged, with_outer_lock};

/// Every chunk starts at a multiple of this.
const CHUNK_STEP: usize = 8;
/// The addresses that one word of bits stands for.
const STRETCH: usize = CHUNK_STEP * u64::BITS as usize;

#[derive(Default)]
pub(crate) struct AddressHasher(u64);

impl Hasher for AddressHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_usize(byte.into()));
    }

    fn write_usize(&mut self, address: usize) {
        self.0 = (self.0 ^ address as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    }

    fn finish(&self) -> u64 {
        self.0 ^ self.0 >> 32
    }
}

type ByAddress<K, V> = HashMap<K, V, BuildHasherDefault<AddressHasher>>;

#[derive(Default)]
pub(crate) struct Values {
    /// Those in the fallback, or all of a recorded pool.
    layouts: ByAddress<NonNull<u8>, Layout>,
    /// Kept from the first search for an address within one of those.
    anchors: Option<Anchors>,
    /// The pool's own chunks that a share has, as a bit for each in a word for each stretch of addresses.
    chunks: ByAddress<usize, u64>,
}

/// Finds a value from an address within it. A value of 2^n bytes or more, but under twice that, holds a multiple
/// of 2^n. The first is its *anchor*, so each n leaves three places to look.
#[derive(Default)]
struct Anchors {
    starts: ByAddress<usize, NonNull<u8>>,
    /// A bit for each n that there has been.
    steps: usize,
}

fn step_and_anchor(memory: NonNull<u8>, layout: Layout) -> (usize, usize) {
    let step = 1 << layout.size().ilog2();
    (step, memory.addr().get().next_multiple_of(step))
}

impl Anchors {
    /// `None` if there is no memory.
    fn with(mut self, memory: NonNull<u8>, layout: Layout) -> Option<Self> {
        let (step, anchor) = step_and_anchor(memory, layout);
        self.starts.try_reserve(1).ok()?;
        self.starts.insert(anchor, memory);
        self.steps |= step;
        Some(self)
    }

    /// The values that `address` may be in.
    fn near(&self, address: usize) -> impl Iterator<Item = NonNull<u8>> {
        let steps = (0..usize::BITS).map(|n| 1 << n).filter(|step| self.steps & step != 0);
        let anchors = steps.flat_map(move |step: usize| {
            let below = address - address % step;
            [below, below.wrapping_add(step), below.wrapping_sub(step)]
        });
        anchors.filter_map(|anchor| self.starts.get(&anchor).copied())
    }
}

fn stretch_and_bit(chunk: NonNull<u8>) -> (usize, u64) {
    let address = chunk.addr().get();
    (address / STRETCH, 1 << (address % STRETCH / CHUNK_STEP))
}

impl Values {
    /// Makes sure that the next `add_layout` succeeds. Returns false if there is no memory, here and below.
    pub(crate) fn make_space(&mut self) -> bool {
        self.layouts.len() < self.layouts.capacity()
            || uncharged(|| self.layouts.try_reserve(1).is_ok())
    }

    pub(crate) fn add_layout(&mut self, memory: NonNull<u8>, layout: Layout) -> bool {
        if !self.make_space() {
            return false;
        }
        self.layouts.insert(memory, layout);
        if let Some(anchors) = self.anchors.take() {
            self.anchors = anchors.with(memory, layout);
        }
        true
    }

    pub(crate) fn layout_of(&self, memory: NonNull<u8>) -> Option<Layout> {
        self.layouts.get(&memory).copied()
    }

    pub(crate) fn remove_layout(&mut self, memory: NonNull<u8>) -> Option<Layout> {
        let layout = self.layouts.remove(&memory)?;
        if let Some(anchors) = &mut self.anchors {
            anchors.starts.remove(&step_and_anchor(memory, layout).1);
        }
        Some(layout)
    }

    /// It does nothing for a value that has no layout here.
    pub(crate) fn change_layout(&mut self, memory: NonNull<u8>, new: Layout) {
        let Some(layout) = self.layouts.get_mut(&memory) else { return };
        let old = std::mem::replace(layout, new);
        if let Some(mut anchors) = self.anchors.take() {
            anchors.starts.remove(&step_and_anchor(memory, old).1);
            self.anchors = anchors.with(memory, new);
        }
    }

    pub(crate) fn layouts(&self) -> impl Iterator<Item = (NonNull<u8>, Layout)> {
        self.layouts.iter().map(|(&memory, &layout)| (memory, layout))
    }

    pub(crate) fn add_chunk(&mut self, chunk: NonNull<u8>) -> bool {
        let (stretch, bit) = stretch_and_bit(chunk);
        self.chunks.try_reserve(1).map(|()| *self.chunks.entry(stretch).or_default() |= bit).is_ok()
    }

    /// Returns whether it was there.
    pub(crate) fn remove_chunk(&mut self, chunk: NonNull<u8>) -> bool {
        let (stretch, bit) = stretch_and_bit(chunk);
        if !self.has_chunk(chunk) {
            return false;
        }
        if let Entry::Occupied(mut bits) = self.chunks.entry(stretch) {
            *bits.get_mut() &= !bit;
            if *bits.get() == 0 {
                bits.remove();
            }
        }
        true
    }

    pub(crate) fn has_chunk(&self, chunk: NonNull<u8>) -> bool {
        let (stretch, bit) = stretch_and_bit(chunk);
        self.chunks.get(&stretch).is_some_and(|bits| bits & bit != 0)
    }

    pub(crate) fn chunks(&self) -> impl Iterator<Item = NonNull<u8>> {
        self.chunks.iter().flat_map(|(&stretch, &bits)| {
            let steps = (0..u64::BITS as usize).filter(move |step| bits >> step & 1 != 0);
            let address = move |step| stretch * STRETCH + step * CHUNK_STEP;
            steps.filter_map(move |step| {
                NonNull::new(std::ptr::with_exposed_provenance_mut(address(step)))
            })
        })
    }

    /// The value with a layout that `address` is in. It searches them all only if there is no memory for anchors.
    pub(crate) fn around(&mut self, address: NonNull<u8>) -> Option<NonNull<u8>> {
        if self.layouts.contains_key(&address) {
            return Some(address);
        } else if self.anchors.is_none() && !self.layouts.is_empty() {
            let add = |anchors: Anchors, (memory, layout)| anchors.with(memory, layout);
            let anchors = self.layouts().try_fold(Anchors::default(), add);
            self.anchors = anchors;
        }
        let address = address.addr().get();
        let has_it = |start: &NonNull<u8>| {
            self.layout_of(*start)
                .is_some_and(|layout| address.wrapping_sub(start.addr().get()) < layout.size())
        };
        match &self.anchors {
            Some(anchors) => anchors.near(address).find(has_it),
            None => self.layouts.keys().copied().find(has_it),
        }
    }
}

pub(crate) struct Listed {
    is_shared: bool,
    values: UnsafeCell<Values>,
}

impl Listed {
    pub(crate) fn new(is_shared: bool) -> Self {
        Self { is_shared, values: UnsafeCell::default() }
    }

    /// `work` must not use the pool.
    pub(crate) fn with<R>(&self, work: impl FnOnce(&mut Values) -> R) -> R {
        // SAFETY: we hold its lock, or the header lets only one thread at a time use this pool.
        let work = || work(unsafe { &mut *self.values.get() });
        if self.is_shared { with_outer_lock(std::ptr::from_ref(self).addr(), work) } else { work() }
    }
}

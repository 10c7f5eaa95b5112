//! The values of a pool that it cannot free or find by itself. Most pools have none.

use std::alloc::Layout;
use std::cell::UnsafeCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::{BuildHasherDefault, Hasher};
use std::ptr::NonNull;

use spawnpool::__private::with_outer_lock;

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
    pub(crate) layouts: ByAddress<NonNull<u8>, Layout>,
    /// The pool's own chunks that a share has, as a bit for each in a word for each stretch of addresses.
    chunks: ByAddress<usize, u64>,
}

fn stretch_and_bit(chunk: NonNull<u8>) -> (usize, u64) {
    let address = chunk.addr().get();
    (address / STRETCH, 1 << (address % STRETCH / CHUNK_STEP))
}

impl Values {
    /// Returns false if there is no memory, here and below.
    pub(crate) fn add_layout(&mut self, memory: NonNull<u8>, layout: Layout) -> bool {
        self.layouts.try_reserve(1).map(|()| self.layouts.insert(memory, layout)).is_ok()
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

    /// The value with a layout that `address` is in. It searches unless that is its start.
    pub(crate) fn around(&self, address: NonNull<u8>) -> Option<NonNull<u8>> {
        let has_it = |(start, layout): &(&NonNull<u8>, &Layout)| {
            address.addr().get().wrapping_sub(start.addr().get()) < layout.size()
        };
        let found =
            self.layouts.get_key_value(&address).or_else(|| self.layouts.iter().find(has_it));
        found.map(|(&start, _)| start)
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

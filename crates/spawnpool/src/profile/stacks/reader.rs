//! The one reader of the queue. It matches frees to their samples, for the file and for `sites()`.
//!
//! A game's thread reads the queue itself only while there is no writer's thread, and then only tries the reader's
//! lock.

use alloc::vec::Vec;
use core::hash::{BuildHasherDefault, Hasher};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::collections::HashMap;

use super::encoder::Encoder;
use super::events::{self, Allocation, Call, Event, Moment, StackChange, ThreadName};
use super::mappings::{Maker, Mappings};
use super::modules::Loaded;
use super::sites::{self, SiteTotals};
use super::{channel, rate};
use crate::budget::uncharged;
use crate::heap::SparsePages;
use crate::stats::OwnerKind;
use crate::sys::stack::mix;
use crate::sys::sync::Mutex;

const NEAR_BITS: u32 = 6;
/// The most thread names that are recorded. A thread with any further name is recorded as unnamed.
const MAX_THREAD_NAMES: usize = 1000;
/// The most pins in one search. If there are more, every nth is written and stands for those between.
const MAX_PINS: usize = 4000;

static READER: Mutex<Option<Reader>> = Mutex::new(None);
static HAS_SITES: AtomicBool = AtomicBool::new(false);

/// A hasher that gives nearby places to keys that differ only in their low `NEAR_BITS`, since such keys are often used
/// together.
#[derive(Default)]
pub(super) struct KeyHasher(u64);

impl Hasher for KeyHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.0 = mix(self.0, byte.into()));
    }

    #[inline]
    fn write_u64(&mut self, key: u64) {
        self.0 = key;
    }

    /// `HashMap` takes the bucket from the hash's low bits, and tells nearby entries apart by its high bits.
    #[inline]
    fn finish(&self) -> u64 {
        let place = (mix(0, self.0 >> NEAR_BITS) >> 32) + self.0 % (1 << NEAR_BITS);
        place | mix(0, self.0) >> 56 << 56
    }
}

pub(super) type Map<V> = HashMap<u64, V, BuildHasherDefault<KeyHasher>>;

/// The last stack of one sender, from its outermost call.
#[derive(Default)]
pub(super) struct SenderStack {
    pub(super) calls: Vec<Call>,
    /// `hashes[i]` is the hash of `calls[..=i]`.
    pub(super) hashes: Vec<u64>,
    /// One more than the index of the sender's name in `Reader::thread_names`, or 0 if it has none.
    pub(super) thread: u64,
}

impl SenderStack {
    #[inline]
    fn apply(&mut self, StackChange { kept, new, .. }: StackChange<'_>) {
        self.calls.truncate(kept);
        self.calls.extend(new.iter().rev());
        self.hashes.truncate(kept);
        let mut hash = self.hashes.last().copied().unwrap_or(1);
        self.hashes.extend(new.iter().rev().map(|&call| (hash = mix(hash, call), hash).1));
    }
}

#[derive(Default)]
pub(super) struct Reader {
    stacks: Vec<SenderStack>,
    words: Vec<u64>,
    /// How many samples have been read, which is also the next sample's number.
    samples: u64,
    /// The numbers of the live samples, by `full_key`. An arena's are in `in_arenas`, where all with one key end
    /// together.
    live: Map<u64>,
    in_arenas: Map<Vec<u64>>,
    pub(super) modules: Vec<Loaded>,
    pub(super) thread_names: Vec<ThreadName>,
    pub(super) mappings: Mappings,
    /// The encoder, which exists only while the run is recorded.
    pub(super) encoder: Option<Encoder>,
    pub(super) sites: SiteTotals,
}

/// Combines a key with its source, because a pool's first chunk can have the same address as the heap block that holds
/// it.
fn full_key(key: usize, source: OwnerKind) -> u64 {
    (key as u64 ^ (source as u64) << 62).rotate_right(4)
}

#[inline]
fn stack_of(stacks: &mut Vec<SenderStack>, sender: u16) -> &mut SenderStack {
    stacks.resize_with(stacks.len().max(usize::from(sender) + 1), SenderStack::default);
    &mut stacks[usize::from(sender)]
}

impl Reader {
    fn read(&mut self) {
        let mut words = core::mem::take(&mut self.words);
        events::read(&mut words, |event| match event {
            Event::Allocation(moment, allocation, weight, change) => {
                self.add(moment, &allocation, weight, change);
            }
            Event::Free(moment, key, OwnerKind::Arena) => {
                for sample in self.in_arenas.remove(&(key as u64)).unwrap_or_default() {
                    self.end(moment, sample, (key, OwnerKind::Arena));
                }
            }
            Event::Free(moment, key, source) => {
                if let Some(sample) = self.live.remove(&full_key(key, source)) {
                    self.end(moment, sample, (key, source));
                }
            }
            Event::Module(module) => self.modules.push(module),
            Event::Peak => self.encoder.iter_mut().for_each(Encoder::add_peak),
            Event::Mark(count) => {
                if let Some(encoder) = &mut self.encoder {
                    self.mappings.measure_new();
                    self.mappings.write_changes(encoder);
                    encoder.add_mark(count);
                }
            }
            Event::Thread(sender, name) => self.name_thread(sender, name),
            Event::Mapped(addresses, is_stack, change) => {
                let stack = stack_of(&mut self.stacks, change.sender);
                stack.apply(change);
                if let Some(encoder) = &mut self.encoder {
                    let maker =
                        Maker { node: encoder.node_of(stack), thread: stack.thread, is_stack };
                    self.mappings.add(addresses, maker);
                }
            }
            Event::Unmapped(addresses) => self.mappings.remove(addresses),
        });
        self.words = words;
    }

    fn name_thread(&mut self, sender: u16, name: ThreadName) {
        let known = self.thread_names.iter().position(|known| *known == name);
        let at = known.unwrap_or(self.thread_names.len());
        self.thread_names.extend((known.is_none() && at < MAX_THREAD_NAMES).then_some(name));
        stack_of(&mut self.stacks, sender).thread =
            if at < MAX_THREAD_NAMES { at as u64 + 1 } else { 0 };
    }

    /// Writes which live samples of the heap are in these pages.
    pub(super) fn add_pins(&mut self, pages: &SparsePages) {
        let pin = |(&key, &sample): (&u64, &u64)| {
            // For a source other than the heap, the key has high bits that no address has, so it matches no page.
            Some((self.samples - sample, pages.pinned_by(key.rotate_left(4).try_into().ok()?)?))
        };
        let step = self.live.iter().filter_map(pin).count().div_ceil(MAX_PINS).max(1);
        let pins = self.live.iter().filter_map(pin).step_by(step);
        if let Some(encoder) = &mut self.encoder {
            encoder.add_pins(pins, step);
        }
    }

    /// Estimates the bytes that the reader's tables take.
    pub(super) fn own_bytes(&self) -> usize {
        let encoder = self.encoder.as_ref().map_or(0, Encoder::own_bytes);
        20 * self.live.capacity() + self.mappings.bytes() + encoder
    }

    #[inline]
    fn add(
        &mut self,
        moment: Moment,
        allocation: &Allocation,
        weight: f32,
        change: StackChange<'_>,
    ) {
        let (sample, &Allocation { key, source, .. }) = (self.samples, allocation);
        if source == OwnerKind::Arena {
            self.in_arenas.entry(key as u64).or_default().push(sample);
        } else if let Some(missed) = self.live.insert(full_key(key, source), sample) {
            self.end(moment, missed, (key, source));
        }
        self.samples += 1;
        let stack = stack_of(&mut self.stacks, change.sender);
        stack.apply(change);
        self.encoder.iter_mut().for_each(|encoder| encoder.add(moment, allocation, weight, stack));
        if sites::are_wanted() && rate::has_interval() {
            HAS_SITES.store(true, Relaxed);
            self.sites.add(sample, allocation, weight, &stack.calls);
        }
    }

    #[inline]
    fn end(&mut self, moment: Moment, sample: u64, (key, source): (usize, OwnerKind)) {
        events::count_in_filter(key, source, -1);
        self.encoder.iter_mut().for_each(|encoder| encoder.add_free(moment, self.samples - sample));
        self.sites.end(sample);
    }
}

/// Locks the reader, has it read all that is queued, and then runs `work` on it.
pub(super) fn with_reader<R>(work: impl FnOnce(&mut Reader) -> R) -> R {
    uncharged(|| {
        let mut reader = READER.lock();
        let reader = reader.get_or_insert_default();
        reader.read();
        work(reader)
    })
}

pub(super) fn read_unless_busy() {
    uncharged(|| READER.try_lock().map(|mut reader| reader.get_or_insert_default().read()));
}

/// Whether `sites()` needs to learn of frees, also once sampling has stopped.
pub(super) fn has_sites() -> bool {
    sites::are_wanted() && HAS_SITES.load(Relaxed) && !crate::profile::state::is_fork_child()
}

/// Starts the samples of a new recording.
pub(in crate::profile) fn restart() {
    with_reader(|reader| reader.encoder = Some(Encoder::new(Moment::now())));
    events::forget_marks();
    channel::forget_losses();
    rate::advance_age(100);
}

#[cfg(feature = "__unsized")]
pub(in crate::profile) fn is_busy() -> bool {
    READER.lock_soon().is_none()
}

/// Starts a fresh reader in the child of a `fork`, or returns `None` if the lock is held. The old reader is leaked,
/// since freeing it would copy the parent's pages.
#[cfg(feature = "__unsized")]
pub(in crate::profile) fn forget_parent() -> Option<()> {
    let mut reader = READER.try_lock()?;
    let modules = reader.as_mut().map(|reader| core::mem::take(&mut reader.modules));
    core::mem::forget(
        reader.replace(Reader { modules: modules.unwrap_or_default(), ..Reader::default() }),
    );
    channel::forget_parent();
    super::modules::forget_all();
    Some(())
}

pub(super) fn set_frozen(is_frozen: bool) {
    READER.set_frozen(is_frozen);
}

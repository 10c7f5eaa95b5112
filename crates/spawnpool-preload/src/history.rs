//! With checks: where each block was allocated and freed, to say at a fault.
//!
//! An address keeps its entry until it is used again, so there are no more of them than of addresses.
//! Such a block has no space for a tag, so the entry has that too.

use std::cell::{Cell, UnsafeCell};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ptr::NonNull;

use spawnpool::__private::{
    Explainer, HAS_CHECKS, MallocTracker, explain_faults, name_calls, process_name, with_outer_lock,
};

const SHARD_COUNT: usize = 16;
const SHOWN_CALLS: usize = 16;
/// Only this many of the innermost calls are kept, so that stacks repeat.
const KEPT_CALLS: usize = 32;

type Stack = &'static [u64];

#[derive(Clone, Copy, Default)]
struct Entry {
    allocated: Stack,
    freed: Option<Stack>,
    tag: u8,
}

struct Shard {
    blocks: BTreeMap<usize, Entry>,
    stacks: BTreeSet<Stack>,
}

struct Shards([UnsafeCell<Shard>; SHARD_COUNT]);

// SAFETY: each is used under the lock of its index.
unsafe impl Sync for Shards {}

static SHARDS: Shards = Shards(
    [const { UnsafeCell::new(Shard { blocks: BTreeMap::new(), stacks: BTreeSet::new() }) }; _],
);

thread_local! {
    /// A signal handler that has interrupted this must not wait for the lock.
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

fn with_shard<R>(memory: NonNull<u8>, work: impl FnOnce(&mut Shard, usize) -> R) -> Option<R> {
    let address = memory.addr().get();
    let index = (address >> 16) % SHARD_COUNT;
    (!IS_INSIDE.replace(true)).then(|| {
        // SAFETY: we hold its lock.
        let result =
            with_outer_lock(index, || work(unsafe { &mut *SHARDS.0[index].get() }, address));
        IS_INSIDE.set(false);
        result
    })
}

impl Shard {
    fn keep(&mut self, calls: &[u64]) -> Stack {
        let calls = &calls[..calls.len().min(KEPT_CALLS)];
        self.stacks.get(calls).copied().unwrap_or_else(|| {
            let kept = &*calls.to_vec().leak();
            self.stacks.insert(kept);
            kept
        })
    }
}

pub(crate) fn note_allocated(tracker: MallocTracker<'_>, memory: NonNull<u8>, tag: u8) {
    tracker.with_calls(|calls| {
        with_shard(memory, |shard, address| {
            let allocated = shard.keep(calls);
            shard.blocks.insert(address, Entry { allocated, freed: None, tag });
        })
    });
}

/// Gives the block's tag, once. The block has passed its checks.
pub(crate) fn note_freed(tracker: MallocTracker<'_>, memory: NonNull<u8>) -> u8 {
    let note = |calls: &[u64]| {
        with_shard(memory, |shard, address| {
            let (freed, entry) = (shard.keep(calls), shard.blocks.get_mut(&address)?);
            entry.freed = Some(freed);
            Some(std::mem::take(&mut entry.tag))
        })
    };
    tracker.with_calls(note).flatten().unwrap_or(0)
}

/// For the constructor.
pub(crate) fn start() {
    static EXPLAINER: Explainer = explain;
    if HAS_CHECKS {
        explain_faults(&EXPLAINER);
    }
}

fn explain(memory: Option<NonNull<u8>>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    write!(f, "; process {} ({})", std::process::id(), process_name().escape_debug())?;
    let Some(memory) = memory else { return Ok(()) };
    let entry = with_shard(memory, |shard, address| shard.blocks.get(&address).copied());
    let Entry { allocated, freed, .. } = entry.flatten().unwrap_or_default();
    let now = MallocTracker::with(|tracker| tracker.with_calls(<[u64]>::to_vec));
    let stacks = name_calls([&now, allocated, freed.unwrap_or_default()], SHOWN_CALLS);
    for (title, calls) in ["found", "allocated", "freed"].into_iter().zip(stacks) {
        if !calls.is_empty() {
            write!(f, "\n  {title} in")?;
        }
        calls
            .iter()
            .try_for_each(|call| write!(f, "\n    {}", call.replace(char::is_control, " ")))?;
    }
    Ok(())
}

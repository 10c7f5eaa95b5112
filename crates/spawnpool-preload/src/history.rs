//! With checks: where each block was allocated and freed, to say at a fault.
//!
//! An address keeps its entry until it is used again, so there are no more of them than of addresses.
//! Such a block has no room for a tag, so the entry has that too.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ptr::NonNull;
use std::sync::{Mutex, MutexGuard, PoisonError};

use spawnpool::__private::{
    Explainer, HAS_CHECKS, MallocTracker, explain_faults, name_calls, process_name,
};

use crate::thread::with_state;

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

static SHARDS: [Mutex<Shard>; SHARD_COUNT] =
    [const { Mutex::new(Shard { blocks: BTreeMap::new(), stacks: BTreeSet::new() }) }; _];

thread_local! {
    /// A signal handler that has interrupted this must not wait for the lock.
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
    /// Across a `fork`. It has no destructor, since registering one would allocate.
    static HELD: Cell<Option<&'static mut Vec<MutexGuard<'static, Shard>>>> = const { Cell::new(None) };
}

fn lock(shard: &Mutex<Shard>) -> MutexGuard<'_, Shard> {
    shard.lock().unwrap_or_else(PoisonError::into_inner)
}

fn with_shard<R>(memory: NonNull<u8>, work: impl FnOnce(&mut Shard, usize) -> R) -> Option<R> {
    let address = memory.addr().get();
    (!IS_INSIDE.replace(true)).then(|| {
        let result = work(&mut lock(&SHARDS[(address >> 16) % SHARD_COUNT]), address);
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

pub(crate) fn note_allocated(tracker: &MallocTracker, memory: NonNull<u8>, tag: u8) {
    tracker.with_calls(|calls| {
        with_shard(memory, |shard, address| {
            let allocated = shard.keep(calls);
            shard.blocks.insert(address, Entry { allocated, freed: None, tag });
        })
    });
}

/// Gives the block's tag, once. The block has passed its checks.
pub(crate) fn note_freed(tracker: &MallocTracker, memory: NonNull<u8>) -> u8 {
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
    extern "C" fn prepare() {
        if !IS_INSIDE.replace(true) {
            let held = HELD.take().unwrap_or_else(|| Box::leak(Box::default()));
            held.extend(SHARDS.iter().map(lock));
            HELD.set(Some(held));
        }
    }
    extern "C" fn resume() {
        let mut held = HELD.take();
        if let Some(held) = held.as_mut().filter(|held| !held.is_empty()) {
            held.clear();
            IS_INSIDE.set(false);
        }
        HELD.set(held);
    }
    if HAS_CHECKS {
        explain_faults(&EXPLAINER);
        // SAFETY: they are plain functions.
        unsafe { libc::pthread_atfork(Some(prepare), Some(resume), Some(resume)) };
    }
}

fn explain(memory: Option<NonNull<u8>>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    write!(f, "; process {} ({})", std::process::id(), process_name().escape_debug())?;
    let Some(memory) = memory else { return Ok(()) };
    let entry = with_shard(memory, |shard, address| shard.blocks.get(&address).copied());
    let Entry { allocated, freed, .. } = entry.flatten().unwrap_or_default();
    let now = with_state(|state| state.any_tracker().with_calls(<[u64]>::to_vec));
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

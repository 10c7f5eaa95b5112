//! One thread's sampling, from the choice of a call to its event in the queue.

use core::cell::Cell;
use core::sync::atomic::{AtomicBool, AtomicU16, Ordering::Relaxed};

use super::chance::{Chance, Kinds, Recent};
use super::events::{self, Allocation, Call, StackChange, ThreadName};
use super::{channel, modules, rate};
use crate::sys::stack::{MEMO_LEN, Memo, Walker};
use crate::sys::sync::{Chained, Lock, Mutex, ThreadRecords};
use crate::sys::{lasting_memory, os};

/// A deeper stack loses its outermost calls.
const MAX_DEPTH: usize = 1000;
/// A sample of at least this size is rare and matters much, so it is not dropped when the reader falls behind.
const SMALL_BYTES: usize = 16 * 1024;

static WORKSPACES: ThreadRecords<Workspace> = ThreadRecords::empty();
static SENDERS: AtomicU16 = AtomicU16::new(0);
pub(super) static HIDES_OWN_MODULE: AtomicBool = AtomicBool::new(false);

/// Leaves the calls in our own module off the top of each stack. This is for a library that holds no code but ours,
/// whose calls would only lengthen every stack.
#[cfg(feature = "__unsized")]
pub(crate) fn hide_own_module() {
    HIDES_OWN_MODULE.store(true, Relaxed);
}

/// The buffers with which a thread samples. They are too large for a thread's state, which may be on a small stack. A
/// later thread takes a workspace over, with its counts of recent calls, so that short threads do not each start by
/// sampling every call.
struct Workspace {
    kinds: Kinds,
    /// This lock is only ever tried, so a signal handler that allocates goes unsampled and never waits.
    scratch: Mutex<Scratch>,
    claim: Lock,
    rest: ThreadRecords<Self>,
}

#[derive(Default)]
struct Scratch {
    recent: Recent,
    walker: Option<(&'static mut Walker, &'static mut Memo)>,
    calls: &'static mut [Call],
    /// The last stack that was queued, its depth, and the value of `channel::forks` at that time.
    queued: (&'static mut [Call], usize, usize),
    /// The number by which the reader knows this workspace. Several workspaces can share `u16::MAX`, so stacks under
    /// that number are queued whole and not as differences.
    sender: u16,
    /// The thread name that was last sent to the reader, and the value of `channel::forks` at that time.
    thread: (ThreadName, usize),
    samples: u32,
}

impl Default for Workspace {
    fn default() -> Self {
        let (scratch, claim) = (Mutex::new(Scratch::default()), Lock::new());
        Self { kinds: Kinds::new(), scratch, claim, rest: ThreadRecords::empty() }
    }
}

impl Chained for Workspace {
    fn rest(&self) -> &ThreadRecords<Self> {
        &self.rest
    }
}

impl Workspace {
    fn try_claim(&self) -> bool {
        self.claim.try_hold().map(|held| held.keep_locked()).is_some()
    }

    /// Claims a workspace that no thread is using, or makes a new one.
    fn claim() -> Option<&'static Self> {
        let add = || Self::leak().filter(|new| new.try_claim()).inspect(|new| WORKSPACES.add(new));
        WORKSPACES.iter().find(|workspace| workspace.try_claim()).or_else(add)
    }

    #[cold]
    #[inline(never)]
    fn leak() -> Option<&'static Self> {
        let this: &Self = lasting_memory::on_own_pages(1)?.first()?;
        let mut scratch = this.scratch.lock();
        (scratch.calls, scratch.queued.0) =
            lasting_memory::on_own_pages(2 * MAX_DEPTH)?.split_at_mut(MAX_DEPTH);
        let sender = SENDERS.fetch_update(Relaxed, Relaxed, |count| count.checked_add(1));
        scratch.sender = sender.unwrap_or(u16::MAX);
        scratch.walker = lasting_memory::on_own_pages(1)?
            .first_mut()
            .zip(lasting_memory::on_own_pages(MEMO_LEN)?.first_chunk_mut());
        Some(this)
    }
}

impl Scratch {
    #[inline(always)]
    fn walk(&mut self) -> &[Call] {
        let Self { walker: Some((walker, memo)), calls, .. } = self else { return &[] };
        let (mut depth, mut hidden) = (0, (!HIDES_OWN_MODULE.load(Relaxed)).then_some(0));
        walker.walk(
            memo,
            #[inline(always)]
            |module, offsets| {
                if depth == 0 && *hidden.get_or_insert(module.fingerprint) == module.fingerprint {
                    return true;
                }
                let number = offsets.first().and_then(|&offset| modules::number_of(module, offset));
                let Some(number) = number else { return false };
                let space = calls[depth..].iter_mut().zip(offsets);
                depth += space.len();
                space.for_each(|(call, &offset)| *call = events::call(number, offset));
                depth < MAX_DEPTH
            },
        );
        &calls[..depth]
    }

    /// Checks now and then whether the thread has been renamed. Asking for the name is a system call, so the checks
    /// thin out: a thread is often named soon after it starts, and seldom later.
    #[inline(always)]
    fn follow_name(&mut self) {
        self.samples = self.samples.wrapping_add(1);
        if self.samples.is_power_of_two()
            || self.samples.is_multiple_of(256)
            || self.thread.1 != channel::forks()
        {
            self.send_name();
        }
    }

    #[cold]
    #[inline(never)]
    fn send_name(&mut self) {
        let now = (os::thread_name(), channel::forks());
        if now != self.thread && events::note_thread(self.sender, &now.0) {
            self.thread = now;
        }
    }

    /// Walks the stack, and has `send` queue it.
    #[inline(always)]
    fn queue(&mut self, send: impl FnOnce(StackChange<'_>) -> bool) -> bool {
        self.follow_name();
        let depth = self.walk().len();
        let (Self { calls, queued, sender, .. }, forks) = (self, channel::forks());
        let known = if queued.2 == forks && *sender != u16::MAX { queued.1 } else { 0 };
        let pairs = calls[..depth].iter().rev().zip(queued.0[..known].iter().rev());
        let kept = pairs.take_while(|(call, before)| call == before).count();
        let is_queued = send(StackChange { sender: *sender, kept, new: &calls[..depth - kept] });
        if is_queued {
            core::mem::swap(calls, &mut queued.0);
            (queued.1, queued.2) = (depth, forks);
        }
        is_queued
    }
}

/// Estimates the resident bytes of all workspaces.
pub(super) fn workspace_bytes() -> usize {
    usize::from(SENDERS.load(Relaxed)) * (size_of::<Memo>() + 6 * 4096)
}

pub(crate) struct Stacks {
    chance: Chance,
    workspace: Cell<Option<&'static Workspace>>,
}

impl Stacks {
    pub(in crate::profile) const fn new() -> Self {
        Self { chance: Chance::new(), workspace: Cell::new(None) }
    }

    /// If this call is to be sampled, gives how many calls it stands for.
    #[inline(always)]
    pub(in crate::profile) fn choose(&self, size: usize, owner: u32) -> Option<f32> {
        if !self.is_current() {
            self.catch_up();
        }
        self.choose_now(size, owner)
    }

    #[inline(always)]
    pub(crate) fn is_current(&self) -> bool {
        self.chance.is_current()
    }

    /// Does what `choose` does, for a caller that has already checked `is_current`.
    #[inline(always)]
    pub(crate) fn choose_now(&self, size: usize, owner: u32) -> Option<f32> {
        let on_stack = core::mem::MaybeUninit::<u8>::uninit();
        self.chance.choose(&self.workspace.get()?.kinds, size, owner, on_stack.as_ptr().addr())
    }

    fn workspace(&self) -> Option<&'static Workspace> {
        if self.workspace.get().is_none() {
            self.workspace.set(Workspace::claim());
            if self.workspace.get().is_none() {
                channel::note_lost();
            }
            self.chance.seed(channel::now() ^ core::ptr::from_ref(self).addr() as u64);
        }
        self.workspace.get()
    }

    #[cold]
    #[inline(never)]
    fn catch_up(&self) {
        self.chance.set_version(rate::version());
        let rate = rate::rate();
        let workspace =
            if rate == rate::Rate::Never { self.workspace.get() } else { self.workspace() };
        if let Some(workspace) = workspace
            && let Some(mut scratch) = workspace.scratch.try_lock()
        {
            scratch.recent.catch_up(rate::age(), &workspace.kinds);
            self.chance.update(rate, &scratch.recent);
        }
    }

    /// Walks the stack of a chosen call, and returns whether the sample was queued.
    #[inline(never)]
    pub(in crate::profile) fn sample(&self, allocation: &Allocation, mut weight: f32) -> bool {
        let scratch = self.workspace.get().and_then(|workspace| workspace.scratch.try_lock());
        let Some(mut scratch) = scratch else { return false };
        if rate::rate() == rate::Rate::Adaptive {
            self.chance.count_sample(&mut scratch.recent, allocation.size, weight);
            self.chance.update(rate::Rate::Adaptive, &scratch.recent);
            let halvings = if allocation.size < SMALL_BYTES { channel::backlog() } else { 0 };
            if !self.chance.survives(halvings) {
                return false;
            }
            weight *= (1u64 << halvings) as f32;
        }
        scratch.queue(|stack| events::note_allocation(allocation, weight, stack))
    }

    /// Queues a new mapping with its stack. Every mapping is recorded, since its system call costs more than the walk.
    #[cfg(feature = "__unsized")]
    #[inline(never)]
    pub(crate) fn note_mapped(&self, addresses: core::ops::Range<usize>, is_stack: bool) {
        if rate::rate() != rate::Rate::Never
            && let Some(mut scratch) =
                self.workspace().and_then(|workspace| workspace.scratch.try_lock())
        {
            scratch.queue(|stack| events::note_mapped(addresses, is_stack, stack));
        }
    }

    /// Shows `work` the calls that led here, the innermost first.
    #[cfg(feature = "__unsized")]
    #[inline(never)]
    pub(crate) fn with_calls<R>(&self, work: impl FnOnce(&[Call]) -> R) -> R {
        match self.workspace().and_then(|workspace| workspace.scratch.try_lock()) {
            Some(mut scratch) => work(scratch.walk()),
            None => work(&[]),
        }
    }

    pub(in crate::profile) fn end(&self) {
        self.chance.set_version(0);
        if let Some(workspace) = self.workspace.take() {
            if let Some(mut scratch) = workspace.scratch.try_lock() {
                scratch.samples = 0;
                scratch.walker.iter_mut().for_each(|(walker, _)| walker.forget_thread());
            }
            drop(workspace.claim.resume());
        }
    }
}

//! The changes to one budget's balance. Every method here needs the budget's lock, unless it says otherwise.
//!
//! A budget is not notified of each value. It books a window, and the live bytes of a share or a thread move
//! freely within that:
//!
//! ```text
//! 0 ............. floor ........ live ........ ceiling
//! | surely live   |            slack           |
//!
//! a budget's credit = the sum of the ceilings; this is what its limit binds
//! a budget's slack  = the sum of the widths; its true bytes are at most this much lower
//! ```
//!
//! No window is given that could carry a budget across a limit. When something else could, such as a
//! request that seems not to fit, the slack is *recalled*: each window shrinks to its live bytes.
//! So a limit binds to the byte, and a refusal or an overrun is never false.

use core::ptr;
use core::sync::atomic::Ordering::Relaxed;

use super::balance::{Balance, Counts};
use super::hooks::RecorderHook;
use super::node::Node;
use super::thread_credit::{ORIGIN, ThreadCredit};
use crate::stats::{Activity, Stats};
use crate::sys::sync::full_fence;
use crate::sys::{Hooks, invariant, os, relax};

/// Each bound of a thread's window is at most this far from its live bytes.
pub(super) const THREAD_REACH: usize = 12 * 1024;
/// The rounds of spinning after which other processors' stores have almost surely become visible.
const BRIEF_WAIT: u32 = 5;

/// Two upper bounds on a budget's peak. `booked` includes the shares' unspent credit. `settled`, once the living
/// shares' peaks are added, assumes that all peaks came at the same moment. The lower of the two is exact for one
/// share, and for shares that only grew.
#[derive(Clone, Copy, Default)]
pub(super) struct PeakBounds {
    booked: usize,
    settled: usize,
}

impl PeakBounds {
    pub(super) fn with(self, peaks_of_shares: usize) -> usize {
        self.booked.min(self.settled.saturating_add(peaks_of_shares))
    }

    /// The peak, if shares have had no part in it.
    pub(super) fn without_shares(self) -> Option<usize> {
        (self.booked == self.settled).then_some(self.booked)
    }
}

pub(super) fn this_thread() -> usize {
    #[cfg(feature = "std")]
    return crate::sys::thread::peek(|state| ptr::from_ref(state).addr());
    #[cfg(not(feature = "std"))]
    0
}

/// Reading.
impl Node {
    #[inline]
    pub(super) fn threads(&self) -> impl Iterator<Item = &'static ThreadCredit> + Clone + use<> {
        core::iter::successors(self.thread_credits.get(), |credit| credit.next.get())
    }

    /// Returns the counts of this budget's own heap blocks, and of all that has ended in or below it.
    #[inline]
    pub(super) fn activity(&self) -> Activity {
        Counts::sum(self.threads().map(|credit| &credit.counts).chain([&self.counts]))
    }

    /// Returns the heap bytes in this budget and below it, taking `count` as each thread's live bytes.
    #[inline]
    fn heap_bytes_at(&self, count: impl Fn(&ThreadCredit) -> usize) -> usize {
        let unspent =
            |credit: &ThreadCredit| credit.booked.ceiling.get().wrapping_sub(count(credit));
        let bytes = self.threads().map(unspent).fold(self.balance.heap.get(), usize::wrapping_sub);
        // Threads are read one after another, so a free can be seen without its allocation.
        bytes.cast_signed().max(0).cast_unsigned()
    }

    #[inline]
    pub(super) fn heap_bytes(&self) -> usize {
        self.heap_bytes_at(ThreadCredit::live)
    }

    /// Returns the budget's blocks and heap bytes as the recorder would have learnt them. This method takes the lock
    /// itself.
    pub(crate) fn recorded_bytes(&self) -> usize {
        let _held = self.lock.hold();
        self.balance.blocks.get() + self.heap_bytes_at(|credit| credit.recorded.get())
    }

    #[inline]
    pub(super) fn peak_bounds(&self) -> PeakBounds {
        let Balance { blocks, share_credit, peak, settled_peak, .. } = &self.balance;
        let highest = blocks.get() + self.heap_bytes_at(ThreadCredit::high);
        let booked = peak.get().max(highest + share_credit.get());
        PeakBounds { booked, settled: settled_peak.get().max(highest) }
    }

    /// Whether the budget's shares could cross a limit, or stay past the hard one, without leaving their windows. A
    /// thread that has just changed the budget may call this and `needs_review` without the lock.
    #[inline]
    pub(super) fn needs_recall(&self) -> bool {
        let balance = &self.balance;
        balance.share_slack.get() > 0 && (balance.most() > balance.limit.get() || self.may_cross())
    }

    #[inline]
    fn may_cross(&self) -> bool {
        (self.balance.least()..self.balance.most()).contains(&self.balance.alarm_limit())
    }

    /// Whether threads could go on spending credit past a limit that is to refuse them.
    fn has_heap_slack_past_limit(&self) -> bool {
        self.is_refusing_heap.load(Relaxed)
            && self.balance.heap_slack.get() > 0
            && self.balance.most() > self.balance.limit.get()
    }

    #[inline(always)]
    pub(super) fn needs_review(&self) -> bool {
        let seems_over = self.balance.most() > self.balance.alarm_limit();
        seems_over != self.alarm.is_over()
            || seems_over
                && (self.may_cross() || self.needs_recall() || self.has_heap_slack_past_limit())
    }
}

/// Blocks, shares and peaks.
impl Node {
    /// Saves the peaks so far. This must come before each change in the budget's bytes, and `rise` is the most that the
    /// change adds. A peak is worked out from the threads' highs, which are valid only while the other bytes stay the
    /// same.
    #[inline(always)]
    fn keep_peaks(&self, rise: usize) {
        let Balance { blocks, heap, peak, settled_peak, .. } = &self.balance;
        if self.balance.most().saturating_add(rise) > peak.get()
            || blocks.get().wrapping_add(heap.get()).saturating_add(rise) > settled_peak.get()
        {
            let PeakBounds { booked, settled } = self.peak_bounds();
            peak.set(booked);
            settled_peak.set(settled);
            // Only this thread's high is reset. Another's stays until it rebooks, or a high that it is just reaching
            // would be lost.
            let own = self.threads().find(|credit| credit.thread.get() == this_thread());
            own.inspect(|credit| credit.usage.high.set(credit.live()));
        }
    }

    pub(super) fn reset_peaks(&self) {
        self.recall_from_threads();
        [&self.balance.peak, &self.balance.settled_peak].into_iter().for_each(|peak| peak.set(0));
    }

    /// Adds `change` to the bytes in blocks. Here and in `change_share_credit`, a fall is a wrapped negative number.
    #[inline]
    pub(super) fn change_blocks(&self, change: usize) {
        self.keep_peaks(rise_of(change));
        self.balance.blocks.add(change);
        self.update_alarm();
    }

    #[inline(always)]
    pub(super) fn change_share_credit(&self, (credit, slack): (usize, usize)) {
        self.keep_peaks(rise_of(credit));
        self.balance.share_credit.add(credit);
        self.balance.share_slack.add(slack);
    }

    /// Returns how far one share's bytes may fall and rise without taking this budget across a limit, once `more` have
    /// been booked.
    #[inline]
    pub(super) fn leeway_of_a_share(&self, more: usize) -> (usize, usize) {
        let Balance { limit, soft_limit, contention, .. } = &self.balance;
        let (limit, soft_limit) = (limit.get(), soft_limit.get());
        let committed = self.balance.committed().saturating_add(more);
        let (fall, rise) = if committed > limit || !contention.allows_slack() {
            (0, 0)
        } else if committed > soft_limit {
            ((self.balance.least() + more).saturating_sub(soft_limit + 1), limit - committed)
        } else {
            (usize::MAX, limit.min(soft_limit) - committed)
        };
        (fall, contention.part_for_a_share(rise))
    }

    #[inline]
    pub(super) fn inherit_from_share(&self, peak: usize, borrowed: u64) {
        self.keep_peaks(0);
        let settled_peak = &self.balance.settled_peak;
        settled_peak.set(settled_peak.get().saturating_add(peak).min(self.balance.peak.get()));
        self.borrowed.add(borrowed);
    }

    /// Adds the counts of a budget or an allocator that has ended below this one. This method takes the lock itself.
    pub(super) fn inherit(&self, ended: &Stats, heap_bytes: u64) {
        let _held = self.lock.hold();
        self.add_ended(ended, heap_bytes);
    }

    pub(super) fn add_ended(&self, ended: &Stats, heap_bytes: u64) {
        invariant!(ended.allocs == ended.frees, "what has ended has freed all its values");
        self.counts.add(Activity {
            allocs: ended.frees,
            frees: ended.frees,
            heap_bytes,
            live_bytes: 0,
        });
        self.refused.add(ended.refused);
        self.overflows.add(ended.overflows);
    }

    /// Brings the alarm up to date. If only a recall of the shares' slack can show whether the budget is over, the
    /// alarm stays as it is until `review`.
    #[inline(always)]
    pub(super) fn update_alarm(&self) {
        #[cold]
        fn decide(node: &Node) {
            if node.may_cross() || node.has_heap_slack_past_limit() {
                node.recall_from_threads();
            }
            let is_over = node.balance.least() > node.balance.alarm_limit();
            if !node.may_cross() && node.alarm.set_over(is_over) {
                node.dirty.notify_frames();
            }
        }
        if self.needs_review() {
            decide(self);
        }
    }
}

fn rise_of(change: usize) -> usize {
    change.cast_signed().max(0).cast_unsigned()
}

/// The tracked heap.
impl Node {
    /// Changes the heap bytes directly, for blocks that are in no thread's window.
    pub(super) fn change_heap(&self, change: isize) {
        self.keep_peaks(rise_of(change.cast_unsigned()));
        self.balance.heap.add(change.cast_unsigned());
        self.record_heap_bytes(change);
        self.update_alarm();
    }

    fn record_heap_bytes(&self, change: isize) {
        if let Some(path) = self.path.get().filter(|_| change != 0) {
            Hooks::note_heap_bytes(path, change, self.parent().is_none());
        }
    }

    fn record_count(&self, credit: &ThreadCredit, count: usize) {
        self.record_heap_bytes(count.wrapping_sub(credit.recorded.get()).cast_signed());
        credit.recorded.set(count);
    }

    /// Brings the recorder up to date.
    #[inline]
    pub(super) fn record_counts(&self) {
        self.threads().for_each(|credit| self.record_count(credit, credit.live()));
    }

    fn book(&self, credit: &ThreadCredit, floor: usize, ceiling: usize) {
        let (bytes, slack) = credit.booked.replace(floor, ceiling);
        self.balance.heap.add(bytes);
        self.balance.heap_slack.add(slack);
    }

    /// Books the credit's live bytes with no slack, and moves its count back to `ORIGIN`. The caller is the credit's
    /// own thread, or knows that thread not to be using the credit.
    fn settle(&self, credit: &ThreadCredit) {
        let live = credit.usage.window.live();
        self.keep_peaks(live.saturating_sub(credit.booked.ceiling.get()));
        self.book(credit, live, live);
        self.record_count(credit, live);
        start_at_origin(credit);
    }

    /// Books what the credit has spent, and gives it the widest window that crosses no limit. Only the credit's own
    /// thread may call this.
    pub(super) fn rebook(&self, credit: &ThreadCredit) {
        self.settle(credit);
        self.update_alarm();
        let (fall, rise) = self.leeway_of_a_thread();
        let (floor, ceiling) = (ORIGIN - fall.min(THREAD_REACH), ORIGIN + rise.min(THREAD_REACH));
        self.book(credit, floor, ceiling);
        credit.usage.window.open(floor, ceiling);
        self.dirty.mark();
    }

    /// Returns how far a thread's bytes may fall and rise. A thread gets half of the way to a limit, so that there is
    /// some left for the next.
    fn leeway_of_a_thread(&self) -> (usize, usize) {
        let balance = &self.balance;
        let must_ask =
            || balance.committed() > balance.limit.get() || !os::can_fence_other_threads();
        if self.is_refusing_heap.load(Relaxed) && must_ask()
            || self.may_cross()
            || !balance.contention.allows_slack()
        {
            return (0, 0);
        }
        let fall = (balance.least().checked_sub(balance.alarm_limit().saturating_add(1)))
            .map_or(usize::MAX, |excess| excess / 2);
        let rise_to = |limit: usize| match balance.most() <= limit {
            true => limit.saturating_sub(balance.committed()) / 2,
            false => usize::MAX,
        };
        (fall, rise_to(balance.limit.get()).min(rise_to(balance.soft_limit.get())))
    }

    /// Takes back the slack of every thread.
    #[cold]
    pub(super) fn recall_from_threads(&self) {
        let with_slack = || self.threads().filter(|credit| credit.booked.slack() > 0);
        with_slack().for_each(|credit| credit.usage.window.close());
        if with_slack().any(|credit| credit.thread.get() != this_thread()) {
            if self.is_refusing_heap.load(Relaxed) || os::can_fence_other_threads() {
                os::fence_other_threads();
            } else {
                // This budget never refuses heap blocks, so a call that the wait misses is only booked late.
                full_fence();
                (0..BRIEF_WAIT).for_each(relax);
            }
            self.balance.contention.begin_among_threads();
        }
        self.keep_peaks(0);
        for credit in with_slack() {
            let live = credit.live();
            self.book(credit, live, live);
        }
    }

    /// Lists a credit that belongs to no budget in this one, for use by the calling thread.
    pub(super) fn attach(&self, credit: &'static ThreadCredit) {
        start_at_origin(credit);
        credit.thread.set(this_thread());
        credit.next.set(self.thread_credits.get());
        credit.number.set(self.number());
        self.thread_credits.set(Some(credit));
        self.rebook(credit);
    }

    /// Takes over all that the credit has counted, and unlists it. As in `settle`, no other thread may be using the
    /// credit.
    pub(super) fn detach(&self, credit: &ThreadCredit) {
        self.settle(credit);
        self.counts.add(credit.counts.take());
        let mut links =
            [&self.thread_credits].into_iter().chain(self.threads().map(|one| &one.next));
        let link = links.find(|link| link.get().is_some_and(|linked| ptr::eq(linked, credit)));
        link.inspect(|link| link.set(credit.next.get()));
        credit.usage.window.close();
        credit.number.set(0);
        self.dirty.mark();
    }
}

fn start_at_origin(credit: &ThreadCredit) {
    credit.usage.window.set_live(ORIGIN);
    credit.booked.replace(ORIGIN, ORIGIN);
    [&credit.usage.high, &credit.recorded].into_iter().for_each(|count| count.set(ORIGIN));
}

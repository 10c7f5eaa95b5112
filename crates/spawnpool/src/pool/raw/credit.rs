//! Opens and closes caches, so that the peaks stay exact. `pool/peaks.rs` explains the scheme.
//!
//! A cache is listed when a slow path opens it, and `close_all` visits only the listed ones. So closing them costs no
//! more than the slow paths that opened them did.

use super::bin::Stack;
use super::caches::{CacheId, ClassCache};
use super::class::Class;
use super::lock_policy::{Inside, LockPolicy};
use super::state::State;

/// A pool gives up exact peaks once they have cost this many fences, as when several threads use it at its peak.
const MOST_FENCES: u8 = 4;
/// Once peaks are not exact, a cache may pass its class's peak by the class's credit divided by this, so that it seldom
/// asks for more.
const STEPS_IN_A_PEAK: usize = 16;

impl<G: LockPolicy> State<G> {
    /// Whether the peaks are still exact. If not, a cache may get credit beyond the peaks, which rise with it.
    #[inline]
    fn has_exact_peaks(&self) -> bool {
        !G::IS_SHARED || self.fences.get() < MOST_FENCES
    }

    #[inline]
    pub(super) fn give_credit(&self, class: &Class<G>, chunks: usize, _inside: Inside<'_>) {
        class.peak.give_credit(chunks);
        self.peak.give_credit(chunks * class.counted_bytes());
    }

    #[inline]
    pub(super) fn take_back(&self, class: &Class<G>, chunks: usize, _inside: Inside<'_>) {
        class.peak.take_back(chunks);
        self.peak.take_back(chunks * class.counted_bytes());
    }

    /// Closes a cache, and takes back its unspent credit. Every slow path does this first, for the cache that it holds.
    #[inline]
    pub(super) fn close(&self, class: &Class<G>, stack: Stack<'_>, inside: Inside<'_>) {
        self.take_back(class, stack.close(), inside);
    }

    /// Closes every listed cache. Afterwards all credit is live, the peaks are up to date, and the pool is not rising.
    /// `held` is a cache that the caller holds and has closed.
    pub(super) fn close_all(&self, held: Option<CacheId>, inside: Inside<'_>) {
        let cache_of = |id: CacheId| self.class_numbered(id.class).caches.get(id.cache);
        let first = self.first_listed.take();
        let listed = || core::iter::successors(first, |&id| cache_of(id).next_listed.get());
        for id in listed().filter(|&id| Some(id) != held) {
            self.fences
                .update(|fences| fences.saturating_add(cache_of(id).exclude_others(inside).into()));
            self.close(self.class_numbered(id.class), cache_of(id).hold(inside), inside);
        }
        for id in listed() {
            cache_of(id).is_listed.set(false);
            self.class_numbered(id.class).peak.settle();
        }
        self.earlier_listed_count.set(self.listed_count.take());
        self.peak.settle();
        self.rising.set(false);
    }

    /// Gives credit for one chunk of a class, or these bytes of the fallback, even past the peaks.
    #[inline]
    pub(super) fn make_way(
        &self,
        class: Option<&Class<G>>,
        bytes: usize,
        held: Option<CacheId>,
        inside: Inside<'_>,
    ) {
        if self.metering.is_on() {
            return self.meter_alloc(class, bytes);
        }
        let fits =
            || bytes <= self.peak.spare() && class.is_none_or(|class| class.peak.spare() > 0);
        if self.has_exact_peaks() && !self.rising.get() && !fits() {
            self.close_all(held, inside);
            self.rising.set(self.has_exact_peaks() && !fits());
            // Metering is only for a pool of one thread, since several would wait for each other in every call.
            if fits() && self.fences.get() == 0 {
                self.metering.count_recall(|| self.count_allocs());
            }
        }
        class.inspect(|class| class.peak.give_credit(1));
        self.peak.give_credit(bytes);
        self.count_credit_as_peak(class);
    }

    /// Returns the low 16 bits of the pool's count of allocations.
    fn count_allocs(&self) -> u16 {
        let bins = self.all_classes().flat_map(|class| class.caches.iter()).map(|cache| &cache.bin);
        bins.fold(self.fallback.allocs.get(), |sum, bin| sum.wrapping_add(bin.allocs())) as u16
    }

    /// `make_way` for a pool that is metered, all of whose credit is live.
    #[inline(always)]
    pub(super) fn meter_alloc(&self, class: Option<&Class<G>>, bytes: usize) {
        self.metering.count_alloc();
        if let Some(class) = class {
            class.peak.give_credit(1);
            class.peak.settle();
        }
        self.peak.give_credit(bytes);
        self.peak.settle();
    }

    #[inline]
    fn count_credit_as_peak(&self, class: Option<&Class<G>>) {
        if !self.has_exact_peaks() {
            class.inspect(|class| class.peak.settle());
            self.peak.settle();
        }
    }

    /// Ends the rising phase, if the pool is in it. A slow path must call this before it frees anything.
    #[inline]
    pub(super) fn stop_rising(&self, held: Option<CacheId>, inside: Inside<'_>) {
        if self.rising.get() {
            self.close_all(held, inside);
        }
    }

    /// Lets the fast path go on in a closed cache, as far as the peaks allow.
    #[inline]
    pub(super) fn open(
        &self,
        class: &Class<G>,
        cache: &ClassCache<G>,
        stack: Stack<'_>,
        inside: Inside<'_>,
    ) {
        if !cache.is_listed.replace(true) {
            cache.next_listed.set(self.first_listed.replace(Some(cache.id)));
            self.listed_count.set(self.listed_count.get() + 1);
        }
        if self.is_orphan.get() || self.metering.is_on() {
            return;
        }
        let beyond_peak =
            if self.has_exact_peaks() { 0 } else { class.peak.credit() / STEPS_IN_A_PEAK };
        let chunks = match self.rising.get() {
            true => stack.len(),
            false => self.fair_share(class, stack.len()).max(beyond_peak.min(stack.len())),
        };
        self.give_credit(class, chunks, inside);
        self.count_credit_as_peak(Some(class));
        stack.open(chunks, !self.rising.get());
    }

    /// How many of `wanted` chunks a cache gets, so that the other busy caches get some too.
    #[inline]
    fn fair_share(&self, class: &Class<G>, wanted: usize) -> usize {
        let rivals = usize::from(self.listed_count.get().max(self.earlier_listed_count.get()));
        let wanted = wanted.min(class.peak.spare().div_ceil(class.caches.count().min(rivals)));
        match self.peak.spare() {
            spare if (wanted * class.counted_bytes()).saturating_mul(rivals) <= spare => wanted,
            spare => wanted.min((spare / class.counted_bytes()).div_ceil(rivals)),
        }
    }
}

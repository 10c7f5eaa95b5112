//! The data of a pool.

use core::cell::Cell;
use core::sync::atomic::AtomicBool;

use super::caches::CacheId;
use super::index::Index;
use super::lock_policy::{LockPolicy, PoolLock};
use super::shares::Shares;
use super::table::ClassTable;
use crate::backing::{Backed, Policy};
use crate::pool::peaks::{Metering, Peak, Rising};
use crate::sys::sync::{Counter, Gauge, OncePointer, References};

/// A pool with its account.
pub(super) type RawPool<G> = Backed<State<G>>;

/// The cells belong to the holder of the lock. What the fast paths read comes first, and what the
/// slow paths write comes last, so that threads seldom share a cache line that changes.
#[repr(C)]
pub(in crate::pool) struct State<G: LockPolicy> {
    /// The start and length of the block that a fixed pool was made with, which stays through a trim. It is
    /// for the fast paths, so a recorded pool has zeroes.
    pub(super) own_block: (Gauge, Gauge),
    /// If there is one, it has every block. Changing it also takes the first class's caches from their owners,
    /// so that a thread in one of them may read it.
    pub(super) index: Cell<Option<Index>>,
    pub(super) policy: Policy,
    pub(super) is_fixed: bool,
    pub(super) is_planned: bool,
    /// Frees come with a bare address, so even a few blocks are worth an index.
    pub(super) is_used_by_address: AtomicBool,
    /// Each value is in its layout's class, or in the fallback if it has none. That ends if a value can overflow, or
    /// has shrunk and stayed where it was.
    pub(super) places_follow_layouts: AtomicBool,
    /// Only a pool that one thread uses changes it.
    pub(super) metering: Metering,
    pub(super) handles: References,
    pub(super) classes: ClassTable<G>,
    /// From a `Box`.
    pub(super) shares: OncePointer<Shares<G>>,
    pub(super) lock: PoolLock<G>,
    /// No handle is left, so the last free ends the pool.
    pub(super) is_orphan: Cell<bool>,
    /// The caches that have been opened since all were closed, and their number.
    pub(super) first_listed: Cell<Option<CacheId>>,
    pub(super) listed_count: Cell<u16>,
    /// How many there were before that.
    pub(super) earlier_listed_count: Cell<u16>,
    /// The fences that closing all caches has cost.
    pub(super) fences: Cell<u8>,
    pub(super) peak: Peak,
    pub(super) rising: Rising,
    pub(super) fallback: FallbackCounts,
}

#[derive(Default)]
pub(super) struct FallbackCounts {
    pub(super) allocs: Counter,
    pub(super) frees: Counter,
    pub(super) bytes: Gauge,
}

impl<G: LockPolicy> State<G> {
    pub(super) fn new(
        classes: ClassTable<G>,
        policy: Policy,
        is_fixed: bool,
        is_planned: bool,
    ) -> Self {
        Self {
            own_block: Default::default(),
            index: Cell::new(None),
            policy,
            is_fixed,
            is_planned,
            shares: OncePointer::new(),
            is_used_by_address: AtomicBool::new(false),
            places_follow_layouts: AtomicBool::new(policy.grows || !policy.falls_back),
            handles: References::new(1),
            classes,
            lock: PoolLock::new(),
            is_orphan: Cell::new(false),
            first_listed: Cell::new(None),
            listed_count: Cell::new(0),
            earlier_listed_count: Cell::new(0),
            fences: Cell::new(0),
            peak: Peak::default(),
            rising: Rising::default(),
            metering: Metering::default(),
            fallback: FallbackCounts::default(),
        }
    }
}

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

/// A pool's state. Only the holder of the lock may write the `Cell` fields. What the fast paths read comes first, and
/// what the slow paths write comes last, so that threads seldom share a cache line that changes.
#[repr(C)]
pub(in crate::pool) struct State<G: LockPolicy> {
    /// The start and length of the block that a fixed pool was made with, which stays through a trim. Only the fast
    /// paths use these, so a recorded pool has zeroes.
    pub(super) own_block: (Gauge, Gauge),
    /// The index of all the blocks, if there is one. Changing it also takes the first class's caches from their owners,
    /// so a thread that is in one of those may read it without the lock.
    pub(super) index: Cell<Option<Index>>,
    pub(super) policy: Policy,
    pub(super) is_fixed: bool,
    pub(super) is_planned: bool,
    /// Frees come with a bare address, so even a few blocks are worth an index.
    pub(super) is_used_by_address: AtomicBool,
    /// Whether each value is in its layout's class, or in the fallback if it has none. This is false if a value can
    /// overflow, and becomes false once a value has shrunk and stayed in a larger class.
    pub(super) places_follow_layouts: AtomicBool,
    /// This changes only in a pool that one thread uses, so it can be among the fields that the fast paths read.
    pub(super) metering: Metering,
    pub(super) handles: References,
    pub(super) classes: ClassTable<G>,
    /// What the pool keeps for its shares, as a leaked `Box`.
    pub(super) shares: OncePointer<Shares<G>>,
    pub(super) lock: PoolLock<G>,
    /// No handle is left, so the last free ends the pool.
    pub(super) is_orphan: Cell<bool>,
    /// The caches that have been opened since all were closed, and their number.
    pub(super) first_listed: Cell<Option<CacheId>>,
    pub(super) listed_count: Cell<u16>,
    /// How many caches were listed when all were last closed.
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

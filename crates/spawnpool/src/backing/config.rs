//! The options that pools and arenas share.

use alloc::boxed::Box;
use core::alloc::GlobalAlloc;
use core::fmt;
use core::mem::MaybeUninit;

use super::source::Source;
use crate::budget::Budget;
use crate::error::{Cause, Error, Result};
use crate::plan::{Plan, Planned};
use crate::stats::OwnerKind;

/// Where a pool or arena gets its memory, who pays for it, and what happens when it is full.
///
/// ```
/// use spawnpool::{Budget, Config, Pool};
/// use std::mem::MaybeUninit;
///
/// let audio = Budget::new("audio");
/// let buffer = Box::leak(Box::new([MaybeUninit::uninit(); 4096]));
/// let voices = Pool::fixed_with(128, 16, Config::new().budget(&audio).name("voices").buffer(buffer))?;
/// assert_eq!(audio.stats().reserved_bytes, 128 * 16);
/// # Ok::<(), spawnpool::Error>(())
/// ```
#[must_use]
pub struct Config {
    pub(crate) budget: Option<Budget>,
    pub(crate) name: Option<Box<str>>,
    pub(crate) source: Option<Source>,
    pub(crate) policy: Policy,
    plan: Option<Plan>,
    /// It is a clone of one that has a buffer.
    pub(super) lacks_buffer: bool,
}

/// What an allocator may do when its blocks have no space.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    pub(crate) grows: bool,
    pub(crate) falls_back: bool,
}

impl Config {
    /// Grows on demand from our own heap, and charges the built-in budget, `default`.
    pub const fn new() -> Self {
        let policy = Policy { grows: true, falls_back: true };
        Self { budget: None, name: None, source: None, policy, plan: None, lacks_buffer: false }
    }

    /// Charges blocks and fallback values to `budget`.
    ///
    /// Bookkeeping is kept apart from the chunks and is not charged, so all of a limit holds values.
    pub fn budget(mut self, budget: &Budget) -> Self {
        self.budget = Some(budget.clone());
        self
    }

    /// Gives it a line of its own in [`report()`](crate::report()). Many may share a name.
    pub fn name(mut self, name: &str) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Takes the classes and capacities that `plan` has for this [`name`](Self::name), in place of
    /// those given to the constructor, and reserves them now. A name that it lacks keeps its own,
    /// and a fixed pool takes only the number of chunks.
    pub fn plan(mut self, plan: &Plan) -> Self {
        self.plan = Some(plan.clone());
        self
    }

    /// Takes blocks and fallback values from `source`. Replaces an earlier [`buffer`](Self::buffer).
    ///
    /// The default is the heap of `Global`, whether or not that is the global allocator. Without `std` it is
    /// the global allocator.
    pub fn source(mut self, source: &'static (dyn GlobalAlloc + Sync)) -> Self {
        (self.source, self.lacks_buffer) = (Some(Source::Heap(source)), false);
        self
    }

    /// Carves blocks and fallback values from `buffer`. Replaces an earlier [`source`](Self::source).
    ///
    /// A fixed pool needs `chunk_size * count` bytes, plus up to 63 if the buffer is less aligned
    /// than the chunks. Any other pool also keeps its blocks' bookkeeping there, so that it never
    /// calls the heap once made. Carving is first fit: its cost grows with the number of holes.
    pub fn buffer(mut self, buffer: &'static mut [MaybeUninit<u8>]) -> Self {
        (self.source, self.lacks_buffer) = (Some(Source::carving(buffer)), false);
        self
    }

    /// Only `reserve` adds blocks. What they cannot hold overflows to the fallback, and is counted.
    pub fn no_growth(mut self) -> Self {
        self.policy.grows = false;
        self
    }

    /// What no chunk can hold is refused.
    pub fn no_fallback(mut self) -> Self {
        self.policy.falls_back = false;
        self
    }

    /// It does not allocate, so a constructor can still report a full heap.
    pub(crate) fn planned(&self, kind: OwnerKind) -> Option<Planned> {
        self.plan.as_ref()?.get(self.name.as_deref()?, kind).cloned()
    }

    pub(crate) fn require(&self, holds: bool, rule: &'static str, found: usize) -> Result<()> {
        let cause = Cause::BadConfig { rule, found };
        match &self.budget {
            _ if holds => Ok(()),
            Some(budget) => Err(budget.node().error(cause)),
            None => Err(Error::without_budget(cause)),
        }
    }
}

/// A buffer cannot be shared. The clone of a config that has one is [`BadConfig`](crate::ErrorKind::BadConfig) until it
/// gets a buffer or a source of its own.
impl Clone for Config {
    fn clone(&self) -> Self {
        let source = match self.source {
            Some(Source::Heap(heap)) => Some(Source::Heap(heap)),
            _ => None,
        };
        let lacks_buffer = self.lacks_buffer || matches!(self.source, Some(Source::Buffer(_)));
        let (budget, name, plan) = (self.budget.clone(), self.name.clone(), self.plan.clone());
        Self { budget, name, source, policy: self.policy, plan, lacks_buffer }
    }
}

impl Default for Config {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("budget", &self.budget)
            .field("name", &self.name)
            .field("grows", &self.policy.grows)
            .field("falls_back", &self.policy.falls_back)
            .finish_non_exhaustive()
    }
}

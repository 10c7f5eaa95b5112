//! Charges a budget for memory that something else allocates.

use core::fmt;

use super::dirty::DirtyFlag;
use super::hooks::RecorderHook;
use super::limits;
use super::node::{Allocator, Node, Reading};
use super::reference::Budget;
use super::registered::Registered;
use crate::error::{Cause, Result, or_panic};
use crate::stats::{OwnerKind, Stats};
use crate::sys::Hooks;
use crate::sys::sync::{Counter, Gauge};

/// Bytes charged to a budget by hand, such as a GPU buffer. Dropping the `Charge` refunds them.
///
/// ```
/// let textures = spawnpool::Budget::new("textures");
/// let atlas = textures.charge(16 << 20);
/// assert_eq!(textures.stats().live_bytes, atlas.bytes());
/// ```
#[must_use = "dropping it ends the charge"]
pub struct Charge(Registered<Charged>);

#[derive(Default)]
struct Charged {
    allocs: Counter,
    frees: Counter,
    bytes: Gauge,
    dirty: DirtyFlag,
}

impl Allocator for Charged {
    fn read(&self) -> Reading {
        let (frees, allocs, live_bytes) = (self.frees.get(), self.allocs.get(), self.bytes.get());
        // The bytes are charged before the allocation is counted.
        let live_bytes = if allocs > frees { live_bytes } else { 0 };
        let stats = Stats { allocs, frees, live_bytes, ..Stats::default() };
        // A charge has no name, so its kind is never shown.
        Reading { kind: OwnerKind::Pool, stats, demand: None }
    }

    fn dirty_flag(&self) -> &DirtyFlag {
        &self.dirty
    }
}

fn resize(charged: &Registered<Charged>, bytes: usize, obeys_limits: bool) -> Result<()> {
    let (node, before) = (charged.budget().node(), charged.bytes.get());
    if bytes < before {
        limits::refund(node, &charged.bytes, before - bytes);
        return Ok(());
    }
    add(node, &charged.bytes, bytes - before, obeys_limits)
        .map_err(|refusal| limits::refuse(node, refusal))
}

/// Charges `bytes`, unless a budget would then hold more than `isize::MAX`. A source would refuse so many, but a charge
/// by hand has no source.
fn add(budget: &'static Node, payer: &Gauge, bytes: usize, obeys_limits: bool) -> Result<()> {
    let most = budget.ancestry().map(|node| node.balance.most()).fold(0, usize::max);
    if most.saturating_add(bytes) > isize::MAX as usize {
        return Err(budget.error(Cause::OutOfMemory { asked: bytes }));
    }
    if obeys_limits {
        limits::count_down(budget)?;
    }
    limits::charge(budget, payer, bytes, obeys_limits)
}

impl Budget {
    /// Charges memory that is about to be allocated elsewhere, unless that would pass a limit.
    pub fn try_charge(&self, bytes: usize) -> Result<Charge> {
        Charge::new(self, bytes, true)
    }

    /// Charges memory that has been allocated elsewhere, even past a limit.
    ///
    /// # Panics
    /// If the budget would then hold more than half of all addresses.
    #[track_caller]
    pub fn charge(&self, bytes: usize) -> Charge {
        or_panic(Charge::new(self, bytes, false))
    }
}

impl Charge {
    fn new(budget: &Budget, bytes: usize, obeys_limits: bool) -> Result<Self> {
        Hooks::start_once();
        let node = budget.node();
        let no_memory = || node.error(Cause::OutOfMemory { asked: size_of::<Charged>() });
        let charged = Registered::new(budget, Charged::default()).ok_or_else(no_memory)?;
        resize(&charged, bytes, obeys_limits)?;
        Hooks::note_blocks(budget, bytes.cast_signed());
        charged.allocs.increment();
        charged.dirty.mark();
        Ok(Self(charged))
    }

    /// Changes the charge to `bytes`, unless the increase would pass a limit. The charge still counts as one
    /// allocation.
    ///
    /// ```
    /// let mut vertices = spawnpool::Budget::new("meshes").charge(1000);
    /// vertices.try_resize(4000)?;
    /// assert_eq!(vertices.bytes(), 4000);
    /// # Ok::<(), spawnpool::Error>(())
    /// ```
    pub fn try_resize(&mut self, bytes: usize) -> Result<()> {
        self.set_bytes(bytes, true)
    }

    /// Changes the charge to `bytes`, even past a limit. This panics where [`Budget::charge`] would.
    #[track_caller]
    pub fn resize(&mut self, bytes: usize) {
        or_panic(self.set_bytes(bytes, false));
    }

    fn set_bytes(&mut self, bytes: usize, obeys_limits: bool) -> Result<()> {
        let change = bytes.wrapping_sub(self.bytes()).cast_signed();
        if change != 0 {
            resize(&self.0, bytes, obeys_limits)?;
            Hooks::note_blocks(self.0.budget(), change);
            self.0.dirty.mark();
        }
        Ok(())
    }

    /// The bytes that are charged.
    pub fn bytes(&self) -> usize {
        self.0.bytes.get()
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        Hooks::note_blocks(self.0.budget(), -self.bytes().cast_signed());
        limits::refund(self.0.budget().node(), &self.0.bytes, self.bytes());
        self.0.frees.increment();
    }
}

impl fmt::Debug for Charge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Charge").field(&self.bytes()).finish()
    }
}

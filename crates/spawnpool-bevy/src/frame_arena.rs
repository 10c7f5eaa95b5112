//! Scratch memory for one system.

use std::cell::{Cell, UnsafeCell};
use std::mem::MaybeUninit;
use std::ops::Deref;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::ptr::NonNull;
use std::sync::Arc;

use bevy_ecs::prelude::*;
use bevy_ecs::system::SystemParam;
use spawnpool::__private::{JobPlace, ScratchScope, uncharged};
use spawnpool::{Arena, Budget, Config, SyncArena};

use crate::scoped::budget_being_initialised;

/// An [`Arena`] that is empty at the start of each run of its system.
///
/// It is a [scope under the system's budget](SyncArena::scope_in), in one arena that all systems of a world share. So
/// it never keeps two from running in parallel, and has memory only during a run. Once warm, it stays off the heap.
///
/// ```
/// use spawnpool_bevy::FrameArena;
///
/// fn plan_routes(scratch: FrameArena) {
///     let costs = scratch.alloc_slice_with(1024, |_| u32::MAX);
///     costs[0] = 0;
/// }
/// # bevy_ecs::system::assert_is_system(plan_routes);
/// ```
#[derive(SystemParam)]
pub struct FrameArena<'s>(Local<'s, Scratch>);

#[derive(Resource, Clone)]
struct SharedArena {
    arena: Arc<SyncArena>,
    /// It pays for the blocks, and for the scratch of a system that has no budget.
    budget: Budget,
}

impl Default for SharedArena {
    fn default() -> Self {
        let budget = Budget::new("frame arenas");
        let arena = SyncArena::new(Config::new().name("frame arena").budget(&budget));
        Self { arena: Arc::new(arena.expect("the heap has space for an empty arena")), budget }
    }
}

struct Scratch {
    shared: SharedArena,
    budget: Budget,
    /// On the heap, so that it stays where it is even if a `FrameArena` is forgotten and its system moves.
    place: Vec<UnsafeCell<MaybeUninit<JobPlace>>>,
    is_open: Cell<bool>,
}

// SAFETY: an open scope may change threads, and its values with destructors are `Send`.
unsafe impl Send for Scratch {}
// A panic ends the scope, or leaves it as an arena is left.
impl UnwindSafe for Scratch {}
impl RefUnwindSafe for Scratch {}

impl FromWorld for Scratch {
    fn from_world(world: &mut World) -> Self {
        uncharged(|| {
            let shared = world.get_resource_or_init::<SharedArena>().clone();
            let budget = budget_being_initialised().unwrap_or_else(|| shared.budget.clone());
            let place = vec![UnsafeCell::new(MaybeUninit::uninit())];
            Self { shared, budget, place, is_open: Cell::new(false) }
        })
    }
}

impl Scratch {
    #[inline]
    fn place(&self) -> NonNull<ScratchScope> {
        NonNull::from(&self.place[0]).cast()
    }

    #[cold]
    fn open(&self) {
        // SAFETY: the place is free, and we keep it and the arena until `close`. Nothing resets the arena.
        unsafe { ScratchScope::open_shared_in(self.place(), &self.shared.arena, &self.budget) }
            .expect("the heap has space to keep track of a scope");
        self.is_open.set(true);
    }

    fn close(&mut self) {
        if self.is_open.take() {
            // SAFETY: `&mut` shows that nothing borrows from the scratch.
            unsafe { ScratchScope::close(self.place()) };
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.close();
    }
}

impl Deref for FrameArena<'_> {
    type Target = Arena;

    #[inline]
    fn deref(&self) -> &Arena {
        if !self.0.is_open.get() {
            self.0.open();
        }
        // SAFETY: the scope is open, and closing it needs `&mut`.
        unsafe { ScratchScope::scratch(self.0.place()) }
    }
}

impl Drop for FrameArena<'_> {
    fn drop(&mut self) {
        self.0.close();
    }
}

//! Scratch memory for one system.

use std::cell::Cell;
use std::ops::Deref;
use std::panic::RefUnwindSafe;

use bevy_ecs::prelude::*;
use bevy_ecs::system::SystemParam;
use spawnpool::__private::uncharged;
use spawnpool::{Arena, Config};

use crate::scoped::budget_being_initialised;
use crate::shared_blocks::SHARED_BLOCKS;

/// An [`Arena`] that is empty at the start of each run of its system.
///
/// Each system has its own, under its budget, so it never keeps two from running in parallel. It has
/// memory only during a run, and systems that do not run at once share that. Once warm, it stays off
/// the heap.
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

struct Scratch {
    arena: Arena,
    /// The most that any run has needed.
    wanted_bytes: usize,
    /// What this run started with, once it has used the arena.
    first_bytes: Cell<Option<usize>>,
}

// The cell is set in one step, so a panic cannot leave it half changed.
impl RefUnwindSafe for Scratch {}

impl Default for Scratch {
    fn default() -> Self {
        let config = Config::new().name("frame arena").source(&SHARED_BLOCKS);
        let config = budget_being_initialised().iter().fold(config, Config::budget);
        let arena = Arena::new(config).expect("the heap has space for an empty arena");
        Self { arena, wanted_bytes: 0, first_bytes: Cell::new(None) }
    }
}

impl Scratch {
    #[cold]
    fn begin_run(&self) {
        // If this is refused, the arena grows as far as it may.
        uncharged(|| self.arena.reserve(self.wanted_bytes).ok());
        self.first_bytes.set(Some(self.arena.stats().reserved_bytes));
    }
}

impl Deref for FrameArena<'_> {
    type Target = Arena;

    #[inline]
    fn deref(&self) -> &Arena {
        if self.0.first_bytes.get().is_none() {
            self.0.begin_run();
        }
        &self.0.arena
    }
}

impl Drop for FrameArena<'_> {
    fn drop(&mut self) {
        let Scratch { arena, wanted_bytes, first_bytes } = &mut *self.0;
        let Some(first_bytes) = first_bytes.take() else { return };
        let stats = arena.stats();
        if stats.reserved_bytes > first_bytes {
            // With space for what scopes borrow, and for a run that needs a little more.
            let needed = stats.peak_bytes.max(*wanted_bytes);
            *wanted_bytes = needed + (needed / 8).max(needed.min(16 * 1024));
        }
        arena.reset();
        arena.trim();
    }
}

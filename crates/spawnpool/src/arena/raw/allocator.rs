//! The allocator traits of `&Arena` and `&SyncArena`, by which collections live in an arena.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::ptr::NonNull;

use super::bump::Bump;
use super::values::{Bumps, cold};
use crate::arena::{Arena, SyncArena};
use crate::raw::{ForCollections, allocator_traits, with_block_provenance};

struct InArena<'a, B>(&'a B);

// SAFETY: memory stays valid until it is freed, or until a reset, the drop or the scope's end. The allocator is a
// reference to the arena, so none of those three can happen while it lives.
unsafe impl<B: Bumps> ForCollections for InArena<'_, B> {
    #[inline(always)]
    fn alloc(&self, layout: Layout) -> Option<NonNull<u8>> {
        let bumps = self.0;
        let quickly = bumps.quickly(
            #[inline(always)]
            |bump| bump.try_alloc(layout),
        );
        quickly.or_else(|| cold(move || bumps.alloc_layout_slowly(layout).ok()))
    }

    /// Only the last allocation gives its space back at once. Any other waits for the reset.
    #[inline(always)]
    unsafe fn free(&self, memory: NonNull<u8>, layout: Layout) {
        let (bumps, size) = (self.0, layout.size());
        // SAFETY: the caller vouches that `memory` is a value of this arena with this size, and does not use it again.
        unsafe {
            let is_done = |bump: &Bump| Some(bump.try_free(memory, size).is_some());
            // A thread with no bump has no last value.
            if size > 0 && bumps.quickly(is_done) == Some(false) {
                let memory = with_block_provenance(memory);
                let free = move |bump: &Bump| {
                    bump.free_slowly(memory, size);
                    Ok(())
                };
                cold(move || _ = bumps.slowly(free));
            }
        }
    }

    #[inline(always)]
    unsafe fn resize(&self, memory: NonNull<u8>, old: Layout, new: Layout) -> Option<NonNull<u8>> {
        let (bumps, memory) = (self.0, with_block_provenance(memory));
        // An empty value may seem to be the last in the bump of another thread, which never counted it. So an empty
        // value does not grow in place.
        let can_grow_quickly = (1..=new.size()).contains(&old.size()) && new.align() <= old.align();
        // SAFETY: `memory` is a value of this arena with the old layout, which the caller gives up.
        unsafe {
            let in_place = |bump: &Bump| bump.try_resize(memory, old.size(), new.size());
            if can_grow_quickly && bumps.quickly(in_place).is_some() {
                return Some(memory);
            }
            resize_or_move(bumps, memory, old, new)
        }
    }
}

/// # Safety
/// As for `ForCollections::resize`, and `memory` has its block's provenance.
#[inline(never)]
unsafe fn resize_or_move(
    bumps: &impl Bumps,
    memory: NonNull<u8>,
    old: Layout,
    new: Layout,
) -> Option<NonNull<u8>> {
    // SAFETY: `memory` is a value of this arena with the old layout. New memory does not overlap it, and both hold the
    // smaller of the two sizes.
    unsafe {
        if new.size() <= old.size() && memory.addr().get().is_multiple_of(new.align()) {
            _ = bumps.slowly(|bump| {
                bump.scopes().note_peak();
                Ok(bump.shrink(memory, old.size(), new.size()))
            });
            return Some(memory);
        }
        // A copy in the current space is tried first. That misses no chance to grow in place: with so much room,
        // `resize` would already have done so for the last value, unless its alignment rises.
        let moved = match bumps.quickly(|bump| bump.try_alloc(new)) {
            Some(moved) => moved,
            None if new.size() <= old.size() || old.size() == 0 => {
                bumps.alloc_layout_slowly(new).ok()?
            }
            None => {
                let grow = |bump: &Bump| {
                    bump.scopes().count_down().map_err(|refusal| bump.scopes().refuse(refusal))?;
                    let (grown, _) = bump.grow((memory, old.size()), new.size(), new)?;
                    if grown != memory {
                        bump.count_value();
                    }
                    Ok(grown)
                };
                bumps.slowly(grow).ok()?
            }
        };
        if moved != memory {
            moved.copy_from_nonoverlapping(memory, old.size().min(new.size()));
        }
        Some(moved)
    }
}

allocator_traits!(&Arena, |arena| InArena(arena.0.bumps()));
allocator_traits!(&SyncArena, |arena| InArena(arena.0.bumps()));

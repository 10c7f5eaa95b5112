//! Arenas, their scopes, and rings.

use std::ffi::c_int;
use std::ptr::{NonNull, null_mut};

use spawnpool::__private::{
    JobPlace, ScopePlace, ScratchScope, Stamp, alloc_in_ring, is_live_in_ring,
};
use spawnpool::{Arena, Budget, RingArena, SyncArena};

use crate::config::{self, Config, layout, natural_align};
use crate::failure::{Result, allocating, destroy, guarded, handle, status};
use crate::fast_paths::DISABLED;
use crate::stats::Stats;

/// Points to an `Arena`, which may be a scratch, or to a `SharedArena`. The first word of either leads to the words
/// that `fast_paths.hpp` inlines.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct ArenaHandle(NonNull<()>);

#[repr(C)]
struct SharedArena {
    /// An `Arena` has its own words here, so this also tells the two apart.
    disabled: &'static [usize; 5],
    arena: SyncArena,
}

enum AnyArena<'a> {
    Local(&'a Arena),
    Shared(&'a SyncArena),
}

use AnyArena::{Local, Shared};

impl ArenaHandle {
    #[inline(always)]
    fn get(&self) -> AnyArena<'_> {
        // SAFETY: the header asks for a live handle, and both kinds start with a pointer.
        unsafe {
            if std::ptr::eq(self.0.cast::<*const [usize; 5]>().read(), &DISABLED) {
                Shared(&self.0.cast::<SharedArena>().as_ref().arena)
            } else {
                Local(self.0.cast().as_ref())
            }
        }
    }
}

/// The same call on either kind.
macro_rules! on_either {
    ($handle:ident . $($call:tt)*) => {
        match $handle.get() {
            Local(arena) => arena.$($call)*,
            Shared(arena) => arena.$($call)*,
        }
    };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_arena_new(config: Option<&Config<'_>>) -> *mut () {
    // SAFETY: the config is as the header says.
    match allocating(|| unsafe { config::read(config) }, drop) {
        Ok((config, true)) => {
            handle(|| Ok(SharedArena { disabled: &DISABLED, arena: SyncArena::new(config)? }))
                .cast()
        }
        Ok((config, false)) => handle(|| Ok(Arena::new(config)?)).cast(),
        Err(_) => null_mut(),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_arena_destroy(arena: Option<ArenaHandle>) {
    let Some(arena) = arena else { return };
    // SAFETY: it came from `spawnpool_arena_new` as this kind.
    unsafe {
        match arena.get() {
            Local(_) => destroy::<Arena>(arena.0.cast().as_ptr()),
            Shared(_) => destroy::<SharedArena>(arena.0.cast().as_ptr()),
        }
    }
}

#[inline(always)]
fn alloc(arena: ArenaHandle, size: usize, align: usize) -> *mut u8 {
    #[inline(never)]
    extern "C" fn alloc_or_note(arena: ArenaHandle, size: usize, align: usize) -> *mut u8 {
        guarded(|| Ok(on_either!(arena.try_alloc_layout(layout(size, align)?))?))
            .map_or(null_mut(), NonNull::as_ptr)
    }
    // This needs no stack frame, which a refusal would.
    let quickly =
        std::alloc::Layout::from_size_align(size.max(1), align).ok().and_then(|layout| match arena
            .get()
        {
            Local(arena) => spawnpool::__private::alloc_quickly(arena, layout),
            Shared(arena) => spawnpool::__private::alloc_quickly_in_shared(arena, layout),
        });
    quickly.map_or_else(|| alloc_or_note(arena, size, align), NonNull::as_ptr)
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_arena_alloc(arena: ArenaHandle, size: usize) -> *mut u8 {
    alloc(arena, size, natural_align(size))
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_arena_alloc_aligned(
    arena: ArenaHandle,
    size: usize,
    align: usize,
) -> *mut u8 {
    alloc(arena, size, align)
}

/// What follows the inlined path. `fast_paths.rs` explains its name.
#[unsafe(no_mangle)]
extern "C" fn spawnpool_layout_2_arena_alloc(
    arena: ArenaHandle,
    size: usize,
    align: usize,
) -> *mut u8 {
    spawnpool_arena_alloc_aligned(arena, size, align)
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_arena_reserve(arena: ArenaHandle, bytes: usize) -> c_int {
    status(|| Ok(on_either!(arena.reserve(bytes))?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_arena_reset(arena: ArenaHandle) {
    // SAFETY: the header asks that it be no scratch, and that nothing else use it meanwhile.
    unsafe {
        match arena.get() {
            Local(_) => arena.0.cast::<Arena>().as_mut().reset(),
            Shared(_) => arena.0.cast::<SharedArena>().as_mut().arena.reset(),
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_arena_trim(arena: ArenaHandle) {
    on_either!(arena.trim());
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_arena_stats(arena: ArenaHandle) -> Stats {
    on_either!(arena.stats()).into()
}

// The header's `spawnpool_arena_scope` and `spawnpool_arena_job`.
const _: () =
    assert!(size_of::<ScopePlace>() <= 64 * 8 && align_of::<ScopePlace>() <= align_of::<u64>());
const _: () =
    assert!(size_of::<JobPlace>() <= 160 * 8 && align_of::<JobPlace>() <= align_of::<u64>());

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_arena_scope_begin(
    arena: ArenaHandle,
    place: NonNull<ScratchScope>,
) -> *mut ScratchScope {
    #[inline(never)]
    unsafe fn open_shared(place: NonNull<ScratchScope>, arena: &SyncArena) -> Result<()> {
        // SAFETY: the header asks that the place and the arena stay as they are until the scope ends.
        guarded(|| Ok(unsafe { ScratchScope::open_shared(place, arena) }?))
    }
    // SAFETY: the header asks that the place and the arena stay as they are until the scope ends.
    unsafe {
        match arena.get() {
            Local(arena) => ScratchScope::open(place, arena),
            Shared(arena) if open_shared(place, arena).is_err() => return null_mut(),
            Shared(_) => {}
        }
    }
    place.as_ptr()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_arena_scope_begin_mut(
    arena: ArenaHandle,
    place: NonNull<ScratchScope>,
) -> *mut ScratchScope {
    // SAFETY: the header asks the same as for any scope, and that the arena is not used until it ends.
    unsafe {
        let Local(arena) = arena.get() else { return spawnpool_arena_scope_begin(arena, place) };
        ScratchScope::open_exclusive(place, arena);
    }
    place.as_ptr()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_arena_scope_begin_in(
    arena: ArenaHandle,
    budget: &Budget,
    place: NonNull<ScratchScope>,
) -> *mut ScratchScope {
    // SAFETY: the header asks that the place and the arena stay as they are until the scope ends.
    let opened = guarded(|| unsafe {
        match arena.get() {
            Local(arena) => ScratchScope::open_in(place, arena, budget),
            Shared(arena) => ScratchScope::open_shared_in(place, arena, budget)?,
        }
        Ok(place.as_ptr())
    });
    opened.unwrap_or(null_mut())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_arena_scope_end(scratch: NonNull<ScratchScope>) {
    // SAFETY: the header asks that its own scopes have ended, and that nothing in it is used again.
    unsafe { ScratchScope::close(scratch) }
}

/// The header's `spawnpool_kept`. All zeroes names nothing.
#[repr(C)]
struct KeptMemory {
    stamp: Stamp,
    memory: *mut u8,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_ring_new(
    frames: usize,
    config: Option<&Config<'_>>,
) -> *mut RingArena {
    // SAFETY: the config is as the header says.
    handle(|| Ok(RingArena::new(frames, unsafe { config::read(config) }?.0)?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_ring_destroy(ring: *mut RingArena) {
    // SAFETY: it is null or a handle.
    unsafe { destroy(ring) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_ring_alloc(
    ring: &RingArena,
    size: usize,
    kept: NonNull<KeptMemory>,
) -> *mut u8 {
    // SAFETY: there is space for it.
    unsafe { spawnpool_ring_alloc_aligned(ring, size, natural_align(size), kept) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_ring_alloc_aligned(
    ring: &RingArena,
    size: usize,
    align: usize,
    kept: NonNull<KeptMemory>,
) -> *mut u8 {
    let made = guarded(|| Ok(alloc_in_ring(ring, layout(size, align)?)?));
    let (stamp, memory) =
        made.map_or((Stamp::default(), null_mut()), |(stamp, memory)| (stamp, memory.as_ptr()));
    // SAFETY: there is space for it.
    unsafe { kept.write(KeptMemory { stamp, memory }) };
    memory
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_ring_get(ring: &RingArena, kept: &KeptMemory) -> *mut u8 {
    if is_live_in_ring(ring, kept.stamp) { kept.memory } else { null_mut() }
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_ring_advance(ring: &mut RingArena) {
    ring.advance();
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_ring_reserve(ring: &RingArena, bytes: usize) -> c_int {
    status(|| Ok(ring.reserve(bytes)?))
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_ring_trim(ring: &RingArena) {
    ring.trim();
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_ring_stats(ring: &RingArena) -> Stats {
    ring.stats().into()
}

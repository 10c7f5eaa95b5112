//! Pools, the arenas and the heap, each as an `Allocator`.

use std::alloc::{GlobalAlloc, Layout};
use std::collections::BTreeSet;
use std::ptr::NonNull;
use std::sync::Arc;

use allocator_api2::alloc::{AllocError, Allocator};
use arbitrary::{Result, Unstructured};
use spawnpool::{Arena, Budget, Global, Pool, SizeClasses, SyncArena, SyncPool, Tracked};

use crate::blocks::{Blocks, layout};
use crate::source::Surroundings;

macro_rules! drive_pool {
    ($Pool:ident, $input:ident, $around:ident, $config:ident) => {{
        let steps: BTreeSet<usize> = $input
            .arbitrary::<[u8; 5]>()?
            .iter()
            .map(|&steps| 8 * (1 + usize::from(steps) % 70))
            .collect();
        let sizes = Vec::from_iter(steps);
        let pool = match $input.arbitrary::<Option<u8>>()? {
            Some(count) => $Pool::fixed_with(sizes[0], 1 + usize::from(count), $config),
            None => $Pool::new(&SizeClasses::new(&sizes), $config),
        };
        let pool = pool.expect("there is no limit yet");
        let (mut blocks, mut boxes) = (Blocks::new(&pool, 11), Vec::new());
        while !$input.is_empty() {
            match $input.arbitrary::<u8>()? % 16 {
                0 => pool.trim(),
                1 => _ = pool.reserve(layout($input, 10)?, $input.arbitrary::<u8>()?.into()),
                2 => $around.disturb($input)?,
                3 => boxes
                    .extend(pool.try_alloc_slice(&[7u8; 255][..$input.arbitrary::<u8>()?.into()])),
                4 => assert!(boxes.pop().is_none_or(|bytes| bytes.iter().all(|&byte| byte == 7))),
                _ => blocks.step($input)?,
            }
            let (stats, (count, bytes)) = (pool.stats(), blocks.totals());
            assert_eq!(stats.allocs - stats.frees, count + boxes.len() as u64);
            assert!(bytes <= stats.live_bytes && stats.live_bytes <= stats.peak_bytes);
        }
    }};
}

fn in_surroundings(
    bytes: &[u8],
    work: fn(&mut Unstructured<'_>, &mut Surroundings, spawnpool::Config) -> Result<()>,
) {
    let input = &mut Unstructured::new(bytes);
    if let Ok((mut around, config)) = Surroundings::new(input) {
        work(input, &mut around, config).ok();
        around.assert_nothing_is_left();
    }
}

pub(crate) fn pool(bytes: &[u8]) {
    in_surroundings(bytes, |input, around, config| {
        match input.arbitrary()? {
            true => drive_pool!(Pool, input, around, config),
            false => drive_pool!(SyncPool, input, around, config),
        }
        Ok(())
    });
}

/// Plays on `own`, in scopes within it, and now and then on the outermost arena.
fn play_scope(
    (outermost, own): (&Arena, &Arena),
    depth: usize,
    input: &mut Unstructured<'_>,
    around: &mut Surroundings,
    owned: &Arc<()>,
) -> Result<()> {
    let (mut blocks, mut results) = (Blocks::new(own, 14), Blocks::new(outermost, 10));
    for _ in 0..input.arbitrary::<u8>()? % 64 {
        let choice = input.arbitrary::<u8>()? % 18;
        let mut inner =
            |scratch: &Arena| play_scope((outermost, scratch), depth + 1, input, around, owned);
        match choice {
            0 => own.trim(),
            1 => _ = own.reserve(input.arbitrary::<u16>()?.into()),
            2 => around.disturb(input)?,
            3 => _ = own.try_alloc_owned(owned.clone()),
            4 | 5 if depth < 12 => own.scope(inner)?,
            6 if depth < 12 => outermost.scope(inner)?,
            7 if depth < 12 => {
                let job = Budget::new("job");
                job.set_limit(Some(20_000));
                own.scope_in(&job, &mut inner)?;
                assert_eq!(job.stats().reserved_bytes, 0);
            }
            8 => results.step(input)?,
            _ => blocks.step(input)?,
        }
        assert!(blocks.totals().1 <= own.stats().live_bytes);
    }
    Ok(())
}

pub(crate) fn arena(bytes: &[u8]) {
    in_surroundings(bytes, |input, around, config| {
        let owned = Arc::new(());
        let mut play = |arena: &Arena, input: &mut Unstructured<'_>| {
            play_scope((arena, arena), 0, input, around, &owned)
        };
        if input.arbitrary()? {
            let mut arena = Arena::new(config).expect("there is no limit yet");
            while !input.is_empty() {
                play(&arena, input)?;
                let before = arena.stats();
                arena.scope_mut(|scratch| play(scratch, input))?;
                let after = arena.stats();
                assert_eq!(after.allocs - after.frees, before.allocs - before.frees);
                assert_eq!(after.live_bytes, before.live_bytes);
                if input.arbitrary()? {
                    arena.reset();
                    assert_eq!((arena.stats().live_bytes, Arc::strong_count(&owned)), (0, 1));
                }
            }
        } else {
            let mut arena = SyncArena::new(config).expect("there is no limit yet");
            while !input.is_empty() {
                let mut blocks = Blocks::new(&arena, 14);
                for _ in 0..input.arbitrary::<u8>()? % 8 {
                    blocks.step(input)?;
                    arena.scope(|scratch| play(scratch, input))?;
                }
                drop(blocks);
                arena.reset();
                assert_eq!((arena.stats().live_bytes, Arc::strong_count(&owned)), (0, 1));
            }
        }
        Ok(())
    });
}

/// A size of 0 takes one byte, and the alignment never changes in place.
struct Heap<A>(A);

fn at_least_one(layout: Layout) -> Layout {
    Layout::from_size_align(layout.size().max(1), layout.align()).expect("one byte fits")
}

fn slice(memory: *mut u8, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
    Ok(NonNull::slice_from_raw_parts(NonNull::new(memory).ok_or(AllocError)?, layout.size()))
}

// SAFETY: each call goes to `A` with the layout that `at_least_one` makes of it.
unsafe impl<A: GlobalAlloc> Allocator for Heap<A> {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        // SAFETY: the size is not zero.
        slice(unsafe { self.0.alloc(at_least_one(layout)) }, layout)
    }

    fn allocate_zeroed(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        // SAFETY: as above.
        slice(unsafe { self.0.alloc_zeroed(at_least_one(layout)) }, layout)
    }

    unsafe fn deallocate(&self, memory: NonNull<u8>, layout: Layout) {
        // SAFETY: passed on from the caller.
        unsafe { self.0.dealloc(memory.as_ptr(), at_least_one(layout)) }
    }

    unsafe fn grow(
        &self,
        memory: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Result<NonNull<[u8]>, AllocError> {
        // SAFETY: passed on from the caller.
        unsafe { self.shrink(memory, old, new) }
    }

    unsafe fn shrink(
        &self,
        memory: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Result<NonNull<[u8]>, AllocError> {
        if old.align() != new.align() {
            return Err(AllocError);
        }
        // SAFETY: passed on from the caller.
        slice(unsafe { self.0.realloc(memory.as_ptr(), at_least_one(old), new.size().max(1)) }, new)
    }
}

pub(crate) fn heap(bytes: &[u8]) {
    let (input, top) = (&mut Unstructured::new(bytes), Budget::new("fuzzed"));
    let mut budgets = [(); 3].map(|()| top.child("below"));
    let (mut plain, mut tracked) =
        (Blocks::new(Heap(Global::new()), 23), Blocks::new(Heap(Tracked::new()), 23));
    let mut play = || -> Result<()> {
        while !input.is_empty() {
            let choice = usize::from(input.arbitrary::<u8>()?);
            match choice % 32 {
                0 => Global::new().trim(),
                1 => Tracked::new().reserve(1000 * choice).expect("there is that much"),
                2 => budgets[choice % 3] = top.child("below"),
                3..16 => plain.step(input)?,
                _ => budgets[choice % 3].scope(|| tracked.step(input))?,
            }
            assert!(top.stats().live_bytes >= tracked.totals().1);
        }
        Ok(())
    };
    play().ok();
    drop((plain, tracked));
    assert_eq!((top.stats().live_bytes, top.stats().allocs), (0, top.stats().frees));
}

//! Fibers that change threads in the middle of an arena's scopes and calls, and end them in any order.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use corosensei::{Coroutine, CoroutineResult};
use spawnpool::{Arena, Budget, SyncArena};

struct Fiber(Coroutine<(), (), ()>);

// SAFETY: the fibers below hold nothing that belongs to a thread.
unsafe impl Send for Fiber {}

impl Fiber {
    fn step(&mut self) -> bool {
        matches!(self.0.resume(()), CoroutineResult::Yield(()))
    }
}

/// Pauses within a scope, and while it builds a list there and one outside it.
fn job(
    scratch: &Arena,
    collect_result: impl Fn(&mut dyn Iterator<Item = u32>) -> bool,
    length: u32,
    pause: &dyn Fn(),
) {
    let slowly =
        || (0..length).filter(|_| true).inspect(|n| (n % 97 == 0).then(pause).unwrap_or(()));
    let own = scratch.alloc_iter(slowly());
    assert!(collect_result(&mut slowly()) && own.iter().copied().eq(0..length));
}

#[test]
fn a_fiber_may_change_threads_within_a_scope_or_a_list() {
    let frame: &SyncArena = Box::leak(Box::default());
    let mut fibers = Vec::from_iter((1..40).map(|number| {
        Fiber(Coroutine::new(move |yielder, ()| {
            let length = number * 37;
            let result = |items: &mut dyn Iterator<Item = u32>| {
                frame.alloc_iter(items).iter().copied().eq(0..length)
            };
            let work = |scratch: &Arena| job(scratch, result, length, &|| yielder.suspend(()));
            if number % 2 == 0 {
                frame.scope(work)
            } else {
                frame.scope_in(&Budget::new("actor"), work)
            }
        }))
    }));
    while !fibers.is_empty() {
        let mut others = fibers.split_off(fibers.len() / 3);
        std::thread::scope(|threads| {
            threads.spawn(|| others.retain_mut(Fiber::step));
            fibers.retain_mut(Fiber::step);
        });
        fibers.splice(..0, others);
    }
    assert_eq!(frame.stats().allocs - frame.stats().frees, 39);
}

#[test]
fn the_scopes_of_one_arena_may_end_in_any_order() {
    let frame: &Arena = Box::leak(Box::default());
    let mut fibers = Vec::from_iter((1..40).map(|number| {
        Fiber(Coroutine::new(move |yielder, ()| {
            let length = number * 389 % 1000;
            let result = |items: &mut dyn Iterator<Item = u32>| {
                frame.alloc_iter(items).iter().copied().eq(0..length)
            };
            frame.scope(|outer| {
                outer.scope(|scratch| job(scratch, result, length, &|| yielder.suspend(())))
            });
        }))
    }));
    while !fibers.is_empty() {
        fibers.retain_mut(Fiber::step);
    }
    assert_eq!(frame.stats().allocs - frame.stats().frees, 39);
}

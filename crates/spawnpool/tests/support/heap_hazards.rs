//! The faults of other allocators, for the allocator of a whole process.
//!
//! Most of these read the process's own counters, so each runs again in a process to itself.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::RefCell;
use std::hint::black_box;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::sync_channel;
use std::thread;

use crate::Heap;
use crate::support::{Rng, Watched, holds_after_fork};

#[global_allocator]
static HEAP: Heap = Heap::new();

const MIB: usize = 1 << 20;

/// Runs the calling test in a new process, after the shell commands of `set_up`, and under
/// `$EMULATOR` if that is set.
fn alone(set_up: &str, test: impl FnOnce()) {
    if std::env::var_os("RUNS_ALONE").is_some() {
        // The harness's thread still allocates after it has started this one, until it sleeps.
        let harness = format!("/proc/self/task/{}/status", std::process::id());
        while !std::fs::read_to_string(&harness).unwrap().contains("(sleeping)") {
            thread::yield_now();
        }
        drop(harness);
        return test();
    }
    let name = thread::current().name().unwrap().to_owned();
    let mut shell = Command::new("sh");
    shell
        .arg("-c")
        .arg(format!("{set_up} exec $EMULATOR \"$0\" --exact {name}"))
        .arg(std::env::current_exe().unwrap());
    let output = shell.env("RUNS_ALONE", "1").output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && text.contains("1 passed"), "{}: {text}", output.status);
}

fn resident_bytes() -> usize {
    status_bytes("RssAnon:")
}

fn status_bytes(field: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.split_whitespace().next().unwrap().parse::<usize>().unwrap() * 1024
}

fn page_faults() -> i64 {
    // SAFETY: zeroes are a valid `rusage`, and the pointer is to our own variable.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        usage.ru_minflt + usage.ru_majflt
    }
}

#[test]
fn size_is_not_taken_for_alignment() {
    for align in (0..=20).map(|shift| 1usize << shift) {
        for size in [1, align / 2, align - 1, align, align + 1, 3 * align].map(|size| size.max(1)) {
            let layout = Layout::from_size_align(size, align).unwrap();
            // SAFETY: the sizes are not zero, and each block is used within its size and freed once.
            unsafe {
                for memory in [HEAP.alloc(layout), HEAP.alloc_zeroed(layout), HEAP.alloc(layout)] {
                    memory.write_bytes(7, size);
                    let grown = HEAP.realloc(memory, layout, 5 * size);
                    assert!(
                        memory.addr().is_multiple_of(align) && grown.addr().is_multiple_of(align)
                    );
                    assert_eq!((*grown, *grown.add(size - 1)), (7, 7));
                    HEAP.dealloc(grown, Layout::from_size_align(5 * size, align).unwrap());
                }
            }
        }
    }
}

#[test]
fn no_overrun_at_a_class_border_and_realloc_copies_just_enough() {
    let sizes = || (1..1100).chain((1100..9000).step_by(31)).enumerate();
    let mut held: Vec<Vec<u8>> = sizes().map(|(n, size)| vec![n as u8; size]).collect();
    for grow_by in [1, 15, 16, 40, 1000] {
        held.iter_mut().for_each(|block| block.reserve_exact(grow_by));
        held.iter_mut().for_each(Vec::shrink_to_fit);
    }
    assert!(sizes().zip(held).all(|((n, size), block)| block == vec![n as u8; size]));
}

#[test]
fn size_arithmetic_does_not_wrap_and_failed_calls_do_not_grow_memory() {
    alone("", || {
        let mut kept = vec![1u8; 100];
        let before = HEAP.stats();
        for size in (0..500).map(|less| isize::MAX as usize - 200 - less) {
            assert!(
                black_box(Vec::<u8>::new()).try_reserve_exact(size).is_err()
                    && kept.try_reserve_exact(size).is_err()
            );
            black_box(&kept);
        }
        assert!(HEAP.reserve(usize::MAX).is_err());
        let after = HEAP.stats();
        assert!(after.refused >= 500 && after.reserved_bytes <= before.reserved_bytes);
        assert_eq!((after.live_bytes, kept), (before.live_bytes, vec![1; 100]));
    });
}

#[test]
fn two_globals_share_one_cache_and_keep_their_own_fallbacks() {
    let other = Heap::with_fallback(Watched::new());
    for size in [24, 5_000, 100_000, 5 * MIB] {
        let (layout, ours) = (Layout::from_size_align(size, 8).unwrap(), vec![1u8; size]);
        // SAFETY: the size is not zero, and the block is used within it and freed once.
        unsafe {
            let memory = other.alloc(layout);
            memory.write_bytes(2, size);
            other.dealloc(memory, layout);
        }
        assert!(ours.iter().all(|&byte| byte == 1));
    }
}

#[test]
fn a_huge_zeroed_block_is_not_touched_and_trim_returns_the_rest() {
    alone("", || {
        HEAP.set_huge_pages(false);
        let before = resident_bytes();
        let zeroed = black_box([vec![0u8; 1024 * MIB], vec![0u8; 4 * MIB]]);
        assert!(resident_bytes() < before + MIB);
        drop(zeroed);
        drop(black_box((0..500_000).map(|n| vec![1u8; 1 + n % 300]).collect::<Vec<_>>()));
        assert!(resident_bytes() > before + 50 * MIB);
        HEAP.trim();
        assert!(resident_bytes() < before + 2 * MIB);
    });
}

#[test]
fn a_heap_that_refuses_huge_pages_asks_for_none() {
    let advised = || {
        let mappings = std::fs::read_to_string("/proc/self/smaps").unwrap();
        mappings.lines().filter(|line| line.starts_with("VmFlags") && line.contains(" hg")).count()
    };
    alone("", || {
        HEAP.set_huge_pages(false);
        let before = advised();
        let _blocks = black_box([(); 64].map(|()| Vec::<u8>::with_capacity(MIB)));
        assert_eq!(advised(), before);
    });
}

#[test]
fn idle_memory_goes_back_while_the_cache_serves_every_call() {
    alone("", || {
        drop(black_box((0..40).map(|_| vec![1u8; MIB]).collect::<Vec<_>>()));
        let has_gone_back = |_| {
            (0..200).for_each(|n| drop(black_box(Box::new(n))));
            thread::sleep(std::time::Duration::from_millis(10));
            HEAP.stats().reserved_bytes < 30 * MIB
        };
        assert!((0..2_000).any(has_gone_back));
    });
}

#[test]
fn after_a_reserve_a_steady_loop_makes_no_system_call_and_takes_no_page_fault() {
    alone("", || {
        let (mut rng, mut held) = (Rng(1), Vec::with_capacity(4_000));
        let mut frame = |count| {
            held.extend((0..count).map(|n| {
                vec![1u8; 1 + rng.below([MIB, 20_000, 900, 60][(n % 200).min(1 + n % 3)])]
            }));
            (0..held.len().saturating_sub(1_000))
                .for_each(|_| drop(held.swap_remove(rng.below(held.len()))));
        };
        assert!(holds_after_fork(|| {
            let mut untouched = black_box(vec![0u8; 3 * MIB]);
            // Brings in the code and the stack, which fault too.
            frame(2_000);
            HEAP.reserve(64 * MIB).unwrap();
            let faults = page_faults();
            black_box(&mut untouched).fill(1);
            assert!(page_faults() < faults + 20);
            // The OS may drop a page of code at any time, so one clean stretch of three is enough.
            let took_no_fault = (0..3).any(|_| {
                let faults = page_faults();
                (0..100).for_each(|_| frame(2_000));
                page_faults() == faults
            });
            // SAFETY: from here on, the kernel kills the process at any call but `exit`, `read` and `write`.
            unsafe {
                assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_STRICT), 0);
                (0..400).for_each(|_| frame(2_000));
                libc::syscall(libc::SYS_exit, i32::from(!took_no_fault));
            }
            false
        }));
    });
}

/// Adds blocks until one is refused, and returns how many it added.
fn fill(held: &mut Vec<Vec<u8>>, size: usize) -> usize {
    let (before, mut block) = (held.len(), Vec::new());
    while block.try_reserve_exact(size).is_ok() {
        held.push(std::mem::take(&mut block));
    }
    held.len() - before
}

#[test]
fn out_of_memory_gives_null_and_passes() {
    alone("ulimit -v 262144 &&", || {
        let mut held: Vec<Vec<u8>> = Vec::with_capacity(400_000);
        for size in [1_000, 100_000, 8 * MIB, 5_000, 3 * MIB] {
            let count = fill(&mut held, size);
            held.clear();
            assert!(count * size > 100 * MIB, "{count} of {size} B");
        }
    });
}

#[test]
fn out_of_memory_gives_null_only_after_the_holes_of_other_threads_are_used() {
    alone("ulimit -v 262144 &&", || {
        let ([mut ours, mut theirs], turn) =
            ([(); 2].map(|()| Vec::with_capacity(300_000)), std::sync::Barrier::new(2));
        let let_the_other_run = || (0..2).for_each(|_| _ = turn.wait());
        let found = thread::scope(|scope| {
            let other = scope.spawn(|| {
                let_the_other_run();
                fill(&mut theirs, 1000);
                let_the_other_run();
                (fill(&mut theirs, 1000), theirs.clear()).0
            });
            turn.wait();
            fill(&mut ours, 1000);
            let_the_other_run();
            // In too few pages for the other thread to borrow while it has a choice.
            ours[10_000..10_400].iter_mut().step_by(2).for_each(|block| *block = Vec::new());
            HEAP.trim();
            turn.wait();
            other.join().unwrap()
        });
        drop(ours);
        assert!(found >= 150, "{found} of 200");
    });
}

/// The OS is the source, and a limit on addresses makes each of its calls in turn the one to fail.
#[test]
fn out_of_memory_gives_null_at_each_step_and_loses_nothing() {
    let limit_addresses = |bytes: usize| {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the pointers are to our own variable.
        unsafe {
            libc::getrlimit(libc::RLIMIT_AS, &mut limit);
            limit.rlim_cur = limit.rlim_max.min(bytes as _);
            assert_eq!(libc::setrlimit(libc::RLIMIT_AS, &limit), 0);
        }
    };
    alone("", || {
        let (budgets, mut held) =
            (["a", "b"].map(spawnpool::Budget::new), Vec::with_capacity(4000));
        let mut play = || {
            let mut refusals = usize::from(HEAP.reserve(17 * MIB).is_err());
            for (step, size) in
                [3 * MIB, 100_000, 5_000, 48, 5 * MIB, 48, 48].repeat(5).into_iter().enumerate()
            {
                let mut block = Vec::new();
                for size in [size / 3, size] {
                    match budgets[step % 2].scope(|| block.try_reserve_exact(size - block.len())) {
                        Ok(()) => block.resize(size.min(3000), step as u8),
                        Err(_) => refusals += 1,
                    }
                }
                held.push(block);
            }
            assert!(
                held.drain(..)
                    .enumerate()
                    .all(|(step, block)| block.iter().all(|&byte| byte == step as u8))
            );
            HEAP.trim();
            refusals
        };
        assert_eq!(play(), 0);
        let (before, mapped) = (HEAP.stats().live_bytes, status_bytes("VmSize:"));
        let refusals = std::array::from_fn::<_, 60, _>(|step| {
            limit_addresses(mapped + step * 2 * MIB);
            let refusals = play();
            limit_addresses(usize::MAX);
            assert_eq!((HEAP.stats().live_bytes, budgets[0].stats().live_bytes), (before, 0));
            refusals
        });
        assert!(refusals[0] > 0 && refusals[59] == 0, "{refusals:?}");
    });
}

#[test]
fn a_fallback_that_fails_at_any_step_loses_nothing() {
    alone("", || {
        for calls in 0..4 {
            let (source, layout) =
                (Watched::new(), |mib| Layout::from_size_align(mib * MIB, 8).unwrap());
            let (heap, before) = (Heap::with_fallback(source), HEAP.stats().refused);
            source.fail_after(calls);
            // SAFETY: the block is used within its size, and replaced only when a call succeeds.
            unsafe {
                let (mut memory, mut size) = (heap.alloc(layout(1)), 1);
                memory.write(7);
                for larger in 5..9 {
                    let moved = heap.realloc(memory, layout(size), larger * MIB);
                    assert_eq!(moved.is_null(), larger >= 5 + calls);
                    (memory, size) = if moved.is_null() { (memory, size) } else { (moved, larger) };
                }
                assert!(heap.alloc_zeroed(layout(5)).is_null() && memory.read() == 7);
                source.recover();
                heap.dealloc(heap.realloc(memory, layout(size), 9 * MIB), layout(9));
            }
            assert_eq!((source.bytes(), HEAP.stats().refused - before), (0, 5 - calls as u64));
        }
    });
}

#[test]
fn a_thread_that_only_frees_lets_memory_level_off() {
    alone("", || {
        let before = HEAP.stats();
        let (send, receive) = sync_channel(4);
        let consumer = thread::spawn(move || receive.iter().count());
        for _ in 0..1_000 {
            send.send((0..1_000).map(|n| vec![1u8; 1 + n * n / 80]).collect::<Vec<_>>()).unwrap();
        }
        drop(send);
        assert_eq!(consumer.join().unwrap(), 1_000);
        let after = HEAP.stats();
        assert!(after.reserved_bytes < 48 * MIB && after.frees - before.frees > 1_000_000);
        assert!(after.live_bytes.abs_diff(before.live_bytes) < 1024);
    });
}

#[test]
fn thousands_of_threads_that_allocate_as_they_exit_strand_nothing() {
    struct LastWords(Vec<String>);
    impl Drop for LastWords {
        fn drop(&mut self) {
            self.0.extend((1..40).map(|n| "x".repeat(n * 30)));
        }
    }
    thread_local!(static WORDS: RefCell<LastWords> = const { RefCell::new(LastWords(Vec::new())) });
    extern "C" fn after_our_own_destructor(_: *mut libc::c_void) {
        drop(black_box(LastWords(Vec::new())));
    }

    alone("", || {
        let mut key = 0;
        // SAFETY: the pointer is to our own variable. A later key's destructor runs after ours.
        unsafe { libc::pthread_key_create(&mut key, Some(after_our_own_destructor)) };
        let work = move || {
            WORDS.with_borrow_mut(|words| words.0.push("first".into()));
            // SAFETY: the key exists, and the value is never read.
            unsafe { libc::pthread_setspecific(key, std::ptr::dangling()) };
        };
        let wave = |threads| {
            (0..threads)
                .map(|_| thread::spawn(work))
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|thread| thread.join().unwrap())
        };
        wave(1);
        HEAP.trim();
        let before = HEAP.stats();
        (0..100).for_each(|_| wave(40));
        HEAP.trim();
        let after = HEAP.stats();
        assert!(after.allocs - before.allocs > 4_000 * 80);
        assert_eq!(after.live_bytes, before.live_bytes);
        assert!(after.reserved_bytes <= before.reserved_bytes + 128 * 1024);
    });
}

#[test]
fn threads_that_trade_blocks_never_share_one() {
    let table: Vec<_> = (0..3_000).map(|_| std::sync::Mutex::new(Vec::new())).collect();
    let trade = |seed| {
        let mut rng = Rng(seed);
        for step in 0..40_000 {
            let most = [40, 40, 500, 500, 6_000, 40_000][rng.below(6)];
            let new = vec![step as u8; 1 + rng.below(most)];
            let old = std::mem::replace(&mut *table[rng.below(table.len())].lock().unwrap(), new);
            assert!(old.is_empty() || old[1..] == old[..old.len() - 1]);
            if step % 9_000 == 0 {
                HEAP.trim();
            }
        }
    };
    thread::scope(|scope| (0..8).for_each(|seed| _ = scope.spawn(move || trade(seed))));
}

#[test]
fn a_fork_with_a_lock_held_lets_the_child_allocate() {
    let is_done = AtomicBool::new(false);
    let use_locks = || {
        drop(black_box((0..300).map(|n| vec![1u8; 1 + n * 50]).collect::<Vec<_>>()));
        HEAP.trim();
        true
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                use_locks();
            }
        });
        let all_worked = (0..50).all(|_| holds_after_fork(use_locks));
        is_done.store(true, Relaxed);
        assert!(all_worked);
    });
}

#[test]
fn the_stats_follow_a_reserve_a_trim_and_each_kind_of_call() {
    alone("", || {
        // The harness's thread is behind with its counts, which could hold the total at zero.
        let ballast = black_box(vec![7u8; MIB]);
        let before = HEAP.stats();
        let mut list = black_box(vec![7u8; 5 * MIB]);
        list.reserve_exact(MIB);
        drop(black_box(list));
        let after = HEAP.stats();
        let rise = after.peak_bytes - before.live_bytes;
        assert!((6 * MIB..6 * MIB + 4096).contains(&rise), "{rise}");
        assert_eq!(after.live_bytes, before.live_bytes);
        let _small = black_box(vec![7u8; 100]);
        assert_eq!(HEAP.stats().live_bytes - before.live_bytes, 112);
        drop(ballast);
        HEAP.trim();
        assert!(HEAP.reserve(usize::MAX / 4).is_err() && HEAP.reserve(3 * MIB).is_ok());
        assert!((3 * MIB..4 * MIB).contains(&HEAP.stats().reserved_bytes));
        HEAP.trim();
        assert!(HEAP.stats().reserved_bytes < MIB);
        assert!(format!("{HEAP:?}").contains("stats: Stats { allocs: "));
    });
}

#[test]
fn a_trim_returns_what_sleeping_workers_have_freed_and_large_blocks_too() {
    alone("", || {
        let (before, step) = (resident_bytes(), std::sync::Barrier::new(9));
        let work = |seed| {
            let mut rng = Rng(seed);
            let mut level: Vec<_> = (0..20_000).map(|_| vec![1u8; 16 + rng.below(1000)]).collect();
            level.push(vec![1u8; 6 * MIB]);
            while !level.is_empty() {
                drop(level.swap_remove(rng.below(level.len())));
            }
            drop(level);
            (0..2).for_each(|_| _ = step.wait());
            black_box(vec![seed; 10]) == [seed; 10]
        };
        thread::scope(|scope| {
            let workers = Vec::from_iter((0..8).map(|seed| scope.spawn(move || work(seed))));
            step.wait();
            HEAP.trim();
            let (reserved, resident) = (HEAP.stats().reserved_bytes, resident_bytes());
            step.wait();
            // An emulator's own memory grows with each thread.
            let slack = if std::env::var_os("EMULATOR").is_some() { 32 * MIB } else { 8 * MIB };
            assert!(reserved < MIB && resident < before + slack, "{reserved} B, {resident} B");
            assert!(workers.into_iter().all(|worker| worker.join().unwrap()));
        });
    });
}

#[test]
fn a_level_goes_back_within_some_hundred_frames_of_one_allocation_each() {
    alone("", || {
        let level: Vec<_> = (0..200).map(|_| vec![1u8; MIB / 4]).collect();
        drop(black_box(level));
        // A busy moment, after which the heap has no reason to look at the clock often.
        (0..100_000).for_each(|n| drop(black_box(Box::new(n))));
        let has_gone_back = |frame| {
            drop(black_box(Box::new(frame)));
            thread::sleep(std::time::Duration::from_millis(17));
            HEAP.stats().reserved_bytes < 10 * MIB
        };
        assert!((0..700).any(has_gone_back));
    });
}

#[test]
fn a_trim_never_takes_a_chunk_that_its_thread_is_taking() {
    let is_done = AtomicBool::new(false);
    let churn = |mark: u64| {
        let mut held = [(); 16].map(|()| Box::new([mark; 3]));
        while !is_done.load(Relaxed) {
            for (at, slot) in held.iter_mut().enumerate() {
                assert_eq!(**black_box(&*slot), [mark; 3]);
                drop(std::mem::replace(slot, Box::new([mark; 3])));
                drop(black_box(vec![at; 3]));
            }
        }
    };
    thread::scope(|scope| {
        (1..4).for_each(|mark| _ = scope.spawn(move || churn(mark)));
        for _ in 0..2_000 {
            HEAP.trim();
            drop(black_box([(); 50].map(|()| Box::new([0u64; 3]))));
        }
        is_done.store(true, Relaxed);
    });
}

#[test]
fn out_of_memory_gives_null_only_if_a_large_block_cannot_grow_after_a_purge() {
    alone("ulimit -v 819200 &&", || {
        let mut growing = black_box(Vec::<u8>::with_capacity(300 * MIB));
        drop(black_box([(); 30].map(|()| vec![1u8; 9 * MIB])));
        assert!(growing.try_reserve_exact(600 * MIB).is_ok());
    });
}

#[test]
fn blocks_with_a_large_alignment_do_not_take_a_mapping_each() {
    alone("", || {
        let mappings = || std::fs::read_to_string("/proc/self/maps").unwrap().lines().count();
        let (before, layout) = (mappings(), Layout::from_size_align(4096, 128 * 1024).unwrap());
        // SAFETY: the size is not zero.
        assert!((0..2_000).all(|_| !unsafe { HEAP.alloc(layout) }.is_null()));
        assert!(mappings() < before + 100);
    });
}

#[test]
fn threads_go_on_once_a_sandbox_has_forbidden_their_fence() {
    use spawnpool::{Budget, Config, SizeClasses, SyncPool};
    alone("", || {
        let budget = Budget::new("server");
        let pool =
            SyncPool::new(&SizeClasses::POWERS_OF_TWO, Config::new().budget(&budget)).unwrap();
        let work = || {
            budget.scope(|| Vec::from_iter((0..20_000).map(|n| (pool.alloc(n), pool.alloc(n)).1)))
        };
        let before = work();
        let step = |code, jf, k| libc::sock_filter { code, jt: 0, jf, k };
        let mut steps = [
            step(0x20, 0, 0),
            step(0x15, 1, libc::SYS_membarrier as u32),
            step(0x06, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
            step(0x06, 0, libc::SECCOMP_RET_ALLOW),
        ];
        let filter = libc::sock_fprog { len: 4, filter: steps.as_mut_ptr() };
        // SAFETY: the filter lives through the call, and only makes one system call fail.
        unsafe {
            assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
            let is_emulated = std::env::var_os("EMULATOR").is_some();
            assert!(
                libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter) == 0
                    || is_emulated
            );
        }
        thread::scope(|scope| {
            scope.spawn(|| drop(before));
            (0..3).for_each(|_| {
                _ = scope.spawn(|| assert!(work().iter().map(|n| **n).eq(0..20_000)))
            });
            budget.set_limit(Some(1 << 30));
            HEAP.trim();
        });
        pool.trim();
        assert_eq!((pool.stats().frees, budget.stats().reserved_bytes), (160_000, 0));
    });
}

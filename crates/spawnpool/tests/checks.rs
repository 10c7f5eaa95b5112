//! Each check fires. This program makes one mistake if it is given a place and a fault, and
//! otherwise runs itself for each pair.
//!
//! With `UNDER` set to `asan` or `valgrind`, it expects that tool to report the guilty line instead.

use std::alloc::{GlobalAlloc, Layout};
use std::hint::black_box;
use std::process::Command;
use std::ptr::NonNull;

use allocator_api2::alloc::Allocator;
use spawnpool::{
    Arena, Budget, Config, ErrorKind, Global, ObjectPool, Pool, SizeClasses, SyncPool, Tracked,
};

#[global_allocator]
static HEAP: Tracked = Tracked::new();

const FREES: &[&str] =
    &["double free", "foreign pointer", "wrong size", "overrun", "write after free", "never freed"];
const WRITES: &[&str] = &["overrun", "write after free"];
const CASES: [(&str, &[&str]); 27] = [
    ("pool", FREES),
    ("sync-pool", FREES),
    ("tracked", FREES),
    ("global", FREES),
    ("span", FREES),
    ("large", &["foreign pointer", "wrong size", "overrun", "never freed"]),
    ("fallback", &["foreign pointer", "wrong size", "overrun", "never freed"]),
    ("arena", WRITES),
    ("arena-of-words", WRITES),
    ("arena-overflow", &["overrun"]),
    ("objects", WRITES),
    ("objects-trimmed", &["write after free"]),
    ("with-stderr-locked", FREES),
    ("pool-on-a-buffer", &["double free", "foreign pointer", "write after free"]),
    ("fallback-on-a-buffer", &["foreign pointer"]),
    ("pool-on-a-source", &["foreign pointer"]),
    ("pool-past-a-gap", &["overrun"]),
    ("heap-from-before", &["overrun"]),
    ("heap-sized-free", &["wrong size"]),
    ("pool-before-a-destructor", &["double free"]),
    ("pool-resized", &["overrun"]),
    ("pool-interior", &["foreign pointer"]),
    ("heap-interior", &["foreign pointer"]),
    ("heap-unmapped", &["foreign pointer"]),
    ("heap-region-start", &["foreign pointer"]),
    ("arena-resized", &["write after free"]),
    ("heap-evicted", &["write after free"]),
];

/// The line of the write below.
const GUILTY_LINE: u32 = line!() + 8;

/// # Safety
/// None: it is the mistake.
#[inline(never)]
unsafe fn scribble(address: *mut u8) {
    println!("{address:p}");
    // SAFETY: as above.
    unsafe { *address = 1 };
}

unsafe extern "C" {
    #[link_name = "_exit"]
    safe fn libc_exit(status: i32) -> !;
}

struct Heap<A>(A);

// SAFETY: both calls go unchanged to `A`, and no size here is zero.
unsafe impl<A: GlobalAlloc> Allocator for Heap<A> {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, allocator_api2::alloc::AllocError> {
        // SAFETY: as above.
        Ok(NonNull::slice_from_raw_parts(
            NonNull::new(unsafe { self.0.alloc(layout) }).unwrap(),
            layout.size(),
        ))
    }

    unsafe fn deallocate(&self, memory: NonNull<u8>, layout: Layout) {
        // SAFETY: passed on from the caller.
        unsafe { self.0.dealloc(memory.as_ptr(), layout) }
    }
}

/// # Safety
/// None, unless the fault is "none".
unsafe fn misuse(allocator: impl Allocator, size: usize, fault: &str) {
    let layout = |size| Layout::from_size_align(size, 8).unwrap();
    let other = Pool::new(&SizeClasses::POWERS_OF_TWO, Config::new()).unwrap();
    // It has neighbours on both sides.
    let [before, memory, after] =
        [(); 3].map(|()| allocator.allocate(layout(size)).unwrap().cast::<u8>());
    // SAFETY: passed on from the caller.
    unsafe {
        match fault {
            "never freed" => std::process::exit(0),
            "foreign pointer" => {
                allocator.deallocate(other.allocate(layout(size)).unwrap().cast(), layout(size))
            }
            "wrong size" => allocator.deallocate(memory, layout(size - 8)),
            "overrun" => scribble(memory.as_ptr().add(size)),
            _ => scribble(memory.as_ptr().add(size - 1)),
        }
        [before, memory, after]
            .into_iter()
            .for_each(|memory| allocator.deallocate(memory, layout(size)));
        match fault {
            "double free" => allocator.deallocate(memory, layout(size)),
            "write after free" => scribble(memory.as_ptr().add(9)),
            _ => {}
        }
    }
}

/// # Safety
/// None, unless the fault is "none".
unsafe fn free_inside(allocator: impl Allocator, fault: &str) {
    let layout = Layout::new::<[u64; 8]>();
    let memory = allocator.allocate(layout).unwrap().cast::<u8>();
    // SAFETY: passed on from the caller.
    unsafe { allocator.deallocate(memory.add(if fault == "none" { 0 } else { 32 }), layout) };
}

/// Leaks a known amount in each way.
fn leak(budget: &Budget) {
    for (pool, count) in (0..23).map(|at| (at.to_string(), 1 + at % 2)) {
        let pool = Pool::fixed_with(64, 2, Config::new().budget(budget).name(&pool)).unwrap();
        drop(pool.alloc(1u8));
        (0..count).for_each(|_| std::mem::forget(pool.alloc(1u8)));
    }
    for clean in [budget, &budget.child("clean")] {
        std::mem::forget(Pool::fixed_with(8, 1, Config::new().budget(clean)));
    }
    for size in [1000, 1000, 1000, 1016, 700_000, 6 << 20] {
        budget.scope(|| black_box(vec![0u8; size]).leak());
    }
}

fn make_mistake(place: &str, fault: &str) {
    // Its buffer is made outside the budget.
    println!();
    let budget = Budget::new("ai").child("actor");
    let (config, classes) = (Config::new().budget(&budget), &SizeClasses::POWERS_OF_TWO);
    // SAFETY: none; these are the mistakes.
    unsafe {
        match place {
            "pool" => misuse(Pool::fixed_with(64, 8, config).unwrap(), 64, fault),
            "sync-pool" => misuse(SyncPool::new(classes, config).unwrap(), 40, fault),
            "fallback" => misuse(Pool::new(classes, config).unwrap(), 1000, fault),
            "global" => budget.scope(|| {
                drop(black_box(Box::new(0)));
                misuse(Heap(Global::new()), 64, fault)
            }),
            "tracked" => budget.scope(|| misuse(Heap(Tracked::new()), 100, fault)),
            "span" => budget.scope(|| misuse(Heap(Tracked::new()), 100_000, fault)),
            "large" => misuse(Heap(Global::new()), 5 << 20, fault),
            "pool-on-a-source" => {
                misuse(Pool::new(classes, config.source(&std::alloc::System)).unwrap(), 64, fault)
            }
            "pool-on-a-buffer" | "fallback-on-a-buffer" => {
                let buffer = Box::leak(Box::new([std::mem::MaybeUninit::uninit(); 4096]));
                let start = &raw mut *buffer;
                let size = if place == "pool-on-a-buffer" { 64 } else { 1000 };
                misuse(Pool::new(classes, config.buffer(buffer)).unwrap(), size, fault);
                drop(Box::from_raw(start));
            }
            "pool-resized" => {
                let pool = Pool::fixed_with(64, 1, config).unwrap();
                let mut list = allocator_api2::vec::Vec::<u8, _>::with_capacity_in(10, &pool);
                list.reserve_exact(60);
                scribble(list.as_mut_ptr().add(59));
                list.shrink_to(20);
                scribble(list.as_mut_ptr().add(19 + usize::from(fault == "overrun")));
                list.reserve_exact(30);
            }
            "pool-past-a-gap" => {
                let mut value = Pool::fixed_with(64, 1, config).unwrap().alloc([0u8; 64]);
                scribble(value.as_mut_ptr().add(if fault == "none" { 63 } else { 67 }));
            }
            "heap-from-before" => {
                let mut value = black_box(Box::new([0u8; 64]));
                let start = value.as_mut_ptr();
                if fault != "none" {
                    // Its header. The message can name only the byte before the value.
                    scribble(start.sub(9));
                    println!("{:p}", start.sub(1));
                }
            }
            "heap-sized-free" => budget.scope(|| {
                let mut value = black_box(Box::new([0u8; 64]));
                // What is not a block of the heap is left for its own allocator to judge.
                spawnpool::__private::check_size(NonNull::from(&mut value[32]), 8);
                spawnpool::__private::check_size(
                    NonNull::from(&mut value[0]),
                    if fault == "none" { 64 } else { 56 },
                );
            }),
            "pool-before-a-destructor" => {
                use spawnpool::__private::ByAddress;
                let pool = Pool::fixed_with(64, 4, config).unwrap();
                pool.index_blocks();
                let [_, _first, mut kept, mut freed] = [(); 4].map(|()| pool.alloc([0u8; 64]));
                let inside = [&mut kept, &mut freed].map(|value| NonNull::from(&mut value[8]));
                drop(freed);
                pool.check_in_use(inside[usize::from(fault != "none")]);
            }
            "pool-interior" => free_inside(Pool::fixed_with(64, 8, config).unwrap(), fault),
            "heap-interior" => free_inside(Heap(Global::new()), fault),
            // Neither is sure to have memory before it, so no header may be read.
            "heap-unmapped" | "heap-region-start" => {
                let layout = Layout::new::<[u64; 8]>();
                let memory = HEAP.alloc(layout);
                let wrong = |address: usize| match place {
                    "heap-unmapped" => 1 << 40 | 1 << 23,
                    _ => address & !((16 << 20) - 1),
                };
                HEAP.dealloc(if fault == "none" { memory } else { memory.map_addr(wrong) }, layout);
            }
            "arena-resized" => {
                let mut arena = Arena::new(config).unwrap();
                let stale = arena.alloc([0u8; 64]).as_mut_ptr();
                arena.reset();
                let mut list = allocator_api2::vec::Vec::<u8, _>::with_capacity_in(8, &arena);
                (fault != "none").then(|| scribble(stale.add(40)));
                list.reserve_exact(48);
                list.resize(48, 0);
            }
            "heap-evicted" => budget.scope(|| {
                let freed = || (&raw mut *black_box(Box::new([0u8; 64]))).cast::<u8>();
                let stale = freed();
                let others = |count| (0..count).all(|_| freed() != stale);
                assert!(others(200));
                (fault != "none").then(|| scribble(stale.add(63)));
                others(100);
                // The list at exit would find it too.
                libc_exit(0)
            }),
            "leaks" => leak(&budget),
            "arena" => {
                let mut arena = Arena::new(config).unwrap();
                let [_, value, _] = [(); 3].map(|()| arena.alloc([0u8; 32]).as_mut_ptr());
                scribble(value.add(31 + usize::from(fault == "overrun")));
                arena.reset();
                (fault == "write after free").then(|| scribble(value));
            }
            "arena-of-words" => {
                let mut arena = Arena::new(config).unwrap();
                let value = [(); 100].map(|()| arena.alloc([0u8; 4]).as_mut_ptr())[90];
                scribble(value.add(3 + usize::from(fault == "overrun")));
                arena.reset();
                (fault == "write after free").then(|| scribble(value));
            }
            "arena-overflow" => {
                let arena = Arena::new(config.no_growth()).unwrap();
                scribble(
                    arena.alloc([0u8; 40]).as_mut_ptr().add(39 + usize::from(fault == "overrun")),
                );
            }
            "with-stderr-locked" => {
                let (send, receive) = std::sync::mpsc::channel();
                std::thread::spawn(move || {
                    (std::io::stderr().lock(), send.send(()), std::thread::park()).1
                });
                receive.recv().unwrap();
                misuse(Pool::fixed_with(64, 8, config).unwrap(), 64, fault);
            }
            _ => {
                let mut objects = ObjectPool::fixed_with(2, config).unwrap();
                let handle = [(); 2].map(|()| objects.insert([0u8; 32]))[1];
                let value = objects.get_mut(handle).unwrap().as_mut_ptr();
                scribble(value.add(31 + usize::from(fault == "overrun")));
                objects.remove(handle);
                (fault == "write after free").then(|| scribble(value));
                if (place, fault) == ("objects", "write after free") {
                    black_box(objects.insert([0; 32]));
                    objects.clear();
                    std::mem::forget(objects);
                }
            }
        }
    }
}

/// Whether it succeeded, what it said, and where it wrote last.
fn run(tool: Option<&str>, place: &str, fault: &str) -> (bool, String, String) {
    let this = std::env::current_exe().unwrap();
    let mut command =
        Command::new(if tool == Some("valgrind") { "valgrind".into() } else { this.clone() });
    if tool == Some("valgrind") {
        command.args(["--quiet", "--error-exitcode=1"]).arg(this);
    }
    let output = command.args(["make", place, fault]).output().unwrap();
    let written = String::from_utf8_lossy(&output.stdout).lines().last().unwrap_or("").into();
    (output.status.success(), String::from_utf8_lossy(&output.stderr).into(), written)
}

fn the_nth_allocation_of_any_kind_fails_once() {
    let budget = Budget::new("flaky");
    let config = || Config::new().budget(&budget.child("actor"));
    let (pool, arena) =
        (SyncPool::fixed_with(8, 4, config()).unwrap(), Arena::new(config()).unwrap());
    let mut objects = ObjectPool::new(config()).unwrap();
    for nth in 1..=5 {
        budget.fail_allocation(std::num::NonZeroUsize::new(nth));
        let errors = [
            pool.try_alloc(1).err(),
            arena.try_alloc(1).err(),
            objects.try_insert(1).err(),
            budget.try_charge(1).err(),
        ];
        let mut failed: Vec<_> = errors
            .iter()
            .map(|error| error.as_ref().is_some_and(|error| error.kind() == ErrorKind::OutOfMemory))
            .collect();
        failed.push(
            pool.allocate(Layout::new::<()>())
                .and(allocator_api2::boxed::Box::try_new_in(1, &pool))
                .is_err(),
        );
        assert!(
            failed.iter().enumerate().all(|(at, &failed)| failed == (at + 1 == nth)),
            "{nth}: {failed:?}"
        );
    }
    assert_eq!(budget.stats().refused, 5);
}

fn guards_take_none_of_an_arenas_room() {
    #[repr(align(64))]
    struct Line(#[expect(dead_code)] u8);
    let arena = Arena::new(Config::new().no_growth().no_fallback()).unwrap();
    arena.reserve(100 * 64 + 48).unwrap();
    assert_eq!(std::iter::from_fn(|| arena.try_alloc(Line(0)).ok()).count(), 100);
    // So small that the room for guards runs out first.
    let arena = Arena::new(Config::new()).unwrap();
    (0..5000).for_each(|_| _ = arena.alloc(1u8));
}

fn the_exit_lists_what_was_never_freed() {
    let (_, text, _) = run(None, "leaks", "");
    let lines = [
        "in \"22\": 1 values, 64 B; budget \"actor\"",
        "in \"3\": 2 values, 128 B",
        "and in 3 more pools",
        "on the heap: ",
        "  1 x 6291",
        "  1 x 700000 B, as at 0x",
        "  3 x 1000 B",
        "  1 x 1016 B",
    ];
    let heap = &lines[3..].iter().map(|line| text.find(line)).collect::<Vec<_>>();
    assert!(lines.iter().all(|line| text.contains(line)) && heap.is_sorted(), "{text}");
    let total = text.split(lines[3]).nth(1).unwrap().split(' ').map(str::parse::<usize>);
    let [Ok(blocks), _, Ok(bytes)] = Vec::from_iter(total.take(3))[..] else { panic!("{text}") };
    assert!((6..200).contains(&blocks) && (6_995_472..7_100_000).contains(&bytes), "{text}");
    assert_eq!((text.matches("never freed in").count(), text.matches(" 0 x ").count()), (20, 0));
    assert!(!text.contains(": 0 values"), "{text}");
}

fn each_check_fires(place: &str, faults: &[&str]) {
    let tool = std::env::var("UNDER").ok();
    let (is_success, text, _) = run(tool.as_deref(), place, "none");
    assert!(is_success && !text.contains("actor"), "{place}: {text}");
    for &fault in faults.iter().filter(|fault| tool.is_none() || WRITES.contains(fault)) {
        let (is_success, text, written) = run(tool.as_deref(), place, fault);
        let has_budget = text.contains("actor\"")
            || ["heap-from-before", "large"].contains(&place)
            || fault == "foreign pointer";
        let address =
            if WRITES.contains(&fault) { format!("{written} was written") } else { " 0x".into() };
        let is_named = match tool {
            Some(_) => text.contains(&format!("checks.rs:{GUILTY_LINE}")),
            None => {
                text.contains(&format!("spawnpool: {fault}"))
                    && has_budget
                    && (text.contains(&address) || is_success)
            }
        };
        assert!(is_named && is_success == (fault == "never freed"), "{fault} in {place}: {text}");
    }
}

fn main() {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let arguments = Vec::from_iter(arguments.iter().map(String::as_str));
    if let ["make", place, fault] = arguments[..] {
        return make_mistake(place, fault);
    }
    // The part of the usual harness that tools rely on.
    let test = |name: &str, test: &dyn Fn()| match arguments[..] {
        ["--exact", wanted] if wanted != name => {}
        _ if arguments.contains(&"--list") => println!("{name}: test"),
        _ => (test(), println!("test {name} ... ok")).0,
    };
    test("failure-on-demand", &the_nth_allocation_of_any_kind_fails_once);
    test("arena-room", &guards_take_none_of_an_arenas_room);
    test("exit-list", &the_exit_lists_what_was_never_freed);
    CASES.into_iter().for_each(|(place, faults)| test(place, &|| each_check_fires(place, faults)));
}

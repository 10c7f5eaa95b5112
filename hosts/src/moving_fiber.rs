//! An optimised build may keep a thread-local's address in a register while a fiber changes threads.

use std::alloc::{GlobalAlloc, Layout};
use std::hint::black_box;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use spawnpool::{Budget, Global, SyncPool};

use crate::HEAP;

const TURNS: usize = 1000;
const ROUNDS: usize = 1000;

static POOL: LazyLock<SyncPool> = LazyLock::new(|| SyncPool::fixed(8, 1000).unwrap());
/// The thread whose number has this parity may resume the fiber.
static TURN: AtomicUsize = AtomicUsize::new(0);
static CLASHES: AtomicUsize = AtomicUsize::new(0);
// SAFETY: zeroes are a valid context.
static mut FIBER: libc::ucontext_t = unsafe { std::mem::zeroed() };
// SAFETY: as above.
static mut SCHEDULER: libc::ucontext_t = unsafe { std::mem::zeroed() };

/// Whether a block of this allocator keeps what is written to it.
#[inline(always)]
fn keeps(heap: &impl GlobalAlloc, mark: usize) -> bool {
    // With a size that is not constant, finding the class takes the state's address.
    let layout = Layout::array::<usize>(black_box(1)).unwrap();
    // SAFETY: the block is used within its layout, and freed once.
    unsafe {
        let block = heap.alloc(layout).cast::<usize>();
        block.write(mark);
        let is_kept = black_box(block).read() == mark;
        heap.dealloc(block.cast(), layout);
        is_kept
    }
}

#[inline(always)]
fn work(pool: &SyncPool, mark: usize) {
    for _ in 0..ROUNDS {
        if !(keeps(&Global::new(), mark)
            & keeps(&HEAP, mark)
            & (*black_box(pool.alloc(mark)) == mark))
        {
            CLASHES.fetch_add(1, SeqCst);
        }
    }
}

extern "C" fn job() {
    let pool = &*POOL;
    loop {
        work(pool, 2);
        // SAFETY: the thread whose turn it is has both contexts to itself.
        unsafe { libc::swapcontext(&raw mut FIBER, &raw const SCHEDULER) };
    }
}

/// Gives the allocations that it should have been charged.
fn schedule(number: usize) -> usize {
    let mut allocations = 0;
    while let turn @ ..TURNS = TURN.load(SeqCst) {
        if turn % 2 == number {
            // SAFETY: it is this thread's turn.
            unsafe { libc::swapcontext(&raw mut SCHEDULER, &raw const FIBER) };
            allocations += ROUNDS;
            TURN.fetch_add(1, SeqCst);
        }
        work(&POOL, number);
        allocations += ROUNDS;
    }
    allocations
}

pub(crate) fn uses_the_state_of_the_thread_that_it_is_on() {
    let stack = vec![0u8; 1 << 20].leak();
    // SAFETY: the stack is the fiber's for good, and no other thread has started.
    unsafe {
        libc::getcontext(&raw mut FIBER);
        (FIBER.uc_stack.ss_sp, FIBER.uc_stack.ss_size) = (stack.as_mut_ptr().cast(), stack.len());
        libc::makecontext(&raw mut FIBER, job, 0);
    }
    LazyLock::force(&POOL);
    let budgets = &["even", "odd"].map(Budget::new);
    let expected = std::thread::scope(|scope| {
        let start = |number: usize| scope.spawn(move || budgets[number].scope(|| schedule(number)));
        [0, 1].map(start).map(|thread| thread.join().unwrap())
    });
    assert_eq!((CLASHES.load(SeqCst), POOL.stats().live_bytes), (0, 0));
    // The pool takes a few blocks for its lanes, in whichever scope they are first needed.
    for (budget, expected) in budgets.iter().zip(expected) {
        assert!((expected..expected + 20).contains(&(budget.stats().allocs as usize)));
    }
}

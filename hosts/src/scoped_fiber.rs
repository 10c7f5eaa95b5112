//! The manual's recipe for fibers, with one that is resumed on a new thread in the middle of each scope.

use std::hint::black_box;
use std::sync::LazyLock;

use spawnpool::Budget;

const ROUNDS: u64 = 20;

static BUDGETS: LazyLock<[Budget; 3]> =
    LazyLock::new(|| ["job", "inner", "scheduler"].map(Budget::new));
// SAFETY: zeroes are a valid context.
static mut FIBER: libc::ucontext_t = unsafe { std::mem::zeroed() };
// SAFETY: as above.
static mut SCHEDULER: libc::ucontext_t = unsafe { std::mem::zeroed() };

fn allocate_around_a_yield() {
    let before = black_box(Box::new(1));
    // SAFETY: one thread at a time has both contexts.
    unsafe { libc::swapcontext(&raw mut FIBER, &raw const SCHEDULER) };
    drop((before, black_box(Box::new(2))));
}

extern "C" fn job() {
    loop {
        BUDGETS[1].scope(allocate_around_a_yield);
        allocate_around_a_yield();
    }
}

pub(crate) fn takes_its_scope_along() {
    let stack = vec![0u8; 1 << 20].leak();
    // SAFETY: the stack is the fiber's for good, and no other thread uses the contexts.
    unsafe {
        libc::getcontext(&raw mut FIBER);
        (FIBER.uc_stack.ss_sp, FIBER.uc_stack.ss_size) = (stack.as_mut_ptr().cast(), stack.len());
        libc::makecontext(&raw mut FIBER, job, 0);
    }
    let resume = |budget: Budget| {
        let _scope = budget.enter();
        // SAFETY: one thread at a time has both contexts.
        unsafe { libc::swapcontext(&raw mut SCHEDULER, &raw const FIBER) };
        Budget::current()
    };
    let schedule =
        move |budget| BUDGETS[2].scope(|| (resume(budget), drop(black_box(Box::new(3)))).0);
    (0..2 * ROUNDS).fold(BUDGETS[0].clone(), |budget, _| {
        std::thread::spawn(move || schedule(budget)).join().unwrap()
    });
    assert_eq!(
        BUDGETS.each_ref().map(|budget| budget.stats().allocs),
        [2 * ROUNDS - 1, 2 * ROUNDS, 2 * ROUNDS]
    );
}

//! Budgets, charges and scopes.

use std::ffi::{c_char, c_int};
use std::ptr::null_mut;

use spawnpool::{__private, Budget, Charge};

use crate::config::text;
use crate::failure::{Status, destroy, handle, note, regardless, status};
use crate::report::write_text;
use crate::stats::Stats;

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_budget_new(
    name: *const c_char,
    parent: Option<&Budget>,
) -> *mut Budget {
    handle(|| {
        // SAFETY: it is a C string.
        let name = unsafe { text(name) }?;
        __private::try_budget(&name, parent)
            .ok_or_else(|| note(Status::OutOfMemory, "there is no memory for another budget"))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_budget_destroy(budget: *mut Budget) {
    // SAFETY: it is null or a handle.
    unsafe { destroy(budget) }
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_budget_set_limit(budget: &Budget, bytes: usize) {
    budget.set_limit(limit_of(bytes));
}

fn limit_of(bytes: usize) -> Option<usize> {
    Some(bytes).filter(|&bytes| bytes != usize::MAX)
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_budget_set_soft_limit(budget: &Budget, bytes: usize) {
    budget.set_soft_limit(limit_of(bytes));
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_budget_soft_limit(budget: &Budget) -> usize {
    budget.soft_limit().unwrap_or(usize::MAX)
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_budget_remaining(budget: &Budget) -> usize {
    budget.remaining().unwrap_or(usize::MAX)
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_budget_parent(budget: &Budget) -> *mut Budget {
    budget.parent().map_or(null_mut(), |parent| handle(|| Ok(parent)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_budget_path(
    budget: &Budget,
    out: *mut u8,
    capacity: usize,
) -> usize {
    let path = regardless(|| budget.path()).unwrap_or_default();
    // SAFETY: `out` has space for `capacity` bytes.
    unsafe { write_text(&path, out, capacity) }
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_budget_set_user_data(budget: &Budget, data: usize) {
    budget.set_user_data(data);
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_budget_user_data(budget: &Budget) -> usize {
    budget.user_data()
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_budget_limit(budget: &Budget) -> usize {
    budget.limit().unwrap_or(usize::MAX)
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_budget_stats(budget: &Budget) -> Stats {
    budget.stats().into()
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_budget_equal(one: &Budget, other: &Budget) -> c_int {
    (one == other).into()
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_budget_reset_peak(budget: &Budget) {
    budget.reset_peak();
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_budget_fail_allocation(_budget: &Budget, _nth: usize) -> c_int {
    status(|| {
        #[cfg(feature = "checks")]
        _budget.fail_allocation(std::num::NonZeroUsize::new(_nth));
        let missing = || note(Status::BadConfig, "this library was built without checks");
        cfg!(feature = "checks").then_some(()).ok_or_else(missing)
    })
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_charge_new(budget: &Budget, bytes: usize) -> *mut Charge {
    handle(|| Ok(budget.try_charge(bytes)?))
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_charge_resize(charge: &mut Charge, bytes: usize) -> c_int {
    status(|| Ok(charge.try_resize(bytes)?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_charge_destroy(charge: *mut Charge) {
    // SAFETY: it is null or a handle.
    unsafe { destroy(charge) }
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_scope_enter(budget: &Budget) -> u64 {
    __private::enter(budget)
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_scope_leave(scope: u64) {
    __private::leave(scope);
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_scope_swap(scope: u64) -> u64 {
    __private::swap_scope(scope)
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_budget_current() -> *mut Budget {
    handle(|| Ok(Budget::current()))
}

//! Runs each check that this system has, and panics at one that fails. `scripts/hosts.sh` and
//! `scripts/platforms.sh` build it in the ways that matter.

#[cfg(windows)]
mod deleted_fiber;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod moving_fiber;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod scoped_fiber;
mod short_threads;

#[global_allocator]
static HEAP: spawnpool::Tracked = spawnpool::Tracked::new();

fn main() {
    short_threads::leave_nothing_behind();
    #[cfg(windows)]
    deleted_fiber::leaves_its_threads_cache_open();
    #[cfg(windows)]
    deleted_fiber::a_thread_that_ends_as_one_leaves_nothing_behind();
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    moving_fiber::uses_the_state_of_the_thread_that_it_is_on();
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    scoped_fiber::takes_its_scope_along();
}

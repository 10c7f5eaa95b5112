//! The thread's current budget.
//!
//! Entering a scope gives a *token*, which says which budget to go back to. The thread also lists its open scopes, so
//! that a guard which is dropped out of order can pass its budget to go back to on to the next scope within it.
//!
//! A scheduler's guard is also dropped out of order, when a fiber has yielded within scopes of its own. The fiber's
//! scopes must then end with the guard, and go on when the fiber resumes. Such scopes are recognised by being on
//! another stack.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::marker::PhantomData;
use core::pin::Pin;
use core::sync::atomic::Ordering::Relaxed;
use core::task::{Context, Poll};

use super::node::Node;
use super::reference::Budget;
use crate::raw::Guard;
use crate::sys::thread::{self, ThreadState};
use crate::sys::{BUILT_IN, NOBODY};

/// Deeper scopes are not listed, and must end in order.
const MOST_LISTED: usize = 32;
const NUMBER_BITS: u32 = 26;
const GENERATION_BITS: u32 = 12;
/// The bits of a token that name a budget, by its number and generation. The bits above are an id that tells the scope
/// from the thread's others, or 0 if the scope is not listed.
const BUDGET: u64 = (1 << (NUMBER_BITS + GENERATION_BITS)) - 1;

/// Two calls that are further apart than this are taken to be on different stacks. No fiber has a smaller stack.
const SAME_STACK_BYTES: usize = 8 * 1024;

#[derive(Clone, Copy)]
struct OpenScope {
    token: u64,
    /// The stack address at which the scope began.
    stack: usize,
}

impl OpenScope {
    fn is_on_stack_of(self, address: usize) -> bool {
        self.stack.abs_diff(address) <= SAME_STACK_BYTES
    }
}

/// A thread's list of its open scopes, which is part of its state.
pub(crate) struct OpenScopes {
    listed: [Cell<OpenScope>; MOST_LISTED],
    depth: Cell<usize>,
    last_id: Cell<u64>,
    /// Whether the thread has called `swap_scope`, after which it may be given tokens that it has not listed.
    has_swapped: Cell<bool>,
}

impl OpenScopes {
    pub(crate) const fn new() -> Self {
        let (depth, last_id, has_swapped) = (Cell::new(0), Cell::new(0), Cell::new(false));
        Self {
            listed: [const { Cell::new(OpenScope { token: 0, stack: 0 }) }; _],
            depth,
            last_id,
            has_swapped,
        }
    }

    pub(crate) fn clear(&self) {
        self.depth.set(0);
        self.has_swapped.set(false);
    }

    #[inline]
    fn open(&self) -> &[Cell<OpenScope>] {
        self.listed.get(..self.depth.get()).unwrap_or_default()
    }

    #[inline]
    fn position(&self, token: u64) -> Option<usize> {
        self.open().iter().rposition(|scope| (scope.get().token ^ token) & !BUDGET == 0)
    }

    /// Returns a new id for a scope. Each thread starts from its own seed, since a fiber may take a token to another
    /// thread.
    #[inline]
    fn next_id(&self) -> u64 {
        let next = self.last_id.get().wrapping_add(BUDGET + 1);
        let seed = || (core::ptr::from_ref(self).addr() as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        self.last_id.set(if next > BUDGET + 1 { next } else { seed() & !BUDGET | (BUDGET + 1) });
        self.last_id.get()
    }
}

#[inline(always)]
fn stack_address() -> usize {
    let here = core::mem::MaybeUninit::<u8>::uninit();
    here.as_ptr().addr()
}

/// Returns a token for this budget, with no id. The token has the record's generation, since in C a budget may end
/// before the scopes within it.
#[inline]
fn token_of(number: u32) -> u64 {
    let generation = Node::with_number(number).map_or(0, |node| node.generation.load(Relaxed));
    (u64::from(generation) << NUMBER_BITS | u64::from(number)) & BUDGET
}

/// Makes this budget the thread's scope, and returns a token for the scope before.
#[inline]
fn switch(state: &ThreadState, number: u32) -> u64 {
    let outer = token_of(state.scope.get());
    state.scope.set(number);
    outer
}

/// Returns the thread to the token's budget, or to the built-in one if that budget has ended.
#[inline]
fn go_back(state: &ThreadState, token: u64) {
    let number = (token % (1 << NUMBER_BITS)) as u32;
    state.scope.set(if token_of(number) == token & BUDGET {
        number.max(BUILT_IN)
    } else {
        BUILT_IN
    });
}

/// Starts a scope for a caller that has no closure, such as C. Pass the result to `leave`.
#[inline]
pub fn enter(budget: &Budget) -> u64 {
    let node = budget.node();
    if !node.was_entered.load(Relaxed) {
        node.was_entered.store(true, Relaxed);
    }
    thread::with(|state| {
        let (scopes, outer) = (&state.parts.scopes, switch(state, node.number()));
        let place = scopes.listed.get(scopes.depth.get()).filter(|_| !state.is_temporary);
        let Some(place) = place else { return outer };
        scopes.depth.update(|depth| depth + 1);
        place.set(OpenScope { token: scopes.next_id() | outer, stack: stack_address() });
        place.get().token
    })
}

/// Ends the scope for which `enter` gave the token, and all within it. A scope that has ended already is ignored.
#[inline]
pub fn leave(token: u64) {
    thread::with(|state| leave_at(state, token, state.parts.scopes.position(token), || false));
}

/// Ends the scope at `position` in the list, and all within it. A scope that is not in the list is taken to have ended
/// already, unless it was never listed or may be a fiber's.
#[inline]
fn leave_at(
    state: &ThreadState,
    token: u64,
    position: Option<usize>,
    is_of_a_fiber: impl FnOnce() -> bool,
) {
    let scopes = &state.parts.scopes;
    if let Some(position) = position {
        scopes.depth.set(position);
        go_back(state, scopes.listed[position].get().token);
    } else if token <= BUDGET || scopes.has_swapped.get() || state.is_temporary || is_of_a_fiber() {
        go_back(state, token);
    }
}

/// Ends only a guard's own scope. The scopes within it go on, and later go back to the budget that it would have.
#[inline]
fn leave_alone(token: u64, budget: &Budget) {
    thread::with(|state| {
        let (scopes, position) = (&state.parts.scopes, state.parts.scopes.position(token));
        if let Some(from_here @ [own, next, ..]) =
            position.map(|position| &scopes.open()[position..])
            && next.get().is_on_stack_of(own.get().stack)
        {
            next.update(|next| OpenScope {
                token: next.token & !BUDGET | own.get().token & BUDGET,
                ..next
            });
            from_here.windows(2).for_each(|pair| pair[0].set(pair[1].get()));
            return scopes.depth.update(|depth| depth - 1);
        }
        // The scope is a fiber's if a scheduler, on another stack, has resumed this one in the guard's budget.
        let is_of_a_fiber = || {
            state.scope.get() == budget.node().number()
                && scopes
                    .open()
                    .last()
                    .is_some_and(|scope| !scope.get().is_on_stack_of(stack_address()))
        };
        leave_at(state, token, position, is_of_a_fiber);
    });
}

/// Makes the token's budget the thread's scope when fibers are switched, and returns a token for the scope before.
#[cfg(feature = "__unsized")]
#[inline]
pub fn swap_scope(token: u64) -> u64 {
    thread::with(|state| {
        state.parts.scopes.depth.set(0);
        state.parts.scopes.has_swapped.set(true);
        let before = token_of(state.scope.get());
        go_back(state, token);
        before
    })
}

/// Runs `work` with its heap allocations charged to no budget, and not to `malloc` under `spawnpool run`.
#[inline]
pub fn uncharged<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(feature = "std")]
    let work = || crate::sys::link::uncounted_by(crate::sys::link::known_host(), work);
    let outer = thread::with(|state| switch(state, NOBODY));
    let _outer = Guard::new(outer, |outer| thread::with(|state| go_back(state, *outer)));
    work()
}

/// A scope from [`Budget::enter`], which lasts until it is dropped.
///
/// The guard cannot leave its thread. For a future, use [`Budget::scope_future`].
#[derive(Debug)]
#[must_use = "dropping it ends the scope"]
pub struct ScopeGuard {
    budget: Budget,
    token: u64,
    is_not_send: PhantomData<*const ()>,
}

impl Drop for ScopeGuard {
    #[inline]
    fn drop(&mut self) {
        leave_alone(self.token, &self.budget);
    }
}

/// The future of `scope_future`. An `async` block would be twice the size, with one copy of the inner future for before
/// its first poll and one for after.
struct ScopedFuture<F> {
    budget: Budget,
    future: F,
}

impl<F: Future> Future for ScopedFuture<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        // SAFETY: the future is never moved out, and this type is `Unpin` only if the future is.
        let (budget, future) = unsafe {
            let Self { budget, future } = self.get_unchecked_mut();
            (budget, Pin::new_unchecked(future))
        };
        budget.scope(|| future.poll(context))
    }
}

impl Budget {
    /// Charges this budget with what `work` allocates on this thread through [`Tracked`](crate::Tracked).
    ///
    /// The budget is refunded wherever and whenever that memory is freed. A `Vec` that grows stays with the budget that
    /// it started in; one from outside every scope goes to the first budget that grows it. Scopes nest and survive
    /// panics. Without `Tracked`, this only runs `work`.
    #[inline]
    pub fn scope<R>(&self, work: impl FnOnce() -> R) -> R {
        // Closures end in order, so if this scope is no longer listed at its end, it must be a fiber's.
        let leave = |&mut token: &mut u64| {
            thread::with(|state| {
                leave_at(state, token, state.parts.scopes.position(token), || true)
            });
        };
        let _scope = Guard::new(enter(self), leave);
        work()
    }

    /// Starts a [`scope`](Self::scope) that lasts until the guard is dropped.
    ///
    /// Guards may be dropped in any order: the thread is in the scope of the newest one that is left. Their scopes
    /// also end with a [`scope`](Self::scope) that they began in.
    #[inline]
    pub fn enter(&self) -> ScopeGuard {
        ScopeGuard { budget: self.clone(), token: enter(self), is_not_send: PhantomData }
    }

    /// The budget of this thread's innermost scope, or `default` outside every scope.
    ///
    /// A scope stays on its thread, so a job takes the budget along and enters it where it runs:
    ///
    /// ```
    /// use spawnpool::Budget;
    ///
    /// let physics = Budget::new("physics");
    /// let _scope = physics.enter();
    /// let budget = Budget::current();
    /// let job = std::thread::spawn(move || budget.scope(Budget::current));
    /// assert_eq!(job.join().unwrap(), physics);
    /// ```
    pub fn current() -> Self {
        let scope = Some(thread::with(|state| state.scope.get())).filter(|&scope| scope != NOBODY);
        scope.and_then(Node::with_number).and_then(Node::upgrade).unwrap_or_else(Self::built_in)
    }

    /// Makes each poll of `future` a [`scope`](Self::scope), on whichever thread it happens.
    pub fn scope_future<F: IntoFuture>(
        &self,
        future: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        ScopedFuture { budget: self.clone(), future: future.into_future() }
    }
}

//! Calls a closure that is consumed by the call, from behind a pointer.

#![allow(unsafe_code)]

/// `FnOnce`, in a form that a pooled trait object can call. Every closure of up to four arguments
/// has it. `Arguments` is their tuple.
///
/// Stable Rust lets only `Box` call a `dyn FnOnce`. So write `dyn CallOnce<(A, B), R>` in place of
/// `dyn FnOnce(A, B) -> R`, and call it with [`PoolBox::call_once`](crate::PoolBox::call_once).
///
/// ```
/// use spawnpool::{CallOnce, Pool, PoolBox, unsize};
///
/// type Timer = PoolBox<dyn for<'a> CallOnce<(&'a mut Vec<String>,)>>;
///
/// let (pool, message) = (Pool::fixed(64, 8)?, String::from("the bomb goes off"));
/// let timer: Timer = unsize!(pool.try_alloc(move |log: &mut Vec<String>| log.push(message))?);
/// let mut log = Vec::new();
/// PoolBox::call_once(timer, (&mut log,));
/// assert_eq!(log, ["the bomb goes off"]);
/// # Ok::<(), spawnpool::Error>(())
/// ```
pub trait CallOnce<Arguments = (), Output = ()> {
    /// # Safety
    /// The call moves `self` out, so the caller must neither use nor drop it afterwards.
    #[doc(hidden)]
    unsafe fn call_in_place(&mut self, arguments: Arguments) -> Output;
}

macro_rules! call_once {
    ($($A:ident $a:ident),*) => {
        impl<F: FnOnce($($A),*) -> R, $($A,)* R> CallOnce<($($A,)*), R> for F {
            #[inline]
            unsafe fn call_in_place(&mut self, ($($a,)*): ($($A,)*)) -> R {
                // SAFETY: the caller neither uses nor drops the closure afterwards, so this copy is the only one.
                let closure = unsafe { core::ptr::read(self) };
                closure($($a),*)
            }
        }
    };
}

call_once!();
call_once!(A a);
call_once!(A a, B b);
call_once!(A a, B b, C c);
call_once!(A a, B b, C c, D d);

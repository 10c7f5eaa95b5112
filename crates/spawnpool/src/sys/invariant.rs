//! Assertions for code that must not unwind.

/// Like `debug_assert!`, but it aborts. An allocator must not panic, nor may code under our locks.
macro_rules! invariant {
    ($holds:expr, $rule:literal $(,)?) => {
        if cfg!(debug_assertions) && !$holds {
            $crate::sys::os::abort(concat!(
                "an invariant is broken at ",
                file!(),
                ":",
                line!(),
                ": ",
                $rule
            ));
        }
    };
}

pub(crate) use invariant;

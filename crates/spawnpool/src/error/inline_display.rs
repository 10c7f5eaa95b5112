//! Lets an error keep something printable from a higher layer, without allocating.

#![allow(unsafe_code)]

use core::any::TypeId;
use core::cell::UnsafeCell;
use core::fmt::{self, Display};
use core::mem::MaybeUninit;
use core::panic::{RefUnwindSafe, UnwindSafe};

type Space = MaybeUninit<*const ()>;

/// Like a boxed `dyn Display + Clone`, for a value that fits in one pointer and is kept in place.
pub(super) struct InlineDisplay {
    value: UnsafeCell<Space>,
    calls: &'static Calls,
}

// SAFETY: `new` takes only values that are `Send` and `Sync`.
unsafe impl Send for InlineDisplay {}
// SAFETY: as above.
unsafe impl Sync for InlineDisplay {}
impl UnwindSafe for InlineDisplay {}
impl RefUnwindSafe for InlineDisplay {}

/// Each needs a pointer to a value of the type that it was made for.
struct Calls {
    type_id: fn() -> TypeId,
    print: unsafe fn(*mut Space, &mut fmt::Formatter<'_>) -> fmt::Result,
    clone: unsafe fn(*mut Space) -> InlineDisplay,
    drop: unsafe fn(*mut Space),
}

impl InlineDisplay {
    pub(super) fn new<T: Display + Clone + Send + Sync + 'static>(value: T) -> Self {
        const { assert!(size_of::<T>() <= size_of::<Space>() && align_of::<T>() <= align_of::<Space>()) };
        let mut space = Space::uninit();
        // SAFETY: the value fits the space, and the calls stay with that space.
        unsafe {
            space.as_mut_ptr().cast::<T>().write(value);
            let calls = &Calls {
                type_id: TypeId::of::<T>,
                print: |value, f| (*value.cast::<T>()).fmt(f),
                clone: |value| Self::new((*value.cast::<T>()).clone()),
                drop: |value| value.cast::<T>().drop_in_place(),
            };
            Self { value: UnsafeCell::new(space), calls }
        }
    }

    pub(super) fn downcast_ref<T: 'static>(&self) -> Option<&T> {
        let is_a_t = (self.calls.type_id)() == TypeId::of::<T>();
        // SAFETY: the space holds a value of the type that the calls were made for.
        is_a_t.then(|| unsafe { &*self.value.get().cast::<T>() })
    }
}

impl Display for InlineDisplay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: the two fields were made together.
        unsafe { (self.calls.print)(self.value.get(), f) }
    }
}

impl Clone for InlineDisplay {
    fn clone(&self) -> Self {
        // SAFETY: the two fields were made together.
        unsafe { (self.calls.clone)(self.value.get()) }
    }
}

impl Drop for InlineDisplay {
    fn drop(&mut self) {
        // SAFETY: the two fields were made together, and the value is not used again.
        unsafe { (self.calls.drop)(self.value.get()) }
    }
}

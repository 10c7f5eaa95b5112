//! Owning pointers into a pool.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::any::Any;
use core::marker::PhantomData;
use core::mem::{ManuallyDrop, MaybeUninit};
use core::ops::{Deref, DerefMut};
use core::pin::Pin;
use core::ptr::{self, NonNull};

use super::call_once::CallOnce;
use super::lock_policy::{Local, LockPolicy, Shared};
use super::owner::{Chunk, Owner, PoolRef};
use crate::error::{Result, or_panic};
use crate::raw::{Guard, allocating_for, is_large};
use crate::sys::unlikely;

/// Owns an initialised `T` in memory that `owner` gave out for the layout of that `T`.
pub(in crate::pool) struct RawBox<T: ?Sized, G: LockPolicy> {
    value: NonNull<T>,
    owner: Owner<G>,
    owns: PhantomData<T>,
}

// SAFETY: a `RawBox` owns its value as a `Box` does, and a shared pool takes frees from any thread.
unsafe impl<T: ?Sized + Send> Send for RawBox<T, Shared> {}
// SAFETY: a shared reference gives only `&T` and allocation from the shared pool.
unsafe impl<T: ?Sized + Sync> Sync for RawBox<T, Shared> {}

impl<T, G: LockPolicy> RawBox<MaybeUninit<T>, G> {
    /// Wraps a chunk, which must be fresh and have been allocated for the layout of `T`.
    #[inline(always)]
    fn in_chunk((memory, owner): Chunk<G>) -> Self {
        Self { value: memory.cast(), owner, owns: PhantomData }
    }

    #[inline(always)]
    pub(in crate::pool) fn uninit(pool: &PoolRef<G>) -> Result<Self> {
        Ok(Self::in_chunk(allocating_for::<T, _>(
            #[inline(always)]
            || pool.alloc(Layout::new::<T>()),
        )?))
    }

    #[inline(always)]
    pub(in crate::pool) fn write(self, value: T) -> RawBox<T, G> {
        let (memory, owner) = self.into_parts();
        // SAFETY: the memory is ours and has the layout of `T`.
        unsafe { memory.cast().write(value) };
        RawBox { value: memory.cast(), owner, owns: PhantomData }
    }
}

impl<T, G: LockPolicy> RawBox<T, G> {
    /// If the pool refuses, the value is dropped.
    #[inline(always)]
    pub(in crate::pool) fn try_new(pool: &PoolRef<G>, value: T) -> Result<Self> {
        if const { is_large::<T>() } {
            return Ok(RawBox::uninit(pool)?.write(value));
        }
        match Self::new_at_once(pool, value) {
            Ok(this) => Ok(this),
            Err(value) => Ok(RawBox::in_chunk(pool.alloc_slowly(Layout::new::<T>())?).write(value)),
        }
    }

    /// Like `try_new`, but panics if refused. The panic is left to the slow path, which keeps the caller short enough
    /// to be inlined in turn.
    #[inline(always)]
    #[track_caller]
    pub(in crate::pool) fn new(pool: &PoolRef<G>, value: T) -> Self {
        if const { is_large::<T>() } {
            return or_panic(RawBox::uninit(pool)).write(value);
        }
        match Self::new_at_once(pool, value) {
            Ok(this) => this,
            Err(value) => {
                RawBox::in_chunk(pool.alloc_slowly_or_panic(Layout::new::<T>())).write(value)
            }
        }
    }

    /// Tries the fast path, and gives a copy of the value back if the slow path is needed. Only that copy may have to
    /// be dropped, and so needs an address. The fast path can then build the value in its chunk, and not on the stack.
    #[inline(always)]
    fn new_at_once(pool: &PoolRef<G>, value: T) -> Result<Self, T> {
        let value = ManuallyDrop::new(value);
        let Some(chunk) = pool.alloc_at_once(Layout::new::<T>()) else {
            unlikely();
            // SAFETY: the original is in a `ManuallyDrop`, and is not used again.
            return Err(unsafe { ptr::read(&*value) });
        };
        Ok(RawBox::in_chunk(chunk).write(ManuallyDrop::into_inner(value)))
    }
}

impl<T, G: LockPolicy> RawBox<[T], G> {
    #[inline]
    pub(in crate::pool) fn slice_with(
        pool: &PoolRef<G>,
        len: usize,
        mut make: impl FnMut(usize) -> T,
    ) -> Result<Self> {
        let mut filling = Filling { chunk: RawBox::uninit_slice(pool, len)?, len: 0 };
        while filling.len < len {
            // SAFETY: the chunk has space for `len` items.
            unsafe { filling.chunk.value.cast::<T>().add(filling.len).write(make(filling.len)) };
            filling.len += 1;
        }
        Ok(filling.finish())
    }

    #[inline]
    pub(in crate::pool) fn collect(
        pool: &PoolRef<G>,
        items: impl Iterator<Item = T>,
    ) -> Result<Self> {
        /// An iterator's lower bound may be wrong, so the first chunk is at most this large unless the length is exact.
        const MOST_EXPECTED_BYTES: usize = 1 << 20;
        /// The least size of the first chunk, when the number of items is unknown.
        const LEAST_BYTES: usize = 128;
        let size = size_of::<T>().max(1);
        let chunk = match items.size_hint() {
            (least, most) if most == Some(least) => RawBox::uninit_slice(pool, least),
            (least, most) => {
                let wanted = least.clamp(LEAST_BYTES / size, MOST_EXPECTED_BYTES / size);
                RawBox::uninit_slice_within(pool, 0, wanted.min(most.unwrap_or(wanted)))
            }
        };
        let mut filling = Filling { chunk: chunk?, len: 0 };
        for item in items {
            if filling.len == filling.chunk.value.len() {
                filling.grow(pool)?;
            }
            // SAFETY: a full chunk was grown just above, so there is space for one more item.
            unsafe { filling.chunk.value.cast::<T>().add(filling.len).write(item) };
            filling.len += 1;
        }
        // A box is freed by its value's layout, unless its owner names its class. So a slice that does not fill its
        // chunk must otherwise move to one of the right size.
        let layout = pool.array::<T>(filling.len)?;
        if filling.len != filling.chunk.value.len() && !filling.chunk.owner.is_class_of(layout) {
            filling.move_to(RawBox::uninit_slice(pool, filling.len)?);
        }
        Ok(filling.finish())
    }
}

impl<T, G: LockPolicy> RawBox<[MaybeUninit<T>], G> {
    #[inline]
    fn uninit_slice(pool: &PoolRef<G>, len: usize) -> Result<Self> {
        let (memory, owner) = pool.alloc(pool.array::<T>(len)?)?;
        Ok(Self {
            value: NonNull::slice_from_raw_parts(memory.cast(), len),
            owner,
            owns: PhantomData,
        })
    }

    /// Allocates as many items as the pool has space for, from `least` up to `most`. Only a failure to get `least`
    /// counts as a refusal.
    #[inline]
    fn uninit_slice_within(pool: &PoolRef<G>, least: usize, mut most: usize) -> Result<Self> {
        while most > least {
            let chunk =
                Layout::array::<T>(most).ok().and_then(|layout| pool.alloc_if_possible(layout));
            if let Some((memory, owner)) = chunk {
                let value = NonNull::slice_from_raw_parts(memory.cast(), most);
                return Ok(Self { value, owner, owns: PhantomData });
            }
            most = least.midpoint(most);
        }
        Self::uninit_slice(pool, least)
    }
}

/// A chunk whose first `len` items are initialised.
struct Filling<T, G: LockPolicy> {
    chunk: RawBox<[MaybeUninit<T>], G>,
    len: usize,
}

impl<T, G: LockPolicy> Filling<T, G> {
    /// Turns the items into a box. The chunk must be full, or be of the class that these items would get.
    #[inline(always)]
    fn finish(self) -> RawBox<[T], G> {
        let this = ManuallyDrop::new(self);
        let value = NonNull::slice_from_raw_parts(this.chunk.value.cast(), this.len);
        RawBox { value, owner: this.chunk.owner.alias(), owns: PhantomData }
    }

    /// Moves the items to a larger chunk. Not being inlined also keeps a large item off the stack, as `allocating_for`
    /// does.
    #[inline(never)]
    fn grow(&mut self, pool: &PoolRef<G>) -> Result<()> {
        let least = self.len.saturating_add(1);
        self.move_to(RawBox::uninit_slice_within(
            pool,
            least,
            self.len.saturating_mul(2).max(least),
        )?);
        Ok(())
    }

    /// Moves the items to `chunk`, which must have space for `len` of them.
    #[inline]
    fn move_to(&mut self, chunk: RawBox<[MaybeUninit<T>], G>) {
        // SAFETY: the new chunk is apart from the old, and has space for the items.
        unsafe {
            chunk.value.cast::<T>().copy_from_nonoverlapping(self.chunk.value.cast(), self.len)
        };
        self.chunk = chunk;
    }
}

impl<T, G: LockPolicy> Drop for Filling<T, G> {
    fn drop(&mut self) {
        // SAFETY: these items are initialised, and nothing else will drop them.
        unsafe {
            NonNull::slice_from_raw_parts(self.chunk.value.cast::<T>(), self.len).drop_in_place()
        };
    }
}

impl<G: LockPolicy> RawBox<str, G> {
    #[inline]
    pub(in crate::pool) fn copy_of(pool: &PoolRef<G>, text: &str) -> Result<Self> {
        let (memory, owner) = pool.alloc(Layout::for_value(text))?;
        // SAFETY: the memory is fresh, and gets the bytes of a string.
        let value = unsafe {
            memory.as_ptr().copy_from_nonoverlapping(text.as_ptr(), text.len());
            NonNull::new_unchecked(
                ptr::slice_from_raw_parts_mut(memory.as_ptr(), text.len()) as *mut str
            )
        };
        Ok(Self { value, owner, owns: PhantomData })
    }
}

impl<T: ?Sized, G: LockPolicy> RawBox<T, G> {
    #[inline]
    fn call_once<A, R>(self, arguments: A) -> R
    where
        T: CallOnce<A, R>,
    {
        let (mut value, owner) = self.into_parts();
        // SAFETY: we own the value. The call moves it out, and the chunk is then freed with no destructor.
        unsafe {
            let (memory, layout) = (value.cast(), Layout::for_value(value.as_ref()));
            let _chunk = Guard::new(owner, |owner| owner.free(memory, layout));
            value.as_mut().call_in_place(arguments)
        }
    }

    fn with_pool<R>(&self, work: impl FnOnce(&PoolRef<G>) -> R) -> R {
        // SAFETY: this box keeps its pool alive, and outlives the call.
        work(&unsafe { self.owner.pool() })
    }

    #[inline(always)]
    fn into_parts(self) -> (NonNull<T>, Owner<G>) {
        let this = ManuallyDrop::new(self);
        // SAFETY: `this` is never dropped, so the copy is the only `Owner` that will free the value.
        (this.value, unsafe { ptr::read(&this.owner) })
    }

    /// # Safety
    /// The value is an initialised `U` with the same layout.
    #[inline]
    unsafe fn cast<U>(self) -> RawBox<U, G> {
        let (value, owner) = self.into_parts();
        RawBox { value: value.cast(), owner, owns: PhantomData }
    }
}

impl<T: ?Sized, G: LockPolicy> Drop for RawBox<T, G> {
    #[inline(always)]
    fn drop(&mut self) {
        let value = self.value;
        // SAFETY: we own the value, and it is not used again. Exactly one of the two frees runs, after the destructor
        // has returned or panicked. `layout` makes a reference to the whole value only then, since a pinned future may
        // borrow from itself until it is dropped.
        unsafe {
            let layout = || Layout::for_value(value.as_ref());
            // The fast paths stay out of the guard, whose drop the compiler would then not inline.
            let if_it_panics = Guard::new(self.owner.alias(), |owner| {
                owner.alias().free_without_inlining(value.cast(), layout())
            });
            value.drop_in_place();
            if_it_panics.dismiss();
            self.owner.free(value.cast(), layout());
        }
    }
}

/// What a box can clone: a value that is `Clone`, a slice of those, or a `str`.
#[expect(private_bounds, private_interfaces, reason = "only this crate implements or calls it")]
pub trait CloneInPool {
    #[doc(hidden)]
    fn clone_in<G: LockPolicy>(&self, pool: &PoolRef<G>) -> Result<RawBox<Self, G>>;
}

#[expect(private_bounds, private_interfaces, reason = "as above")]
mod clones {
    use super::{CloneInPool, LockPolicy, PoolRef, RawBox, Result};

    impl<T: Clone> CloneInPool for T {
        #[inline]
        fn clone_in<G: LockPolicy>(&self, pool: &PoolRef<G>) -> Result<RawBox<T, G>> {
            Ok(RawBox::uninit(pool)?.write(self.clone()))
        }
    }

    impl<T: Clone> CloneInPool for [T] {
        #[inline]
        fn clone_in<G: LockPolicy>(&self, pool: &PoolRef<G>) -> Result<RawBox<[T], G>> {
            RawBox::slice_with(pool, self.len(), |at| self[at].clone())
        }
    }

    impl CloneInPool for str {
        #[inline]
        fn clone_in<G: LockPolicy>(&self, pool: &PoolRef<G>) -> Result<RawBox<str, G>> {
            RawBox::copy_of(pool, self)
        }
    }
}

/// Splits a box for [`unsize!`](crate::unsize).
///
/// # Safety
/// Only this crate implements it: the macro calls `Owner::attach` inside `unsafe`.
pub unsafe trait Detach {
    /// The boxed type.
    type Value: ?Sized;
    /// The rest of the box.
    type Owner;

    /// Leaks the value unless the two are attached again.
    fn detach(self) -> (*mut Self::Value, Self::Owner);
}

/// Turns a [`PoolBox`] or [`SyncBox`] of a concrete type into one of a trait object or slice. It
/// does the same for a [`PoolRc`](crate::PoolRc), a [`SyncArc`](crate::SyncArc) and their weak pointers.
///
/// The target type comes from the context. The macro allows the coercions that `Box` makes implicitly, and no more. In
/// a closure, write the return type: `.map(|task| -> PoolBox<dyn Task> { unsize!(task) })`.
///
/// ```
/// use spawnpool::{Pool, PoolBox, unsize};
/// use std::{fmt::Display, pin::Pin};
///
/// let pool = Pool::fixed(64, 8)?;
/// let label: PoolBox<dyn Display> = unsize!(pool.alloc(42));
/// let path: PoolBox<[u16]> = unsize!(pool.alloc([1, 2, 3]));
/// let job: Pin<PoolBox<dyn Future<Output = u32>>> = PoolBox::into_pin(unsize!(pool.alloc(async { 7 })));
/// assert_eq!((label.to_string(), path.len()), ("42".to_string(), 3));
/// # Ok::<(), spawnpool::Error>(())
/// ```
#[macro_export]
macro_rules! unsize {
    ($pool_box:expr $(,)?) => {
        match $crate::__private::Detach::detach($pool_box) {
            // SAFETY: the two come from one box, and the pointer changes only by implicit coercion.
            (value, owner) => unsafe { owner.attach(value) },
        }
    };
}

macro_rules! define_box {
    ($(#[$doc:meta])* $Box:ident, $Detached:ident, $LockPolicy:ident, $Pool:ident) => {
        $(#[$doc])*
        ///
        /// Dropping the box runs the value's destructor and returns the chunk. A box has no lifetime: if the pool is
        /// dropped first, the pool's memory goes with the last box. As with `Box`, the box's functions are called by
        /// path, so that they never hide a method of the value.
        pub struct $Box<T: ?Sized>(pub(in crate::pool) RawBox<T, $LockPolicy>);

        impl<T> $Box<T> {
            /// Moves the value out and returns the chunk.
            #[inline]
            pub fn into_inner(this: Self) -> T {
                // SAFETY: `MaybeUninit<T>` has the layout of `T`. The value is read out once, and the temporary box
                // then frees the chunk with no destructor.
                unsafe { this.0.cast::<MaybeUninit<T>>().value.cast::<T>().read() }
            }
        }

        impl<T> $Box<MaybeUninit<T>> {
            /// Initialises the chunk.
            #[inline(always)]
            pub fn write(this: Self, value: T) -> $Box<T> {
                $Box(this.0.write(value))
            }

            /// Finishes a value that was built in place.
            ///
            /// # Safety
            /// The value must be fully initialised.
            #[inline]
            pub unsafe fn assume_init(self) -> $Box<T> {
                // SAFETY: the caller guarantees that the value is initialised, and `MaybeUninit<T>` has the layout of
                // `T`.
                $Box(unsafe { self.0.cast() })
            }
        }

        impl<T: ?Sized> $Box<T> {
            /// Pins the value, as a future needs.
            #[inline]
            pub fn into_pin(this: Self) -> Pin<Self> {
                // SAFETY: the value never moves, and its chunk is reused only after its destructor.
                unsafe { Pin::new_unchecked(this) }
            }

            /// Calls a closure with a tuple of arguments, and then returns the chunk. See [`CallOnce`].
            #[inline]
            pub fn call_once<A, R>(this: Self, arguments: A) -> R
            where
                T: CallOnce<A, R>,
            {
                this.0.call_once(arguments)
            }

            /// Gives up the box for a pointer, such as for a C library's user data. [`from_raw`](Self::from_raw)
            /// takes it back.
            #[inline]
            #[must_use = "losing the pointer leaks the value"]
            pub fn into_raw(this: Self) -> *mut T {
                this.0.into_parts().0.as_ptr()
            }

            /// Makes a box again. The value's chunk is found from its address, which takes about as long as a free in
            /// C.
            ///
            /// # Safety
            /// `value` came from [`into_raw`](Self::into_raw), at most coerced, and is taken back only once. `pool` is
            /// the pool or the share that allocated it, or a clone of that.
            #[inline]
            pub unsafe fn from_raw(value: *mut T, pool: &crate::pool::$Pool) -> Self {
                // SAFETY: the caller guarantees that `value` points to a value that this pool placed, which nothing
                // else owns.
                unsafe {
                    let (value, size) = (NonNull::new_unchecked(value), size_of_val(&*value));
                    Self(RawBox { value, owner: pool.0.owner_of(value.cast(), size), owns: PhantomData })
                }
            }

            /// Leaks the value, which stays in the counts as allocated and never freed.
            pub fn leak<'a>(this: Self) -> &'a mut T {
                // SAFETY: a chunk that is never freed keeps its block and pool alive.
                unsafe { this.0.into_parts().0.as_mut() }
            }
        }

        impl<T: ?Sized> Deref for $Box<T> {
            type Target = T;

            #[inline(always)]
            fn deref(&self) -> &T {
                // SAFETY: the box owns an initialised value, and the result borrows the box.
                unsafe { self.0.value.as_ref() }
            }
        }

        impl<T: ?Sized> DerefMut for $Box<T> {
            #[inline(always)]
            fn deref_mut(&mut self) -> &mut T {
                // SAFETY: the box owns an initialised value, and the result borrows the box mutably.
                unsafe { self.0.value.as_mut() }
            }
        }

        impl<T: ?Sized + CloneInPool> $Box<T> {
            /// Clones into the same pool, unless that refuses. The value may be any that is `Clone`, a slice
            /// of those, or a `str`.
            ///
            /// Boxes within the value are cloned by its own `Clone`, which panics if they are refused. For
            /// such a value, give the budget a [soft limit](crate::Budget::set_soft_limit).
            #[inline]
            pub fn try_clone(this: &Self) -> Result<Self> {
                this.0.with_pool(|pool| T::clone_in(this, pool)).map(Self)
            }
        }

        /// Clones into the same pool, and panics if that refuses.
        impl<T: ?Sized + CloneInPool> Clone for $Box<T> {
            #[track_caller]
            fn clone(&self) -> Self {
                or_panic(Self::try_clone(self))
            }
        }

        define_box!(@downcast $Box, dyn Any);
        define_box!(@downcast $Box, dyn Any + Send);
        define_box!(@downcast $Box, dyn Any + Send + Sync);

        /// A box without its value's pointer.
        #[doc(hidden)]
        pub struct $Detached(Owner<$LockPolicy>);

        impl $Detached {
            /// # Safety
            /// `value` is the pointer that was detached from `self`, at most coerced.
            #[inline(always)]
            pub unsafe fn attach<U: ?Sized>(self, value: *mut U) -> $Box<U> {
                // SAFETY: `detach` made the pointer from a `NonNull`, and coercion keeps its address.
                let value = unsafe { NonNull::new_unchecked(value) };
                $Box(RawBox { value, owner: self.0, owns: PhantomData })
            }
        }

        // SAFETY: `attach` needs only the pointer that `detach` gave, at most coerced, which is what `unsize!` passes.
        unsafe impl<T: ?Sized> Detach for $Box<T> {
            type Value = T;
            type Owner = $Detached;

            #[inline(always)]
            fn detach(self) -> (*mut T, $Detached) {
                let (value, owner) = self.0.into_parts();
                (value.as_ptr(), $Detached(owner))
            }
        }
    };
    (@downcast $Box:ident, $Any:ty) => {
        impl $Box<$Any> {
            /// Recovers the concrete type, or gives the box back.
            pub fn downcast<T: Any>(self) -> Result<$Box<T>, Self> {
                // SAFETY: `is` has just confirmed that the value is a `T`.
                if (*self).is::<T>() { Ok($Box(unsafe { self.0.cast() })) } else { Err(self) }
            }
        }
    };
}

define_box! {
    /// Owns a value in a [`Pool`](crate::Pool), and stays on that pool's thread.
    PoolBox, DetachedPoolBox, Local, Pool
}

define_box! {
    /// Owns a value in a [`SyncPool`](crate::SyncPool). It is `Send` and `Sync` if the value is.
    SyncBox, DetachedSyncBox, Shared, SyncPool
}

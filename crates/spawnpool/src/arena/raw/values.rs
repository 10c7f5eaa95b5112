//! Typed values in a bump allocator, and the destructors that a reset must run.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::cell::Cell;
use core::mem::{ManuallyDrop, needs_drop};
use core::ptr::NonNull;

use super::bump::Bump;
use super::state::{ArenaState, RawArena};
use crate::arena::Arena;
use crate::backing::{Config, register};
use crate::budget::Registered;
use crate::error::Result;
use crate::raw::{Guard, allocating_for};

pub(in crate::arena) struct Values {
    bump: Bump,
    /// What the bump points to. A scope has none of its own.
    arena: Option<Registered<RawArena>>,
    /// The values whose destructors have yet to run, newest first.
    owned: Cell<Option<NonNull<Finaliser>>>,
}

// SAFETY: it can move only while no value is borrowed. What is left then is plain bytes, and owned
// values, which are `Send`.
unsafe impl Send for Values {}

struct Finaliser {
    next: Option<NonNull<Finaliser>>,
    run: unsafe fn(NonNull<Finaliser>),
}

#[repr(C)]
struct Owned<T> {
    finaliser: Finaliser,
    value: T,
}

impl<T> Owned<T> {
    /// # Safety
    /// `finaliser` starts a live `Owned<T>`, whose value is not used again.
    unsafe fn drop_value(finaliser: NonNull<Finaliser>) {
        // SAFETY: the finaliser is the first field, and the value is initialised.
        unsafe { (&raw mut (*finaliser.cast::<Self>().as_ptr()).value).drop_in_place() };
    }
}

#[expect(clippy::mut_from_ref, reason = "each call returns different memory")]
impl Values {
    pub(in crate::arena) fn new(config: Config) -> Result<Self> {
        let policy = config.policy;
        let arena = register(config, || Some(ArenaState::new(policy)))?;
        arena.open_fast_paths();
        // SAFETY: the arena is on the heap, and is dropped after the bump's last use.
        let bump = unsafe { Bump::new(Registered::borrow_raw(arena.as_raw()), 0, None) };
        Ok(Self { bump, arena: Some(arena), owned: Cell::new(None) })
    }

    #[inline(always)]
    pub(in crate::arena) fn scope<R>(&self, work: impl FnOnce(&Arena) -> R) -> R {
        // SAFETY: `self` is borrowed until the scope has ended.
        let scratch = ManuallyDrop::new(Arena(unsafe { self.open_scope() }));
        // SAFETY: it runs once, after `work` has returned or panicked. Nothing that borrows from
        // `scratch` can outlive that.
        let on_panic = Guard::new(&scratch.0, |values| unsafe { values.end_scope() });
        let result = work(&scratch);
        on_panic.dismiss();
        // SAFETY: as above.
        unsafe { scratch.0.end_scope() };
        result
    }

    /// # Safety
    /// `self` neither moves nor is reset until the result has had its `end_scope`, and is not dropped.
    #[inline(always)]
    pub(super) unsafe fn open_scope(&self) -> Self {
        // SAFETY: the contracts are the same.
        Self { bump: unsafe { self.bump.open_scope() }, arena: None, owned: Cell::new(None) }
    }

    /// # Safety
    /// It is a scope, and neither it nor any of its values is used again.
    #[inline(always)]
    pub(super) unsafe fn end_scope(&self) {
        // SAFETY: the contracts are the same.
        unsafe {
            match self.owned.get() {
                None => self.bump.close_scope(),
                Some(_) => self.drop_values_and(|bump| bump.close_scope()),
            }
        }
    }

    #[inline(always)]
    pub(in crate::arena) fn bump(&self) -> &Bump {
        &self.bump
    }

    #[inline(always)]
    fn place<T>(&self, value: T) -> Result<NonNull<T>> {
        let memory = allocating_for::<T, _>(
            #[inline(always)]
            || self.bump.alloc(Layout::new::<T>()),
        )?
        .cast::<T>();
        // SAFETY: the memory is fresh and has the layout of `T`.
        unsafe { memory.write(value) };
        Ok(memory)
    }

    /// The value's destructor never runs.
    #[inline(always)]
    pub(in crate::arena) fn alloc<T>(&self, value: T) -> Result<&mut T> {
        // SAFETY: the memory is nobody else's until a reset, which needs `&mut self`.
        self.place(value).map(|mut value| unsafe { value.as_mut() })
    }

    #[inline(always)]
    pub(in crate::arena) fn alloc_with<T>(&self, make: impl FnOnce() -> T) -> Result<&mut T> {
        let mut memory = self.bump.alloc(Layout::new::<T>())?.cast::<T>();
        // SAFETY: the memory is fresh, has the layout of `T`, and is nobody else's until a reset.
        unsafe {
            memory.write(make());
            Ok(memory.as_mut())
        }
    }

    /// The value's destructor runs at the reset, so it must borrow nothing.
    #[inline(always)]
    pub(in crate::arena) fn alloc_owned<T: Send + 'static>(&self, value: T) -> Result<&mut T> {
        if !needs_drop::<T>() {
            return self.alloc(value);
        }
        let finaliser = Finaliser { next: None, run: Owned::<T>::drop_value };
        let owned = self.place(Owned { finaliser, value })?;
        // SAFETY: as in `alloc`. The reference covers the value alone, not the link.
        unsafe {
            (*owned.as_ptr()).finaliser.next = self.owned.replace(Some(owned.cast()));
            Ok(&mut (*owned.as_ptr()).value)
        }
    }

    #[inline]
    pub(in crate::arena) fn copy_slice<T: Copy>(&self, items: &[T]) -> Result<&mut [T]> {
        let first = self.bump.alloc(Layout::for_value(items))?.cast::<T>().as_ptr();
        // SAFETY: the memory is fresh, has the layout of `items`, and is nobody else's until a reset.
        unsafe {
            first.copy_from_nonoverlapping(items.as_ptr(), items.len());
            Ok(core::slice::from_raw_parts_mut(first, items.len()))
        }
    }

    #[inline]
    pub(in crate::arena) fn copy_str(&self, text: &str) -> Result<&mut str> {
        // SAFETY: the bytes are those of a string.
        self.copy_slice(text.as_bytes()).map(|bytes| unsafe { str::from_utf8_unchecked_mut(bytes) })
    }

    /// An empty slice that can grow. It counts as one value, however often it moves.
    pub(in crate::arena) fn builder<T>(&self, expected_len: usize) -> Result<Builder<'_, T>> {
        let first = self.bump.alloc(Layout::new::<[T; 0]>())?.cast();
        let capacity = if size_of::<T>() == 0 { usize::MAX } else { 0 };
        Ok(Builder { bump: &self.bump, first, len: 0, capacity, expected_len })
    }

    /// The items' destructors never run.
    #[inline]
    pub(in crate::arena) fn build_slice<T>(
        &self,
        len: usize,
        mut make: impl FnMut(usize) -> T,
    ) -> Result<&mut [T]> {
        let first = self.bump.alloc(self.bump.array::<T>(len)?)?.cast::<T>().as_ptr();
        for index in 0..len {
            let item = make(index);
            // SAFETY: the memory has space for `len` items, whatever else `make` has allocated.
            unsafe { first.add(index).write(item) };
        }
        // SAFETY: all are initialised, and the memory is nobody else's until a reset.
        Ok(unsafe { core::slice::from_raw_parts_mut(first, len) })
    }

    #[inline(always)]
    pub(in crate::arena) fn reset(&mut self) {
        // SAFETY: `&mut` shows that this is no scope, and that nothing borrows from it.
        unsafe {
            match self.owned.get() {
                None => self.bump.reset(),
                Some(_) => self.drop_values_and(|bump| bump.reset()),
            }
        }
    }

    /// Runs every destructor and then `free`, even if one panics.
    ///
    /// # Safety
    /// No value is used again.
    #[inline(never)]
    unsafe fn drop_values_and(&self, free: fn(&Bump)) {
        // SAFETY: the two contracts are the same.
        let run = || unsafe { self.run_destructors() };
        let _rest = Guard::new((), |()| {
            run();
            free(&self.bump);
        });
        run();
    }

    /// # Safety
    /// No value is used again.
    unsafe fn run_destructors(&self) {
        while let Some(finaliser) = self.owned.get() {
            // SAFETY: it is live until the bump is reset, and leaves the list before it runs.
            unsafe {
                let Finaliser { next, run } = finaliser.read();
                self.owned.set(next);
                run(finaliser);
            }
        }
    }
}

impl Drop for Values {
    fn drop(&mut self) {
        Guard::new(self, |values| {
            values.bump.trim();
            values.arena = None;
        })
        .reset();
    }
}

/// A hint may be wrong, so no more than this is taken on its word alone.
const MAX_EXPECTED_BYTES: usize = 1 << 20;

/// What a slice of unknown length starts with, if the block has that much. It gives back the rest.
const FIRST_BYTES: usize = 128;

/// A slice that grows in place while it is the last value, and moves when it is not. The items'
/// destructors never run. Dropping it gives its space back, if it can.
pub(in crate::arena) struct Builder<'a, T> {
    bump: &'a Bump,
    first: NonNull<T>,
    len: usize,
    capacity: usize,
    expected_len: usize,
}

impl<'a, T> Builder<'a, T> {
    #[inline]
    pub(in crate::arena) fn push(&mut self, item: T) -> Result<()> {
        self.reserve(1)?;
        // SAFETY: there is space for it.
        unsafe { self.first.add(self.len).write(item) };
        self.len += 1;
        Ok(())
    }

    #[inline]
    pub(in crate::arena) fn extend_from_slice(&mut self, items: &[T]) -> Result<()>
    where
        T: Copy,
    {
        self.reserve(items.len())?;
        // SAFETY: there is space for them, which nothing else refers to.
        unsafe {
            self.first.add(self.len).as_ptr().copy_from_nonoverlapping(items.as_ptr(), items.len())
        };
        self.len += items.len();
        Ok(())
    }

    #[inline(always)]
    fn reserve(&mut self, more: usize) -> Result<()> {
        if more <= self.capacity - self.len { Ok(()) } else { self.grow(more) }
    }

    #[inline(never)]
    fn grow(&mut self, more: usize) -> Result<()> {
        let size = size_of::<T>().max(1);
        let least = self.len.saturating_add(more);
        let exact = self.bump.array::<T>(least)?;
        let wanted = match self.expected_len {
            expected if expected >= least => {
                expected.min(least.saturating_mul(2).max(MAX_EXPECTED_BYTES / size))
            }
            _ => least.max(2 * self.capacity).max(FIRST_BYTES.min(self.bump.free_bytes()) / size),
        };
        let in_place = wanted.min(self.capacity + self.bump.free_bytes() / size);
        let (memory, old) = (self.first.cast(), self.capacity * size);
        // SAFETY: it is a value of this scope, and gives up no byte.
        if in_place >= least && unsafe { self.bump.resize_last(memory, old, in_place * size) } {
            self.capacity = in_place;
            return Ok(());
        }
        let place = |capacity: usize| {
            Some((self.bump.place(Layout::array::<T>(capacity).ok()?).ok()?, capacity))
        };
        let (memory, capacity) = match place(wanted) {
            Some(placed) => placed,
            None => (self.bump.place(exact).map_err(|error| self.bump.refuse(error))?, least),
        };
        // SAFETY: the new memory is apart from the old, and holds more.
        unsafe { memory.cast().copy_from_nonoverlapping(self.first, self.len) };
        (self.first, self.capacity) = (memory.cast(), capacity);
        Ok(())
    }

    /// # Safety
    /// The items from `len` on are not used again.
    unsafe fn shrink_to(&mut self, len: usize) {
        // SAFETY: it is a value of this scope, of its capacity.
        unsafe {
            self.bump.resize_last(
                self.first.cast(),
                self.capacity * size_of::<T>(),
                len * size_of::<T>(),
            )
        };
    }

    pub(in crate::arena) fn finish(self) -> &'a mut [T] {
        let mut this = ManuallyDrop::new(self);
        let len = this.len;
        // SAFETY: the first `len` are initialised, and are nobody else's until a reset.
        unsafe {
            this.shrink_to(len);
            NonNull::slice_from_raw_parts(this.first, len).as_mut()
        }
    }
}

impl<T> Drop for Builder<'_, T> {
    fn drop(&mut self) {
        // SAFETY: nothing refers to the items.
        unsafe { self.shrink_to(0) };
    }
}

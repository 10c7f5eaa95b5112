//! Slices and strings whose length is not known ahead.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::fmt;
use core::mem::ManuallyDrop;
use core::ptr::NonNull;

use super::values::{Bumps, cold};
use crate::error::{Error, Result};

/// An iterator's size hint may be wrong, so the hint alone never makes a slice take more than this.
const MAX_EXPECTED_BYTES: usize = 1 << 20;

/// The bytes that a slice of unknown length starts with, if the current space has that many. The finished slice gives
/// back those that it has not used.
const FIRST_BYTES: usize = 128;

/// A slice that grows in place while it is the last value, and moves when it is not. It counts as one value, however
/// often it moves. The items' destructors never run. Dropping it gives its space back, if it can.
struct Builder<'a, B: Bumps, T> {
    bumps: &'a B,
    first: NonNull<T>,
    len: usize,
    capacity: usize,
}

/// Collects the items into a slice in the arena. Their destructors never run.
#[inline]
#[expect(clippy::mut_from_ref, reason = "each call returns different memory")]
pub(in crate::arena) fn collect<T>(
    bumps: &impl Bumps,
    mut items: impl Iterator<Item = T>,
) -> Result<&mut [T]> {
    let (expected, most) = items.size_hint();
    let mut slice = Builder::new(bumps, expected, most.unwrap_or(usize::MAX))?;
    items.try_for_each(
        #[inline(always)]
        |item| {
            slice.reserve(1, expected)?;
            // SAFETY: `reserve` has just made space for one more item.
            unsafe { slice.first.add(slice.len).write(item) };
            slice.len += 1;
            Ok(())
        },
    )?;
    Ok(slice.finish())
}

/// # Panics
/// If a formatting trait such as `Display` returns an error although the arena refused nothing.
#[inline]
#[expect(clippy::mut_from_ref, reason = "each call returns different memory")]
pub(in crate::arena) fn format<'a>(
    bumps: &'a impl Bumps,
    arguments: fmt::Arguments<'_>,
) -> Result<&'a mut str> {
    if let Some(text) = arguments.as_str() {
        return bumps.copy_str(text);
    }
    let mut writer = TextWriter { bytes: Builder::new(bumps, 0, usize::MAX)?, refusal: None };
    let outcome = fmt::write(&mut writer, arguments);
    if let Some(refusal) = writer.refusal {
        return Err(refusal);
    }
    outcome.expect("a formatting trait failed, though its writer did not");
    // SAFETY: the bytes are whole strings, one after another.
    Ok(unsafe { str::from_utf8_unchecked_mut(writer.bytes.finish()) })
}

struct TextWriter<'a, B: Bumps> {
    bytes: Builder<'a, B, u8>,
    /// The arena's first refusal. We keep it here, since a `Display` may ignore the error that it is given.
    refusal: Option<Error>,
}

impl<B: Bumps> TextWriter<'_, B> {
    #[cold]
    #[inline(never)]
    fn grow_and_write(&mut self, text: &str) -> fmt::Result {
        if self.refusal.is_none() {
            self.refusal = self.bytes.reserve(text.len(), 0).err();
        }
        if self.refusal.is_none() { fmt::Write::write_str(self, text) } else { Err(fmt::Error) }
    }
}

impl<B: Bumps> fmt::Write for TextWriter<'_, B> {
    #[inline]
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let Builder { first, len, capacity, .. } = self.bytes;
        if text.len() > capacity - len {
            return self.grow_and_write(text);
        }
        self.bytes.len += text.len();
        // SAFETY: there is space for the text, which nothing else refers to.
        unsafe { first.add(len).as_ptr().copy_from_nonoverlapping(text.as_ptr(), text.len()) };
        Ok(())
    }
}

impl<'a, B: Bumps, T> Builder<'a, B, T> {
    const SIZE: usize = if size_of::<T>() == 0 { 1 } else { size_of::<T>() };

    #[inline(always)]
    fn new(bumps: &'a B, expected: usize, most: usize) -> Result<Self> {
        let wanted =
            expected.min(MAX_EXPECTED_BYTES / Self::SIZE).max(FIRST_BYTES / Self::SIZE).min(most);
        // SAFETY: the size is at most `MAX_EXPECTED_BYTES`, and the alignment is that of a type.
        let layout =
            unsafe { Layout::from_size_align_unchecked(wanted * size_of::<T>(), align_of::<T>()) };
        let (first, capacity) = match bumps.quickly(
            #[inline(always)]
            |bump| bump.try_alloc(layout),
        ) {
            Some(first) => (first, wanted),
            None => (bumps.alloc_layout_slowly(Layout::new::<[T; 0]>())?, 0),
        };
        let capacity = if size_of::<T>() == 0 { usize::MAX } else { capacity };
        Ok(Self { bumps, first: first.cast(), len: 0, capacity })
    }

    #[inline(always)]
    fn reserve(&mut self, more: usize, expected: usize) -> Result<()> {
        if more > self.capacity - self.len {
            // Passing the parts, and not `self`, lets the caller's loop keep them in registers.
            let old = (self.first, self.len, self.capacity);
            // SAFETY: the parts are this builder's, which takes the result in their place.
            (self.first, self.capacity) = unsafe { Self::grow(self.bumps, old, more, expected) }?;
        }
        Ok(())
    }

    /// # Safety
    /// `first` is a value in this arena with space for `capacity` items, of which the first `len` are initialised, and
    /// `len + more` exceeds `capacity`. After a success, the caller uses only the returned memory.
    #[inline(never)]
    unsafe fn grow(
        bumps: &B,
        (first, len, capacity): (NonNull<T>, usize, usize),
        more: usize,
        expected: usize,
    ) -> Result<(NonNull<T>, usize)> {
        let least = len.saturating_add(more);
        let exact = bumps.array::<T>(least)?;
        let wanted = if expected >= least {
            expected.min(least.saturating_mul(2).max(MAX_EXPECTED_BYTES / Self::SIZE))
        } else {
            least.max(capacity.saturating_mul(2)).max(FIRST_BYTES / Self::SIZE)
        };
        let wanted = Layout::array::<T>(wanted).unwrap_or(exact);
        let (memory, old) = (first.cast(), capacity * size_of::<T>());
        // SAFETY: `memory` is a value of this arena with the old size. New memory does not overlap it, and is larger.
        unsafe {
            if bumps.quickly(|bump| bump.try_resize(memory, old, wanted.size())).is_some() {
                return Ok((first, wanted.size() / Self::SIZE));
            }
            let (grown, bytes) = bumps.slowly(|bump| {
                let (grown, bytes) = bump.grow((memory, old), exact.size(), wanted)?;
                // Give back a tail that is too short for an item. Otherwise the slice would not end at the cursor, and
                // could not be resized in place.
                bump.shrink(grown, bytes, bytes - bytes % Self::SIZE);
                Ok((grown.cast::<T>(), bytes))
            })?;
            if grown != first {
                grown.copy_from_nonoverlapping(first, len);
            }
            Ok((grown, bytes / Self::SIZE))
        }
    }

    /// Gives back the space after the first `len` items, if the slice is the last value. That space was never in use,
    /// so it is left out of the peak.
    ///
    /// # Safety
    /// The items from `len` on are not used again.
    #[inline(always)]
    unsafe fn shrink_to(&self, len: usize) {
        let (bumps, memory) = (self.bumps, self.first.cast());
        let (old, new) = (self.capacity.wrapping_mul(size_of::<T>()), len * size_of::<T>());
        // SAFETY: `memory` is a value of this arena with the old size, and the caller gives up the bytes past `new`.
        unsafe {
            if bumps
                .quickly(
                    #[inline(always)]
                    |bump| bump.try_resize(memory, old, new),
                )
                .is_none()
            {
                cold(move || _ = bumps.slowly(|bump| Ok(bump.shrink(memory, old, new))));
            }
        }
    }

    #[inline(always)]
    fn finish(self) -> &'a mut [T] {
        let this = ManuallyDrop::new(self);
        // SAFETY: the first `len` items are initialised, and are nobody else's while the arena is borrowed.
        unsafe {
            this.shrink_to(this.len);
            NonNull::slice_from_raw_parts(this.first, this.len).as_mut()
        }
    }
}

impl<B: Bumps, T> Drop for Builder<'_, B, T> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: nothing refers to the items.
        unsafe { self.shrink_to(0) };
    }
}

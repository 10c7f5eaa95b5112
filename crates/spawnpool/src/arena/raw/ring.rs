//! The core of a `RingArena`. A `Kept` names a value without borrowing it, and carries a stamp of its ring and its
//! frame, which each lookup checks.

#![allow(unsafe_code)]

use core::panic::{RefUnwindSafe, UnwindSafe};
use core::ptr::NonNull;
use core::{fmt, hash};

use super::owners::SharedOwner;
use super::values::Bumps;
use crate::backing::Config;
use crate::error::Result;

/// Identifies one frame of one ring. No ring has the serial 0, so the default stamp is never live.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
#[repr(C)]
#[cfg_attr(not(feature = "__unsized"), expect(unreachable_pub, reason = "it is public for C"))]
pub struct Stamp {
    serial: u64,
    /// How many frames had ended before this one. The count would take centuries to wrap.
    frame: u64,
}

/// Names a value in a [`RingArena`](crate::RingArena). It borrows nothing, so it can be kept in a struct.
///
/// [`get`](crate::RingArena::get) gives the value until its frame has expired. A `Kept` stands for a shared reference,
/// so it can go to another thread if the value is `Sync`:
///
/// ```compile_fail,E0277
/// let ring = spawnpool::RingArena::new(2, spawnpool::Config::new()).unwrap();
/// let counter = ring.alloc(std::cell::Cell::new(0));
/// std::thread::scope(|threads| _ = threads.spawn(|| ring.get(counter).unwrap().set(1)));
/// ```
pub struct Kept<T: ?Sized> {
    stamp: Stamp,
    value: NonNull<T>,
}

// SAFETY: a `Kept` gives only a `&T`, which any thread may have since `T` is `Sync`.
unsafe impl<T: ?Sized + Sync> Send for Kept<T> {}
// SAFETY: a `Kept` gives only a `&T`, which any thread may have since `T` is `Sync`.
unsafe impl<T: ?Sized + Sync> Sync for Kept<T> {}
impl<T: ?Sized + RefUnwindSafe> UnwindSafe for Kept<T> {}

impl<T: ?Sized> Clone for Kept<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized> Copy for Kept<T> {}

/// Two `Kept`s are equal if they name the same memory in the same frame of the same ring.
impl<T: ?Sized> PartialEq for Kept<T> {
    #[expect(ambiguous_wide_pointer_comparisons, reason = "a slice's length is to count")]
    fn eq(&self, other: &Self) -> bool {
        self.stamp == other.stamp && self.value == other.value
    }
}

impl<T: ?Sized> Eq for Kept<T> {}

impl<T: ?Sized> hash::Hash for Kept<T> {
    fn hash<H: hash::Hasher>(&self, state: &mut H) {
        (self.stamp, self.value).hash(state);
    }
}

impl<T: ?Sized> fmt::Debug for Kept<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kept").field("frame", &self.stamp.frame).finish_non_exhaustive()
    }
}

pub(in crate::arena) struct RawRing {
    owner: SharedOwner,
    pub(super) now: Stamp,
    frames: usize,
}

impl RawRing {
    /// `frames` is not 0.
    pub(in crate::arena) fn new(frames: usize, config: Config) -> Result<Self> {
        let owner = SharedOwner::new(config)?;
        Ok(Self { now: Stamp { serial: owner.serial(), frame: 0 }, owner, frames })
    }

    pub(in crate::arena) fn owner(&self) -> &SharedOwner {
        &self.owner
    }

    pub(in crate::arena) fn frames(&self) -> usize {
        self.frames
    }

    /// Makes the `Kept` for `value`. The value must be in this ring's current frame, and nothing else may refer to it.
    #[inline(always)]
    fn name<T: ?Sized>(&self, value: &mut T) -> Kept<T> {
        Kept { stamp: self.now, value: value.into() }
    }

    #[inline(always)]
    pub(in crate::arena) fn alloc<T: Send + 'static>(&self, value: T) -> Result<Kept<T>> {
        Ok(self.name(self.owner.bumps().alloc_owned(value)?))
    }

    #[inline]
    pub(in crate::arena) fn copy_slice<T: Copy>(&self, items: &[T]) -> Result<Kept<[T]>> {
        Ok(self.name(self.owner.bumps().copy_slice(items)?))
    }

    #[inline]
    pub(in crate::arena) fn copy_str(&self, text: &str) -> Result<Kept<str>> {
        Ok(self.name(self.owner.bumps().copy_str(text)?))
    }

    #[inline]
    pub(in crate::arena) fn format(&self, arguments: fmt::Arguments<'_>) -> Result<Kept<str>> {
        Ok(self.name(super::builder::format(self.owner.bumps(), arguments)?))
    }

    #[inline]
    pub(in crate::arena) fn collect<T>(&self, items: impl Iterator<Item = T>) -> Result<Kept<[T]>> {
        Ok(self.name(super::builder::collect(self.owner.bumps(), items)?))
    }

    #[inline(always)]
    pub(super) fn is_live(&self, stamp: Stamp) -> bool {
        stamp.serial == self.now.serial
            && self.now.frame.wrapping_sub(stamp.frame) < self.frames as u64
    }

    #[inline(always)]
    pub(in crate::arena) fn get<T: ?Sized>(&self, kept: Kept<T>) -> Option<&T> {
        if !self.is_live(kept.stamp) {
            return None;
        }
        // SAFETY: this ring made the value in a frame that has not expired, and no frame can expire while `self` is
        // borrowed.
        Some(unsafe { kept.value.as_ref() })
    }

    pub(in crate::arena) fn advance(&mut self) {
        // The frame number rises first, so that the oldest frame has expired even if a destructor panics.
        self.now.frame += 1;
        self.owner.end_frame(self.frames);
    }
}

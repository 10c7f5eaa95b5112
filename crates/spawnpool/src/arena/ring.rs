//! Values that live for a number of frames.

use core::fmt;
use core::panic::{RefUnwindSafe, UnwindSafe};

use super::calls::refuse_destructors;
use super::raw::{Kept, RawRing};
use crate::backing::Config;
use crate::error::{Result, or_panic};
use crate::stats::Stats;

/// A [`SyncArena`](crate::SyncArena) whose values outlive their frame: a path that the next frame follows, or draw
/// calls that the GPU is still reading. Each is named by a [`Kept`], which any struct can hold.
///
/// ```
/// use spawnpool::{Config, RingArena};
///
/// let mut ring = RingArena::new(2, Config::new())?;
/// let path = ring.try_alloc_slice(&[4, 5, 9])?;
/// ring.advance();
/// assert_eq!(ring.get(path), Some(&[4, 5, 9][..]));
/// ring.advance();
/// assert_eq!(ring.get(path), None);
/// # Ok::<(), spawnpool::Error>(())
/// ```
pub struct RingArena(pub(super) RawRing);

impl UnwindSafe for RingArena {}
impl RefUnwindSafe for RingArena {}

impl RingArena {
    /// A ring in which a value lives through `frames` frames, its own included. `frames` must be at least 1.
    pub fn new(frames: usize, config: Config) -> Result<Self> {
        config.require(frames > 0, "a ring needs at least one frame", frames)?;
        let planned = super::planned_bytes(&config);
        let ring = Self(RawRing::new(frames, config)?);
        ring.reserve(planned)?;
        Ok(ring)
    }

    /// Moves `value` into the current frame. Its destructor runs when that frame expires, or when the ring is dropped.
    #[inline(always)]
    pub fn try_alloc<T: Send + 'static>(&self, value: T) -> Result<Kept<T>> {
        self.0.alloc(value)
    }

    /// Like [`try_alloc`](Self::try_alloc), but panics if refused.
    #[inline(always)]
    #[track_caller]
    pub fn alloc<T: Send + 'static>(&self, value: T) -> Kept<T> {
        or_panic(self.try_alloc(value))
    }

    /// Copies a slice into the current frame.
    #[inline]
    pub fn try_alloc_slice<T: Copy>(&self, items: &[T]) -> Result<Kept<[T]>> {
        self.0.copy_slice(items)
    }

    /// Like [`try_alloc_slice`](Self::try_alloc_slice), but panics if refused.
    #[inline]
    #[track_caller]
    pub fn alloc_slice<T: Copy>(&self, items: &[T]) -> Kept<[T]> {
        or_panic(self.try_alloc_slice(items))
    }

    /// Collects an iterator of any length into a slice in the current frame. `T` must have no destructor.
    #[inline]
    pub fn try_alloc_iter<T>(&self, items: impl IntoIterator<Item = T>) -> Result<Kept<[T]>> {
        const { refuse_destructors::<T>() };
        self.0.collect(items.into_iter())
    }

    /// Like [`try_alloc_iter`](Self::try_alloc_iter), but panics if refused.
    #[inline]
    #[track_caller]
    pub fn alloc_iter<T>(&self, items: impl IntoIterator<Item = T>) -> Kept<[T]> {
        or_panic(self.try_alloc_iter(items))
    }

    /// Copies a string into the current frame.
    #[inline]
    pub fn try_alloc_str(&self, text: &str) -> Result<Kept<str>> {
        self.0.copy_str(text)
    }

    /// Like [`try_alloc_str`](Self::try_alloc_str), but panics if refused.
    #[inline]
    #[track_caller]
    pub fn alloc_str(&self, text: &str) -> Kept<str> {
        or_panic(self.try_alloc_str(text))
    }

    /// Formats into the current frame, as [`Arena::try_alloc_fmt`](crate::Arena::try_alloc_fmt) does.
    #[inline]
    pub fn try_alloc_fmt(&self, arguments: fmt::Arguments<'_>) -> Result<Kept<str>> {
        self.0.format(arguments)
    }

    /// Like [`try_alloc_fmt`](Self::try_alloc_fmt), but panics if refused.
    #[inline]
    #[track_caller]
    pub fn alloc_fmt(&self, arguments: fmt::Arguments<'_>) -> Kept<str> {
        or_panic(self.try_alloc_fmt(arguments))
    }

    /// The value, or `None` if its frame has expired or it is from another ring.
    #[inline(always)]
    pub fn get<T: ?Sized>(&self, kept: Kept<T>) -> Option<&T> {
        self.0.get(kept)
    }

    /// Ends the current frame, and frees the values of the oldest. If a destructor panics, the rest still run.
    pub fn advance(&mut self) {
        self.0.advance();
    }

    /// The number of frames that a value lives through, its own included.
    pub fn frames(&self) -> usize {
        self.0.frames()
    }

    /// As [`SyncArena::reserve`](crate::SyncArena::reserve). All frames draw on the same blocks.
    pub fn reserve(&self, bytes: usize) -> Result<()> {
        self.0.owner().reserve(bytes)
    }

    /// Returns every empty block to the source.
    pub fn trim(&self) {
        self.0.owner().trim();
    }

    /// The counts and bytes of all its frames together, as [`SyncArena::stats`](crate::SyncArena::stats) gives them.
    pub fn stats(&self) -> Stats {
        self.0.owner().stats()
    }
}

impl fmt::Debug for RingArena {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RingArena")
            .field("frames", &self.frames())
            .field("stats", &self.stats())
            .finish()
    }
}

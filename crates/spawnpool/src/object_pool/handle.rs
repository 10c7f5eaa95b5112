//! Names for objects.

use core::cmp::Ordering;
use core::fmt;
use core::hash::{Hash, Hasher};
use core::marker::PhantomData;
use core::num::NonZeroU32;

/// Names one object of an [`ObjectPool`](crate::ObjectPool). Once the object is removed, the handle names nothing for
/// ever: a slot retires after 2^31 uses, and is not used again.
///
/// A handle from another pool, or from made-up bits, may name the wrong object but is never unsafe.
pub struct Handle<T> {
    pub(super) index: u32,
    /// Always odd, as a slot's generation is while it holds an object.
    pub(super) generation: NonZeroU32,
    of: PhantomData<fn() -> T>,
}

impl<T> Handle<T> {
    #[inline]
    pub(super) fn new(index: u32, generation: u32) -> Self {
        Self { index, generation: NonZeroU32::MIN | generation, of: PhantomData }
    }

    /// A handle that names nothing in any pool. `Handle::default()` gives it too.
    pub const fn null() -> Self {
        // Slots retire before they reach the last generation.
        Self { index: 0, generation: NonZeroU32::MAX, of: PhantomData }
    }

    /// Whether the handle is [`null`](Self::null), or came from bits that no pool gives.
    #[inline]
    pub fn is_null(self) -> bool {
        self.generation == NonZeroU32::MAX
    }

    /// The index of the handle's slot, counted from 0, for an array of your own. No two objects of a pool have the same
    /// index at once, but a later object may get it again.
    #[inline]
    pub fn index(self) -> usize {
        self.index as usize
    }

    /// Gives a handle of another type with the same slot and generation, such as for a second pool that is filled in
    /// step with this one.
    #[inline]
    pub fn cast<U>(self) -> Handle<U> {
        Handle { index: self.index, generation: self.generation, of: PhantomData }
    }

    /// The handle as a number, for a C library or a script that has 64-bit integers. The number is never 0. A double
    /// cannot hold it: use [`to_f64`](Self::to_f64) for that.
    #[inline]
    pub fn to_bits(self) -> u64 {
        u64::from(self.generation.get()) << 32 | u64::from(self.index)
    }

    /// The reverse of [`to_bits`](Self::to_bits). The handle from 0 is null.
    #[inline]
    pub fn from_bits(bits: u64) -> Self {
        let generation = (bits >> 32) as u32;
        Self::new(bits as u32, if generation % 2 == 1 { generation } else { u32::MAX })
    }

    /// The handle as a double, for JavaScript, Lua 5.1 or JSON. Every handle has a finite number of its own, and the
    /// null handle has 0. The number is whole and below 2^53 until the handle's slot has been used two million times.
    ///
    /// ```
    /// let mut units = spawnpool::ObjectPool::default();
    /// let orc = units.insert("orc");
    /// assert_eq!(spawnpool::Handle::from_f64(orc.to_f64()), orc);
    /// ```
    #[inline]
    pub fn to_f64(self) -> f64 {
        let uses = if self.is_null() { return 0.0 } else { self.generation.get().div_ceil(2) };
        let count = u64::from(uses) << 32 | u64::from(self.index);
        if count < WHOLE_DOUBLES {
            return count as f64;
        }
        // From 2^53 on, each count maps to the next bit pattern: first those of larger doubles, and then those of
        // negative ones.
        let bits = count + COUNT_TO_BITS;
        f64::from_bits(if bits < f64::INFINITY.to_bits() { bits } else { bits + UNUSABLE_DOUBLES })
    }

    /// The reverse of [`to_f64`](Self::to_f64). A number that no handle has gives the null handle.
    #[inline]
    pub fn from_f64(number: f64) -> Self {
        let count = if (0.0..WHOLE_DOUBLES as f64).contains(&number) {
            number as u64
        } else {
            let skipped = if number < 0.0 { UNUSABLE_DOUBLES } else { 0 };
            number.to_bits().wrapping_sub(COUNT_TO_BITS + skipped)
        };
        let handle = Self::new(count as u32, ((count >> 31) as u32 & !1).wrapping_sub(1));
        if handle.to_f64() == number && !handle.is_null() { handle } else { Self::null() }
    }
}

/// A double holds every whole number below this.
const WHOLE_DOUBLES: u64 = 1 << f64::MANTISSA_DIGITS;
const COUNT_TO_BITS: u64 = (WHOLE_DOUBLES as f64).to_bits() - WHOLE_DOUBLES;
/// The number of bit patterns that `to_f64` skips: infinity, the NaNs, and negative numbers so small that a script may
/// round them to 0.
const UNUSABLE_DOUBLES: u64 = (-f64::MIN_POSITIVE).to_bits() - f64::INFINITY.to_bits();

impl<T> Default for Handle<T> {
    fn default() -> Self {
        Self::null()
    }
}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

impl<T> PartialEq for Handle<T> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.to_bits() == other.to_bits()
    }
}

impl<T> Eq for Handle<T> {}

impl<T> PartialOrd for Handle<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> Ord for Handle<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.index, self.generation).cmp(&(other.index, other.generation))
    }
}

impl<T> Hash for Handle<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.to_bits().hash(state);
    }
}

impl<T> fmt::Debug for Handle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_null() {
            return f.write_str("Handle(null)");
        }
        write!(f, "Handle({}v{})", self.index, self.generation)
    }
}

//! Names for objects.

use core::cmp::Ordering;
use core::fmt;
use core::hash::{Hash, Hasher};
use core::marker::PhantomData;
use core::num::NonZeroU32;

/// Names one object of an [`ObjectPool`](crate::ObjectPool). Once the object is removed, it names
/// nothing for ever: a slot retires after 2^31 uses, and is not used again.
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

    /// Whether it came from bits that no pool gives.
    pub(super) fn names_nothing(self) -> bool {
        self.generation == NonZeroU32::MAX
    }

    /// The handle as a number, for a script or a C library. It is never 0.
    pub fn to_bits(self) -> u64 {
        u64::from(self.generation.get()) << 32 | u64::from(self.index)
    }

    /// The reverse of [`to_bits`](Self::to_bits). The handle from 0 names nothing in any pool.
    pub fn from_bits(bits: u64) -> Self {
        let generation = (bits >> 32) as u32;
        // Slots retire before they reach the last generation.
        Self::new(bits as u32, if generation % 2 == 1 { generation } else { u32::MAX })
    }
}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

impl<T> PartialEq for Handle<T> {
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
        write!(f, "Handle({}v{})", self.index, self.generation)
    }
}

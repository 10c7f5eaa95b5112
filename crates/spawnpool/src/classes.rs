//! Tables of chunk sizes.

use core::fmt;

use crate::error::{Cause, Error, Result};

/// Every class is a multiple of this.
pub(crate) const CLASS_STEP: usize = 8;
/// The space in a share's first run is a multiple of this, up to the largest.
pub(crate) const FIRST_RUN_STEP: usize = 64;
pub(crate) const LARGEST_FIRST_RUN: usize = 448;
const MAX_CHUNK_ALIGN: usize = 64;
const MAX_CLASSES: usize = 256;
const MAX_CLASS_SIZE: usize = 1 << 30;

/// The chunk sizes of a [`Pool`](crate::Pool): up to 256 ascending multiples of 8, each at most 1 GiB.
///
/// A chunk is aligned to the largest power of two that divides its size, up to 64.
///
/// ```
/// use spawnpool::SizeClasses;
///
/// const TASKS: SizeClasses = SizeClasses::new(&[24, 48, 160]);
/// assert!(TASKS.sizes().eq([24, 48, 160]));
/// assert!(SizeClasses::try_new(&[16, 8]).is_err());
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct SizeClasses {
    sizes: [u32; MAX_CLASSES],
    len: usize,
}

impl SizeClasses {
    /// 8, 16, 32, 64, 128, 256 and 512 bytes.
    pub const POWERS_OF_TWO: SizeClasses = SizeClasses::new(&[8, 16, 32, 64, 128, 256, 512]);

    /// A table known when compiling.
    ///
    /// # Panics
    /// If the table breaks a rule above. In a `const` that is a compile error.
    pub const fn new(sizes: &[usize]) -> Self {
        match Self::checked(sizes) {
            Ok(classes) => classes,
            Err((rule, _)) => panic!("{}", rule),
        }
    }

    /// A table made at run time. A broken rule is [`BadConfig`](crate::ErrorKind::BadConfig).
    pub fn try_new(sizes: &[usize]) -> Result<Self> {
        Self::checked(sizes)
            .map_err(|(rule, found)| Error::without_budget(Cause::BadConfig { rule, found }))
    }

    /// The chunk sizes, smallest first.
    pub fn sizes(&self) -> impl ExactSizeIterator<Item = usize> + Clone + '_ {
        self.sizes[..self.len].iter().map(|&size| size as usize)
    }

    const fn checked(sizes: &[usize]) -> Result<Self, (&'static str, usize)> {
        if sizes.is_empty() || sizes.len() > MAX_CLASSES {
            return Err(("a table needs 1 to 256 classes", sizes.len()));
        }
        let mut table = Self { sizes: [0; MAX_CLASSES], len: 0 };
        while table.len < sizes.len() {
            let size = sizes[table.len];
            if size == 0 || size > MAX_CLASS_SIZE || !size.is_multiple_of(CLASS_STEP) {
                return Err(("a class must be a multiple of 8 from 8 B to 1 GiB", size));
            }
            if table.len > 0 && size <= sizes[table.len - 1] {
                return Err(("each class must be larger than the one before", size));
            }
            table.sizes[table.len] = size as u32;
            table.len += 1;
        }
        Ok(table)
    }
}

impl fmt::Debug for SizeClasses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.sizes()).finish()
    }
}

/// The alignment of every chunk of a class.
#[inline]
pub(crate) const fn chunk_align(chunk_size: usize) -> usize {
    1 << (chunk_size | MAX_CHUNK_ALIGN).trailing_zeros()
}

//! Which tier serves a layout. A free finds the same tier from the same layout, so no block of
//! memory needs a header.

use core::alloc::Layout;

use crate::checks::{self, guarded};
use crate::sys::invariant;

/// Chunks in a page are multiples of this, and aligned to it.
pub(super) const CHUNK_UNIT: usize = 16;
/// The same for spans in a region.
pub(super) const SPAN_UNIT: usize = 1024;
pub(super) const PAGE_BYTES: usize = 64 * 1024;

const MAX_SMALL: usize = 1024;
pub(super) const MAX_CHUNK: usize = 8 * 1024;
pub(super) const MAX_SPAN: usize = crate::sys::os::REGION_BYTES / 4;
const LINE: usize = 64;

/// Steps of 16 B to 1 KiB, then eight steps for each doubling to 8 KiB, then steps of 64 B to 1 KiB
/// that are aligned to 64.
pub(super) const CLASSES: usize = FIRST_LINED + MAX_SMALL / LINE;
const FIRST_MEDIUM: usize = MAX_SMALL / CHUNK_UNIT;
const FIRST_LINED: usize = FIRST_MEDIUM + 3 * 8;

/// Always less than `CLASSES`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Class(usize);

/// A size and an alignment, both in the units of a tier.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Shape {
    pub(super) units: usize,
    pub(super) align: usize,
}

impl Shape {
    fn of(layout: Layout, unit: usize) -> Self {
        Self { units: layout.size().div_ceil(unit).max(1), align: layout.align().div_ceil(unit) }
    }

    /// A hole this long holds it wherever the hole starts.
    pub(super) fn sure_fit(self) -> usize {
        self.units + self.align - 1
    }

    #[inline(always)]
    pub(super) fn align_up(self, unit: usize) -> usize {
        (unit + self.align - 1) & !(self.align - 1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Route {
    /// A chunk of a page, through the thread's cache.
    Cached(Class),
    /// A chunk of a page whose alignment is too rare for a class.
    Uncached(Shape),
    /// A run of a region.
    Span(Shape),
    Fallback,
}

impl Route {
    /// The size of its block, unless it goes to the fallback.
    #[inline]
    pub(super) fn bytes(self) -> Option<usize> {
        match self {
            Self::Cached(class) => Some(class.bytes()),
            Self::Uncached(shape) => Some(shape.units * CHUNK_UNIT),
            Self::Span(shape) => Some(shape.units * SPAN_UNIT),
            Self::Fallback => None,
        }
    }

    #[inline]
    pub(super) fn of(layout: Layout) -> Self {
        let (size, align) = (layout.size(), layout.align());
        let last = size.saturating_sub(1);
        if align <= CHUNK_UNIT && size <= MAX_SMALL {
            Self::Cached(Class(last / CHUNK_UNIT))
        } else if align <= CHUNK_UNIT && size <= MAX_CHUNK {
            let doublings = (last / MAX_SMALL).checked_ilog2().unwrap_or(0) as usize;
            Self::Cached(Class(FIRST_MEDIUM + doublings * 8 + (last >> (7 + doublings)) % 8))
        } else if align <= LINE && size <= MAX_SMALL {
            Self::Cached(Class(FIRST_LINED + last / LINE))
        } else if align <= SPAN_UNIT && size <= MAX_CHUNK {
            Self::Uncached(Shape::of(layout, CHUNK_UNIT))
        } else if align <= PAGE_BYTES && size <= MAX_SPAN {
            Self::Span(Shape::of(layout, SPAN_UNIT))
        } else {
            Self::Fallback
        }
    }
}

impl Class {
    /// The common case of `Route::of`, in two comparisons. With checks there is no such case.
    #[inline(always)]
    pub(super) fn small(size: usize, align: usize) -> Option<Self> {
        let last = size.wrapping_sub(1);
        (!checks::ARE_ON && last < MAX_SMALL && align <= CHUNK_UNIT)
            .then_some(Self(last / CHUNK_UNIT))
    }

    #[inline(always)]
    pub(super) fn of_units(units: usize) -> Option<Self> {
        (1..=FIRST_MEDIUM).contains(&units).then(|| Self(units - 1))
    }

    pub(super) fn all() -> impl Iterator<Item = Self> {
        (0..CLASSES).map(Self)
    }

    #[inline(always)]
    pub(super) fn index(self) -> usize {
        invariant!(self.0 < CLASSES, "every way to make a class keeps it in range");
        self.0
    }

    #[inline]
    pub(super) fn bytes(self) -> usize {
        match self.0 {
            small @ ..FIRST_MEDIUM => (small + 1) * CHUNK_UNIT,
            medium @ ..FIRST_LINED => (9 + medium % 8) << (7 + (medium - FIRST_MEDIUM) / 8),
            lined => (lined - FIRST_LINED + 1) * LINE,
        }
    }

    #[inline]
    pub(super) fn shape(self) -> Shape {
        let align = if self.0 < FIRST_LINED { 1 } else { LINE / CHUNK_UNIT };
        Shape { units: self.bytes() / CHUNK_UNIT, align }
    }
}

/// The size of a layout's chunk, if it has the fast path.
#[inline(always)]
pub(crate) fn small_bytes(layout: Layout) -> Option<usize> {
    Class::small(layout.size(), layout.align()).map(|class| (class.index() + 1) * CHUNK_UNIT)
}

/// The size of a layout's block, unless it goes to the fallback.
pub(crate) fn block_bytes(layout: Layout) -> Option<usize> {
    if checks::ARE_ON {
        // With its guards it may be too large for our own memory.
        Route::of(guarded::whole(layout)?).bytes()?;
    }
    Route::of(layout).bytes()
}

#[test]
fn every_cached_layout_gets_the_smallest_class_that_holds_it() {
    for (size, align) in
        (1..=MAX_CHUNK + 1).flat_map(|size| (0..8).map(move |shift| (size, 1 << shift)))
    {
        let route = Route::of(Layout::from_size_align(size, align).unwrap());
        let fits =
            |class: &Class| class.bytes() >= size && class.shape().align * CHUNK_UNIT >= align;
        match Class::all().find(fits) {
            Some(class) => assert_eq!(route, Route::Cached(class)),
            None => assert!(!matches!(route, Route::Cached(_))),
        }
        assert!(Class::small(size, align).is_none_or(|class| route == Route::Cached(class)));
    }
}

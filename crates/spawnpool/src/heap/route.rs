//! Chooses the tier that serves a layout: the thread's cache, a page, a region, or memory outside the regions. A free
//! finds the same tier from the same layout, so no block of memory needs a header.

use core::alloc::Layout;

use crate::checks::{self, guarded};

/// Chunks in a page are multiples of this, and aligned to it.
pub(crate) const CHUNK_UNIT: usize = 16;
/// Spans in a region are multiples of this, and aligned to it.
pub(super) const SPAN_UNIT: usize = 1024;
pub(super) const PAGE_BYTES: usize = 64 * 1024;

pub(super) const MAX_SMALL: usize = 1024;
pub(super) const MAX_CHUNK: usize = 8 * 1024;
pub(super) const MAX_SPAN: usize = crate::sys::os::REGION_BYTES / 4;
pub(super) const LINE: usize = 64;

/// The longest span that a thread's cache holds.
pub(super) const MAX_CACHED: usize = 64 * 1024;
/// Every class above `MAX_SMALL` is a multiple of this.
const MEDIUM_STEP: usize = 128;

// The classes, in order:
// - chunks in steps of 16 B to 1 KiB, then eight steps for each doubling to 8 KiB;
// - chunks in steps of 64 B to 1 KiB that are aligned to 64;
// - spans in steps of 1 KiB.
const FIRST_MEDIUM: usize = MAX_SMALL / CHUNK_UNIT;
const FIRST_LINED: usize = FIRST_MEDIUM + 3 * 8;
pub(super) const CHUNK_CLASSES: usize = FIRST_LINED + MAX_SMALL / LINE;
pub(super) const CLASSES: usize = CHUNK_CLASSES + (MAX_CACHED - MAX_CHUNK) / SPAN_UNIT;

const CLASS_BYTES: &[u32; CLASSES] = &{
    let (mut table, mut index) = ([0; CLASSES], 0);
    while index < CLASSES {
        table[index] = match index {
            ..FIRST_MEDIUM => (index + 1) * CHUNK_UNIT,
            FIRST_MEDIUM..FIRST_LINED => {
                ((9 + index % 8) * MEDIUM_STEP) << ((index - FIRST_MEDIUM) / 8)
            }
            FIRST_LINED..CHUNK_CLASSES => (index - FIRST_LINED + 1) * LINE,
            _ => MAX_CHUNK + (index - CHUNK_CLASSES + 1) * SPAN_UNIT,
        } as u32;
        index += 1;
    }
    table
};

/// The class for each `MEDIUM_STEP` of size above `MAX_SMALL`.
const MEDIUM_CLASSES: &[u8; MAX_CACHED / MEDIUM_STEP] = &{
    let (mut table, mut step, mut index) = ([0; MAX_CACHED / MEDIUM_STEP], 0, FIRST_MEDIUM);
    while step < table.len() {
        while (CLASS_BYTES[index] as usize) < (step + 1) * MEDIUM_STEP {
            index += 1;
        }
        table[step] = index as u8;
        step += 1;
    }
    table
};

/// A size class, as an index that is always less than `CLASSES`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(super) struct HeapClass(usize);

/// A size and an alignment, both in the units of a tier: `CHUNK_UNIT` in a page, `SPAN_UNIT` in a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Shape {
    pub(super) units: usize,
    pub(super) align: usize,
}

impl Shape {
    fn of(layout: Layout, unit: usize) -> Self {
        Self { units: layout.size().div_ceil(unit).max(1), align: layout.align().div_ceil(unit) }
    }

    /// The length of a hole that holds this shape at its alignment, wherever the hole starts.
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
    /// A chunk of a page or a short span, through the thread's cache.
    Cached(HeapClass),
    /// A chunk of a page whose alignment is too rare for a class.
    Uncached(Shape),
    /// A span that is cut straight from a region.
    Span(Shape),
    /// A mapping of its own, or a block of the fallback.
    Outside,
}

impl Route {
    /// The size of the block that this route gives. `None` for a block outside the regions.
    #[inline]
    pub(super) fn bytes(self) -> Option<usize> {
        match self {
            Self::Cached(class) => Some(class.bytes()),
            Self::Uncached(shape) => Some(shape.units * CHUNK_UNIT),
            Self::Span(shape) => Some(shape.units * SPAN_UNIT),
            Self::Outside => None,
        }
    }

    /// The block's shape, if the block is a span.
    pub(super) fn span(self) -> Option<Shape> {
        match self {
            Self::Cached(class) if class.is_span() => Some(class.shape()),
            Self::Span(shape) => Some(shape),
            _ => None,
        }
    }

    #[inline]
    pub(super) fn of(layout: Layout) -> Self {
        let (size, align) = (layout.size(), layout.align());
        let last = size.saturating_sub(1);
        if align <= CHUNK_UNIT && size <= MAX_SMALL {
            Self::Cached(HeapClass(last / CHUNK_UNIT))
        } else if size <= MAX_CACHED && align <= if size > MAX_CHUNK { LINE } else { CHUNK_UNIT } {
            Self::Cached(HeapClass(MEDIUM_CLASSES[last / MEDIUM_STEP].into()))
        } else if align <= LINE && size <= MAX_SMALL {
            Self::Cached(HeapClass(FIRST_LINED + last / LINE))
        } else if align <= SPAN_UNIT && size <= MAX_CHUNK {
            Self::Uncached(Shape::of(layout, CHUNK_UNIT))
        } else if align <= PAGE_BYTES && size <= MAX_SPAN {
            Self::Span(Shape::of(layout, SPAN_UNIT))
        } else {
            Self::Outside
        }
    }
}

impl HeapClass {
    /// The common case of `Route::of`, in two comparisons: up to 1 KiB, aligned to at most 16. With checks on this is
    /// always `None`, so that every call takes the slow path, where the checks are.
    #[inline(always)]
    pub(super) fn small(size: usize, align: usize) -> Option<Self> {
        let last = size.wrapping_sub(1);
        (!checks::ARE_ON && last < MAX_SMALL && align <= CHUNK_UNIT)
            .then_some(Self(last / CHUNK_UNIT))
    }

    /// Like `small`, for sizes above 1 KiB and up to `MAX_CACHED`.
    #[inline(always)]
    pub(super) fn medium(size: usize, align: usize) -> Option<Self> {
        let last = size.wrapping_sub(1);
        (!checks::ARE_ON && (MAX_SMALL..MAX_CACHED).contains(&last) && align <= CHUNK_UNIT)
            .then(|| Self(MEDIUM_CLASSES[last / MEDIUM_STEP].into()))
    }

    /// The class that `small` or `medium` gives, or that of a small size which is aligned to 32 or 64.
    #[inline(always)]
    pub(super) fn common(size: usize, align: usize) -> Option<Self> {
        Self::medium(size, align).or_else(|| {
            let last = size.wrapping_sub(1);
            let index =
                if align <= CHUNK_UNIT { last / CHUNK_UNIT } else { FIRST_LINED + last / LINE };
            (!checks::ARE_ON && last < MAX_SMALL && align <= LINE).then_some(Self(index))
        })
    }

    /// The class of exactly this size that has no extra alignment, if there is one.
    pub(super) fn of_bytes(bytes: usize) -> Option<Self> {
        match Route::of(Layout::from_size_align(bytes, 1).ok()?) {
            Route::Cached(class) if class.bytes() == bytes => Some(class),
            _ => None,
        }
    }

    /// The class in which chunks of this shape can be cached once they are freed.
    #[inline]
    pub(super) fn of_chunks(shape: Shape) -> Option<Self> {
        let bytes = shape.units * CHUNK_UNIT;
        if bytes > MAX_SMALL {
            Self::of_bytes(bytes)
        } else if shape.align * CHUNK_UNIT >= LINE && bytes.is_multiple_of(LINE) {
            Some(Self(FIRST_LINED + bytes / LINE - 1))
        } else {
            Some(Self(shape.units - 1))
        }
    }

    /// The class with this index. Up to 1 KiB, its chunks have `index + 1` units.
    #[inline(always)]
    pub(super) const fn at(index: usize) -> Option<Self> {
        if index < CLASSES { Some(Self(index)) } else { None }
    }

    pub(super) fn all() -> impl Iterator<Item = Self> {
        (0..CLASSES).map(Self)
    }

    #[inline(always)]
    pub(super) const fn index(self) -> usize {
        self.0
    }

    #[inline]
    pub(super) const fn bytes(self) -> usize {
        CLASS_BYTES[if self.0 < CLASSES { self.0 } else { 0 }] as usize
    }

    #[inline]
    pub(super) const fn is_span(self) -> bool {
        self.0 >= CHUNK_CLASSES
    }

    /// The class's size and alignment: in `SPAN_UNIT`s for a span, otherwise in `CHUNK_UNIT`s.
    #[inline]
    pub(super) fn shape(self) -> Shape {
        match self.0 {
            ..FIRST_LINED => Shape { units: self.bytes() / CHUNK_UNIT, align: 1 },
            FIRST_LINED..CHUNK_CLASSES => {
                Shape { units: self.bytes() / CHUNK_UNIT, align: LINE / CHUNK_UNIT }
            }
            _ => Shape { units: self.bytes() / SPAN_UNIT, align: 1 },
        }
    }
}

/// The size of a layout's chunk, if the inlined fast path serves that layout.
#[inline(always)]
pub(crate) fn small_bytes(layout: Layout) -> Option<usize> {
    HeapClass::small(layout.size(), layout.align()).map(|class| (class.index() + 1) * CHUNK_UNIT)
}

/// The size of a layout's block, unless that is outside the regions.
pub(crate) fn block_bytes(layout: Layout) -> Option<usize> {
    if checks::ARE_ON {
        // The guards that the checks add can make a block too large for a region.
        Route::of(guarded::whole(layout)?).bytes()?;
    }
    Route::of(layout).bytes()
}

#[test]
fn every_cached_layout_gets_the_smallest_class_that_holds_it() {
    for (size, align) in (1..=MAX_CHUNK)
        .chain((MAX_CHUNK + 1..MAX_CACHED + 999).step_by(61))
        .flat_map(|size| (0..8).map(move |shift| (size, 1 << shift)))
    {
        let route = Route::of(Layout::from_size_align(size, align).unwrap());
        let aligned_to = |class: &HeapClass| match class.is_span() {
            true => LINE * usize::from(size > MAX_CHUNK),
            false => class.shape().align * CHUNK_UNIT,
        };
        let fits = |class: &HeapClass| class.bytes() >= size && aligned_to(class) >= align;
        match HeapClass::all().find(fits) {
            Some(class) => assert_eq!(route, Route::Cached(class)),
            None => assert!(!matches!(route, Route::Cached(_))),
        }
        let quick = [HeapClass::small(size, align), HeapClass::common(size, align)];
        assert!(quick.into_iter().flatten().all(|class| route == Route::Cached(class)));
        assert!(size < 512 || route.bytes().unwrap() - size < size.max(align * 8) / 8 + 1);
    }
}

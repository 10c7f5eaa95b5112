//! Finds the class for a layout.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::alloc::Layout;

use super::class::Class;
use crate::classes::CLASS_STEP;
use crate::raw::try_box;

/// Sizes up to this many steps are looked up; larger ones are searched for.
const INDEXED_STEPS: usize = 64;

#[repr(C)]
pub(in crate::pool) struct ClassTable {
    /// Absent from a pool of one class, which is thus both small and quick.
    others: Option<Box<Others>>,
    first: Class,
}

struct Others {
    classes: Box<[Class]>,
    /// For each size in steps, the position of the first class that is large enough.
    index: [u8; INDEXED_STEPS + 1],
}

impl ClassTable {
    /// `None` if there are no sizes or the heap is full.
    pub(in crate::pool) fn new(
        mut sizes: impl ExactSizeIterator<Item = usize>,
        has_guards: bool,
    ) -> Option<Self> {
        let first = Class::new(sizes.next()?, has_guards);
        if sizes.len() == 0 {
            return Some(Self { first, others: None });
        }
        let mut classes = Vec::new();
        classes.try_reserve_exact(sizes.len()).ok()?;
        classes.extend(sizes.map(|size| Class::new(size, has_guards)));
        let position =
            |steps| classes.partition_point(|class| class.size() < steps * CLASS_STEP) as u8;
        let index = core::array::from_fn(position);
        Some(Self { first, others: Some(try_box(Others { classes: classes.into(), index })?) })
    }

    pub(in crate::pool) fn iter(&self) -> impl Iterator<Item = &Class> {
        let others = self.others.iter().flat_map(|others| &others.classes);
        core::iter::once(&self.first).chain(others)
    }

    #[inline(always)]
    pub(in crate::pool) fn first(&self) -> &Class {
        &self.first
    }

    /// The smallest class that fits. With a constant layout most of this compiles away.
    #[inline]
    pub(in crate::pool) fn find(&self, layout: Layout) -> Option<&Class> {
        let (size, align) = (layout.size(), layout.align());
        if size <= self.first.size() && self.first.is_aligned_to(align) {
            return Some(&self.first);
        }
        let Others { classes, index } = self.others.as_deref()?;
        let position = match index.get(size.div_ceil(CLASS_STEP)) {
            Some(&position) => usize::from(position),
            None => classes.partition_point(|class| class.size() < size),
        };
        classes.get(position..)?.iter().find(|class| class.is_aligned_to(align))
    }
}

//! Finds the class for a layout.

#![allow(unsafe_code)]

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::alloc::Layout;
use core::cell::Cell;
use core::ptr::NonNull;

use super::class::{Class, Purpose};
use super::lock_policy::LockPolicy;
use crate::classes::CLASS_STEP;
use crate::raw::try_box;

/// Sizes up to this many steps are looked up; larger ones are searched for.
const INDEXED_STEPS: usize = 64;
/// The commonest sizes, up to this many steps, have a pointer to their class.
const DIRECT_STEPS: usize = 16;

#[repr(C)]
pub(super) struct ClassTable<G> {
    /// For each size from one step up, the first class that is large enough. `settle` fills it in, unless the
    /// pool is recorded.
    direct: [Cell<Option<NonNull<Class<G>>>>; DIRECT_STEPS],
    /// The classes after the first. A pool of one class has none, which keeps it small.
    others: Option<Box<Others<G>>>,
    first: Class<G>,
    is_recorded: Cell<bool>,
}

struct Others<G> {
    classes: Box<[Class<G>]>,
    /// For each size in steps, the position of the first class that is large enough.
    index: [u8; INDEXED_STEPS + 1],
}

impl<G: LockPolicy> ClassTable<G> {
    /// `None` if there are no sizes, or more than 256, or the heap is full.
    pub(super) fn new(
        mut sizes: impl ExactSizeIterator<Item = usize>,
        has_guards: bool,
    ) -> Option<Self> {
        let first = Class::new(0, sizes.next()?, Purpose::Values, has_guards);
        let last = u8::try_from(sizes.len()).ok()?;
        if last == 0 {
            return Some(Self {
                direct: Default::default(),
                is_recorded: Cell::new(false),
                first,
                others: None,
            });
        }
        let mut classes = Vec::new();
        classes.try_reserve_exact(sizes.len()).ok()?;
        classes.extend(
            sizes
                .zip(1..=last)
                .map(|(size, at)| Class::new(at.into(), size, Purpose::Values, has_guards)),
        );
        let position =
            |steps| classes.partition_point(|class| class.size() < steps * CLASS_STEP) as u8;
        let index = core::array::from_fn(position);
        let others = Some(try_box(Others { classes: classes.into(), index })?);
        Some(Self { direct: Default::default(), is_recorded: Cell::new(false), first, others })
    }

    /// Sets the pointers that lead to the table's own parts, and from its classes to their pool.
    ///
    /// # Safety
    /// The table never moves again, and no other thread uses it yet but to read its counts.
    pub(super) unsafe fn settle(&self, pool: NonNull<()>, is_recorded: bool) {
        self.is_recorded.set(is_recorded);
        for (direct, steps) in self.direct.iter().zip(1..).filter(|_| !is_recorded) {
            direct.set(
                self.iter().find(|class| class.size() >= steps * CLASS_STEP).map(NonNull::from),
            );
        }
        // SAFETY: the classes stay where they are.
        self.iter().for_each(|class| unsafe { class.settle(pool) });
    }

    #[inline]
    fn others(&self) -> &[Class<G>] {
        self.others.as_ref().map_or(&[], |others| &others.classes)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Class<G>> {
        core::iter::once(&self.first).chain(self.others())
    }

    #[inline(always)]
    pub(super) fn first(&self) -> &Class<G> {
        &self.first
    }

    #[inline]
    pub(super) fn get(&self, position: u16) -> &Class<G> {
        self.others().get(usize::from(position).wrapping_sub(1)).unwrap_or(&self.first)
    }

    /// The smallest class that fits, if the size is not zero. With a constant layout most of this
    /// compiles away.
    #[inline(always)]
    pub(super) fn find(&self, layout: Layout) -> Option<&Class<G>> {
        match self.find_unless_recorded(layout) {
            None if self.is_recorded.get() && layout.size() > 0 => self.search_if_recorded(layout),
            found => found,
        }
    }

    #[inline(never)]
    fn search_if_recorded(&self, layout: Layout) -> Option<&Class<G>> {
        self.search(layout)
    }

    /// Finds the class as `find` does, but gives `None` in a recorded pool, so that no call takes a fast path that the
    /// recorder would miss. The commonest sizes need no test for that, since `direct` is then empty.
    #[inline(always)]
    pub(super) fn find_unless_recorded(&self, layout: Layout) -> Option<&Class<G>> {
        if layout.size() == 0 {
            return None;
        } else if let Some(direct) = self.direct.get((layout.size() - 1) / CLASS_STEP) {
            // SAFETY: `settle` stored a pointer to one of our classes, which have not moved since.
            let class = unsafe { direct.get()?.as_ref() };
            if class.is_aligned_to(layout.align()) {
                return Some(class);
            }
        }
        if self.is_recorded.get() { None } else { self.search(layout) }
    }

    /// Finds the smallest class that fits, without `direct`. A size of zero gets the first class that is aligned
    /// enough.
    #[inline(always)]
    pub(super) fn search(&self, layout: Layout) -> Option<&Class<G>> {
        let (size, align) = (layout.size(), layout.align());
        if size <= self.first.size() && self.first.is_aligned_to(align) {
            return Some(&self.first);
        }
        let Others { classes, index } = self.others.as_deref()?;
        let mut position = match index.get(size.div_ceil(CLASS_STEP)) {
            Some(&position) => usize::from(position),
            None if classes.last()?.size() < size => return None,
            None => classes.partition_point(|class| class.size() < size),
        };
        while !classes.get(position)?.is_aligned_to(align) {
            position += 1;
        }
        classes.get(position)
    }
}

//! A run: up to 480 B that hold one share's values, of any sizes, side by side.
//!
//! ```text
//! a first run:      | the share's own words | free | ends | granules of 8 B . . . |
//! a further run:    | previous | next       | free | ends | 60 granules           |    512 B, aligned to 512
//!
//! granules   a a a . . b c c . . . .
//! free       0 0 0 1 1 0 0 0 1 1 1 1     so neighbouring holes merge by themselves
//! ends       0 0 1 ? ? 1 0 1 ? ? ? ?     so C can free by the address alone
//! ```
//!
//! Only values that are freed by address mark their ends, since a box knows its size. A free leaves
//! `ends` alone, so that it need not wait for the free before it.
//!
//! `spawnpool/share_paths.h` inlines the calls that a share's fast paths make.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ptr::NonNull;

use crate::classes::CLASS_STEP;
use crate::sys::invariant;

const GRANULE: usize = CLASS_STEP;
/// The size and alignment of a further run. `RUN_SPACE` is how much of that is for values.
pub(super) const RUN_BYTES: usize = 512;
pub(super) const RUN_SPACE: usize = 480;
/// A value of a larger class or alignment is never in a run.
pub(super) const LARGEST_IN_RUN: usize = 256;
pub(super) const MOST_ALIGNED: usize = 16;

/// The `free` mask of an empty further run. A first run is shorter, so its mask is always below this.
const EMPTY: u64 = (1 << (RUN_SPACE / GRANULE)) - 1;
/// In `free`: a search has passed the run over, and nothing in it has been freed since. As the highest
/// bit, it lets a free test for this and for `EMPTY` at once.
const IS_PASSED: u64 = 1 << 63;
/// A search retries at most this many runs that were passed over before. So holes that were too small for one value are
/// found again for others, at a constant cost.
const SECOND_TRIES: usize = 2;

/// The granules that a value of one class takes.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Fit {
    /// A bit for each granule, from the lowest bit up.
    mask: u64,
    bytes: u16,
    /// The shifts that `find_hole` makes. Each keeps only the starts of holes that are up to twice as long as before,
    /// until those left are long enough.
    steps: [u8; STEPS],
}

const STEPS: usize = (LARGEST_IN_RUN / GRANULE).ilog2() as usize;

impl Fit {
    /// A fit that no run has space for.
    pub(super) const NEVER: Self = Self { mask: u64::MAX, bytes: 0, steps: [0; _] };

    /// `bytes` is a class of up to `LARGEST_IN_RUN`.
    #[inline]
    pub(super) fn of(bytes: usize) -> Self {
        static FITS: [Fit; LARGEST_IN_RUN / GRANULE] = {
            let (mut fits, mut at) = ([Fit::NEVER; _], 0);
            while at < fits.len() {
                (fits[at], at) = (Fit::of_granules(at + 1), at + 1);
            }
            fits
        };
        // The remainder only spares a bounds check.
        FITS[(bytes / GRANULE - 1) % FITS.len()]
    }

    const fn of_granules(count: usize) -> Self {
        let (mut steps, mut at, mut length) = ([0; STEPS], 0, 1);
        while at < STEPS {
            let step = if 2 * length <= count { length } else { count - length };
            (steps[at], at, length) = (step as u8, at + 1, length + step);
        }
        Self { mask: (1 << count) - 1, bytes: (count * GRANULE) as u16, steps }
    }

    #[inline(always)]
    pub(super) fn bytes(self) -> usize {
        self.bytes.into()
    }
}

/// What the owner of a value will know when it frees it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FreedBy {
    Layout,
    Address,
}

/// The granules at which a value of this alignment may start.
#[inline(always)]
fn starts(align: usize) -> u64 {
    if align > GRANULE { 0x5555_5555_5555_5555 } else { u64::MAX }
}

/// A run's bitmaps. The header lies right before the granules, which start at a multiple of 16.
#[repr(C)]
pub(super) struct RunHeader {
    free: Cell<u64>,
    ends: Cell<u64>,
}

impl RunHeader {
    /// Makes the header of an empty run with this many bytes for values.
    pub(super) fn new(space: usize) -> Self {
        Self { free: Cell::new((1 << (space / GRANULE)) - 1), ends: Cell::new(0) }
    }
}

/// Points to a run's header, and also reaches its granules. Only the thread that is using its share has one.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub(super) struct Run(NonNull<RunHeader>);

impl Run {
    /// # Safety
    /// The header is followed by its granules, and both stay while the result is used.
    #[inline(always)]
    pub(super) unsafe fn at(header: NonNull<RunHeader>) -> Self {
        Self(header)
    }

    /// # Safety
    /// `address` is in a further run, which stays while the result is used, and has its block's provenance.
    #[inline(always)]
    pub(super) unsafe fn around(address: NonNull<u8>) -> Self {
        // SAFETY: a further run starts at the multiple of its size before any address in it.
        unsafe { FurtherRun(address.sub(address.addr().get() % RUN_BYTES).cast()).run() }
    }

    #[inline(always)]
    fn header(&self) -> &RunHeader {
        // SAFETY: the contracts of `at` and `around` keep the run allocated while `self` is used.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    fn granule(self, position: usize) -> NonNull<u8> {
        // SAFETY: the granules follow the header, and callers pass the position of one.
        unsafe { self.0.add(1).cast::<u8>().add(position * GRANULE) }
    }

    /// Returns the offset of `address` from the first granule, which wraps for an address below that.
    #[inline(always)]
    pub(super) fn offset_of(self, address: NonNull<u8>) -> usize {
        address.addr().get().wrapping_sub(self.granule(0).addr().get())
    }

    #[inline(always)]
    fn position_of(self, address: NonNull<u8>) -> usize {
        self.offset_of(address) / GRANULE
    }

    /// Returns the position of the lowest hole, if the value fits there. That is all that values need if they come and
    /// go in stack order, as the tasks of a behaviour tree do.
    #[inline(always)]
    pub(super) fn first_hole(self, fit: Fit, align: usize) -> Option<usize> {
        let free = self.header().free.get();
        // If no start is free, the remainder gives position 0, which is aligned, and which the test below then rejects.
        let position = ((free & starts(align)).trailing_zeros() % u64::BITS) as usize;
        (!(free >> position) & fit.mask == 0).then_some(position)
    }

    /// The position of the lowest hole that the value fits.
    #[inline(always)]
    pub(super) fn find_hole(self, fit: &Fit, align: usize) -> Option<usize> {
        let mut holes = self.header().free.get() & EMPTY;
        for step in fit.steps {
            holes &= holes.wrapping_shr(step.into());
        }
        holes &= starts(align);
        (holes != 0).then(|| holes.trailing_zeros() as usize)
    }

    /// # Safety
    /// The granules of this fit from `position` on are free.
    #[inline(always)]
    pub(super) unsafe fn occupy(self, position: usize, fit: Fit, owner: FreedBy) -> NonNull<u8> {
        let (RunHeader { free, ends }, mask) = (self.header(), fit.mask << position);
        free.set(free.get() ^ mask);
        if owner == FreedBy::Address {
            ends.set((ends.get() | mask) ^ (mask & mask >> 1));
        }
        self.granule(position)
    }

    /// Returns the fit of the value at `memory`. The result has no `steps`, so it suits `vacate` but not a search.
    ///
    /// # Safety
    /// A value of this run starts at `memory`, and has marked its end.
    #[inline(always)]
    pub(super) unsafe fn fit_at(self, memory: NonNull<u8>) -> Fit {
        let later_ends = self.header().ends.get() >> self.position_of(memory);
        // SAFETY: the caller guarantees that the value has marked its end, so a bit is set at or after its position.
        unsafe { core::hint::assert_unchecked(later_ends != 0) };
        let bytes = (later_ends.trailing_zeros() as usize + 1) * GRANULE;
        Fit { mask: later_ends ^ (later_ends - 1), bytes: bytes as u16, ..Fit::NEVER }
    }

    /// Frees a value's granules, and returns whether `Ring::note_free` must follow.
    ///
    /// # Safety
    /// A value of this run and this fit starts at `memory`, and is not used again.
    #[inline(always)]
    pub(super) unsafe fn vacate(self, memory: NonNull<u8>, fit: Fit) -> bool {
        let (free, mask) = (&self.header().free, fit.mask << self.position_of(memory));
        invariant!(free.get() & mask == 0, "a value is freed once");
        free.set(free.get() | mask);
        free.get() >= EMPTY
    }

    /// Returns the start of the value that contains `address`, if any. All the run's values must have marked their
    /// ends.
    ///
    /// # Safety
    /// `address` is within this run's granules.
    pub(super) unsafe fn start_of(self, address: NonNull<u8>) -> Option<NonNull<u8>> {
        let (RunHeader { free, ends }, position) = (self.header(), self.position_of(address));
        let boundaries_below = (free.get() | ends.get()) & ((1 << position) - 1);
        let start = (u64::BITS - boundaries_below.leading_zeros()) as usize;
        (free.get() >> position & 1 == 0).then(|| self.granule(start))
    }

    /// Whether the granules after a value are free, as far as a longer fit needs them.
    pub(super) fn has_space_after(self, memory: NonNull<u8>, old: Fit, new: Fit) -> bool {
        let free = (self.header().free.get() & EMPTY) >> self.position_of(memory);
        new.mask & !(old.mask | free) == 0
    }

    /// # Safety
    /// A value of this run and the fit `old` starts at `memory`. If the new fit is longer there is space
    /// after it, and if it is shorter the rest is not used again.
    pub(super) unsafe fn resize(self, memory: NonNull<u8>, old: Fit, new: Fit) {
        let (free, position) = (&self.header().free, self.position_of(memory));
        free.set(free.get() | old.mask << position);
        // SAFETY: with the old fit free, the new one has a hole there.
        unsafe { self.occupy(position, new, FreedBy::Address) };
    }

    /// Shows `visit` the start of each value, lowest first. All the run's values must have marked their ends.
    pub(super) fn each_value(self, visit: &mut dyn FnMut(NonNull<u8>)) {
        let mut unseen = !self.header().free.get();
        for end in crate::raw::set_bits(self.header().ends.get() & unseen) {
            visit(self.granule(unseen.trailing_zeros() as usize));
            unseen &= u64::MAX << end << 1;
        }
    }

    /// Frees all the run's values. `space` is the run's bytes for values.
    pub(super) fn clear(self, space: usize) {
        let RunHeader { free, ends } = RunHeader::new(space);
        self.header().free.set(free.get());
        self.header().ends.set(ends.get());
    }
}

#[repr(C, align(16))]
struct RunLinks {
    previous: Cell<FurtherRun>,
    next: Cell<FurtherRun>,
}

const _: () = assert!(size_of::<RunLinks>() + size_of::<RunHeader>() + RUN_SPACE == RUN_BYTES);

/// Points to the start of a further run that is in a ring.
#[derive(Clone, Copy, PartialEq)]
struct FurtherRun(NonNull<RunLinks>);

impl FurtherRun {
    #[inline(always)]
    fn links(&self) -> &RunLinks {
        // SAFETY: a run stays while it is in a ring.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    fn run(self) -> Run {
        // SAFETY: the header follows the links.
        Run(unsafe { self.0.add(1) }.cast())
    }
}

/// The further runs of one share. None is empty, and those that no search has passed over come first.
#[derive(Default)]
pub(super) struct Ring {
    first: Cell<Option<FurtherRun>>,
    len: Cell<usize>,
}

impl Ring {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len.get()
    }

    #[inline]
    fn push_front(&self, run: FurtherRun) {
        let (previous, next) = match self.first.replace(Some(run)) {
            Some(next) => (next.links().previous.replace(run), next),
            None => (run, run),
        };
        run.links().previous.set(previous);
        previous.links().next.set(run);
        run.links().next.set(next);
        self.len.set(self.len() + 1);
    }

    #[inline]
    fn remove(&self, run: FurtherRun) {
        let (previous, next) = (run.links().previous.get(), run.links().next.get());
        previous.links().next.set(next);
        next.links().previous.set(previous);
        self.len.set(self.len() - 1);
        if self.first.get() == Some(run) {
            self.first.set((next != run).then_some(next));
        }
    }

    /// Makes a run of `chunk`, to which the caller must give a value.
    ///
    /// # Safety
    /// The chunk has the size and alignment `RUN_BYTES`, and is the ring's until that gives it back.
    #[inline]
    pub(super) unsafe fn add(&self, chunk: NonNull<u8>) -> Run {
        let further = FurtherRun(chunk.cast());
        // SAFETY: the chunk starts with space for the links and the header.
        unsafe {
            further.0.write(RunLinks { previous: Cell::new(further), next: Cell::new(further) });
            further.run().0.write(RunHeader::new(RUN_SPACE));
        }
        self.push_front(further);
        further.run()
    }

    /// Finds a run with a hole that the value fits, and returns both. Each run that the search passes over goes to the
    /// back.
    #[inline(always)]
    pub(super) fn find_hole(&self, fit: &Fit, align: usize) -> Option<(Run, usize)> {
        let mut second_tries = 0;
        while let Some(first) = self.first.get().filter(|_| second_tries < SECOND_TRIES) {
            let run = first.run();
            let free = &run.header().free;
            if let Some(position) = run.find_hole(fit, align) {
                free.set(free.get() & !IS_PASSED);
                return Some((run, position));
            }
            second_tries += usize::from(free.get() & IS_PASSED != 0);
            free.set(free.get() | IS_PASSED);
            self.first.set(Some(first.links().next.get()));
        }
        None
    }

    /// Updates the ring after a free in `run`. An empty run leaves the ring, and its chunk is returned. Otherwise a run
    /// that had been passed over moves to the front.
    ///
    /// # Safety
    /// `run` is in this ring, or is a first run.
    #[inline]
    pub(super) unsafe fn note_free(&self, run: Run) -> Option<NonNull<u8>> {
        let free = &run.header().free;
        if free.get() < EMPTY {
            return None;
        }
        // SAFETY: a first run's mask is always below `EMPTY`, so this is a further run, and links come before its
        // header.
        let further = FurtherRun(unsafe { run.0.cast::<RunLinks>().sub(1) });
        self.remove(further);
        free.set(free.get() & !IS_PASSED);
        if free.get() == EMPTY {
            return Some(further.0.cast());
        }
        self.push_front(further);
        None
    }

    /// Takes a run out with all its values, and gives its chunk back.
    pub(super) fn pop(&self) -> Option<NonNull<u8>> {
        let first = self.first.get()?;
        self.remove(first);
        Some(first.0.cast())
    }

    /// Returns the runs. The ring must not change while the iterator is used.
    pub(super) fn iter(&self) -> impl Iterator<Item = Run> {
        let first = self.first.get();
        let next = move |run: &FurtherRun| {
            Some(run.links().next.get()).filter(|&next| Some(next) != first)
        };
        core::iter::successors(first, next).map(FurtherRun::run)
    }
}

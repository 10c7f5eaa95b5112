//! Decides where huge pages are worth having.
//!
//! A huge page is resident as a whole from its first byte on, so it suits only *dense* memory, which will be written
//! all over. We cannot know that of a span or a large block. So some of them, the *probes*, get small pages, and the OS
//! is asked later how many of those the program has touched.

use core::ops::Range;

use crate::sys::os;

/// The size of a *frame*: an aligned range that one huge page can back, and that gets its advice as a whole.
pub(super) const FRAME_BYTES: usize = 2 << 20;
/// The most huge frames between two probes, and so the most that are wasted when a program stops filling its spans.
const MAX_FRAMES: usize = 7;
/// A shard's first frame of pages gets no huge page, since the shard's threads may never need more than a part of it.
const SMALL_PAGE_FRAMES: usize = 1;

/// What the probes have shown.
pub(super) struct Density {
    probe: Range<usize>,
    /// How many allocated bytes the probe is a sample of.
    pending: usize,
    /// The sum of `pending` over the probes that proved dense, since the last one that did not.
    proven: usize,
}

impl Density {
    pub(super) const fn new() -> Self {
        Self { probe: 0..0, pending: 0, proven: 0 }
    }

    pub(super) fn set_probe(&mut self, probe: Range<usize>, stands_for: usize) {
        (self.probe, self.pending) = (probe, stands_for);
    }

    pub(super) fn is_probe_in(&self, addresses: Range<usize>) -> bool {
        addresses.contains(&self.probe.start)
    }

    /// Asks the OS whether the probe is mostly resident, and drops the probe. If the address `unused` is within it,
    /// only the part before that is judged. Returns the bytes that have proved dense in a row.
    pub(super) fn measure(&mut self, unused: usize) -> usize {
        let probe = core::mem::take(&mut self.probe);
        let end = if probe.contains(&unused) { unused } else { probe.end };
        match (probe.start < end).then(|| os::is_mostly_resident(probe.start..end)).flatten() {
            Some(true) => self.proven = self.proven.saturating_add(self.pending),
            Some(false) => self.proven = 0,
            None => {}
        }
        self.proven
    }
}

/// Decides which frames of one shard's regions get huge pages.
pub(super) struct FrameDensity {
    spans: Density,
    /// How many more frames spans may make huge before the next probe, and how many they have since the last.
    allowance: usize,
    used: usize,
    page_frames: usize,
}

impl FrameDensity {
    pub(super) const fn new() -> Self {
        Self { spans: Density::new(), allowance: 0, used: 0, page_frames: 0 }
    }

    /// Whether a frame whose first allocation is a page should be huge. Chunks are small, so pages are dense.
    pub(super) fn enter_by_page(&mut self) -> bool {
        self.page_frames = self.page_frames.saturating_add(1);
        let is_huge = self.page_frames > SMALL_PAGE_FRAMES;
        // Where pages are many, they will fill most of a frame even if a span comes first. So they earn spans huge
        // frames too.
        self.allowance = (self.allowance + usize::from(is_huge)).min(MAX_FRAMES);
        is_huge
    }

    /// Whether a frame whose first allocation is a span should be huge. `span` is the span's address, and `frame` the
    /// addresses in the frame that can be allocated. A frame that stays small usually becomes the next probe.
    pub(super) fn enter_by_span(
        &mut self,
        span: usize,
        frame: Range<usize>,
        can_be_huge: bool,
    ) -> bool {
        // The program cannot have written to a probe that this same span has just begun.
        let has_new_probe = self.spans.is_probe_in(span..frame.start);
        if !has_new_probe && !self.spans.probe.is_empty() {
            self.allowance = (self.spans.measure(span) / FRAME_BYTES / 2).min(MAX_FRAMES);
        }
        let is_huge = can_be_huge && self.allowance > 0;
        if is_huge {
            (self.allowance, self.used) = (self.allowance - 1, self.used + 1);
        } else if has_new_probe {
            self.spans.pending += FRAME_BYTES;
        } else {
            self.spans.set_probe(frame, (1 + core::mem::take(&mut self.used)) * FRAME_BYTES);
        }
        is_huge
    }
}

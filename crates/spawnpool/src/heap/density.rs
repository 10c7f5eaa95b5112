//! Decides where huge pages are worth having.
//!
//! A huge page is resident as a whole from its first byte on, so it suits only memory that will be
//! written all over. We cannot know that of a span or a large block. So some of them, the probes, get
//! small pages, and the OS is asked later how many of those the program has touched.

use core::ops::Range;

use crate::sys::os;

/// The size of a huge page, and what is advised at once.
pub(super) const FRAME_BYTES: usize = 2 << 20;
/// The most frames between two probes, and so the most that is wasted when a program changes its ways.
const MAX_FRAMES: usize = 7;
/// A shard's first frame of pages goes without, since its threads may never need more.
const SMALL_PAGE_FRAMES: usize = 1;

/// What the probes have shown.
pub(super) struct Density {
    probe: Range<usize>,
    /// The bytes that the probe stands for.
    pending: usize,
    /// Those that the dense probes have stood for, since the last sparse one.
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

    /// Looks at the probe, but not from `unused` on if that is within it. Gives the bytes that have
    /// proved dense in a row.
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

/// The same for the frames of one shard's regions.
pub(super) struct FrameDensity {
    spans: Density,
    /// The frames that spans may still make huge before the next probe, and those that they have.
    allowance: usize,
    used: usize,
    page_frames: usize,
}

impl FrameDensity {
    pub(super) const fn new() -> Self {
        Self { spans: Density::new(), allowance: 0, used: 0, page_frames: 0 }
    }

    /// Whether a frame that a page is about to enter should be huge. Chunks are small, so pages are dense.
    pub(super) fn enter_by_page(&mut self) -> bool {
        self.page_frames = self.page_frames.saturating_add(1);
        let is_huge = self.page_frames > SMALL_PAGE_FRAMES;
        // Among many pages, the span that happens to enter a frame leaves most of it to them.
        self.allowance = (self.allowance + usize::from(is_huge)).min(MAX_FRAMES);
        is_huge
    }

    /// The same for a span that starts at `span`. `frame` is what of the frame can be allocated.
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

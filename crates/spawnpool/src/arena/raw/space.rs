//! A *space* is an extent that a bump allocates in. When the bump goes on to a new space, it writes a *link* at the
//! start of that one, which describes the space before.

use super::blocks::{Extent, GRANULE};

pub(super) const LINK_BYTES: usize = GRANULE;

#[derive(Clone, Copy)]
pub(super) struct BumpSpace {
    pub(super) extent: Extent,
    pub(super) has_link: bool,
    /// Bytes after the link that stay unused. They put the first free address as far into its granule as the bump's
    /// offset is, so that entering this space need not change the offset.
    pub(super) skipped: u8,
    /// Whether the space is a whole block from the fallback.
    pub(super) is_overflow: bool,
}

impl BumpSpace {
    pub(super) const NONE: Self =
        Self::in_block(Extent { start: core::ptr::without_provenance_mut(GRANULE), bytes: 0 });

    pub(super) const fn in_block(extent: Extent) -> Self {
        Self { extent, has_link: false, skipped: 0, is_overflow: false }
    }

    pub(super) fn overflow(extent: Extent) -> Self {
        Self { is_overflow: true, ..Self::in_block(extent) }
    }

    /// The bytes before the space's first value: the link and the skipped bytes.
    pub(super) fn lead_bytes(self) -> usize {
        usize::from(self.has_link) * LINK_BYTES + usize::from(self.skipped)
    }

    /// Packs the space into the two words of a link. The start and the length are multiples of `GRANULE`, so their low
    /// bits are free for the small fields.
    pub(super) fn as_link(self) -> (*mut u8, usize) {
        let flags = usize::from(self.has_link) | usize::from(self.is_overflow) << 1;
        (self.extent.start.wrapping_add(self.skipped.into()), self.extent.bytes | flags)
    }

    pub(super) fn from_link((start, word): (*mut u8, usize)) -> Self {
        let skipped = start.addr() % GRANULE;
        let extent = Extent { start: start.wrapping_sub(skipped), bytes: word & !(GRANULE - 1) };
        Self { extent, has_link: word & 1 != 0, skipped: skipped as u8, is_overflow: word & 2 != 0 }
    }
}

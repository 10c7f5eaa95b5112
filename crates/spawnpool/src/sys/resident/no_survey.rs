//! For the systems that we cannot ask.

use core::ops::Range;

use super::Survey;

pub(crate) struct PageTable(());

impl PageTable {
    pub(crate) fn open() -> Self {
        Self(())
    }

    pub(crate) fn resident_in(&self, _addresses: Range<usize>) -> usize {
        0
    }
}

pub(crate) fn survey(_table: &PageTable) -> Option<Survey> {
    None
}

//! Stubs that replace the `stacks` module when the `sites` feature is off.

#![expect(dead_code, reason = "nothing is sampled")]

use alloc::vec::Vec;

use crate::budget::PathNumber;
use crate::stats::OwnerKind;
use crate::sys::os;
use crate::sys::resident::{PageTable, Survey};

pub(super) struct Allocation {
    pub(super) key: usize,
    pub(super) size: usize,
    pub(super) bytes: usize,
    pub(super) source: OwnerKind,
    pub(super) path: PathNumber,
    pub(super) resized_in: Option<PathNumber>,
}

pub(crate) struct Stacks;

impl Stacks {
    pub(super) const fn new() -> Self {
        Self
    }

    #[inline(always)]
    pub(super) fn choose(&self, _size: usize, _owner: u32) -> Option<f32> {
        None
    }

    pub(super) fn sample(&self, _allocation: &Allocation, _weight: f32) -> bool {
        false
    }

    pub(super) fn end(&self) {}
}

#[derive(Default)]
pub(super) struct Output(());

impl Output {
    pub(super) fn drain(&mut self) -> usize {
        0
    }

    pub(super) fn own_bytes(&self) -> usize {
        0
    }

    pub(super) fn measure_mappings(&self, _table: &PageTable, _survey: &Survey) {}

    pub(super) fn look_for_pins(&mut self, _is_last: bool) {}

    pub(super) fn move_to(&mut self, _lines: &mut Vec<u8>, _is_last: bool) {}
}

pub(super) fn read_variable() {
    if os::variable(c"SPAWNPOOL_SAMPLE").is_some_and(|interval| interval != "0") {
        os::say(format_args!("spawnpool: SPAWNPOOL_SAMPLE needs the `sites` feature"));
    }
}

pub(super) fn has_interval() -> bool {
    false
}

pub(super) fn lost() -> usize {
    0
}

pub(super) fn note_free(_key: usize, _source: OwnerKind) {}

pub(super) fn note_mark() {}

pub(super) fn resident_bytes(_table: &PageTable) -> (usize, usize) {
    (0, 0)
}

pub(super) fn note_change_of_rate() {}

pub(super) fn restart() {}

pub(super) fn set_reader(_is_reading: bool) {}

pub(super) fn set_frozen(_is_frozen: bool) {}

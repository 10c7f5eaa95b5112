//! Asks Windows for the working set, and for the kind of each range of addresses.

#![allow(unsafe_code)]

use core::ops::Range;

use windows_sys::Win32::System::Memory::{
    MEM_COMMIT, MEM_PRIVATE, MEMORY_BASIC_INFORMATION, PAGE_GUARD, VirtualQuery,
};
use windows_sys::Win32::System::ProcessStatus::{
    K32GetProcessMemoryInfo, K32QueryWorkingSetEx, PROCESS_MEMORY_COUNTERS,
};
use windows_sys::Win32::System::Threading::GetCurrentProcess;

use super::Survey;
use crate::sys::os;

pub(crate) struct PageTable(());

impl PageTable {
    pub(crate) fn open() -> Self {
        Self(())
    }

    /// It does not allocate.
    pub(crate) fn resident_in(&self, addresses: Range<usize>) -> usize {
        const IS_VALID: usize = 1;
        // Each is a `PSAPI_WORKING_SET_EX_INFORMATION`: an address, and its flags.
        let (page, mut entries, mut count) = (os::page_bytes(), [[0usize; 2]; 256], 0);
        let mut pages = addresses.start / page..addresses.end.div_ceil(page);
        while !pages.is_empty() {
            let batch = &mut entries[..pages.len().min(256)];
            batch.iter_mut().zip(&mut pages).for_each(|(entry, at)| *entry = [at * page, 0]);
            let bytes = size_of_val(batch) as u32;
            // SAFETY: the buffer has this size, and the addresses are only looked up.
            unsafe { K32QueryWorkingSetEx(GetCurrentProcess(), batch.as_mut_ptr().cast(), bytes) };
            count += batch.iter().filter(|[_, flags]| flags & IS_VALID != 0).count();
        }
        count * page
    }
}

fn area_at(address: usize) -> Option<MEMORY_BASIC_INFORMATION> {
    let mut area = MEMORY_BASIC_INFORMATION::default();
    // SAFETY: the address is only looked up, and the result goes to our own variable.
    let length = unsafe {
        VirtualQuery(core::ptr::without_provenance(address), &mut area, size_of_val(&area))
    };
    (length > 0).then_some(area)
}

pub(crate) fn survey(table: &PageTable) -> Option<Survey> {
    let (mut survey, mut guarded) = (Survey::default(), None);
    let next = |area: &MEMORY_BASIC_INFORMATION| {
        area_at(area.BaseAddress.addr().checked_add(area.RegionSize)?)
    };
    for area in core::iter::successors(area_at(0), next).filter(|area| area.State == MEM_COMMIT) {
        let addresses = area.BaseAddress.addr()..area.BaseAddress.addr() + area.RegionSize;
        // A stack is what lies above a guard page in one reservation.
        if area.Protect & PAGE_GUARD != 0 {
            guarded = Some(area.AllocationBase);
            continue;
        } else if guarded == Some(area.AllocationBase) {
            survey.stacks.push(addresses.clone());
        } else if area.Type != MEM_PRIVATE {
            survey.file_bytes += table.resident_in(addresses.clone());
        }
        survey.accessible.push(addresses);
    }
    let mut counters = PROCESS_MEMORY_COUNTERS::default();
    let bytes = size_of_val(&counters) as u32;
    // SAFETY: the pointer is to our own variable, which has this size.
    let is_known =
        unsafe { K32GetProcessMemoryInfo(GetCurrentProcess(), &mut counters, bytes) } != 0;
    let (bytes, peak_bytes) = (counters.WorkingSetSize, counters.PeakWorkingSetSize);
    is_known.then_some(Survey { bytes, peak_bytes, ..survey })
}

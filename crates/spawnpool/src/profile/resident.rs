//! The whole process's resident memory, in parts.

use core::fmt;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::{guests, stacks};
use crate::budget::{held_on_own_heap, uncharged};
use crate::heap::{self, HeapResidency};
use crate::sys::link::{self, OwnParts};
use crate::sys::resident::{PageTable, Survey, survey};

/// What the writer's tables take from the global allocator, and whether that is our own heap.
static WRITER_BYTES: AtomicUsize = AtomicUsize::new(0);
static IS_WRITER_ON_HEAP: AtomicBool = AtomicBool::new(false);

/// The memory that the process has in RAM. The parts sum to [`bytes`](Self::bytes). Printing it gives one line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Resident {
    /// The resident size, or on Windows the working set, as the OS counts it.
    pub bytes: usize,
    /// Blocks in use on our heap, as far as they have been touched. Those of pools and arenas are left out.
    pub heap_live: usize,
    /// What our heap holds beyond those: free room between blocks, threads' caches, and its bookkeeping.
    pub heap_free: usize,
    /// The values in pools and arenas. One with a source or buffer of its own counts where that memory is.
    pub pools_live: usize,
    /// The rest of the blocks of pools and arenas.
    pub pools_spare: usize,
    /// The stacks of threads and of fibers that have a guard page.
    pub stacks: usize,
    /// The code and static data of the program and its libraries, and mapped files.
    pub code_and_files: usize,
    /// All other mappings. They include the system's `malloc`, except under `spawnpool run --profile`.
    pub other_mappings: usize,
    /// The recorder's queues and tables.
    pub recorder: usize,
}

impl Resident {
    /// Each part with the name of its field, for a HUD to list.
    pub fn parts(&self) -> [(&'static str, usize); 8] {
        [
            ("heap_live", self.heap_live),
            ("heap_free", self.heap_free),
            ("pools_live", self.pools_live),
            ("pools_spare", self.pools_spare),
            ("stacks", self.stacks),
            ("code_and_files", self.code_and_files),
            ("other_mappings", self.other_mappings),
            ("recorder", self.recorder),
        ]
    }
}

impl fmt::Display for Resident {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} resident", crate::report::display_bytes(self.bytes))?;
        for (name, bytes) in self.parts().into_iter().filter(|&(_, bytes)| bytes > 0) {
            write!(f, ", {name} {}", crate::report::display_bytes(bytes))?;
        }
        Ok(())
    }
}

/// Asks the OS how much memory the process has, and splits that into parts. Returns `None` except on Linux, Android and
/// Windows.
///
/// No recording is needed. A call reads the page tables and visits every pool, which takes milliseconds in a large
/// game, so a HUD should make it about once a second, and off the main thread.
///
/// ```
/// if let Some(resident) = spawnpool::resident() {
///     assert_eq!(resident.parts().iter().map(|(_, bytes)| bytes).sum::<usize>(), resident.bytes);
///     println!("{resident}");
/// }
/// ```
pub fn resident() -> Option<Resident> {
    guests::join_host();
    uncharged(|| read(&PageTable::open()).map(|(resident, _)| resident))
}

pub(super) fn read(table: &PageTable) -> Option<(Resident, Survey)> {
    let mut survey = survey(table)?;
    let own = link::host()
        .map_or_else(|| guests::with_their_parts(own_parts(table)), |host| (host.measure)());
    survey.stacks.retain(|stack| !heap::is_on_heap(stack.end - 1));
    let stacks = survey.stacks.iter().map(|stack| table.resident_in(stack.clone())).sum();
    // The parts are read one after another while the game runs, so together they can exceed the whole.
    let mut left = survey.bytes;
    let mut take = |bytes: usize| {
        let taken = bytes.min(left);
        left -= taken;
        taken
    };
    let resident = Resident {
        bytes: survey.bytes,
        code_and_files: take(survey.file_bytes.saturating_sub(own.recorder_in_data)),
        stacks: take(stacks),
        recorder: take(own.recorder),
        pools_live: take(own.pools_live),
        heap_live: take(own.heap_live),
        pools_spare: take(own.pools_spare),
        heap_free: take(own.heap_free),
        other_mappings: take(usize::MAX),
    };
    Some((resident, survey))
}

/// Measures the heap, the pools and the recorder of this copy of the library, without allocating.
pub(super) fn own_parts(table: &PageTable) -> OwnParts {
    let (HeapResidency { in_use, live, free, tags }, pools) =
        (heap::residency(table), held_on_own_heap());
    let (writer, is_on_heap) = (WRITER_BYTES.load(Relaxed), IS_WRITER_ON_HEAP.load(Relaxed));
    let (in_data, in_workspaces) = stacks::resident_bytes(table);
    // Bytes in use that were never touched are most likely room that a pool has reserved, so they come off its spare
    // bytes.
    let pools_live = pools.live_bytes.min(pools.reserved_bytes).min(live);
    let spare = (pools.reserved_bytes - pools_live).saturating_sub(in_use - live);
    let pools_spare = spare.min(live - pools_live);
    // The `malloc` replacement tags its blocks only while it records, so there the tags count as the recorder's.
    let (recorders_tags, heaps_tags) = if link::is_host() { (tags, 0) } else { (0, tags) };
    OwnParts {
        heap_live: (live - pools_live - pools_spare).saturating_sub(if is_on_heap {
            writer
        } else {
            0
        }),
        heap_free: free + heaps_tags,
        pools_live,
        pools_spare,
        recorder: writer + in_data + in_workspaces + recorders_tags,
        recorder_in_malloc: if is_on_heap { 0 } else { writer },
        recorder_in_data: in_data,
    }
}

/// Notes how many bytes the writer holds. `address` is that of any of its blocks, and shows which heap they are on.
pub(super) fn note_writer(bytes: usize, address: usize) {
    WRITER_BYTES.store(bytes, Relaxed);
    IS_WRITER_ON_HEAP.store(heap::is_on_heap(address), Relaxed);
}

//! The lists of what was never freed, which are printed when the process exits.

use core::cmp::Reverse;

use super::Blame;
use crate::stats::Stats;
use crate::sys::os::say;

const MOST_GROUPS: usize = 1024;
const SHOWN_LINES: usize = 20;

/// Prints a line for each pool or arena that still has values, up to a limit.
#[derive(Default)]
pub(crate) struct UnfreedValues {
    allocators: usize,
}

impl UnfreedValues {
    /// It does not allocate.
    pub(crate) fn add(&mut self, budget: &str, name: Option<&str>, stats: &Stats) {
        let (count, bytes) = (stats.allocs - stats.frees, stats.live_bytes);
        self.allocators += usize::from(count > 0);
        if count > 0 && self.allocators <= SHOWN_LINES {
            let name = name.unwrap_or("unnamed");
            say(format_args!(
                "spawnpool: never freed in {name:?}: {count} values, {bytes} B; budget {budget:?}"
            ));
        }
    }

    pub(crate) fn finish(self) {
        if self.allocators > SHOWN_LINES {
            say(format_args!("spawnpool: and in {} more pools", self.allocators - SHOWN_LINES));
        }
    }
}

/// Blocks of one size and owner.
#[derive(Clone, Copy)]
struct LeakGroup {
    size: usize,
    owner: u32,
    count: usize,
    example: usize,
}

/// Sums the heap's blocks by size and owner, in a hash table that never allocates.
pub(super) struct UnfreedBlocks {
    groups: [LeakGroup; MOST_GROUPS],
    count: usize,
    bytes: usize,
}

impl UnfreedBlocks {
    pub(super) const fn new() -> Self {
        let unused = LeakGroup { size: 0, owner: 0, count: 0, example: 0 };
        Self { groups: [unused; MOST_GROUPS], count: 0, bytes: 0 }
    }

    /// A block whose group finds no space shows only in the totals.
    pub(super) fn add(&mut self, address: usize, size: usize, owner: u32) {
        (self.count, self.bytes) = (self.count + 1, self.bytes + size);
        let hash = size.wrapping_mul(31).wrapping_add(owner as usize * 257);
        for step in 0..16 {
            let group = &mut self.groups[hash.wrapping_add(step) % MOST_GROUPS];
            if group.count == 0 || (group.size, group.owner) == (size, owner) {
                *group = LeakGroup { size, owner, count: group.count + 1, example: address };
                return;
            }
        }
    }

    pub(super) fn print<B: Blame>(&mut self, blame: impl Fn(u32) -> B) {
        let Self { groups, count, bytes } = self;
        groups.sort_unstable_by_key(|group| Reverse(group.size * group.count));
        if *count > 0 {
            let more = core::fmt::from_fn(|f| super::fault::explain(None, f));
            say(format_args!(
                "spawnpool: never freed on the heap: {count} blocks, {bytes} B{more}"
            ));
        }
        for &LeakGroup { size, owner, count, example } in
            groups.iter().take(SHOWN_LINES).filter(|group| group.count > 0)
        {
            let budget = blame(owner).budget_path();
            say(format_args!("  {count} x {size} B, as at {example:#x}; budget {budget:?}"));
        }
    }
}

//! Tells `spawnpool/fast_paths.hpp` where the words are that it inlines the fast paths on.
//!
//! The number in each name is that of the layout. If the layout changes, they all get the next number,
//! so that a header does not link with a library of another layout. That goes for a share's words and
//! those of a table of handles too, and for every other function with such a name.

use std::alloc::Layout;
use std::ptr::NonNull;

use crate::pool::Pool;

const SIZE_STEP: usize = 8;
const SIZES: usize = 64;

/// As a bin it has no chunk and no space, and as an arena's bump no space.
pub(crate) static DISABLED: [usize; 5] = [0; _];

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Bin(NonNull<()>);

// SAFETY: it is only an address to us.
unsafe impl Sync for Bin {}

const DISABLED_BIN: Bin = Bin(NonNull::from_ref(&DISABLED).cast());

/// For one layout.
#[repr(C)]
struct Bins {
    for_allocs: Bin,
    for_frees: Bin,
}

/// For the alignments 8 and 16, and each size of up to 512 B.
#[repr(C)]
pub(crate) struct Table {
    for_allocs: [[Bin; SIZES]; 2],
    for_frees: [[Bin; SIZES]; 2],
}

pub(crate) static DISABLED_TABLE: Table =
    Table { for_allocs: [[DISABLED_BIN; _]; _], for_frees: [[DISABLED_BIN; _]; _] };

fn bins(pool: Pool, size: usize, align: usize) -> Bins {
    let found =
        Layout::from_size_align(size.max(1), align).ok().and_then(|layout| pool.bin_of(layout));
    let bin = |is_for_frees: bool| {
        found.filter(|found| found.1 || !is_for_frees).map_or(DISABLED_BIN, |found| Bin(found.0))
    };
    Bins { for_allocs: bin(false), for_frees: bin(true) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_layout_2_bins(
    pool: Pool,
    size: usize,
    align: usize,
    out: *mut Bins,
) {
    // SAFETY: there is space for it.
    unsafe { out.write(bins(pool, size, align)) }
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_layout_2_start_of(pool: Pool, address: NonNull<u8>) -> Option<NonNull<u8>> {
    pool.start_of(address)
}

/// The first word of the pool then points to its table. No other thread has the pool yet.
#[unsafe(no_mangle)]
extern "C" fn spawnpool_layout_2_open_table(pool: Pool) {
    if pool.bin_of(Layout::new::<u8>()).is_some() {
        let side = |side: fn(Bins) -> Bin| {
            [8, 16].map(|align| {
                std::array::from_fn(|at| side(bins(pool, (at + 1) * SIZE_STEP, align)))
            })
        };
        pool.set_table(Table {
            for_allocs: side(|bins| bins.for_allocs),
            for_frees: side(|bins| bins.for_frees),
        });
    }
}

//! The blocks of all frame arenas. A system has one only while it runs, so there are about as many as
//! systems run at once.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::null_mut;
use std::sync::{Mutex, PoisonError};

use spawnpool::__private::{Reservation, uncharged};
use spawnpool::Budget;

pub(crate) static SHARED_BLOCKS: SharedBlocks =
    SharedBlocks(Mutex::new(Blocks { all: Vec::new(), idle: None }));

pub(crate) struct SharedBlocks(Mutex<Blocks>);

#[repr(align(64))]
struct CacheLine {
    _bytes: [u8; 64],
}

struct Block {
    /// Only its capacity is used.
    memory: Vec<CacheLine>,
    /// What an arena has been charged for it, or 0 while it is idle.
    lent_bytes: usize,
}

impl Block {
    fn bytes(&self) -> usize {
        self.memory.capacity() * size_of::<CacheLine>()
    }
}

struct Blocks {
    all: Vec<Block>,
    /// The bytes that no arena has now.
    idle: Option<Reservation>,
}

impl Blocks {
    fn lend(&mut self, bytes: usize) -> Option<*mut u8> {
        let fits = |block: &Block| block.lent_bytes == 0 && block.bytes() >= bytes;
        if !self.all.iter().any(fits) {
            // The new one does for all that the idle ones did.
            self.all.retain(|block| block.lent_bytes > 0);
            let mut memory = Vec::new();
            memory.try_reserve_exact(bytes.div_ceil(size_of::<CacheLine>())).ok()?;
            self.all.push(Block { memory, lent_bytes: 0 });
        }
        let block =
            self.all.iter_mut().filter(|block| fits(block)).min_by_key(|block| block.bytes())?;
        block.lent_bytes = bytes;
        Some(block.memory.as_mut_ptr().cast())
    }

    fn take_back(&mut self, memory: *mut u8) {
        let is_that = |block: &&mut Block| block.memory.as_ptr().addr() == memory.addr();
        self.all.iter_mut().filter(is_that).for_each(|block| block.lent_bytes = 0);
    }
}

impl SharedBlocks {
    fn change<R>(&self, work: impl FnOnce(&mut Blocks) -> R) -> R {
        uncharged(|| {
            let blocks = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
            let result = work(blocks);
            let idle_bytes = blocks.all.iter().map(|block| block.bytes() - block.lent_bytes).sum();
            blocks.idle =
                blocks.idle.take().or_else(|| Reservation::new(&Budget::new("frame arenas")));
            blocks.idle.iter_mut().for_each(|idle| idle.resize(idle_bytes));
            result
        })
    }
}

// SAFETY: a block is large and aligned enough for its layout, has one borrower at a time, and is freed
// only while it is idle.
unsafe impl GlobalAlloc for SharedBlocks {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let is_possible = layout.align() <= align_of::<CacheLine>();
        is_possible
            .then(|| self.change(|blocks| blocks.lend(layout.size())))
            .flatten()
            .unwrap_or(null_mut())
    }

    unsafe fn dealloc(&self, memory: *mut u8, _layout: Layout) {
        self.change(|blocks| blocks.take_back(memory));
    }
}

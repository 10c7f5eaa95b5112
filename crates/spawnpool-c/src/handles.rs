//! Objects behind handles that go stale: a pool for the objects, and a table of generations.
//!
//! A handle has the generation above the index. As in `ObjectPool`, an occupied slot's is odd, and a slot
//! whose generations have run out is never used again.

use std::alloc::Layout;
use std::ptr::{NonNull, null_mut};

use spawnpool::__private::{Reservation, uncharged};
use spawnpool::{Budget, SizeClasses};

use crate::config::{self, Config, layout, natural_align};
use crate::failure::{Noted, Result, Status, destroy, guarded, handle, note};
use crate::pool::calls::spawnpool_pool_stats;
use crate::pool::{Destructor, Pool};
use crate::stats::Stats;

const NO_SLOT: u32 = u32::MAX;

struct Slot {
    object: *mut u8,
    generation: u32,
    next_vacant: u32,
}

struct Handles {
    objects: Pool,
    layout: Layout,
    slots: Vec<Slot>,
    first_vacant: u32,
    table_bytes: Reservation,
}

fn no_memory() -> Noted {
    note(Status::OutOfMemory, "out of memory for the table of handles")
}

impl Handles {
    fn occupied(&self, handle: u64) -> Option<&Slot> {
        let is_current =
            |slot: &&Slot| u64::from(slot.generation) == handle >> 32 && slot.generation % 2 == 1;
        self.slots.get(handle as u32 as usize).filter(is_current)
    }

    fn add_slot(&mut self) -> Result<()> {
        let count = u32::try_from(self.slots.len())
            .ok()
            .filter(|&count| count < NO_SLOT)
            .ok_or_else(no_memory)?;
        if self.slots.len() == self.slots.capacity() {
            let more = (self.slots.len() / 2).max(4);
            self.table_bytes.try_add(more * size_of::<Slot>())?;
            let reserved = self.slots.try_reserve_exact(more);
            self.table_bytes.resize(self.slots.capacity() * size_of::<Slot>());
            reserved.map_err(|_| no_memory())?;
        }
        self.slots.push(Slot { object: null_mut(), generation: 0, next_vacant: NO_SLOT });
        self.first_vacant = count;
        Ok(())
    }

    /// Makes its handle stale, and gives its object.
    fn vacate(&mut self, index: u32) -> *mut u8 {
        let slot = &mut self.slots[index as usize];
        slot.generation = slot.generation.wrapping_add(1);
        if slot.generation != 0 {
            slot.next_vacant = std::mem::replace(&mut self.first_vacant, index);
        }
        slot.object
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_handles_new(
    size: usize,
    align: usize,
    config: Option<&Config<'_>>,
) -> *mut Handles {
    handle(|| {
        let layout = layout(size, if align == 0 { natural_align(size) } else { align })?;
        let budget = config.and_then(Config::budget).cloned();
        // Outside every scope, that is the built-in one.
        let budget = budget.unwrap_or_else(|| uncharged(Budget::current));
        // SAFETY: the config is as the header says.
        let (config, false) = (unsafe { config::read(config) })? else {
            return Err(note(Status::BadConfig, "a table of handles cannot be thread-safe"));
        };
        let classes =
            SizeClasses::try_new(&[layout.size().next_multiple_of(layout.align().max(8))])?;
        let table_bytes = Reservation::new(&budget).ok_or_else(no_memory)?;
        let objects = Pool::with_classes(&classes, (config, false))?;
        Ok(Handles { objects, layout, slots: Vec::new(), first_vacant: NO_SLOT, table_bytes })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_handles_destroy(handles: *mut Handles) {
    // SAFETY: it is null or a handle, and its objects end with it.
    unsafe {
        handles.as_ref().inspect(|handles| handles.objects.destroy());
        destroy(handles);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_handles_insert(handles: &mut Handles, out: *mut u64) -> *mut u8 {
    let has_slot = handles.first_vacant != NO_SLOT || guarded(|| handles.add_slot()).is_ok();
    let object = if has_slot {
        handles.objects.alloc(handles.layout.size(), handles.layout.align())
    } else {
        null_mut()
    };
    let mut handle = 0;
    if !object.is_null() {
        let (index, slot) =
            (handles.first_vacant, &mut handles.slots[handles.first_vacant as usize]);
        (slot.object, slot.generation, handles.first_vacant) =
            (object, slot.generation + 1, slot.next_vacant);
        handle = u64::from(slot.generation) << 32 | u64::from(index);
    }
    // SAFETY: there is space for it.
    unsafe { out.write(handle) };
    object
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_handles_get(handles: &Handles, handle: u64) -> *mut u8 {
    handles.occupied(handle).map_or(null_mut(), |slot| slot.object)
}

/// The destructor may use the table, so no reference to that lives across it.
#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_handles_remove(
    handles: *mut Handles,
    handle: u64,
    destructor: Option<Destructor>,
) -> std::ffi::c_int {
    // SAFETY: it is a table, and the object is its pool's and is not used again.
    unsafe {
        if (*handles).occupied(handle).is_none() {
            return 0;
        }
        let object = NonNull::new((*handles).vacate(handle as u32));
        destructor.zip(object).inspect(|&(destructor, object)| destructor(object));
        object.inspect(|&object| (*handles).objects.free(object));
    }
    1
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_handles_next(handles: &Handles, after: u64) -> u64 {
    let first = if after == 0 { 0 } else { after as u32 as usize + 1 };
    let mut slots = handles.slots.iter().enumerate().skip(first);
    let next = slots.find(|(_, slot)| slot.generation % 2 == 1);
    next.map_or(0, |(index, slot)| u64::from(slot.generation) << 32 | index as u64)
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_handles_stats(handles: &Handles) -> Stats {
    spawnpool_pool_stats(handles.objects)
}

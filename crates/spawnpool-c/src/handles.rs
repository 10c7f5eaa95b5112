//! Objects behind handles that go stale, in the slots of an `ObjectPool`.

use std::ffi::c_int;
use std::ptr::{NonNull, null_mut};

use spawnpool::__private::{NextStretch, UntypedObjects};

use crate::config::{self, Config, layout, natural_align};
use crate::failure::{Status, destroy, guarded, handle, note, status};
use crate::pool::Destructor;
use crate::stats::Stats;

/// `spawnpool/handle_paths.h` has this layout.
#[repr(C)]
struct Handles {
    /// A walk looks at the tables again once this has changed.
    changes: usize,
    slot_size: usize,
    objects: UntypedObjects,
}

impl Handles {
    #[inline(always)]
    fn change(&mut self) -> &mut UntypedObjects {
        self.changes = self.changes.wrapping_add(1);
        &mut self.objects
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_handles_new(
    size: usize,
    align: usize,
    config: Option<&Config<'_>>,
) -> *mut Handles {
    handle(|| {
        let slot =
            layout(size, if align == 0 { natural_align(size) } else { align })?.pad_to_align();
        // SAFETY: the config is as the header says.
        let (config, false) = (unsafe { config::read(config) })? else {
            return Err(note(Status::BadConfig, "a table of handles cannot be thread-safe"));
        };
        Ok(Handles {
            changes: 0,
            slot_size: slot.size(),
            objects: UntypedObjects::new(slot, config)?,
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_handles_destroy(handles: *mut Handles) {
    // SAFETY: it is null or a table, and its objects end with it.
    unsafe { destroy(handles) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_handles_insert(handles: &mut Handles, out: *mut u64) -> *mut u8 {
    let inserted = guarded(|| Ok(handles.change().insert()?));
    let (handle, object) =
        inserted.map_or((0, null_mut()), |(handle, object)| (handle, object.as_ptr()));
    // SAFETY: there is space for it.
    unsafe { out.write(handle) };
    object
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_handles_get(handles: &Handles, handle: u64) -> Option<NonNull<u8>> {
    handles.objects.get(handle)
}

/// The same, under a name that has the layout's number.
#[unsafe(no_mangle)]
extern "C" fn spawnpool_layout_2_get(handles: &Handles, handle: u64) -> Option<NonNull<u8>> {
    handles.objects.get(handle)
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_layout_2_stretch(handles: &Handles, from: usize) -> NextStretch {
    handles.objects.stretch_from(from)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_handles_remove(
    handles: *mut Handles,
    handle: u64,
    destructor: Option<Destructor>,
) -> c_int {
    // SAFETY: it is a table, and the object is not used again.
    unsafe {
        match destructor {
            Some(destructor) => destroy_object(handles, handle, destructor),
            None => (*handles).change().remove(handle).is_some().into(),
        }
    }
}

/// # Safety
/// It is a table, and the destructor suits its objects.
#[inline(never)]
unsafe extern "C" fn destroy_object(
    handles: *mut Handles,
    handle: u64,
    destructor: Destructor,
) -> c_int {
    // SAFETY: the destructor may use the table, so no reference to that lives across it.
    unsafe {
        let Some(object) = (*handles).change().detach(handle) else { return 0 };
        destructor(object);
        (*handles).change().release(handle);
    }
    1
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_handles_clear(
    handles: *mut Handles,
    destructor: Option<Destructor>,
) {
    // SAFETY: it is a table, and no object is used again. No reference to it lives across a destructor.
    unsafe {
        let Some(destructor) = destructor else { return (*handles).change().clear() };
        let mut handle = 0;
        // A destructor may insert, so this goes round until none is left.
        while (*handles).objects.count() > 0 {
            handle = spawnpool_handles_next(&*handles, handle);
            destroy_object(handles, handle, destructor);
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_handles_next(handles: &Handles, after: u64) -> u64 {
    let first = if after == 0 { 0 } else { (after as u32 as usize).saturating_add(1) };
    handles.objects.first_from(first).unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_handles_count(handles: &Handles) -> usize {
    handles.objects.count()
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_handles_reserve(handles: &mut Handles, count: usize) -> c_int {
    status(|| Ok(handles.change().reserve(count)?))
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_handles_trim(handles: &mut Handles) {
    handles.change().trim();
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_handles_stats(handles: &Handles) -> Stats {
    handles.objects.stats().into()
}

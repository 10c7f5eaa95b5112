//! On Windows each module imports `free` from a C runtime. We put our function in each such import.

use std::ffi::{CStr, c_void};
use std::ptr::{NonNull, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use windows_sys::Win32::Foundation::FreeLibrary;
use windows_sys::Win32::System::DataExchange::{AddAtomA, FindAtomA};
use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_PIN, GetModuleFileNameW,
    GetModuleHandleA, GetModuleHandleExW, GetProcAddress,
};
use windows_sys::Win32::System::Memory::{
    MEMORY_BASIC_INFORMATION, PAGE_EXECUTE_READWRITE, PAGE_READWRITE, VirtualProtect, VirtualQuery,
};
use windows_sys::Win32::System::ProcessStatus::K32EnumProcessModules;
use windows_sys::Win32::System::SystemInformation::GetSystemWindowsDirectoryW;
use windows_sys::Win32::System::Threading::GetCurrentProcess;

use crate::failure::{Result, Status, note};
use crate::heap::free_or_pass_on;

const NAMES: [&CStr; 4] = [c"free", c"_aligned_free", c"_free_base", c"_free_dbg"];
const MOST_MODULES: usize = 4096;
const PATH_LEN: usize = 600;

/// A process can have several C runtimes, so each function that is hidden gets one of ours.
static HIDDEN: [OnceLock<usize>; 12] = [const { OnceLock::new() }; _];
static OURS: [unsafe extern "C" fn(Option<NonNull<u8>>, usize); 12] = [
    free::<0>, free::<1>, free::<2>, free::<3>, free::<4>, free::<5>, free::<6>, free::<7>,
    free::<8>, free::<9>, free::<10>, free::<11>,
];

/// Only `_free_dbg` has a second argument, and the others ignore it.
unsafe extern "C" fn free<const AT: usize>(memory: Option<NonNull<u8>>, kind: usize) {
    type Hidden = unsafe extern "C" fn(Option<NonNull<u8>>, usize);
    // SAFETY: it is a block of ours or of that runtime, whose function was stored before this was installed.
    unsafe {
        free_or_pass_on(memory, || {
            std::mem::transmute::<usize, Hidden>(*HIDDEN[AT].wait())(memory, kind)
        });
    }
}

pub(super) fn share() -> Result<()> {
    static IS_SHARED: AtomicBool = AtomicBool::new(false);
    let mark = c"spawnpool replaces new and delete".as_ptr().cast();
    // SAFETY: names end in a zero, buffers have their lengths, and each module is held while it is patched.
    unsafe {
        if IS_SHARED.swap(true, Relaxed) {
            return Ok(());
        } else if FindAtomA(mark) != 0 {
            IS_SHARED.store(false, Relaxed);
            let cause = "two modules replace new and delete, each with its own copy of the library; link both with the shared one";
            return Err(note(Status::BadConfig, cause));
        }
        AddAtomA(mark);
        let by_address = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS;
        GetModuleHandleExW(
            by_address | GET_MODULE_HANDLE_EX_FLAG_PIN,
            IS_SHARED.as_ptr().cast(),
            &mut null_mut(),
        );
        subscribe_to_later_modules();
        let (mut modules, mut bytes) = (vec![null_mut(); MOST_MODULES], 0);
        K32EnumProcessModules(
            GetCurrentProcess(),
            modules.as_mut_ptr(),
            size_of_val(&*modules) as u32,
            &mut bytes,
        );
        for mut module in modules.into_iter().take_while(|module| !module.is_null()) {
            if GetModuleHandleExW(by_address, module.cast(), &mut module) != 0 {
                patch(module.cast());
                FreeLibrary(module);
            }
        }
    }
    Ok(())
}

fn subscribe_to_later_modules() {
    type Callback = unsafe extern "system" fn(u32, &[*mut u8; 4], *mut c_void);
    type Register = unsafe extern "system" fn(u32, Callback, *mut c_void, *mut *mut c_void) -> i32;
    unsafe extern "system" fn on_load(reason: u32, record: &[*mut u8; 4], _: *mut c_void) {
        const LOADED: u32 = 1;
        if reason == LOADED {
            // SAFETY: the record's fourth word is the module, which the loader holds.
            unsafe { patch(record[3]) }
        }
    }
    // SAFETY: the names end in a zero, and that is the function's documented type.
    unsafe {
        let name = c"LdrRegisterDllNotification".as_ptr().cast();
        if let Some(register) = GetProcAddress(GetModuleHandleA(c"ntdll.dll".as_ptr().cast()), name)
        {
            std::mem::transmute::<unsafe extern "system" fn() -> isize, Register>(register)(
                0,
                on_load,
                null_mut(),
                &mut null_mut(),
            );
        }
    }
}

/// Of the system's own libraries, only that of C++ can get a block from the game.
fn is_part_of_windows(module: *mut u8) -> bool {
    let (mut path, mut folder) = ([0; PATH_LEN], [0; PATH_LEN]);
    // SAFETY: the buffers have this length.
    let lengths = unsafe {
        [
            GetModuleFileNameW(module.cast(), path.as_mut_ptr(), PATH_LEN as u32),
            GetSystemWindowsDirectoryW(folder.as_mut_ptr(), PATH_LEN as u32),
        ]
    };
    let text = |wide: &[u16], length: u32| {
        String::from_utf16_lossy(&wide[..wide.len().min(length as usize)]).to_lowercase()
    };
    let path = text(&path, lengths[0]);
    path.starts_with(&(text(&folder, lengths[1]) + "\\sys")) && !path.contains("\\msvcp")
}

/// # Safety
/// The module stays loaded during the call.
unsafe fn patch(module: *mut u8) {
    if is_part_of_windows(module) {
        return;
    }
    // SAFETY: these are the tables that the loader itself has followed.
    unsafe {
        let word = |offset: usize| module.add(offset).cast::<u32>().read_unaligned() as usize;
        let imports = word(word(0x3C) + if usize::BITS == 64 { 144 } else { 128 });
        let libraries =
            (imports..).step_by(20).take_while(|&library| imports != 0 && word(library + 12) != 0);
        for library in libraries.filter(|&library| word(library) != 0) {
            let [names, places] =
                [0, 16].map(|field| module.add(word(library + field)).cast::<usize>());
            for at in (0..).take_while(|&at| names.add(at).read_unaligned() != 0) {
                let (name, place) = (names.add(at).read_unaligned(), places.add(at));
                // A negative one is imported by number, and a place with its name is not bound yet.
                if name.cast_signed() > 0
                    && place.read_unaligned() != name
                    && NAMES.contains(&CStr::from_ptr(module.add(name + 2).cast()))
                {
                    redirect(place);
                }
            }
        }
    }
}

/// # Safety
/// It is a module's import of one of the `NAMES`.
unsafe fn redirect(place: *mut usize) {
    // SAFETY: the page is writable meanwhile, and stays executable if it was.
    unsafe {
        let real = place.read_unaligned();
        let takes = |hidden: &OnceLock<usize>| *hidden.get_or_init(|| real) == real;
        let is_ours = OURS.iter().any(|&ours| ours as usize == real);
        let Some(at) = (!is_ours).then(|| HIDDEN.iter().position(takes)).flatten() else {
            return;
        };
        let (mut page, mut before) = (MEMORY_BASIC_INFORMATION::default(), 0);
        VirtualQuery(place.cast(), &mut page, size_of_val(&page));
        let writable =
            if page.Protect & 0xF0 != 0 { PAGE_EXECUTE_READWRITE } else { PAGE_READWRITE };
        if VirtualProtect(place.cast(), size_of::<usize>(), writable, &mut before) != 0 {
            place.write_volatile(OURS[at] as usize);
            VirtualProtect(place.cast(), size_of::<usize>(), before, &mut before);
        }
    }
}

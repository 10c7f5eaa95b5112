//! Leads the calls of an ELF process from one function to another, without exporting a name.
//!
//! An export would be found by a program that probes for it, would hide a plugin's own function, and would not
//! reach a plugin that is loaded with `RTLD_DEEPBIND`. So we change what the loader has in memory. A module's
//! *definition* of a function decides every later lookup, and a *binding* is a word that holds an earlier one's result.

#![allow(unsafe_code)]

use core::ffi::CStr;
use core::ops::{ControlFlow, Range};
use core::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use core::slice;

use elf::abi;
use elf::dynamic::DynamicTable;
use elf::endian::NativeEndian;
use elf::file::Class;
use elf::hash::{GnuHashTable, SysVHashTable};
use elf::relocation::{RelIterator, RelaIterator};
use elf::string_table::StringTable;
use elf::symbol::SymbolTable;

use super::loader::walk_modules;
use super::os;

const WORD: usize = size_of::<usize>();
const CLASS: Class = if WORD == 8 { Class::ELF64 } else { Class::ELF32 };
/// The size of an entry in a symbol table, and where its address is.
const SYMBOL_BYTES: usize = if WORD == 8 { 24 } else { 16 };
const VALUE_OFFSET: usize = WORD;
/// Symbols of one name share a chain of the GNU hash table, whose entries lie side by side.
const LONGEST_CHAIN: usize = 32;

/// The program or a library, while the loader cannot unload it.
#[repr(transparent)]
pub struct LoadedModule(libc::dl_phdr_info);

/// Visits the modules in the order in which they were loaded, which for those of the start is the order of lookups.
/// It holds a lock of the loader, which `visit` may take again by this function alone.
pub fn for_each_module(mut visit: impl FnMut(&LoadedModule)) {
    walk_modules(&mut |record| {
        // SAFETY: a `LoadedModule` is a transparent wrapper of the record.
        visit(unsafe { &*core::ptr::from_ref(record).cast() });
        ControlFlow::Continue(())
    });
}

/// Leads each of these names from its first address to the second, in definitions and in bindings.
///
/// # Safety
/// The second function can stand in for the first, and stays loaded.
pub unsafe fn rebind(changes: &[(&CStr, usize, usize)]) {
    // SAFETY: the caller vouches for the new functions.
    unsafe { rebind_where(changes, |_| true) }
}

/// The same, but only the bindings of the modules that are wanted change.
///
/// # Safety
/// As for `rebind`.
pub unsafe fn rebind_where(
    changes: &[(&CStr, usize, usize)],
    is_wanted: impl Fn(&LoadedModule) -> bool,
) {
    for_each_module(|module| {
        for &(name, old, new) in changes {
            if let Some(definition) = module.definition(name).filter(|it| it.address == old) {
                // SAFETY: the caller vouches for the new function.
                unsafe { definition.redirect(new) };
            }
        }
    });
    // A module must not have its pages protected while another thread is binding it. This call waits for the loader's
    // lock, and so for any `dlopen` that has seen an old definition. A later one leaves no binding to change.
    os::module_start(0);
    for_each_module(|module| {
        let Some((symbols, names)) = module.symbols().filter(|_| is_wanted(module)) else { return };
        for (place, symbol) in module.bindings() {
            // SAFETY: the loader has written to this aligned word of the module.
            let bound = unsafe { with_exposed_provenance::<usize>(place).read_volatile() };
            // A linker may give two functions one address.
            let has_name = |name: &CStr| {
                let own = symbols.get(symbol).and_then(|symbol| names.get_raw(symbol.st_name as _));
                own.is_ok_and(|own| own == name.to_bytes())
            };
            if let Some((.., new)) =
                changes.iter().find(|(name, old, _)| *old == bound && has_name(name))
            {
                // SAFETY: the caller vouches for the new function.
                unsafe { module.overwrite(place, &[*new]) };
            }
        }
    });
}

/// A module's entry for a function that it exports.
pub struct Definition<'a> {
    module: &'a LoadedModule,
    /// In the module's table of symbols.
    index: usize,
    /// What a lookup gives.
    pub address: usize,
    /// The length of the function's code.
    pub bytes: usize,
}

impl Definition<'_> {
    /// Makes every later lookup that ends in this module give another address.
    ///
    /// # Safety
    /// The function there can stand in for this one, and stays loaded.
    pub unsafe fn redirect(&self, address: usize) {
        let module = self.module;
        let (Some((symbols, _)), Some(table)) = (module.symbols(), module.table(abi::DT_SYMTAB))
        else {
            return;
        };
        let identity = |index| symbols.get(index).ok().map(|it| (it.st_name, it.st_value));
        let own = identity(self.index);
        // glibc lists a function once for each version, such as `pthread_create` from before and after it moved there.
        for index in (self.index..self.index + LONGEST_CHAIN).filter(|&at| identity(at) == own) {
            let place = table.as_ptr().addr() + index * SYMBOL_BYTES + VALUE_OFFSET;
            // SAFETY: the loader adds the module's bias to this word, and lets the sum wrap.
            unsafe { module.overwrite(place, &[address.wrapping_sub(module.bias())]) };
        }
    }
}

impl LoadedModule {
    /// The program's may be empty.
    pub fn path(&self) -> &[u8] {
        let path = self.0.dlpi_name;
        // SAFETY: the loader's record has a C string, or null.
        if path.is_null() { b"" } else { unsafe { CStr::from_ptr(path) }.to_bytes() }
    }

    /// The path without its folder.
    pub fn file_name(&self) -> &[u8] {
        self.path().rsplit(|&byte| byte == b'/').next().unwrap_or_default()
    }

    /// Whether its code or data is at `address`.
    pub fn contains(&self, address: usize) -> bool {
        self.segment_at(address).is_some()
    }

    /// How many modules the process has loaded so far, with those that it has unloaded.
    pub fn loads_in_process(&self) -> usize {
        self.0.dlpi_adds as usize
    }

    /// The address of the `r_debug` in `link.h`, which the loader gives to the program alone.
    pub fn loader_state(&self) -> Option<usize> {
        self.dynamic_entry(abi::DT_DEBUG).filter(|&address| address != 0)
    }

    /// `None` unless it exports a plain function of this name.
    pub fn definition(&self, name: &CStr) -> Option<Definition<'_>> {
        let ((symbols, names), name) = (self.symbols()?, name.to_bytes());
        let found = match self.table(abi::DT_GNU_HASH) {
            Some(table) => {
                GnuHashTable::new(NativeEndian, CLASS, table).ok()?.find(name, &symbols, &names)
            }
            None => SysVHashTable::new(NativeEndian, CLASS, self.table(abi::DT_HASH)?)
                .ok()?
                .find(name, &symbols, &names),
        };
        let (index, symbol) = found.ok()??;
        (!symbol.is_undefined() && symbol.st_symtype() == abi::STT_FUNC).then(|| Definition {
            module: self,
            index,
            address: self.bias().wrapping_add(symbol.st_value as usize),
            bytes: symbol.st_size as usize,
        })
    }

    /// Writes to the module's memory, even if that is protected. It does nothing where the system forbids it.
    ///
    /// # Safety
    /// These words are in one of its segments, and its code can bear the change at any moment.
    pub unsafe fn overwrite(&self, place: usize, words: &[usize]) {
        let Some((_, flags)) = self.segment_at(place) else { return };
        let page_of = |address: usize| address / os::page_bytes() * os::page_bytes();
        let is_sealed = self.segments(abi::PT_GNU_RELRO).any(|(sealed, _)| {
            (page_of(sealed.start)..page_of(sealed.end)).contains(&page_of(place))
        });
        let is_protected = is_sealed || flags & abi::PF_W == 0;
        let rights = libc::PROT_READ | if flags & abi::PF_X != 0 { libc::PROT_EXEC } else { 0 };
        let (start, bytes) = (page_of(place), place + size_of_val(words) - page_of(place));
        // SAFETY: the pages keep the rights that they had, and are writable during the copy.
        unsafe {
            let protect =
                |rights| libc::mprotect(with_exposed_provenance_mut(start), bytes, rights);
            if is_protected && protect(rights | libc::PROT_WRITE) != 0 {
                return;
            }
            for (at, &word) in words.iter().enumerate() {
                with_exposed_provenance_mut::<usize>(place).add(at).write_volatile(word);
            }
            if is_protected {
                protect(rights);
            }
        }
    }

    fn bias(&self) -> usize {
        self.0.dlpi_addr as usize
    }

    /// The addresses and flags of each segment of this kind.
    fn segments(&self, kind: u32) -> impl Iterator<Item = (Range<usize>, u32)> {
        // SAFETY: the loader's record has that many headers.
        let headers = unsafe { slice::from_raw_parts(self.0.dlpi_phdr, self.0.dlpi_phnum.into()) };
        headers.iter().filter(move |header| header.p_type == kind).map(|header| {
            let start = self.bias().wrapping_add(header.p_vaddr as usize);
            (start..start + header.p_memsz as usize, header.p_flags)
        })
    }

    fn segment_at(&self, address: usize) -> Option<(Range<usize>, u32)> {
        self.segments(abi::PT_LOAD).find(|(range, _)| range.contains(&address))
    }

    fn bytes(&self, range: Range<usize>) -> &[u8] {
        // SAFETY: the callers give part of a segment, and read only the loader's tables in it.
        unsafe { slice::from_raw_parts(with_exposed_provenance(range.start), range.len()) }
    }

    fn dynamic_entry(&self, tag: i64) -> Option<usize> {
        let (range, _) = self.segments(abi::PT_DYNAMIC).next()?;
        let entries = DynamicTable::new(NativeEndian, CLASS, self.bytes(range)).into_iter();
        let mut entries = entries.take_while(|entry| entry.d_tag != abi::DT_NULL);
        Some(entries.find(|entry| entry.d_tag == tag)?.d_val() as usize)
    }

    /// From the start of a table to the end of its segment, since not all have a stated size.
    fn table(&self, tag: i64) -> Option<&[u8]> {
        let stated = self.dynamic_entry(tag)?;
        // glibc adds the bias to most of these entries, and other loaders do not.
        let start = if self.contains(stated) { stated } else { stated.wrapping_add(self.bias()) };
        Some(self.bytes(start..self.segment_at(start)?.0.end))
    }

    fn symbols(&self) -> Option<(SymbolTable<'_, NativeEndian>, StringTable<'_>)> {
        let symbols = SymbolTable::new(NativeEndian, CLASS, self.table(abi::DT_SYMTAB)?);
        Some((symbols, StringTable::new(self.table(abi::DT_STRTAB)?)))
    }

    /// The address of each, and the index of its symbol.
    fn bindings(&self) -> impl Iterator<Item = (usize, usize)> {
        // Relocations that name no symbol come first, and a large game has a million.
        let table = |tag, size, skipped: usize| {
            let table = self.table(tag).zip(self.dynamic_entry(size));
            table.and_then(|(table, size)| table.get(skipped..size)).unwrap_or_default()
        };
        let count = |tag| self.dynamic_entry(tag).unwrap_or(0);
        let mut rela =
            [table(abi::DT_RELA, abi::DT_RELASZ, 3 * WORD * count(abi::DT_RELACOUNT)), &[]];
        let mut rel = [table(abi::DT_REL, abi::DT_RELSZ, 2 * WORD * count(abi::DT_RELCOUNT)), &[]];
        let has_addends = count(abi::DT_PLTREL) == abi::DT_RELA as usize;
        *if has_addends { &mut rela[1] } else { &mut rel[1] } =
            table(abi::DT_JMPREL, abi::DT_PLTRELSZ, 0);

        let rela = rela.into_iter().flat_map(|table| RelaIterator::new(NativeEndian, CLASS, table));
        let rel = rel.into_iter().flat_map(|table| RelIterator::new(NativeEndian, CLASS, table));
        rela.map(|entry| (entry.r_offset, entry.r_sym))
            .chain(rel.map(|entry| (entry.r_offset, entry.r_sym)))
            .map(|(offset, symbol)| (self.bias().wrapping_add(offset as usize), symbol as usize))
            .filter(|&(place, symbol)| symbol != 0 && place.is_multiple_of(WORD))
    }
}

//! Copies an object file for Windows, and makes each name that it defines local unless that begins with `spawnpool`.
//!
//! `objcopy` does this for ELF. But MSVC has no such tool, and LLVM's cannot do it for this format.

use std::error::Error;

use object::coff::{CoffHeader, Symbol};
use object::pe::{self, ImageFileHeader, ImageSectionHeader, ImageSymbol};
use object::{LittleEndian, pod};

fn main() -> Result<(), Box<dyn Error>> {
    let [_, from, to] = &Vec::from_iter(std::env::args_os())[..] else {
        return Err("name the object and its copy".into());
    };
    let original = std::fs::read(from)?;
    let (mut copy, mut sections_at) = (original.clone(), 0);
    let header = ImageFileHeader::parse(&*original, &mut sections_at)?;
    let table = header.symbols(&*original)?;
    let symbols_at = header.pointer_to_symbol_table() as usize;
    let sections = header.sections(&*original, sections_at)?;
    let (directives_at, length) = sections
        .section_by_name(table.strings(), b".drectve")
        .and_then(|(_, section)| section.coff_file_range())
        .map_or((0, 0), |(start, length)| (start as usize, length as usize));
    let directives = &original[directives_at..][..length];
    // 32-bit x86 puts an underscore before each name.
    let is_ours = |name: &[u8]| name.strip_prefix(b"_").unwrap_or(name).starts_with(b"spawnpool");

    for (index, symbol) in table.iter() {
        let is_global = symbol.storage_class() == pe::IMAGE_SYM_CLASS_EXTERNAL;
        let Some(section) = symbol.section().filter(|_| is_global) else { continue };
        let name = symbol.name(table.strings())?;
        if is_ours(name) {
            continue;
        }
        // MSVC's linker would no longer find what this directive asks for. The section is now kept without it.
        let directive = [b"/INCLUDE:", name].concat();
        if let Some(at) = directives.windows(directive.len()).position(|text| text == directive) {
            copy[directives_at + at..][..directive.len()].fill(b' ');
        }
        entry::<ImageSymbol>(&mut copy[symbols_at..], index.0).storage_class =
            pe::IMAGE_SYM_CLASS_STATIC;
        // Otherwise the linker could keep another object's section of this name, in place of ours.
        let flags =
            &mut entry::<ImageSectionHeader>(&mut copy[sections_at as usize..], section.0 - 1)
                .characteristics;
        flags.set(
            LittleEndian,
            pe::SectionFlags(flags.get(LittleEndian).0 & !pe::IMAGE_SCN_LNK_COMDAT.0),
        );
    }
    Ok(std::fs::write(to, copy)?)
}

fn entry<T: pod::Pod>(table: &mut [u8], index: usize) -> &mut T {
    let bytes = &mut table[index * size_of::<T>()..];
    pod::from_bytes_mut(bytes).expect("the same table has been read").0
}

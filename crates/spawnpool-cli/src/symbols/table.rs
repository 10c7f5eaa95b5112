//! The symbols of a module's functions, each with its extent.

use std::fs::File;

use object::{Object, ObjectSymbol, ReadCache, SymbolKind};

use super::files::ModuleFile;

/// The start, end and name of each, by their starts.
pub(super) struct SymbolTable(Vec<(u64, u64, String)>);

impl SymbolTable {
    pub(super) fn of(files: &[ModuleFile]) -> Self {
        let mut symbols = Vec::new();
        for cache in files.iter().filter_map(|file| File::open(&file.path).ok()).map(ReadCache::new)
        {
            let Ok(object) = object::File::parse(&cache) else { continue };
            // Only ELF gives sizes. A stripped one has few symbols, and the nearest is mostly wrong.
            let is_sized = object.format() == object::BinaryFormat::Elf;
            let all = object.symbols().chain(object.dynamic_symbols());
            let functions =
                all.filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.is_definition());
            symbols.extend(functions.filter(|symbol| symbol.size() > 0 || !is_sized).filter_map(
                |symbol| {
                    let size = if is_sized { symbol.size() } else { u64::MAX };
                    Some((
                        symbol.address(),
                        symbol.address().saturating_add(size),
                        symbol.name().ok()?.to_owned(),
                    ))
                },
            ));
        }
        symbols.sort();
        Self(symbols)
    }

    pub(super) fn find(&self, address: u64) -> Option<&str> {
        let (_, end, name) =
            self.0[..self.0.partition_point(|symbol| symbol.0 <= address)].last()?;
        (address < *end).then_some(name)
    }
}

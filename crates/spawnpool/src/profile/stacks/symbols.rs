//! Looks up the names of calls inside the running game. No allocation and no frame ever waits for this.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use std::path::Path;

use super::events::{Call, module_and_offset};
use super::modules::Loaded;
use super::reader::with_reader;
use crate::hidden::{is_hidden_call, is_hidden_module};
use crate::sys::stack::{file_of, fingerprint_at};

pub(crate) struct Names {
    modules: BTreeMap<u32, Loaded>,
    known: BTreeMap<Call, Vec<String>>,
}

impl Names {
    /// Prepares to name calls in the modules that the reader has seen so far.
    pub(crate) fn new() -> Self {
        let modules = with_reader(|reader| reader.modules.clone());
        let modules = modules.into_iter().map(|module| (module.number, module)).collect();
        Self { modules, known: BTreeMap::new() }
    }

    /// Names the first `most` calls, leaving out our own and the standard library's.
    pub(crate) fn of(&mut self, calls: &[Call], most: usize) -> Vec<String> {
        let names = |&call: &Call| {
            let (number, offset) = module_and_offset(call);
            let describe =
                || self.modules.get(&number).map(|module| describe(module, offset as usize));
            self.known.entry(call).or_insert_with(|| describe().unwrap_or_default()).clone()
        };
        calls.iter().flat_map(names).take(most).collect()
    }
}

/// Names the call at `offset` in `module`. Where functions were inlined, one call has several names.
fn describe(module: &Loaded, offset: usize) -> Vec<String> {
    let (address, name) = (module.bias + offset, String::from_utf8_lossy(&module.name));
    let (mut calls, mut has_symbol) = (Vec::new(), false);
    if is_hidden_module(&name) {
        return calls;
    }
    // The module may have been unloaded, and other code loaded in its place.
    if fingerprint_at(address) == Some(module.fingerprint) {
        // `resolve` expects a return address and looks at the byte before it, so 1 is added.
        backtrace::resolve(core::ptr::with_exposed_provenance_mut(address + 1), |symbol| {
            let Some(name) = symbol.name() else { return };
            let (mangled, name) = (name.as_str().unwrap_or_default(), format!("{name:#}"));
            let file = symbol.filename().map(Path::to_string_lossy);
            has_symbol = true;
            if !is_hidden_call(mangled, &name, file.as_deref()) {
                let place = file.zip(symbol.lineno());
                calls.push(
                    place.map_or(name.clone(), |(file, line)| format!("{name} at {file}:{line}")),
                );
            }
        });
    }
    if !has_symbol {
        let file = file_of(&module.name);
        calls.push(format!("{}+{offset:#x}", file.file_name().unwrap_or_default().display()));
    }
    calls
}

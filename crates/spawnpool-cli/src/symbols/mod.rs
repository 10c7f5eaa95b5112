//! Names the calls in a profile, from the game's files and their separate debug files.

mod files;
mod pdb;
mod table;

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::path::{Path, PathBuf};

use addr2line::Loader;
use spawnpool::__private::{is_hidden_call, is_hidden_module};

use crate::profile::{Lack, Module, Named, Place, Profile, Provenance, Unnamed, file_name};
use crate::progress::Progress;
use crate::units;
use files::Finder;
use table::SymbolTable;

/// Its symbol or name, and its file and line.
type Function = (String, Option<(String, u32)>);

const MOST_NAME_CHARS: usize = 1000;
/// In the names of the hidden functions by which standard containers grow.
const GROWERS: [&str; 11] = [
    "_Emplace_reallocate",
    "_Reallocate_grow_by",
    "_M_realloc_",
    "_M_default_append",
    "_M_mutate",
    "_M_rehash",
    "_slow_path",
    "__grow_by",
    "reserve_rehash",
    "grow_amortized",
    "grow_one",
];

/// In the names of those by which we make records of our own.
const BOOKKEEPERS: [&str; 6] = [
    "for_budget",
    "budget::Budget::new",
    "budget::Budget::child",
    "spawnpool_budget_",
    "spawnpool::report",
    "mark_frame",
];

/// The modules in which most calls have no name, or no call has a line.
pub(crate) fn unnamed(profile: &Profile, names: &Naming) -> Vec<Unnamed> {
    let mut counts = BTreeMap::<&str, [usize; 3]>::new();
    for (call, named) in profile.code.calls.iter().zip(&names.calls) {
        let Some(module) = profile.code.modules.get(&call.0) else { continue };
        let [nameless, without_line, with_line] = counts.entry(&module.path).or_default();
        match named.as_ref().map(|named| named.places.first()) {
            None => *nameless += 1,
            Some(Some(Place { source: None, .. })) => *without_line += 1,
            Some(Some(_)) => *with_line += 1,
            Some(None) => {}
        }
    }
    let provenance = Provenance::of(profile);
    let unnamed = counts.into_iter().filter_map(|(path, [nameless, without_line, with_line])| {
        let lacks = match () {
            _ if path.is_empty() || is_hidden_module(path) || with_line > 0 => return None,
            _ if names.missing.iter().any(|missing| missing == path) => Lack::File,
            _ if 4 * nameless > without_line => Lack::Names,
            _ if without_line > 0 => Lack::Lines,
            _ => return None,
        };
        Some(Unnamed { module: path.into(), lacks, is_the_games: provenance.is_the_games(path) })
    });
    unnamed.collect()
}

pub(crate) struct Naming {
    /// What is at each of the profile's calls, in their order. `None` where no file says.
    pub(crate) calls: Vec<Option<Named>>,
    /// The modules for which no file was found.
    missing: Vec<String>,
}

/// Looks where the modules were, beside the profile at `path`, and in `folders`.
pub(crate) fn name_calls(
    Profile { code, .. }: &Profile,
    path: &Path,
    folders: &[PathBuf],
) -> Naming {
    let mut names =
        Vec::from_iter(code.calls.iter().map(|call| code.stored_names.get(call).cloned()));
    let mut wanted = HashMap::<&Module, Vec<usize>>::new();
    for (at, call) in code.calls.iter().enumerate().filter(|&(at, _)| names[at].is_none()) {
        code.modules
            .get(&call.0)
            .into_iter()
            .for_each(|module| wanted.entry(module).or_default().push(at));
    }
    let mut wanted = Vec::from_iter(wanted);
    wanted.sort_by_key(|(module, _)| &module.path);
    let (finder, mut progress) =
        (Finder::new(path, folders), Progress::new("naming", code.calls.len() as u64));
    let (mut done, mut missing) = (0, Vec::new());
    for (module, calls) in wanted {
        let (is_hidden, files) = (is_hidden_module(&module.path), finder.files_of(module));
        if files.is_empty() {
            missing.extend((!is_hidden && !module.path.is_empty()).then(|| module.path.clone()));
            continue;
        }
        let table = SymbolTable::of(&files);
        let with_lines = files.iter().find(|file| file.has_lines && !is_hidden);
        let lines = with_lines
            .and_then(|file| Loader::new_with_sup(&file.path, file.supplement.as_ref()).ok());
        let offsets = || calls.iter().map(|&at| code.calls[at].1);
        let in_pdb = files
            .iter()
            .filter(|file| file.is_pdb)
            .find_map(|file| pdb::functions_at(&file.path, offsets()));
        let mut in_pdb = in_pdb.into_iter().flatten();
        for (&at, offset) in calls.iter().zip(offsets()) {
            let in_dwarf =
                || functions_at(offset.wrapping_add(files[0].base), &table, lines.as_ref());
            names[at] = describe(
                in_pdb.next().filter(|found| !found.is_empty()).unwrap_or_else(in_dwarf),
                is_hidden,
            );
            done += 1;
            progress.set(done);
        }
    }
    drop(progress);
    for path in missing.iter().take(3) {
        let path = units::text(path);
        writeln!(std::io::stderr(), "warning: {path} is gone or is another build, so its calls have no names; give its folder with --debug-dir").ok();
    }
    Naming { calls: names, missing }
}

fn functions_at(address: u64, table: &SymbolTable, lines: Option<&Loader>) -> Vec<Function> {
    let mut functions: Vec<Function> = Vec::new();
    let mut frames = lines.and_then(|lines| lines.find_frames(address).ok());
    while let Some(frame) = frames.as_mut().and_then(|frames| frames.next().ok()?) {
        let name = frame.function.as_ref().and_then(|function| function.raw_name().ok());
        let source =
            frame.location.and_then(|place| Some((place.file?.into(), place.line.unwrap_or(0))));
        functions.push((name.unwrap_or_default().into(), source));
    }
    // Brief debug information has bare names, and the symbol of the outermost has its path too.
    match (functions.last_mut(), table.find(address)) {
        (Some((name, _)), Some(symbol))
            if demangled(name) == **name && symbol.contains(&**name) =>
        {
            *name = if demangled(symbol) == symbol && !name.is_empty() {
                name.clone()
            } else {
                symbol.into()
            };
        }
        (Some((name, _)), Some(symbol))
            if name.contains(['<', '{']) && demangled(symbol) != symbol =>
        {
            *name = symbol.into();
        }
        (None, Some(symbol)) => functions.push((symbol.into(), None)),
        _ => {}
    }
    functions
}

fn describe(mut functions: Vec<Function>, is_hidden: bool) -> Option<Named> {
    functions.retain(|(name, _)| !name.is_empty());
    let mut named = (is_hidden || !functions.is_empty()).then(Named::default)?;
    for (symbol, source) in functions {
        let function = demangled(&symbol);
        if is_hidden || is_hidden_call(&symbol, &function, source.as_ref().map(|source| &*source.0))
        {
            let is_among = |parts: &[&str]| {
                named.places.is_empty() && parts.iter().any(|part| function.contains(part))
            };
            named.inside.grows_a_list |= is_among(&GROWERS);
            named.inside.is_bookkeeping |= is_among(&BOOKKEEPERS);
        } else {
            named
                .places
                .push(Place { function: function.chars().take(MOST_NAME_CHARS).collect(), source });
        }
    }
    Some(named)
}

fn demangled(symbol: &str) -> Cow<'_, str> {
    // The C++ demangler would take a C function `f` for the type `float`.
    let is_mangled =
        symbol.starts_with('_') && symbol.trim_start_matches('_').starts_with(['Z', 'R']);
    if is_mangled { addr2line::demangle_auto(symbol.into(), None) } else { symbol.into() }
}

//! Finds a program, and sees whether a preload can reach it.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use object::elf::Sym64;
use object::read::elf::{ElfFile64, ProgramHeader, Sym};
use object::{Architecture, Endianness, Object, ObjectSection, ReadCache};
use rustix::fs::Access;
use rustix::process::{getgid, getuid};

/// The kernel follows no more.
const MAX_INTERPRETERS: usize = 5;
const OURS: Architecture =
    if cfg!(target_arch = "x86_64") { Architecture::X86_64 } else { Architecture::Aarch64 };

/// As a shell would.
pub(super) fn find(name: &OsStr) -> Option<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        return Some(PathBuf::from(name)).filter(|path| path.exists());
    }
    let folders = std::env::var_os("PATH").unwrap_or("/bin:/usr/bin".into());
    let is_runnable =
        |path: &PathBuf| path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok();
    std::env::split_paths(&folders)
        .map(|folder| Path::new(".").join(folder).join(name))
        .find(is_runnable)
}

/// What about a program keeps a preload out.
#[derive(Clone, Copy)]
pub(super) enum Obstacle {
    /// The program ignores `LD_PRELOAD` and keeps it, so it may be a launcher that passes us on.
    PassesOn(&'static str),
    /// `LD_PRELOAD` would harm the program, or be removed.
    Blocks(&'static str),
}

/// The program or its interpreter, and its obstacle.
pub(super) fn obstacle(program: &Path) -> Option<(PathBuf, Obstacle)> {
    let path = runner(program)?;
    let obstacle = privilege(&path).map(Obstacle::Blocks).or_else(|| linking(&path))?;
    Some((path, obstacle))
}

/// The program or its interpreter, and a library of its that has a `malloc` and is not glibc.
pub(super) fn linked_allocator(program: &Path) -> Option<(PathBuf, PathBuf)> {
    let path = runner(program)?;
    // The loader finds the libraries as it will for the game, and runs none of their code.
    let mut loader = Command::new(with_elf(&path, loader_of)??);
    let list = loader
        .arg("--list")
        .arg(path.canonicalize().ok()?)
        .env_remove("LD_PRELOAD")
        .output()
        .ok()?;
    let libraries = String::from_utf8_lossy(&list.stdout);
    let mut libraries = libraries.lines().filter_map(|line| {
        let (name_and_path, _address) = line.trim().rsplit_once(" (")?;
        Some(Path::new(name_and_path.split_once(" => ").map_or(name_and_path, |(_, path)| path)))
    });
    // Within a recorded `run`, our own library is listed, since it puts `LD_PRELOAD` back.
    let is_allocator = |library: &&Path| {
        !library.ends_with("libc.so.6")
            && library.has_root()
            && !library.to_string_lossy().contains("/libspawnpool_preload")
            && with_elf(library, |elf| defines(elf, c"malloc")) == Some(true)
    };
    libraries.find(is_allocator).map(|library| (path, library.into()))
}

fn runner(program: &Path) -> Option<PathBuf> {
    let runners = std::iter::successors(Some(program.into()), |path: &PathBuf| interpreter(path));
    runners.take(MAX_INTERPRETERS).last()
}

fn start_of(path: &Path) -> Option<Vec<u8>> {
    let mut start = Vec::new();
    File::open(path.is_file().then_some(path)?).ok()?.take(256).read_to_end(&mut start).ok()?;
    Some(start)
}

fn interpreter(script: &Path) -> Option<PathBuf> {
    let start = start_of(script)?;
    let name =
        start.strip_prefix(b"#!")?.split(u8::is_ascii_whitespace).find(|word| !word.is_empty())?;
    Some(OsStr::from_bytes(name).into())
}

/// The loader ignores such a preload in a program that gains rights.
fn privilege(path: &Path) -> Option<&'static str> {
    let file = path.metadata().ok().filter(|file| file.is_file())?;
    if file.mode() & 0o4000 != 0 && file.uid() != getuid().as_raw() {
        Some("is setuid")
    } else if file.mode() & 0o2010 == 0o2010 && file.gid() != getgid().as_raw() {
        Some("is setgid")
    } else {
        let has_capabilities =
            rustix::fs::getxattr(path, "security.capability", &mut [0; 64]).is_ok();
        (has_capabilities && !getuid().is_root()).then_some("has file capabilities")
    }
}

fn linking(path: &Path) -> Option<Obstacle> {
    use Obstacle::{Blocks, PassesOn};

    let start = start_of(path).filter(|start| start.starts_with(b"\x7fELF"))?;
    if start.get(4) == Some(&1) {
        return Some(PassesOn("is a 32-bit program"));
    }
    with_elf(path, |elf| match loader_of(elf) {
        _ if elf.architecture() != OURS => Some(Blocks("is for another processor")),
        // The loader itself has none, and can be run with a program's name.
        None if path.file_name()?.as_bytes().starts_with(b"ld-linux") => None,
        None => Some(PassesOn("is statically linked")),
        Some(loader) if loader.to_string_lossy().contains("musl") => {
            Some(Blocks("does not use glibc"))
        }
        Some(_) => defines(elf, c"malloc").then_some(Blocks("has a malloc of its own")),
    })?
}

/// Whether this library is the runtime of a sanitizer that watches the heap.
pub(super) fn is_sanitizer(library: &Path) -> bool {
    with_elf(library, |elf| defines(elf, c"__sanitizer_get_allocated_size")) == Some(true)
}

type Elf<'a> = ElfFile64<'a, Endianness, &'a ReadCache<File>>;

fn with_elf<R>(path: &Path, look: impl FnOnce(&Elf<'_>) -> R) -> Option<R> {
    let data = ReadCache::new(File::open(path.is_file().then_some(path)?).ok()?);
    Some(look(&Elf::parse(&data).ok()?))
}

fn loader_of(elf: &Elf<'_>) -> Option<PathBuf> {
    let mut headers = elf.elf_program_headers().iter();
    let name = headers.find_map(|header| header.interpreter(elf.endian(), elf.data()).ok()?)?;
    Some(OsStr::from_bytes(name).into())
}

fn defines(elf: &Elf<'_>, function: &CStr) -> bool {
    let table = elf.elf_dynamic_symbol_table();
    // One read of all the names, since a library can have a hundred thousand.
    let names = elf.section_by_index(table.string_section()).and_then(|section| section.data());
    let is_function = |symbol: &Sym64<Endianness>| {
        let name = names.ok().and_then(|names| names.get(symbol.st_name(elf.endian()) as usize..));
        !symbol.is_undefined(elf.endian())
            && name.is_some_and(|name| name.starts_with(function.to_bytes_with_nul()))
    };
    table.iter().any(is_function)
}

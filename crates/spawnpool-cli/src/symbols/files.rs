//! Finds the files that describe a module, and makes sure that they are of the build that ran.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use object::macho::{FatArch32, FatArch64};
use object::read::macho::{FatArch, MachOFatFile};
use object::{Object, ObjectSegment, ReadCache};
use tempfile::{NamedTempFile, TempPath};

use super::{file_name, pdb};
use crate::profile::Module;

const SYSTEM_FOLDER: &str = "/usr/lib/debug";
/// In a folder that the user gives.
const MOST_DEPTH: usize = 6;
/// A module is looked for beside the profile by this many of the last names in its path.
const MOST_MOVED_NAMES: usize = 4;

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The files that a universal Mach-O file has for each processor, each copied to a file of its own.
fn slices_of(path: &Path) -> Option<Vec<TempPath>> {
    fn ranges<Arch: FatArch>(cache: &ReadCache<File>) -> Option<Vec<(u64, u64)>> {
        Some(
            MachOFatFile::<Arch>::parse(cache)
                .ok()?
                .arches()
                .iter()
                .map(Arch::file_range)
                .collect(),
        )
    }
    let cache = ReadCache::new(File::open(path.is_file().then_some(path)?).ok()?);
    let ranges = ranges::<FatArch32>(&cache).or_else(|| ranges::<FatArch64>(&cache))?;
    let mut file = cache.into_inner();
    let copy = |(start, length)| {
        let mut slice = NamedTempFile::new().ok()?;
        file.seek(SeekFrom::Start(start)).ok()?;
        std::io::copy(&mut (&file).take(length), &mut slice).ok()?;
        Some(slice.into_temp_path())
    };
    // A Java class starts with the same bytes, and then seems to have 45 or more.
    (ranges.len() < 16).then(|| ranges.into_iter().filter_map(copy).collect())
}

#[derive(Default)]
pub(super) struct ModuleFile {
    pub(super) path: PathBuf,
    pub(super) has_lines: bool,
    pub(super) is_pdb: bool,
    /// The address in it that offsets count from.
    pub(super) base: u64,
    /// What `dwz` has moved out of it.
    pub(super) supplement: Option<PathBuf>,
    build_id: String,
    /// Where the linker put its PDB.
    pdb: Option<PathBuf>,
    /// The name and checksum of its separate debug file.
    link: Option<(PathBuf, u32)>,
    /// Keeps the file at `path`, if that is our copy.
    _copy: Option<TempPath>,
}

impl ModuleFile {
    /// There are several in a universal file.
    fn all_in(path: &Path) -> Vec<Self> {
        let read =
            |copy: TempPath| Self::read(&copy).map(|file| Self { _copy: Some(copy), ..file });
        match slices_of(path) {
            Some(slices) => slices.into_iter().filter_map(read).collect(),
            None => Vec::from_iter(Self::read(path)),
        }
    }

    fn read(path: &Path) -> Option<Self> {
        let cache = ReadCache::new(File::open(path.is_file().then_some(path)?).ok()?);
        let Ok(object) = object::File::parse(&cache) else {
            return Some(Self {
                path: path.into(),
                is_pdb: true,
                build_id: hex(&pdb::id_of(path)?),
                ..Self::default()
            });
        };
        let build_id = pdb::id_of_image(&object)
            .or_else(|| object.mach_uuid().ok()?.map(Vec::from))
            .unwrap_or_else(|| object.build_id().ok().flatten().unwrap_or_default().into());
        let named = |name| PathBuf::from(&*String::from_utf8_lossy(name));
        let supplement = object.gnu_debugaltlink().ok().flatten();
        let text = object.segments().find(|segment| segment.name() == Ok(Some("__TEXT")));
        Some(Self {
            path: path.into(),
            is_pdb: false,
            _copy: None,
            pdb: object.pdb_info().ok().flatten().map(|pdb| named(pdb.path())),
            has_lines: object.has_debug_symbols(),
            base: text.map_or(object.relative_address_base(), |text| text.address()),
            supplement: supplement
                .map(|(name, _)| path.with_file_name(named(name)))
                .filter(|path| path.is_file()),
            build_id: hex(&build_id),
            link: object
                .gnu_debuglink()
                .ok()
                .flatten()
                .map(|(name, checksum)| (named(name), checksum)),
        })
    }

    fn is_of(&self, module: &Module) -> bool {
        let stamp = || {
            let file = self.path.metadata().ok()?;
            Some((
                file.len(),
                file.modified().ok()?.duration_since(UNIX_EPOCH).ok()?.as_micros() as u64,
            ))
        };
        match &*module.build_id {
            "" => stamp() == Some((module.bytes, module.modified)),
            build_id => self.build_id == build_id,
        }
    }
}

pub(super) struct Finder<'a> {
    /// That of the profile.
    beside: &'a Path,
    folders: &'a [PathBuf],
    /// Every file in those, whatever its name.
    by_build_id: OnceCell<HashMap<String, Vec<PathBuf>>>,
}

impl<'a> Finder<'a> {
    pub(super) fn new(profile: &'a Path, folders: &'a [PathBuf]) -> Self {
        Self { beside: profile.parent().unwrap_or(profile), folders, by_build_id: OnceCell::new() }
    }

    /// Where it was, and where it is if it was moved or sent along with the profile.
    fn places_of(&self, module: &Module) -> Vec<PathBuf> {
        let names = Vec::from_iter(module.path.split(['/', '\\']).filter(|name| !name.is_empty()));
        let tails = (1..=MOST_MOVED_NAMES.min(names.len()))
            .map(|count| names[names.len() - count..].join("/"));
        let mut places = vec![PathBuf::from(&module.path)];
        places.extend(tails.map(|tail| self.beside.join(tail)));
        places.extend(self.folders.iter().map(|folder| folder.join(file_name(&module.path))));
        places
    }

    pub(super) fn files_of(&self, module: &Module) -> Vec<ModuleFile> {
        let mut candidates = self.places_of(module);
        // A dSYM is named after the file, or after the bundle that holds it.
        let bundles = candidates.iter().flat_map(|place| place.ancestors().take(MOST_MOVED_NAMES));
        let in_bundle = format!(".dSYM/Contents/Resources/DWARF/{}", file_name(&module.path));
        candidates.extend(Vec::from_iter(
            bundles.map(|bundle| format!("{}{in_bundle}", bundle.display()).into()),
        ));
        if let Some((first, rest)) = module.build_id.split_at_checked(2) {
            candidates.push(format!("{SYSTEM_FOLDER}/.build-id/{first}/{rest}.debug").into());
            candidates.extend(self.index().get(&module.build_id).into_iter().flatten().cloned());
        }
        let mut seen = HashSet::new();
        candidates.retain(|path| path.canonicalize().is_ok_and(|path| seen.insert(path)));
        let files = candidates.iter().flat_map(|path| ModuleFile::all_in(path));
        let mut files = Vec::from_iter(files.filter(|file| file.is_of(module)));
        files.extend(files.iter().find_map(|file| self.linked_from(file)));
        let pdb_of = |file: &ModuleFile| {
            let places = [
                file.pdb.clone()?,
                file.path.with_file_name(file_name(file.pdb.as_ref()?.to_str()?)),
            ];
            places.iter().find_map(|path| ModuleFile::read(path).filter(|pdb| pdb.is_of(module)))
        };
        files.extend(files.iter().find_map(pdb_of));
        // The first says where offsets count from.
        files.sort_by_key(|file| file.is_pdb);
        files
    }

    fn linked_from(&self, file: &ModuleFile) -> Option<ModuleFile> {
        let ((name, checksum), beside) = (file.link.as_ref()?, file.path.parent()?);
        let system = format!("{SYSTEM_FOLDER}{}", beside.display()).into();
        let mut folders =
            [beside.into(), beside.join(".debug"), system].into_iter().chain(self.folders.to_vec());
        let is_match = |linked: &ModuleFile| match &*file.build_id {
            "" => std::fs::read(&linked.path).is_ok_and(|bytes| {
                let mut sum = flate2::Crc::new();
                sum.update(&bytes);
                sum.sum() == *checksum
            }),
            build_id => linked.build_id == build_id,
        };
        folders.find_map(|folder: PathBuf| ModuleFile::read(&folder.join(name)).filter(is_match))
    }

    fn index(&self) -> &HashMap<String, Vec<PathBuf>> {
        self.by_build_id.get_or_init(|| {
            let (mut index, mut level) = (HashMap::<_, Vec<_>>::new(), self.folders.to_vec());
            for _ in 0..=MOST_DEPTH {
                for path in &level {
                    for file in ModuleFile::all_in(path) {
                        index.entry(file.build_id).or_default().push(path.clone());
                    }
                }
                let entries = level.iter().filter_map(|folder| folder.read_dir().ok()).flatten();
                level = entries.filter_map(|entry| Some(entry.ok()?.path())).collect();
            }
            index
        })
    }
}

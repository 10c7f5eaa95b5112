//! Windows modules: what identifies a build, and the names in a PDB.

use std::fs::File;
use std::path::Path;

use object::read::pe::{ImageNtHeaders, ImageOptionalHeader};
use object::{LittleEndian, Object, ReadRef};
use pdb_addr2line::ContextPdbData;
use pdb_addr2line::pdb::PDB;

use super::Function;

/// The id that a recording gives this program or DLL: its PDB's GUID and age, or else its time, size and
/// checksum. `None` for any other kind of file.
pub(super) fn id_of_image<'a, R: ReadRef<'a>>(image: &object::File<'a, R>) -> Option<Vec<u8>> {
    fn words(headers: &impl ImageNtHeaders) -> [u32; 5] {
        let (time, rest) =
            (headers.file_header().time_date_stamp.get(LittleEndian), headers.optional_header());
        [time, rest.size_of_image(), rest.check_sum(), 0, 0]
    }
    let words = match image {
        object::File::Pe32(image) => words(image.nt_headers()),
        object::File::Pe64(image) => words(image.nt_headers()),
        _ => return None,
    };
    Some(match image.pdb_info().ok().flatten() {
        Some(pdb) => [&pdb.guid()[..], &pdb.age().to_le_bytes()].concat(),
        None => words.into_iter().flat_map(u32::to_le_bytes).collect(),
    })
}

/// `None` unless it is a PDB.
pub(super) fn id_of(path: &Path) -> Option<Vec<u8>> {
    let mut pdb = PDB::open(File::open(path).ok()?).ok()?;
    let own = pdb.pdb_information().ok()?;
    let age = pdb.debug_information().ok()?.age().unwrap_or(own.age);
    Some([&own.guid.to_bytes_le()[..], &age.to_le_bytes()].concat())
}

/// The functions at each offset, the innermost first.
pub(super) fn functions_at(
    path: &Path,
    offsets: impl Iterator<Item = u64>,
) -> Option<Vec<Vec<Function>>> {
    let data = ContextPdbData::try_from_pdb(PDB::open(File::open(path).ok()?).ok()?).ok()?;
    let context = data
        .make_context_with_formatter_flags(
            pdb_addr2line::TypeFormatterFlags::NO_FUNCTION_RETURN
                | pdb_addr2line::TypeFormatterFlags::NO_ARGUMENTS
                | pdb_addr2line::TypeFormatterFlags::NO_MEMBER_FUNCTION_STATIC,
        )
        .ok()?;
    let functions = |offset: u64| {
        let frames = context.find_frames(offset.try_into().ok()?).ok()??.frames.into_iter();
        Some(Vec::from_iter(frames.map(|frame| {
            (frame.function.unwrap_or_default(), frame.file.map(String::from).zip(frame.line))
        })))
    };
    Some(offsets.map(|offset| functions(offset).unwrap_or_default()).collect())
}

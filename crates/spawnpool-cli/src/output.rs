//! Writes a file whole, or not at all.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use crate::failure::Failure;

/// `inputs` are the files that the command has read, none of which may be replaced.
pub(crate) fn save<'a>(
    path: &Path,
    contents: impl AsRef<[u8]>,
    inputs: impl IntoIterator<Item = &'a Path>,
) -> Result<(), Failure> {
    refuse_to_replace(path, inputs)?;
    replace(path, contents.as_ref())
        .map_err(|error| Failure::in_file(path, 0, format_args!("cannot write it: {error}")))
}

pub(crate) fn refuse_to_replace<'a>(
    path: &Path,
    inputs: impl IntoIterator<Item = &'a Path>,
) -> Result<(), Failure> {
    let Ok(target) = path.canonicalize() else { return Ok(()) };
    match inputs.into_iter().any(|input| input.canonicalize().is_ok_and(|input| input == target)) {
        true => Err(Failure::in_file(path, 0, "it is also an input, and would be lost")),
        false => Ok(()),
    }
}

fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    let old = fs::metadata(path).ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        // A pipe or a device cannot be swapped for another.
        return fs::write(path, contents);
    }
    // A link stays, and its target is replaced.
    let path = path.canonicalize().unwrap_or_else(|_| path.into());
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    let mut draft = tempfile::Builder::new()
        .make_in(folder.unwrap_or(Path::new(".")), |draft| fs::File::create_new(draft))?;
    if let Some(old) = old {
        draft.as_file().set_permissions(old.permissions())?;
    }
    draft.write_all(contents)?;
    draft.as_file().sync_all()?;
    draft.persist(path).map(drop).map_err(|failure| failure.error)
}

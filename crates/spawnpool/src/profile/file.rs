//! The file that a recording goes to, in a process that may close descriptors it did not open.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::sys::os;

pub(super) struct ProfileFile {
    pub(super) path: PathBuf,
    /// `None` once its descriptor has been lost.
    file: Option<File>,
    identity: Option<(u64, u64)>,
}

impl ProfileFile {
    pub(super) fn create(path: &Path) -> io::Result<Self> {
        let file = File::options().write(true).create(true).truncate(false).open(path)?;
        if file.metadata()?.is_file() {
            // A child inherits `SPAWNPOOL_PROFILE`, and must leave its parent's file alone.
            if !os::claim(&file) {
                return Err(io::Error::other("another process is recording to it"));
            }
            file.set_len(0)?;
        }
        Ok(Self {
            path: std::path::absolute(path)?,
            identity: os::identity(&file),
            file: Some(file),
        })
    }

    pub(super) fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.let_go_if_lost();
        let file =
            self.file.take().map_or_else(|| File::options().append(true).open(&self.path), Ok)?;
        self.file.insert(file).write_all(bytes)
    }

    /// The descriptor may stand for one of the game's files by now, which we must not write or close.
    fn let_go_if_lost(&mut self) {
        core::mem::forget(self.file.take_if(|file| os::identity(file) != self.identity));
    }
}

impl Drop for ProfileFile {
    fn drop(&mut self) {
        self.let_go_if_lost();
    }
}

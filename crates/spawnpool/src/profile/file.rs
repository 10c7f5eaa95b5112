//! The file that a recording goes to, in a process that may close descriptors it did not open.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::process::RunRequest;
use crate::sys::os;

const HEADER: &str = "{\"format\":\"spawnpool-profile\",\"version\":3}\n";

pub(super) struct ProfileFile {
    pub(super) path: PathBuf,
    /// Whether other processes write to the file too.
    pub(super) is_shared: bool,
    /// `None` once the game has closed our descriptor. `append` then opens the path again.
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
        let mut this = Self::of(file, path, false)?;
        this.append(HEADER.as_bytes()).map(|()| this)
    }

    /// Opens the shared file that `spawnpool run` has emptied. `is_leader` is true for the first recording of the first
    /// process, which claims the file and writes its header.
    pub(super) fn join(request: &RunRequest, is_leader: bool) -> io::Result<Self> {
        let file = File::options().append(true).open(&request.path)?;
        let needs_header = is_leader && file.metadata()?.len() == 0;
        if is_leader {
            os::claim_for_this_process(&file);
        }
        let mut this = Self::of(file, &request.path, true)?;
        this.append(if needs_header { HEADER.as_bytes() } else { &[] }).map(|()| this)
    }

    fn of(file: File, path: &Path, is_shared: bool) -> io::Result<Self> {
        let (path, identity) = (std::path::absolute(path)?, os::identity(&file));
        Ok(Self { path, is_shared, identity, file: Some(file) })
    }

    /// Appends `bytes` in one write, so that no other process's output lands inside them, and a killed game cuts at
    /// most one line.
    pub(super) fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.let_go_if_lost();
        let file =
            self.file.take().map_or_else(|| File::options().append(true).open(&self.path), Ok)?;
        let file = self.file.insert(file);
        // A write past the limit would raise a signal that ends the game.
        let length =
            |file: &File| file.metadata().ok().filter(|file| file.is_file()).map(|file| file.len());
        match os::file_size_limit()
            .and_then(|limit| Some(length(file)? + bytes.len() as u64 > limit))
        {
            Some(true) => {
                Err(io::Error::other("the process's limit on the size of files is reached"))
            }
            _ => file.write_all(bytes),
        }
    }

    /// Forgets the descriptor if it no longer refers to our file. The game may have closed it and reused the number for
    /// a file of its own, which we must not write to or close.
    fn let_go_if_lost(&mut self) {
        core::mem::forget(self.file.take_if(|file| os::identity(file) != self.identity));
    }
}

impl Drop for ProfileFile {
    fn drop(&mut self) {
        self.let_go_if_lost();
        // A child of `fork` shares the file lock, so closing our descriptor alone would not release it.
        self.file.as_ref().map(File::unlock);
    }
}

//! What can go wrong before the first frame.

use std::{fmt, io};

/// Why a game could not start.
#[derive(Debug)]
#[non_exhaustive]
pub enum StartError {
    /// The map is all walls.
    NoOpenCell,
    /// A pool could not be made.
    Memory(spawnpool::Error),
    /// A thread could not be started.
    Thread(io::Error),
}

impl From<spawnpool::Error> for StartError {
    fn from(error: spawnpool::Error) -> Self {
        Self::Memory(error)
    }
}

impl fmt::Display for StartError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoOpenCell => f.write_str("the map has no cell to stand on"),
            Self::Memory(error) => error.fmt(f),
            Self::Thread(error) => write!(f, "cannot start a thread: {error}"),
        }
    }
}

impl std::error::Error for StartError {}

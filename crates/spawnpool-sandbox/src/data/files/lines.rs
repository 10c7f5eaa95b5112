//! Reads text as people save it, a line at a time, and says where it is wrong.

use std::fmt;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};
use std::str::FromStr;

const MAX_LINE_BYTES: usize = 128 * 1024;
const MAX_FILE_BYTES: u64 = 256 << 20;

/// Why a file could not be read. Its message names the file, the line and the cause.
#[derive(Debug)]
pub struct FileError {
    path: PathBuf,
    /// 0 if the fault is in no line.
    line: usize,
    cause: String,
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for character in self.path.to_string_lossy().chars() {
            match character.is_control() {
                true => write!(f, "{}", character.escape_debug())?,
                false => write!(f, "{character}")?,
            }
        }
        if self.line > 0 {
            write!(f, ":{}", self.line)?;
        }
        write!(f, ": {}", self.cause)
    }
}

impl std::error::Error for FileError {}

fn too_long() -> String {
    format!("the file is over {} MiB", MAX_FILE_BYTES >> 20)
}

pub(super) struct Lines {
    bytes: io::Bytes<BufReader<File>>,
    path: PathBuf,
    number: usize,
    bytes_read: u64,
    after_carriage_return: bool,
}

impl Lines {
    pub(super) fn open(path: &Path) -> Result<Self, FileError> {
        let fail = |cause: String| FileError { path: path.into(), line: 0, cause };
        let file = File::open(path).map_err(|error| fail(error.to_string()))?;
        if file.metadata().is_ok_and(|file| file.len() > MAX_FILE_BYTES) {
            return Err(fail(too_long()));
        }
        let bytes = BufReader::new(file).bytes();
        Ok(Self {
            bytes,
            path: path.into(),
            number: 0,
            bytes_read: 0,
            after_carriage_return: false,
        })
    }

    /// An error in the line that was read last.
    pub(super) fn error(&self, cause: impl fmt::Display) -> FileError {
        FileError { path: self.path.clone(), line: self.number, cause: cause.to_string() }
    }

    /// The next line that is not blank, without the space around it.
    pub(super) fn next(&mut self) -> Result<Option<String>, FileError> {
        while let Some(line) = self.next_raw()? {
            if self.number == 1 && matches!(line[..], [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]) {
                return Err(self.error("the file is UTF-16; save it as UTF-8"));
            }
            // Only a scenario's unused map name can validly be more than ASCII.
            let line = String::from_utf8_lossy(&line);
            let line = line.trim_matches(|c: char| c.is_whitespace() || c == '\u{FEFF}');
            if !line.is_empty() {
                return Ok(Some(line.into()));
            }
        }
        Ok(None)
    }

    /// A line ends with LF, CRLF or CR.
    fn next_raw(&mut self) -> Result<Option<Vec<u8>>, FileError> {
        let mut line = Vec::new();
        loop {
            let Some(byte) = self.bytes.next().transpose().map_err(|error| self.error(error))?
            else {
                self.number += usize::from(!line.is_empty());
                return Ok(Some(line).filter(|line| !line.is_empty()));
            };
            self.bytes_read += 1;
            let ends_crlf =
                std::mem::replace(&mut self.after_carriage_return, byte == b'\r') && byte == b'\n';
            if self.bytes_read > MAX_FILE_BYTES {
                return Err(self.error(too_long()));
            } else if line.len() > MAX_LINE_BYTES {
                self.number += 1;
                return Err(
                    self.error(format_args!("the line is over {} KiB", MAX_LINE_BYTES >> 10))
                );
            } else if byte != b'\n' && byte != b'\r' {
                line.push(byte);
            } else if !ends_crlf {
                self.number += 1;
                return Ok(Some(line));
            }
        }
    }

    pub(super) fn number<T: FromStr>(&self, what: &str, word: &str) -> Result<T, FileError> {
        word.parse().map_err(|_| self.error(format_args!("expected {what}, found {}", quote(word))))
    }
}

/// A user's text, made short and harmless for a message.
pub(super) fn quote(text: &str) -> String {
    let start: String = text.chars().take(40).collect();
    format!("{start:?}{}", if start.len() < text.len() { "..." } else { "" })
}

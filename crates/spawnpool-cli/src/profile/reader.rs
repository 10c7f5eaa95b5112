//! Reads a profile line by line, also while it is being written.

use std::fmt::Display;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use super::Profile;
use super::record::{Header, parse};
use crate::failure::Failure;
use crate::progress::Progress;

const VERSION: u64 = 1;
const MAX_LINE_BYTES: usize = 6 << 20;

pub(crate) struct Reader {
    pub(crate) profile: Profile,
    file: BufReader<File>,
    path: PathBuf,
    pub(crate) bytes_read: u64,
    /// What has come of a line that has not ended yet.
    line: Vec<u8>,
    number: usize,
    after_carriage_return: bool,
    has_header: bool,
    /// A line that stops in the middle. That is a fault unless it is the last.
    cut_line: Option<usize>,
}

impl Reader {
    pub(crate) fn open(path: &Path) -> Result<Self, Failure> {
        let file = File::open(path).map_err(|error| Failure::in_file(path, 0, error))?;
        Ok(Self {
            profile: Profile::default(),
            file: BufReader::with_capacity(64 * 1024, file),
            path: path.into(),
            bytes_read: 0,
            line: Vec::new(),
            number: 1,
            after_carriage_return: false,
            has_header: false,
            cut_line: None,
        })
    }

    fn fault(&self, cause: impl Display) -> Failure {
        Failure::in_file(&self.path, self.number, cause)
    }

    /// Takes in every line that has ended, with LF, CRLF or CR.
    pub(crate) fn catch_up(&mut self) -> Result<(), Failure> {
        let length = |file: &File| file.metadata().map_or(0, |file| file.len());
        // Later calls can come while `top` has the screen.
        let mut progress =
            (self.bytes_read == 0).then(|| Progress::new("reading", length(self.file.get_ref())));
        loop {
            if let Some(progress) = progress.as_mut().filter(|_| self.file.buffer().is_empty()) {
                progress.set(self.bytes_read);
            }
            let bytes =
                self.file.fill_buf().map_err(|error| Failure::in_file(&self.path, 0, error))?;
            let end = bytes.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
            let (length, ending) = (end.unwrap_or(bytes.len()), end.map(|end| bytes[end]));
            self.line.extend(&bytes[..length]);
            let used = length + usize::from(ending.is_some());
            self.file.consume(used);
            self.bytes_read += used as u64;
            if used == 0 {
                return Ok(());
            } else if self.line.len() > MAX_LINE_BYTES {
                return Err(
                    self.fault(format_args!("the line is over {} MiB", MAX_LINE_BYTES >> 20))
                );
            }
            let ends_crlf = self.after_carriage_return && length == 0 && ending == Some(b'\n');
            self.after_carriage_return = ending == Some(b'\r');
            if ending.is_some() && !ends_crlf {
                self.take_line()?;
                self.number += 1;
            }
        }
    }

    pub(crate) fn require_header(&self) -> Result<(), Failure> {
        match (self.has_header, self.line.is_empty()) {
            (true, _) => Ok(()),
            (_, true) => Err(Failure::in_file(&self.path, 0, "the file is empty")),
            _ => Err(self.foreign()),
        }
    }

    /// Also gives the number of the last line, if that is cut short.
    pub(crate) fn finish(mut self) -> Result<(Profile, Option<usize>), Failure> {
        self.take_line()?;
        self.require_header()?;
        Ok((self.profile, self.cut_line))
    }

    fn take_line(&mut self) -> Result<(), Failure> {
        let whole = std::mem::take(&mut self.line);
        let line = whole.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&whole);
        // A file system can leave zeroes at the end of a file after a power cut.
        let length = line.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        let line = line[..length].trim_ascii();
        if line.is_empty() {
            return Ok(());
        } else if !self.has_header {
            return self.take_header(line);
        } else if let Some(cut) = self.cut_line {
            return Err(Failure::in_file(&self.path, cut, "the line is cut short"));
        }
        match parse(line) {
            Ok(record) => self.profile.add(record).map_err(|cause| self.fault(cause))?,
            Err(error) if error.is_eof() => self.cut_line = Some(self.number),
            Err(_) if parse::<Header>(line).is_ok() => {
                return Err(self.fault("another profile starts here; a file holds one"));
            }
            Err(error) => return Err(self.fault(error.to_string().replace(" at line 1 ", " at "))),
        }
        Ok(())
    }

    fn take_header(&mut self, line: &[u8]) -> Result<(), Failure> {
        if matches!(line, [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]) {
            return Err(self.fault("the file is UTF-16; save it as UTF-8"));
        }
        let is_ours = |header: &Header| header.format.eq_ignore_ascii_case("spawnpool-profile");
        let Header { version, .. } =
            parse(line).ok().filter(is_ours).ok_or_else(|| self.foreign())?;
        if version != VERSION {
            return Err(self.fault(format_args!(
                "the profile has version {version}, and this spawnpool reads {VERSION}"
            )));
        }
        self.has_header = true;
        Ok(())
    }

    fn foreign(&self) -> Failure {
        self.fault(
            r#"not a profile: it must start with {"format":"spawnpool-profile","version":1}"#,
        )
    }
}

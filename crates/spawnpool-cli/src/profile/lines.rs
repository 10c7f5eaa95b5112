//! Cuts a profile into records, also while it is being written.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::processes::WHY_NOT_RECORDED;
use super::record::{Header, Record, parse, type_at_a_glance};
use crate::failure::Failure;
use crate::progress::Progress;

const NEWEST_VERSION: u64 = 3;
const MAX_LINE_BYTES: usize = 6 << 20;

/// A profile that can be read more than once.
pub(crate) struct Source {
    /// As the user gave it.
    pub(crate) path: PathBuf,
    copy: Option<NamedTempFile>,
}

impl Source {
    /// It does not wait for the end of a pipe, which can then be read only once.
    pub(crate) fn live(path: &Path) -> Self {
        Self { path: path.into(), copy: None }
    }

    pub(crate) fn whole(path: &Path) -> Result<Self, Failure> {
        let copy = || {
            let (mut pipe, mut copy) = (File::open(path)?, NamedTempFile::new()?);
            io::copy(&mut pipe, &mut copy).map(|_| copy)
        };
        let is_pipe = path.metadata().is_ok_and(|file| is_pipe(&file));
        let copy =
            is_pipe.then(copy).transpose().map_err(|error| Failure::in_file(path, 0, error))?;
        Ok(Self { path: path.into(), copy })
    }
}

fn is_pipe(_file: &std::fs::Metadata) -> bool {
    #[cfg(unix)]
    return std::os::unix::fs::FileTypeExt::is_fifo(&_file.file_type());
    #[cfg(not(unix))]
    false
}

/// Takes the records of one pass over a file.
pub(super) trait Sink {
    fn begin(&mut self, _version: u64) {}

    /// Whether it may have a use for a line of this type, from the process of the last `process` line.
    fn wants(&self, kind: &str) -> bool;

    fn add(&mut self, record: Record) -> Result<(), String>;
}

pub(super) struct Lines {
    file: BufReader<File>,
    path: PathBuf,
    pub(super) bytes_read: u64,
    /// What has come of a line that has not ended yet.
    line: Vec<u8>,
    number: usize,
    after_carriage_return: bool,
    /// 0 until the header has come.
    version: u64,
    /// A line that stops in the middle. That is a fault unless it is the last of its process.
    cut_line: Option<usize>,
}

impl Lines {
    pub(super) fn open(Source { path, copy }: &Source) -> Result<Self, Failure> {
        let file = File::open(copy.as_ref().map_or(&**path, NamedTempFile::path));
        Ok(Self {
            file: BufReader::with_capacity(
                64 * 1024,
                file.map_err(|error| Failure::in_file(path, 0, error))?,
            ),
            path: path.into(),
            bytes_read: 0,
            line: Vec::new(),
            number: 1,
            after_carriage_return: false,
            version: 0,
            cut_line: None,
        })
    }

    fn fault(&self, cause: impl Display) -> Failure {
        Failure::in_file(&self.path, self.number, cause)
    }

    /// Takes in every line that has ended, with LF, CRLF or CR, up to the byte `end`.
    pub(super) fn catch_up(
        &mut self,
        verb: &'static str,
        end: u64,
        sink: &mut impl Sink,
    ) -> Result<(), Failure> {
        let length = |file: &File| file.metadata().map_or(0, |file| file.len());
        // Later calls can come while `top` has the screen.
        let mut progress =
            (self.bytes_read == 0).then(|| Progress::new(verb, length(self.file.get_ref())));
        loop {
            if let Some(progress) = progress.as_mut().filter(|_| self.file.buffer().is_empty()) {
                progress.set(self.bytes_read);
            }
            let bytes =
                self.file.fill_buf().map_err(|error| Failure::in_file(&self.path, 0, error))?;
            let bytes =
                &bytes[..bytes.len().min((end - self.bytes_read).try_into().unwrap_or(usize::MAX))];
            let end = memchr::memchr2(b'\n', b'\r', bytes);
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
                self.take_line(sink)?;
                self.number += 1;
            }
        }
    }

    pub(super) fn require_header(&self) -> Result<(), Failure> {
        match (self.version, self.line.is_empty()) {
            (1.., _) => Ok(()),
            (_, true) => Err(Failure::in_file(
                &self.path,
                0,
                format_args!("the file is empty. If `run` made it, {WHY_NOT_RECORDED}"),
            )),
            _ => Err(self.foreign()),
        }
    }

    /// Gives the number of the last line, if that is cut short.
    pub(super) fn finish(&mut self, sink: &mut impl Sink) -> Result<Option<usize>, Failure> {
        self.take_line(sink)?;
        self.require_header()?;
        Ok(self.cut_line)
    }

    fn take_line(&mut self, sink: &mut impl Sink) -> Result<(), Failure> {
        let whole = std::mem::take(&mut self.line);
        let line = whole.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&whole);
        // A file system can leave zeroes at the end of a file after a power cut.
        let length = line.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        let line = line[..length].trim_ascii();
        if line.is_empty() {
            return Ok(());
        } else if self.version == 0 {
            return self.take_header(line).inspect(|()| sink.begin(self.version));
        } else if let Some(cut) = self.cut_line.take()
            && !matches!(parse(line), Ok(Record::Process(_)))
        {
            return Err(Failure::in_file(&self.path, cut, "the line is cut short"));
        } else if type_at_a_glance(line).is_some_and(|kind| kind != "process" && !sink.wants(kind))
        {
            return Ok(());
        }
        match parse(line) {
            Ok(record) => sink.add(record).map_err(|cause| self.fault(cause))?,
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
        if !(1..=NEWEST_VERSION).contains(&version) {
            return Err(self.fault(format_args!(
                "the profile has version {version}, and this spawnpool reads 1 to {NEWEST_VERSION}"
            )));
        }
        self.version = version;
        Ok(())
    }

    fn foreign(&self) -> Failure {
        self.fault(
            r#"not a profile: it must start with {"format":"spawnpool-profile","version":3}"#,
        )
    }
}

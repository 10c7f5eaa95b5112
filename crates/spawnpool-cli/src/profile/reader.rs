//! The first pass over a profile: all of one process but its events.

use std::io::Write;
use std::path::Path;

use super::Profile;
use super::lines::{Lines, Sink, Source};
use super::processes::Processes;
use super::record::Record;
use crate::failure::Failure;
use crate::units;

pub(crate) struct Reader {
    lines: Lines,
    pub(crate) profile: Profile,
}

impl Sink for Profile {
    fn begin(&mut self, version: u64) {
        self.version = version;
    }

    fn wants(&self, kind: &str) -> bool {
        self.processes.is_at_chosen() && kind != "events"
    }

    fn add(&mut self, record: Record) -> Result<(), String> {
        match record {
            Record::Process(line) => {
                let (guest, start_ms) = (line.guest, line.guest_ms);
                self.processes.add(line);
                if self.processes.is_at_chosen() {
                    return self.begin_write(guest, start_ms);
                }
            }
            record if self.processes.is_at_chosen() => return self.add_record(record),
            _ => {}
        }
        Ok(())
    }
}

impl Reader {
    /// It reads the process with this id, or else the first.
    pub(crate) fn open(source: &Source, process: Option<u64>) -> Result<Self, Failure> {
        let profile = Profile { processes: Processes::choosing(process), ..Profile::default() };
        Ok(Self { lines: Lines::open(source)?, profile })
    }

    pub(crate) fn bytes_read(&self) -> u64 {
        self.lines.bytes_read
    }

    pub(crate) fn catch_up(&mut self) -> Result<(), Failure> {
        self.lines.catch_up("reading", u64::MAX, &mut self.profile)?;
        self.profile.length = self.lines.bytes_read;
        Ok(())
    }

    pub(crate) fn require_header(&self) -> Result<(), Failure> {
        self.lines.require_header()
    }
}

impl Profile {
    pub(crate) fn read(path: &Path) -> Result<Self, Failure> {
        Self::read_process(&Source::whole(path)?, None)
    }

    /// Reads the process that has this name or id, or else the one that matters. It warns if the last
    /// line is cut short.
    pub(crate) fn read_process(source: &Source, wanted: Option<&str>) -> Result<Self, Failure> {
        let (profile, cut_line) = Self::read_quietly(source, None)?;
        if let Some(line) = cut_line {
            let path = units::text(&source.path.to_string_lossy());
            writeln!(
                std::io::stderr(),
                "warning: {path}:{line}: the last line is cut short, and is left out"
            )
            .ok();
        }
        let best = profile
            .processes
            .best(wanted)
            .map_err(|cause| Failure::in_file(&source.path, 0, cause))?;
        match best.filter(|&best| Some(best) != profile.processes.chosen_id()) {
            Some(other) => (drop(profile), Self::read_id(source, other)).1,
            None => Ok(profile),
        }
    }

    pub(crate) fn read_id(source: &Source, process: u64) -> Result<Self, Failure> {
        Ok(Self::read_quietly(source, Some(process))?.0)
    }

    /// Also gives the number of the last line, if that is cut short.
    pub(crate) fn read_quietly(
        source: &Source,
        process: Option<u64>,
    ) -> Result<(Self, Option<usize>), Failure> {
        let mut reader = Reader::open(source, process)?;
        reader.catch_up()?;
        let cut_line = reader.lines.finish(&mut reader.profile)?;
        Ok((reader.profile, cut_line))
    }
}

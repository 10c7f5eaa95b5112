//! Adds the names of its calls to a profile, so that it reads without the game's files.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use serde_json::json;

use crate::failure::Failure;
use crate::profile::{Profile, Source};
use crate::{symbols, units};

/// Those that weigh most. Each takes a pass over the file.
const MOST_PROCESSES: usize = 8;
const LINE_BYTES: usize = 1 << 20;

/// It only appends, in one write, as a game does that may still be running.
pub(super) fn store(source: &Source, chosen: &Profile, folders: &[PathBuf]) -> Result<(), Failure> {
    let mut text = lines_for(chosen, source, folders);
    let others = chosen
        .processes
        .heaviest()
        .into_iter()
        .filter(|other| Some(other.id) != chosen.processes.chosen_id());
    for other in others.take(MOST_PROCESSES - 1) {
        text += &lines_for(&Profile::read_id(source, other.id)?, source, folders);
    }
    let append = || match source.path.is_file() {
        true => File::options().append(true).open(&source.path)?.write_all(text.as_bytes()),
        false => Err(std::io::Error::other("it is not a plain file")),
    };
    append().map_err(|error| {
        Failure::in_file(&source.path, 0, format_args!("cannot store the names: {error}"))
    })
}

fn lines_for(profile: &Profile, source: &Source, folders: &[PathBuf]) -> String {
    let (code, mut lines) = (&profile.code, Vec::<String>::new());
    let named = code.calls.iter().zip(symbols::name_calls(profile, &source.path, folders).calls);
    for (call, named) in
        named.filter(|(call, named)| named.is_some() && !code.stored_names.contains_key(call))
    {
        let entry = units::without_controls(&json!([call, named]).to_string());
        match lines.last_mut().filter(|line| line.len() < LINE_BYTES) {
            Some(line) => line.extend([",", &entry]),
            None => lines.push(entry),
        }
    }
    let Some(process) = profile.processes.chosen().filter(|_| !lines.is_empty()) else {
        return String::new();
    };
    let first = json!({"type": "process", "id": process.id});
    let names = lines.iter().map(|calls| format!("{{\"type\":\"names\",\"calls\":[{calls}]}}\n"));
    format!("\n{first}\n") + &String::from_iter(names)
}

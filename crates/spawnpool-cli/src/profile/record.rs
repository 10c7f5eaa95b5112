//! One line of a profile.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::code::{Call, Module, Named};
use super::{Kind, Mark, Process, Reading, Site};

#[derive(Deserialize)]
pub(super) struct Header {
    pub(super) format: String,
    pub(super) version: u64,
}

/// The marks of a pool's shares that have risen.
#[derive(Default, Deserialize)]
pub(super) struct RunMarks {
    pub(super) peaks: Vec<[u64; 3]>,
    pub(super) shares: u64,
    pub(super) over: Vec<(u64, u64)>,
    pub(super) further: u64,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Record {
    Owner {
        id: usize,
        kind: Kind,
        path: Vec<String>,
    },
    Sizes {
        kind: Kind,
        name: String,
        classes: Vec<u64>,
        peaks: Vec<[u64; 3]>,
        #[serde(default)]
        runs: RunMarks,
    },
    Sites {
        sites: Vec<Site>,
    },
    Sample(OwnerSample),
    // From version 2 on.
    Process(Process),
    Path {
        id: usize,
        parent: u64,
        kind: Kind,
        name: String,
    },
    Module {
        id: u64,
        #[serde(flatten)]
        module: Module,
    },
    Names {
        calls: Vec<(Call, Named)>,
    },
    Peak {
        bytes: u64,
        frame: u64,
    },
    PeakShares {
        data: String,
    },
    Stacks {
        data: String,
    },
    Events {
        data: String,
    },
    Frames {
        data: String,
    },
    Windows {
        data: String,
    },
    StartUp {
        data: String,
    },
    // From version 3 on.
    Resident(Reading),
    Mark(Mark),
    Thread {
        name: String,
    },
}

#[derive(Deserialize)]
pub(super) struct OwnerSample {
    pub(super) ms: u64,
    pub(super) frame: u64,
    pub(super) last: bool,
    #[serde(default)]
    pub(super) status: i32,
    #[serde(default)]
    pub(super) full: bool,
    /// The most live bytes since the sample before.
    #[serde(default)]
    pub(super) highest: u64,
    #[serde(default)]
    pub(super) lost: u64,
    pub(super) rows: Vec<Row>,
}

/// In the file it is an array, in this order.
#[derive(Clone, Copy, Default, Deserialize)]
pub(crate) struct Row {
    pub(super) id: usize,
    pub(crate) live_bytes: u64,
    pub(crate) reserved_bytes: u64,
    pub(crate) peak_bytes: u64,
    pub(crate) allocs: u64,
    pub(crate) frees: u64,
    pub(crate) refused: u64,
    pub(crate) overflows: u64,
    pub(crate) busiest_frame: u64,
    pub(crate) count: u64,
    pub(crate) count_over_limit: u64,
    pub(crate) count_ever_over: u64,
    pub(crate) limit: Option<u64>,
    /// Of the sibling with the highest peak.
    #[serde(default)]
    pub(crate) largest_peak: Option<u64>,
    #[serde(default)]
    pub(crate) largest_user_data: u64,
    #[serde(default)]
    pub(crate) largest_index: Option<u64>,
    /// The same, among those that passed a limit or were refused.
    #[serde(default)]
    pub(crate) at_limit_peak: Option<u64>,
    #[serde(default)]
    pub(crate) at_limit_user_data: u64,
    #[serde(default)]
    pub(crate) at_limit_index: Option<u64>,
}

/// The type of a line that is as the library writes it, and seems whole. Any other has to be parsed.
pub(super) fn type_at_a_glance(line: &[u8]) -> Option<&str> {
    let rest = line.strip_prefix(br#"{"type":""#).filter(|_| line.ends_with(b"}"))?;
    let kind = &rest[..rest.iter().take(16).position(|&byte| byte == b'"')?];
    str::from_utf8(kind).ok().filter(|kind| !kind.contains(|c: char| c.is_uppercase() || c == '\\'))
}

/// Keys and keywords may be in any letter case.
pub(super) fn parse<T: DeserializeOwned>(line: &[u8]) -> serde_json::Result<T> {
    serde_json::from_slice(line).or_else(|error| match error.is_data() {
        true => T::deserialize(lower_case(serde_json::from_slice(line)?)),
        false => Err(error),
    })
}

fn lower_case(value: Value) -> Value {
    let lower_entry = |(key, value): (String, Value)| {
        let key = key.to_ascii_lowercase();
        match (key.as_str(), value) {
            ("format" | "type" | "kind", Value::String(word)) => {
                (key, word.to_ascii_lowercase().into())
            }
            (_, value) => (key, lower_case(value)),
        }
    };
    match value {
        Value::Object(entries) => entries.into_iter().map(lower_entry).collect(),
        Value::Array(items) => items.into_iter().map(lower_case).collect(),
        other => other,
    }
}

//! One line of a profile.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Kind, Site};

#[derive(Deserialize)]
pub(super) struct Header {
    pub(super) format: String,
    pub(super) version: u64,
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
    },
    Sites {
        sites: Vec<Site>,
    },
    Sample {
        ms: u64,
        frame: u64,
        last: bool,
        #[serde(default)]
        full: bool,
        rows: Vec<Row>,
    },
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

//! Stacks in pprof's format: a `PprofProfile` of its `profile.proto`, compressed with gzip.

use std::collections::HashMap;
use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use super::folded::{View, values};
use crate::answers::Analysis;

/// The first three have the names that pprof knows from Go's heap profiles. The last is shown first.
const COLUMNS: [(View, &str, &str); 5] = [
    (View::Allocs, "alloc_objects", "count"),
    (View::Bytes, "alloc_space", "bytes"),
    (View::End, "inuse_space", "bytes"),
    (View::Temporary, "temporary_objects", "count"),
    (View::Peak, "peak_space", "bytes"),
];

#[derive(Message)]
struct PprofProfile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<Pair>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<PprofSample>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<PprofFunction>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(uint64, tag = "10")]
    duration_nanos: u64,
}

/// A `ValueType` (name and unit), a `Label` (key and text) or a `Line` (function and number).
#[derive(Message)]
struct Pair {
    #[prost(uint64, tag = "1")]
    first: u64,
    #[prost(uint64, tag = "2")]
    second: u64,
}

#[derive(Message)]
struct PprofSample {
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Pair>,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Pair>,
}

#[derive(Message)]
struct PprofFunction {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    file: u64,
}

#[derive(Default)]
struct PprofBuilder {
    profile: PprofProfile,
    strings: HashMap<String, u64>,
    functions: HashMap<(u64, u64), u64>,
}

impl PprofBuilder {
    fn string(&mut self, text: &str) -> u64 {
        *self.strings.entry(crate::units::text(text)).or_insert_with_key(|text| {
            self.profile.strings.push(text.clone());
            self.profile.strings.len() as u64 - 1
        })
    }

    fn pair(&mut self, first: &str, second: &str) -> Pair {
        Pair { first: self.string(first), second: self.string(second) }
    }

    /// Gives its id. They count from 1.
    fn add_location(&mut self, function: &str, (file, line): (&str, u32)) -> u64 {
        let Pair { first: name, second: file } = self.pair(function, file);
        let function = *self.functions.entry((name, file)).or_insert_with(|| {
            let id = self.profile.functions.len() as u64 + 1;
            self.profile.functions.push(PprofFunction { id, name, file });
            id
        });
        let id = self.profile.locations.len() as u64 + 1;
        self.profile
            .locations
            .push(Location { id, lines: vec![Pair { first: function, second: line.into() }] });
        id
    }
}

pub(super) fn encode(analysis: &Analysis<'_>) -> io::Result<Vec<u8>> {
    let (mut builder, tree) = (PprofBuilder::default(), &analysis.sites.tree);
    builder.string("");
    builder.profile.sample_types = COLUMNS.map(|(_, name, unit)| builder.pair(name, unit)).into();
    builder.profile.duration_nanos = analysis.profile.milliseconds.saturating_mul(1_000_000);
    for place in &tree.places {
        builder.add_location(
            &place.function,
            place.source.as_ref().map_or(("", 0), |(file, line)| (file, *line)),
        );
    }
    let columns = COLUMNS.map(|(view, ..)| values(analysis, view));
    for (at, site) in analysis.sites.all.iter().enumerate() {
        let labels = vec![builder.pair("budget", &analysis.profile.owner_name(site.origin))];
        let locations = tree.stack(site.origin.node).map(|place| u64::from(place) + 1).collect();
        let values = columns.iter().map(|(values, _)| values[at].round() as i64).collect();
        builder.profile.samples.push(PprofSample { locations, values, labels });
    }
    for &(name, bytes) in &columns[COLUMNS.len() - 1].1 {
        let (locations, values) =
            (vec![builder.add_location(name, ("", 0))], vec![0, 0, 0, 0, bytes as i64]);
        builder.profile.samples.push(PprofSample { locations, values, labels: Vec::new() });
    }
    let mut file = GzEncoder::new(Vec::new(), Compression::fast());
    file.write_all(&builder.profile.encode_to_vec())?;
    file.finish()
}

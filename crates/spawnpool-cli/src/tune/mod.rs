//! `spawnpool tune`

mod classes;
mod doubts;
mod limits;
mod runs;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::builder::RangedU64ValueParser;

use crate::failure::Failure;
use crate::profile::{HOST_NAME, Kind, Profile, Sizes};
use crate::{output, units};
use classes::Demand;
use runs::PlannedRuns;

/// Larger values stay in the fallback, unless the pool had a class for them.
const LARGEST_NEW_CLASS: u64 = 1024;
/// A share keeps values of larger classes in the pool's own chunks.
const LARGEST_IN_RUN: u64 = 256;
const LARGEST_CLASS: u64 = 1 << 30;
/// What `Plan::parse` reads.
const MAX_PLAN_BYTES: usize = 4 << 20;
const HEADROOM_PERCENT: f64 = 20.0;
/// A rare size comes in bursts, and costs little to have spare.
const CLASS_SPREAD: f64 = 6.0;
const PREFACE: &str = "# Written by `spawnpool tune`. Load it with `Plan::parse` and `Config::plan`, or in C with `spawnpool_plan_parse`.\n\
    # Each entry is sized for one pool or arena of its name.\n\
    format = \"spawnpool-plan\"\nversion = 2\n";

#[derive(clap::Args)]
#[command(after_help = "Give it several runs, with different seeds and lengths.\n\n\
    Example:\n  spawnpool tune one.jsonl two.jsonl three.jsonl --output plan.toml\n  spawnpool demo --plan plan.toml")]
pub(crate) struct TuneOptions {
    /// What games recorded under SPAWNPOOL_PROFILE
    #[arg(required = true, value_name = "PROFILE")]
    profiles: Vec<PathBuf>,
    /// The most classes for one pool
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = RangedU64ValueParser::<usize>::new().range(1..=256))]
    classes: usize,
    /// How much to reserve beyond the highest use that was seen [default: 20, and more for small counts]
    #[arg(long, value_name = "PERCENT", value_parser = units::parse_percent)]
    headroom: Option<f64>,
    /// Where to write the plan [default: standard output]
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub(crate) fn run(options: &TuneOptions) -> Result<ExitCode, Failure> {
    let (mut text, mut notes, mut limits) =
        (PREFACE.to_string(), String::new(), limits::Limits::default());
    let (mut planned, mut doubts) = (BTreeMap::new(), doubts::Doubts::default());
    let merged = merge(&options.profiles, &mut limits, &mut doubts)?.into_iter();
    let entries = merged.filter_map(|((kind, name), sizes)| {
        let entry = options.entry(kind, &sizes)?;
        let text = format!("\n[{}]\n{}\n", heading(kind, &name), entry.text);
        Some(((kind, name), PlanEntry { text, ..entry }))
    });
    for ((kind, name), PlanEntry { text: entry, note, bytes }) in that_fit(entries.collect()) {
        text += &entry;
        notes += &format!("{}{}: {note}\n", units::short_text(&name), kind.tag());
        planned.insert((kind, name), bytes);
    }
    for warning in [limits.warnings(&planned), doubts.warnings(&planned)].concat() {
        writeln!(io::stderr(), "warning: {warning}").ok();
    }
    if notes.is_empty() {
        let cause =
            "no sizes were recorded; give pools a name with `Config::name`, or install `Tracked`";
        return Err(Failure::in_file(&options.profiles[0], 0, cause));
    }
    match &options.output {
        Some(path) => {
            output::save(path, &text, options.profiles.iter().map(PathBuf::as_path))?;
            write!(io::stdout(), "{notes}")?;
        }
        None => {
            write!(io::stdout(), "{text}")?;
            write!(io::stderr(), "{notes}")?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Leaves out those that reserve least, if the library would not read a plan with all.
fn that_fit(mut entries: BTreeMap<limits::Key, PlanEntry>) -> BTreeMap<limits::Key, PlanEntry> {
    let mut length = PREFACE.len() + entries.values().map(|entry| entry.text.len()).sum::<usize>();
    let (count, mut order) = (
        entries.len(),
        Vec::from_iter(entries.iter().map(|(key, entry)| (entry.bytes, key.clone()))),
    );
    order.sort();
    for (_, key) in order {
        if length > MAX_PLAN_BYTES {
            length -= entries.remove(&key).map_or(0, |entry| entry.text.len());
        }
    }
    if let left_out @ 1.. = count - entries.len() {
        let mib = MAX_PLAN_BYTES >> 20;
        writeln!(io::stderr(), "warning: a plan holds {mib} MiB, so the {left_out} smallest entries are left out; give pools of one purpose one name").ok();
    }
    entries
}

fn heading(kind: Kind, name: &str) -> String {
    let is_plain =
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
    let key = if is_plain {
        name.into()
    } else {
        units::without_controls(&serde_json::json!(name).to_string())
    };
    match kind {
        Kind::Pool => format!("pool.{key}"),
        Kind::ObjectPool => format!("object_pool.{key}"),
        Kind::Arena => format!("arena.{key}"),
        _ => "heap".into(),
    }
}

/// The highest mark of each size in any of the runs.
fn merge(
    paths: &[PathBuf],
    limits: &mut limits::Limits,
    doubts: &mut doubts::Doubts,
) -> Result<BTreeMap<(Kind, String), Sizes>, Failure> {
    let mut merged = BTreeMap::<_, Sizes>::new();
    for path in paths {
        let profile = Profile::read(path)?;
        limits.add(&profile);
        doubts.add(path, &profile);
        // A plan is for the library that the game links.
        let hosts = (profile.writer_count() > 1).then(|| (Kind::Heap, HOST_NAME.into()));
        for (key, sizes) in profile.sizes.into_iter().filter(|(key, _)| Some(key) != hosts.as_ref())
        {
            let all = merged.entry(key).or_default();
            for (&shape, count) in &sizes.peaks {
                all.raise(shape, sizes.in_chunks(shape), count - sizes.in_chunks(shape));
            }
            all.runs.raise(sizes.runs.shares, sizes.runs.further, sizes.runs.over.into_iter());
            if sizes.classes.last() > all.classes.last() {
                all.classes = sizes.classes;
            }
        }
    }
    Ok(merged)
}

struct PlanEntry {
    text: String,
    /// What to say about it.
    note: String,
    bytes: u64,
}

impl TuneOptions {
    /// Small counts vary more from run to run, so by default they get `spread` times their square root.
    fn with_headroom(&self, count: u64, spread: f64) -> u64 {
        let part = |percent: f64| count as f64 * percent / 100.0;
        let room =
            self.headroom.map_or(part(HEADROOM_PERCENT).max(spread * (count as f64).sqrt()), part);
        // TOML's integers are signed.
        count.saturating_add(room.ceil() as u64).min(i64::MAX as u64)
    }

    fn entry(&self, kind: Kind, sizes: &Sizes) -> Option<PlanEntry> {
        let (&(size, _), &peak) = sizes.peaks.iter().max_by_key(|&(_, peak)| peak)?;
        let most = self.with_headroom(peak, 2.0);
        let simple = |text, note| Some(PlanEntry { text, note, bytes: most.saturating_mul(size) });
        match kind {
            Kind::ObjectPool => simple(format!("capacity = {most}"), format!("{most} objects")),
            Kind::Arena => simple(format!("bytes = {most}"), units::bytes(most)),
            _ if sizes.runs.peaks.is_empty() => self.classes(&demand(sizes, &sizes.peaks)),
            _ => self.classes_and_runs(sizes),
        }
    }

    /// The classes are chosen for all values, since each is charged by its class. But chunks are reserved
    /// only for those that will not be in runs.
    fn classes_and_runs(&self, sizes: &Sizes) -> Option<PlanEntry> {
        let (all, in_runs) = (demand(sizes, &sizes.peaks), demand(sizes, &sizes.runs.peaks));
        let classes = classes::best_classes(&all, self.classes);
        let (loads, mut loads_in_runs) =
            (classes::loads(&all, &classes)?, classes::loads(&in_runs, &classes)?);
        loads_in_runs[classes.partition_point(|&class| class <= LARGEST_IN_RUN)..].fill(0);
        let in_chunks =
            loads.iter().zip(&loads_in_runs).map(|(all, in_runs)| all.saturating_sub(*in_runs));
        let capacities =
            Vec::from_iter(in_chunks.map(|load| self.with_headroom(load, CLASS_SPREAD)));

        let recorded = classes::loads(&in_runs, &sizes.classes)
            .map(|loads| classes::bytes(&sizes.classes, &loads));
        let more_bytes =
            classes::bytes(&classes, &loads_in_runs).saturating_sub(recorded.unwrap_or(u64::MAX));
        let PlannedRuns { shares, first_bytes, further } = PlannedRuns::of(&sizes.runs, more_bytes);
        let (shares, further) =
            (self.with_headroom(shares, 2.0), self.with_headroom(further, CLASS_SPREAD));
        let runs = PlannedRuns { shares, first_bytes, further };
        let bytes = classes::bytes(&classes, &capacities).saturating_add(runs.bytes());
        Some(PlanEntry {
            text: format!(
                "classes = {classes:?}\ncapacities = {capacities:?}\n\
                runs = {{ shares = {shares}, first_bytes = {first_bytes}, further = {further} }}"
            ),
            note: format!(
                "{} in {} {}, first runs of {first_bytes} B for {shares} shares, and {further} further runs",
                units::bytes(bytes),
                classes.len(),
                if classes.len() == 1 { "class" } else { "classes" },
            ),
            bytes,
        })
    }

    fn classes(&self, demand: &Demand) -> Option<PlanEntry> {
        let size = |classes: &[u64]| {
            let loads = classes::loads(demand, classes).filter(|loads| !loads.is_empty())?;
            let capacities: Vec<_> =
                loads.into_iter().map(|load| self.with_headroom(load, CLASS_SPREAD)).collect();
            Some((classes::bytes(classes, &capacities), capacities))
        };
        let classes = classes::best_classes(demand, self.classes);
        let powers_of_two: Vec<u64> = (3..=LARGEST_CLASS.ilog2()).map(|power| 1 << power).collect();
        let ((tuned, capacities), (plain, plain_capacities)) =
            (size(&classes)?, size(&powers_of_two)?);
        let note = format!(
            "{} in {} {}, where powers of two take {}; that {} {:.0}%",
            units::bytes(tuned),
            classes.len(),
            if classes.len() == 1 { "class" } else { "classes" },
            units::bytes(plain),
            if tuned <= plain { "saves" } else { "adds" },
            100.0 * tuned.abs_diff(plain) as f64 / plain as f64
        );
        let advice = match tuned > plain {
            false => "",
            true if classes.len() < plain_capacities.iter().filter(|&&count| count > 0).count() => {
                ", so try more --classes"
            }
            // Each class has headroom of its own, which the choice of classes does not weigh.
            true => ", so try fewer --classes",
        };
        Some(PlanEntry {
            text: format!("classes = {classes:?}\ncapacities = {capacities:?}"),
            note: note + advice,
            bytes: tuned,
        })
    }
}

/// Those of these values that classes should serve.
fn demand(sizes: &Sizes, peaks: &Demand) -> Demand {
    let largest =
        sizes.classes.last().map_or(0, |&class| class).clamp(LARGEST_NEW_CLASS, LARGEST_CLASS);
    let mut demand = Demand::new();
    for (&(size, align), &count) in peaks {
        // As the recorder rounds them, which also bounds the search.
        let step = if size <= 1024 { 8 } else { 1 << (size.ilog2() - 3) };
        if (1..=largest.next_multiple_of(step)).contains(&size)
            && size <= LARGEST_CLASS
            && align <= 64
            && count > 0
        {
            let sum = demand.entry((size.next_multiple_of(step), align.max(8))).or_default();
            *sum = sum.saturating_add(count);
        }
    }
    demand
}

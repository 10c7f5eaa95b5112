//! Reads a plan from TOML. `docs/profiles.md` gives the format.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use super::{Plan, Planned, PlannedRuns};
use crate::classes::{FIRST_RUN_STEP, LARGEST_FIRST_RUN, SizeClasses};
use crate::error::{Error, Result};
use crate::stats::OwnerKind;

/// Version 1 is the same, without `runs`.
const VERSION: u64 = 2;
const MAX_BYTES: usize = 4 << 20;

/// An offset in the text, and the cause.
struct ParseFault(usize, String);

impl From<toml::de::Error> for ParseFault {
    fn from(error: toml::de::Error) -> Self {
        Self(error.span().map_or(0, |span| span.start), error.message().into())
    }
}

#[derive(Deserialize)]
struct Heading {
    format: Option<String>,
    version: Option<Spanned<u64>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "format")]
    _format: String,
    #[serde(rename = "version")]
    _version: u64,
    heap: Option<Spanned<Classes>>,
    #[serde(default)]
    pool: BTreeMap<String, Spanned<Classes>>,
    #[serde(default)]
    object_pool: BTreeMap<String, Objects>,
    #[serde(default)]
    arena: BTreeMap<String, Bytes>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Classes {
    classes: Vec<usize>,
    capacities: Vec<usize>,
    runs: Option<Spanned<RunsTable>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RunsTable {
    shares: usize,
    first_bytes: usize,
    further: usize,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Objects {
    capacity: usize,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Bytes {
    bytes: usize,
}

impl Plan {
    /// Reads a plan of up to 4 MiB. A fault is [`BadConfig`](crate::ErrorKind::BadConfig), with its
    /// line and cause. It needs the `plan` feature.
    ///
    /// ```
    /// use spawnpool::{Config, Plan, Pool, SizeClasses};
    ///
    /// let plan = Plan::parse(r#"
    ///     format = "spawnpool-plan"
    ///     version = 1
    ///     pool.tasks = { classes = [24, 160], capacities = [100, 10] }
    /// "#)?;
    /// let tasks = Pool::new(&SizeClasses::POWERS_OF_TWO, Config::new().name("tasks").plan(&plan))?;
    /// assert_eq!(tasks.stats().reserved_bytes, 4000);
    /// # Ok::<(), spawnpool::Error>(())
    /// ```
    pub fn parse(text: &str) -> Result<Self> {
        if text.len() > MAX_BYTES {
            return Err(Error::in_plan(format!("the plan is over {} MiB", MAX_BYTES >> 20)));
        }
        let text = text.trim_start_matches('\u{FEFF}').replace("\r\n", "\n").replace('\r', "\n");
        read(&text).map_err(|ParseFault(offset, cause)| {
            let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
            Error::in_plan(format!("line {line}: {}", cause.replace(char::is_control, " ")))
        })
    }
}

fn read(text: &str) -> Result<Plan, ParseFault> {
    let mut document = DeTable::parse(text)?;
    lower_keys(document.get_mut(), false)?;
    check(Heading::deserialize(Deserializer::from(document.clone()))?)?;
    let file = File::deserialize(Deserializer::from(document))?;

    let mut entries = BTreeMap::<String, BTreeMap<_, _>>::new();
    let mut add = |name, kind, planned| entries.entry(name).or_default().insert(kind, planned);
    // A pool that is named "heap" takes the heap's entry, unless it has its own.
    for (name, table) in file.heap.map(|heap| ("heap".into(), heap)).into_iter().chain(file.pool) {
        let (offset, Classes { classes, capacities, runs }) =
            (table.span().start, table.into_inner());
        SizeClasses::try_new(&classes).map_err(|error| ParseFault(offset, error.to_string()))?;
        if classes.len() != capacities.len() {
            let (classes, found) = (classes.len(), capacities.len());
            return Err(ParseFault(
                offset,
                format!("{classes} classes need as many capacities, found {found}"),
            ));
        }
        let classes = classes.into_iter().zip(capacities).collect();
        add(name, OwnerKind::Pool, Planned::Pool(classes, runs.map(check_runs).transpose()?));
    }
    for (name, Objects { capacity }) in file.object_pool {
        add(name, OwnerKind::ObjectPool, Planned::Objects(capacity));
    }
    for (name, Bytes { bytes }) in file.arena {
        add(name, OwnerKind::Arena, Planned::Bytes(bytes));
    }
    Ok(Plan(entries.into()))
}

fn check_runs(runs: Spanned<RunsTable>) -> Result<PlannedRuns, ParseFault> {
    let (offset, RunsTable { shares, first_bytes, further }) =
        (runs.span().start, runs.into_inner());
    if first_bytes > LARGEST_FIRST_RUN || !first_bytes.is_multiple_of(FIRST_RUN_STEP) {
        let rule = format!("a multiple of {FIRST_RUN_STEP} up to {LARGEST_FIRST_RUN}");
        return Err(ParseFault(offset, format!("first_bytes must be {rule}, found {first_bytes}")));
    }
    Ok(PlannedRuns { shares, first_run: first_bytes, further_runs: further })
}

fn check(Heading { format, version }: Heading) -> Result<(), ParseFault> {
    let is_ours = format.is_some_and(|format| format.eq_ignore_ascii_case("spawnpool-plan"));
    match version.filter(|_| is_ours).map(|version| (version.span().start, version.into_inner())) {
        None => Err(ParseFault(
            0,
            r#"not a plan: it must have format = "spawnpool-plan" and a version"#.into(),
        )),
        Some((_, 1..=VERSION)) => Ok(()),
        Some((offset, other)) => Err(ParseFault(
            offset,
            format!("the plan has version {other}, and this library reads up to {VERSION}"),
        )),
    }
}

/// Our keys may be in any letter case. The names of pools are the user's, and stay as they are.
fn lower_keys(table: &mut DeTable<'_>, has_names: bool) -> Result<(), ParseFault> {
    for (mut key, mut value) in core::mem::take(table) {
        if !has_names {
            key.get_mut().to_mut().make_ascii_lowercase();
        }
        if let DeValue::Table(inner) = value.get_mut() {
            lower_keys(
                inner,
                !has_names && ["pool", "object_pool", "arena"].contains(&&**key.get_ref()),
            )?;
        }
        if let Some((other, _)) = table.get_key_value(&key) {
            let offset = key.span().start.max(other.span().start);
            return Err(ParseFault(
                offset,
                format!("{:?} is given twice, in different letter case", key.get_ref()),
            ));
        }
        table.insert(key, value);
    }
    Ok(())
}

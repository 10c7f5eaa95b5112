//! Tries every mutant that cargo-mutants lists for the library. Built one at a time they would take
//! a day, so all go into one copy of the source, each behind a switch, and each is then run against
//! just the tests that reach it.
//!
//! `mutants FOLDER [SECONDS]`, at the root of the checkout. It fails if a survivor has no reason in
//! `tools/mutants/survivors.txt`. `FOLDER/caught` lists the mutants that need not be tried again.
//! `SECONDS` bounds the testing of one mutant in each of the two builds.

mod copy;
mod listing;
mod suite;
mod weave;

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::sync::Mutex;

use copy::WovenCopy;
use listing::Mutant;
use suite::Suite;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const FEATURES: [&str; 2] = ["spawnpool/sites,spawnpool/__unsized", "spawnpool/checks"];

fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output().map_err(|error| format!("{command:?}: {error}"))?;
    match output.status.success() {
        true => Ok(String::from_utf8(output.stdout)?),
        false => Err(format!("{command:?}: {}", String::from_utf8_lossy(&output.stderr)).into()),
    }
}

fn lines_of(path: &Path) -> HashSet<String> {
    fs::read_to_string(path).unwrap_or_default().lines().map(String::from).collect()
}

/// Adds the name of each that is caught to the log.
fn try_each(mutants: Vec<&Mutant>, suite: &Suite, seconds: f64, log: &Path) -> Result<()> {
    let (queue, log) =
        (Mutex::new(mutants.into_iter()), File::options().create(true).append(true).open(log)?);
    let next = || queue.lock().expect("no thread panics").next();
    let work = || {
        for mutant in std::iter::from_fn(next).filter(|mutant| suite.catches(mutant, seconds)) {
            (&log).write_all(format!("{}\n", mutant.name).as_bytes()).expect("the log is writable");
        }
    };
    let threads = std::thread::available_parallelism()?.get();
    std::thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(work)));
    Ok(())
}

fn main() -> Result<ExitCode> {
    let mut arguments = std::env::args().skip(1);
    let folder = std::path::absolute(arguments.next().ok_or("name a folder to work in")?)?;
    let seconds = arguments.next().map_or(Ok(f64::MAX), |seconds| seconds.parse())?;
    let (log, excused) = (folder.join("caught"), lines_of("tools/mutants/survivors.txt".as_ref()));
    let (mutants, listed) = listing::list()?;
    let copy = WovenCopy::new(&folder)?;
    let mutants = copy.weave_those_that_compile(mutants)?;

    let mut reached = HashSet::new();
    let open = |caught: &HashSet<String>| -> Vec<&Mutant> {
        let is_open = |name| !caught.contains(name) && !excused.contains(name);
        mutants.iter().filter(|mutant| is_open(&mutant.name)).collect()
    };
    for features in FEATURES {
        let suite = Suite::trace(&copy.build_tests(features)?, &folder)?;
        reached
            .extend(mutants.iter().filter(|mutant| suite.reaches(mutant)).map(|mutant| mutant.id));

        let mut due = open(&lines_of(&log));
        due.retain(|mutant| suite.reaches(mutant));
        eprintln!("trying {} mutants with {features}", due.len());
        try_each(due, &suite, seconds, &log)?;
    }

    let caught = lines_of(&log);
    let unexplained = open(&caught);
    for mutant in &unexplained {
        let fate = if reached.contains(&mutant.id) { "survived" } else { "unreached" };
        println!("{fate} at line {}: {}", mutant.line, mutant.name);
    }
    let is_stale = |line: &&String| {
        line.contains(".rs: ") && !mutants.iter().any(|mutant| mutant.name == **line)
    };
    let stale = excused
        .iter()
        .filter(is_stale)
        .inspect(|line| println!("excused, but gone: {line}"))
        .count();
    let survivors: BTreeSet<_> =
        mutants.iter().map(|mutant| &mutant.name).filter(|&name| !caught.contains(name)).collect();
    println!(
        "{listed} listed, {} built, {} caught, {} with a reason, {} without",
        mutants.len(),
        mutants.len() - survivors.len(),
        survivors.len() - unexplained.len(),
        unexplained.len()
    );
    Ok(ExitCode::from(u8::from(unexplained.len() + stale > 0)))
}

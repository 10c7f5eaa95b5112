//! `spawnpool demo`

use std::fs::File;
use std::io::{self, Read, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::builder::RangedU64ValueParser;
use spawnpool::Plan;
use spawnpool_sandbox::{Game, Map, Outcome, Pools, Settings, StartError, read_map};

use crate::failure::Failure;
use crate::progress::Progress;
use crate::{hud, output, screen, units};

const FRAMES_WITHOUT_HUD: u64 = 5_000;
const MAX_PLAN_BYTES: u64 = 4 << 20;

#[derive(clap::Args)]
#[command(
    after_help = "On a terminal it shows a live HUD; press q to leave. Otherwise it prints a summary.\n\n\
    Examples:\n  spawnpool demo --pools actor --limit 512\n  spawnpool demo --leak\n  spawnpool demo --heap --json"
)]
pub(crate) struct DemoOptions {
    /// A grid map in the Moving AI format [default: one made from the seed]
    #[arg(long, value_name = "FILE")]
    map: Option<PathBuf>,
    /// How many actors fight, in squads of 16
    #[arg(long, value_name = "N", default_value_t = 2_000, value_parser = RangedU64ValueParser::<usize>::new().range(1..=10_000_000))]
    actors: usize,
    /// How many frames to play [default: until you leave the HUD, or 5000 without it]
    #[arg(long, value_name = "N")]
    frames: Option<u64>,
    /// Decides every random choice
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Who shares a pool of tasks
    #[arg(long, value_enum, default_value_t = Sharing::Group)]
    pools: Sharing,
    /// How many threads run the squads; the result is the same
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = RangedU64ValueParser::<usize>::new().range(1..=1024))]
    threads: usize,
    /// Each actor's budget for tasks; heroes and actors in view have four times as much
    #[arg(long, value_name = "BYTES")]
    limit: Option<usize>,
    /// Play the same game on Box, Vec and the system allocator
    #[arg(long, conflicts_with_all = ["limit", "leak", "plan", "profile"])]
    heap: bool,
    /// Plant a fault: searches never free some of their nodes
    #[arg(long)]
    leak: bool,
    /// Record the run, for report, top and tune
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
    /// Reserve the pools and arenas as this plan from tune says
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    /// Print the summary as one JSON object, with no HUD
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Sharing {
    /// Each actor has a share of its thread's pool, with its own budget
    Actor,
    /// Each squad has such a share
    Group,
    /// There is one for everybody
    All,
}

#[derive(serde::Serialize)]
struct DemoSummary {
    /// In hexadecimal, since JSON readers round large numbers.
    digest: String,
    actors: usize,
    frames: u64,
    seconds: f64,
    allocs: u64,
    frees: u64,
    refused: u64,
    overflows: u64,
    peak_bytes: usize,
    reserved_bytes: usize,
    leaked_bytes: usize,
}

pub(crate) fn run(options: &DemoOptions) -> Result<ExitCode, Failure> {
    let mut game = start(options)?;
    let (mut simulated, mut status) = (Duration::ZERO, ExitCode::SUCCESS);
    let mut step = |game: &mut Game| {
        let start = Instant::now();
        game.step();
        let elapsed = start.elapsed();
        simulated += elapsed;
        if spawnpool::__private::is_recording() {
            spawnpool::mark_frame();
        }
        elapsed
    };
    if !options.json && screen::can_show() {
        status = hud::play(&mut game, options.frames, step)?;
    } else {
        let frames = options.frames.unwrap_or(FRAMES_WITHOUT_HUD);
        let mut progress = Progress::new("playing", frames);
        for frame in 0..frames {
            progress.set(frame);
            step(&mut game);
        }
    }

    // The budget is kept, so that the last sample has its final counts.
    let (frames, _budget) = (game.frames(), game.budget().clone());
    let Outcome { digest, stats, peak_live_bytes, .. } = game.finish();
    spawnpool::stop_recording();
    let summary = DemoSummary {
        digest: format!("{digest:016x}"),
        actors: options.actors,
        frames,
        seconds: simulated.as_secs_f64(),
        allocs: stats.allocs,
        frees: stats.frees,
        refused: stats.refused,
        overflows: stats.overflows,
        peak_bytes: peak_live_bytes,
        reserved_bytes: stats.peak_bytes,
        leaked_bytes: stats.live_bytes,
    };
    let mut out = io::stdout().lock();
    if options.json {
        serde_json::to_writer(&mut out, &summary).map_err(io::Error::from)?;
        writeln!(out)?;
    } else {
        write_summary(&mut out, &summary, options.heap)?;
    }
    Ok(status)
}

fn start(options: &DemoOptions) -> Result<Game, Failure> {
    let map = match &options.map {
        Some(path) => read_map(path).map_err(Failure::new)?,
        None => Map::generate(options.seed),
    };
    let mut settings = Settings::new(options.actors, options.seed);
    settings.pools = match options.pools {
        _ if options.heap => Pools::Heap,
        Sharing::Actor => Pools::Actor,
        Sharing::Group => Pools::Group,
        Sharing::All => Pools::All,
    };
    settings.threads = NonZeroUsize::new(options.threads).unwrap_or(NonZeroUsize::MIN);
    (settings.limit, settings.leak) = (options.limit, options.leak);
    settings.plan = options.plan.as_deref().map(read_plan).transpose()?.unwrap_or_default();
    if let Some(path) = &options.profile {
        output::refuse_to_replace(
            path,
            options.map.iter().chain(&options.plan).map(PathBuf::as_path),
        )?;
        if let Err(error) = spawnpool::record(path) {
            writeln!(io::stderr(), "warning: cannot record to {path:?}: {error}").ok();
        }
    }
    Game::new(map, &settings).map_err(|error| match (&error, &options.map) {
        (StartError::NoOpenCell, Some(path)) => Failure::new(format_args!("{path:?}: {error}")),
        _ => Failure::new(error),
    })
}

fn read_plan(path: &Path) -> Result<Plan, Failure> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_PLAN_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| Failure::in_file(path, 0, error))?;
    let text = match str::from_utf8(&bytes) {
        _ if bytes.len() as u64 > MAX_PLAN_BYTES => {
            Err(format!("the file is over {} MiB", MAX_PLAN_BYTES >> 20))
        }
        _ if bytes.trim_ascii().is_empty() => Err("the file is empty".into()),
        text => text.map_err(|_| "not a plan: it must be saved as UTF-8".into()),
    };
    let plan = text.and_then(|text| Plan::parse(text).map_err(|error| error.to_string()));
    plan.map_err(|cause| Failure::in_file(path, 0, cause))
}

fn write_summary(out: &mut impl Write, summary: &DemoSummary, is_on_heap: bool) -> io::Result<()> {
    let DemoSummary { digest, actors, frames, seconds, allocs, frees, refused, .. } = summary;
    writeln!(
        out,
        "Played {frames} frames with {actors} actors in {seconds:.2} s; digest {digest}."
    )?;
    if is_on_heap {
        return writeln!(out, "Everything was on the system heap, which keeps no counts.");
    }
    writeln!(
        out,
        "Allocated {allocs}, freed {frees}, refused {refused}, overflowed {}.",
        summary.overflows
    )?;
    let [live, reserved, leaked] =
        [summary.peak_bytes, summary.reserved_bytes, summary.leaked_bytes]
            .map(|bytes| units::bytes(bytes as u64));
    writeln!(
        out,
        "The pools and arenas peaked at {live} in use, with at most {reserved} reserved."
    )?;
    if allocs == frees {
        return writeln!(out, "Nothing leaked.");
    }
    writeln!(
        out,
        "LEAKED {} values, {leaked}, which are still here:\n\n{}",
        allocs - frees,
        spawnpool::report()
    )
}

//! `spawnpool paths`

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use spawnpool::Budget;
use spawnpool_sandbox::{Pathfinder, read_map, read_scenario};

use crate::failure::Failure;
use crate::progress::Progress;

#[derive(clap::Args)]
#[command(
    after_help = "A row prints \"none\" if its goal cannot be reached within the node limit.\n\n\
    Example:\n  spawnpool paths arena.map arena.map.scen"
)]
pub(crate) struct PathsOptions {
    /// A grid map in the Moving AI format
    map: PathBuf,
    /// Its scenario file
    scenario: PathBuf,
    /// Give up a search that needs more nodes than this [default: no limit]
    #[arg(long, value_name = "N")]
    max_nodes: Option<usize>,
}

pub(crate) fn run(options: &PathsOptions) -> Result<ExitCode, Failure> {
    let map = read_map(&options.map).map_err(Failure::new)?;
    let routes = read_scenario(&options.scenario, &map).map_err(Failure::new)?;
    let mut pathfinder = Pathfinder::new(&Budget::new("paths")).map_err(Failure::new)?;
    let mut out = io::stdout().lock();
    // On a terminal the lengths themselves show it.
    let mut progress =
        (!out.is_terminal()).then(|| Progress::new("searching", routes.len() as u64));
    for (done, route) in (0..).zip(routes) {
        if let Some(progress) = &mut progress {
            progress.set(done);
        }
        match pathfinder
            .shortest_length(&map, route.start, route.goal, options.max_nodes)
            .map_err(Failure::new)?
        {
            Some(length) => writeln!(out, "{length:.5}")?,
            None => writeln!(out, "none")?,
        }
    }
    Ok(ExitCode::SUCCESS)
}

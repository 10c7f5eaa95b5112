//! The `spawnpool` command.

#![deny(unsafe_code)]

mod answers;
mod completions;
mod demo;
mod failure;
mod hud;
mod output;
mod paths;
mod profile;
mod progress;
mod report;
mod run;
mod screen;
mod symbols;
mod top;
mod tune;
mod units;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

const EXAMPLES: &str = "Examples:
  spawnpool demo                                 watch a small game's memory
  spawnpool run --profile game.jsonl -- ./game   record any Linux game
  spawnpool report game.jsonl --html game.html   see who owned its memory
  spawnpool tune game.jsonl --output plan.toml   size the pools of a game that has them

It exits 2 on a bad argument or file. Setting NO_COLOR turns colours off.";

/// A memory system for games and simulations.
#[derive(Parser)]
#[command(name = "spawnpool", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Play a small game on pools, arenas and budgets
    Demo(demo::DemoOptions),
    /// Print the shortest path length for each row of a scenario
    Paths(paths::PathsOptions),
    /// Run an unmodified Linux program on spawnpool's allocator
    Run(run::RunOptions),
    /// Say what held the peak of a recorded run, what leaked, spiked and churned, and what to pool
    Report(report::ReportOptions),
    /// Follow the memory of a running game
    Top(top::TopOptions),
    /// Size pools and arenas from recorded runs
    Tune(tune::TuneOptions),
    /// Print a script that completes this command in a shell
    Completions(completions::CompletionsOptions),
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Demo(options) => demo::run(&options),
        Command::Paths(options) => paths::run(&options),
        Command::Run(options) => run::run(&options),
        Command::Report(options) => report::run(&options),
        Command::Top(options) => top::run(&options),
        Command::Tune(options) => tune::run(&options),
        Command::Completions(options) => completions::run(&options, Cli::command()),
    };
    result.unwrap_or_else(failure::Failure::report)
}

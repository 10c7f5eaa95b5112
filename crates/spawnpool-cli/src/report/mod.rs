//! `spawnpool report`

mod against;
mod answers;
mod charts;
mod explorer;
mod findings;
mod folded;
mod html;
mod leaks;
mod pprof;
mod stored_names;
pub(crate) mod summary;
pub(crate) mod text;

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use crate::answers::{Analysis, CallTree, Frames, spikes};
use crate::failure::Failure;
use crate::profile::{Profile, Source};
use crate::{output, symbols, units};
use explorer::Explored;
use summary::Summary;

#[derive(clap::Args)]
#[command(after_help = "Frames count from 0, and frame 0 holds the start-up.\n\n\
    Examples:\n  spawnpool demo --leak --json --profile leak.jsonl\n  \
    spawnpool report leak.jsonl --html leak.html\n  spawnpool report leak.jsonl --from 100 --to 200\n  \
    spawnpool report leak.jsonl --folded growth\n  spawnpool report today.jsonl --against good.jsonl --tolerance 5")]
pub(crate) struct ReportOptions {
    /// What a game recorded under SPAWNPOOL_PROFILE or `spawnpool run --profile`
    profile: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Also write one page to explore, which works offline
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Print only one line for each stack, for a flame graph tool
    #[arg(long, value_name = "VIEW", conflicts_with_all = ["json", "against"])]
    folded: Option<folded::View>,
    /// Also write the stacks for pprof or Perfetto
    #[arg(long, value_name = "FILE")]
    pprof: Option<PathBuf>,
    /// Look at the stacks from this frame on, and say what changed
    #[arg(long, value_name = "FRAME")]
    from: Option<u64>,
    /// The same up to the end of this frame
    #[arg(long, value_name = "FRAME")]
    to: Option<u64>,
    /// The process to report on, by name, id or ID:PART [default: the one that matters]
    #[arg(long, value_name = "PROCESS")]
    process: Option<String>,
    /// Also look here for the game's files and their debug files; it may be given more than once
    #[arg(long, value_name = "FOLDER")]
    debug_dir: Vec<PathBuf>,
    /// Add the names of its calls to the profile, so that it reads without the game's files
    #[arg(long)]
    store_names: bool,
    /// Exit with 1, and name what grew, if this run needs more than that one
    #[arg(long, value_name = "BASELINE")]
    against: Option<PathBuf>,
    /// How much growth against the baseline passes
    #[arg(long, value_name = "PERCENT", default_value = "10", requires = "against", value_parser = units::parse_percent)]
    tolerance: f64,
    #[command(flatten)]
    narrowing: against::Narrowing,
}

pub(crate) fn run(options: &ReportOptions) -> Result<ExitCode, Failure> {
    let source = Source::whole(&options.profile)?;
    let profile = Profile::read_process(&source, options.process.as_deref())?;
    let chosen = options.check(&profile)?;
    let inputs = || options.against.iter().chain([&options.profile]).map(PathBuf::as_path);
    let names = symbols::name_calls(&profile.code, &options.debug_dir);
    let analyse = |frames: &Frames, of_interest: &[spikes::Spike]| {
        let (tree, of_interest) =
            (CallTree::new(&profile.code, &names), of_interest.iter().map(|spike| spike.frame));
        Analysis::of(
            (&source, &profile),
            tree,
            chosen.clone().unwrap_or(frames.clone()),
            of_interest,
        )
    };
    if options.store_names {
        stored_names::store(&source, &profile, &options.debug_dir)?;
    }
    if let Some(path) = &options.pprof {
        output::save(path, pprof::encode(&analyse(&Frames::ALL, &[])?)?, inputs())?;
    }
    if let Some(view) = options.folded {
        let frames =
            if view == folded::View::Growth { Frames::of_play(&profile) } else { Frames::ALL };
        let mut out = BufWriter::new(io::stdout().lock());
        folded::write(&mut out, &analyse(&frames, &[])?, view).and_then(|()| out.flush())?;
        if options.html.is_none() {
            return Ok(ExitCode::SUCCESS);
        }
    }

    let spikes = spikes::find(&profile, &chosen.as_ref().unwrap_or(&Frames::ALL).range);
    let mut analysis = analyse(&Frames::of_play(&profile), &spikes)?;
    let mut summary = Summary::of(&profile);
    let answers = summary.explain(&analysis, spikes);
    if let Some(path) = &options.against {
        summary.regressions = Some(options.compare(&summary, &analysis, path)?);
    }
    if let Some(path) = &options.html {
        let title = options.profile.file_name().unwrap_or_default().to_string_lossy();
        let explored = Explored::of(&source, &mut analysis, &answers.spikes)?;
        output::save(
            path,
            html::page(&title, (&summary, &answers), &profile, &explored),
            inputs(),
        )?;
    }
    let status = ExitCode::from(u8::from(summary.regressions.iter().flatten().next().is_some()));
    match options
        .folded
        .map_or_else(|| print(&summary, &answers, options.json), |_| Ok(()))
        .map_err(Failure::from)
    {
        // A gate must not pass because nobody read its reasons.
        Ok(()) | Err(Failure::ClosedPipe) => Ok(status),
        Err(failure) => Err(failure),
    }
}

impl ReportOptions {
    /// Refuses what this profile cannot answer, and gives the frames that were chosen.
    fn check(&self, profile: &Profile) -> Result<Option<Frames>, Failure> {
        let refuse = |cause: String| Err(Failure::in_file(&self.profile, 0, cause));
        let (is_chosen, from, last) = (
            self.from.or(self.to).is_some(),
            self.from.unwrap_or(0),
            profile.frames.saturating_sub(1),
        );
        if let Some(folder) = self.debug_dir.iter().find(|folder| !folder.exists()) {
            Err(Failure::in_file(folder, 0, "there is no such folder"))
        } else if !profile.has_events()
            && (is_chosen || self.folded.is_some() || self.pprof.is_some() || self.store_names)
        {
            refuse("a profile of version 1 has no whole stacks; record the game again".into())
        } else if is_chosen && profile.frames == 0 {
            refuse("the run has no frames to choose from".into())
        } else if from > profile.frames || self.to.is_some_and(|to| to < from) {
            refuse(format!("--from must be at most --to, and within the run's frames, 0 to {last}"))
        } else {
            let end = self.to.map_or(profile.frames.max(from + 1), |to| to.saturating_add(1));
            Ok(is_chosen.then_some(Frames { range: from..end, is_chosen }))
        }
    }

    fn compare(
        &self,
        summary: &Summary,
        run: &Analysis<'_>,
        path: &Path,
    ) -> Result<Vec<against::Regression>, Failure> {
        let (source, profile) = (Source::whole(path)?, run.profile);
        // The same process of another run has another id.
        let process = profile.processes.chosen().filter(|_| self.process.is_some());
        let baseline = Profile::read_process(&source, process.map(|process| &*process.name))?;
        // Such a run would pass any gate.
        if profile.samples == 0 {
            return Err(Failure::in_file(&self.profile, 0, "it has no samples to compare"));
        }
        let mut found =
            against::regressions(summary, &Summary::of(&baseline), self.tolerance, &self.narrowing)
                .map_err(|cause| Failure::in_file(&self.profile, 0, cause))?;
        // Against a baseline with no stacks, every line would seem new.
        if !baseline.code.nodes.is_empty() && !found.is_empty() {
            let tree = CallTree::new(
                &baseline.code,
                &symbols::name_calls(&baseline.code, &self.debug_dir),
            );
            let frames = Some(run.frames.clone())
                .filter(|frames| frames.is_chosen)
                .unwrap_or(Frames::of_play(&baseline));
            let before = Analysis::of((&source, &baseline), tree, frames, std::iter::empty())?;
            against::name_stacks(&mut found, [&before, run]);
        }
        Ok(found)
    }
}

fn print(summary: &Summary, answers: &answers::Answers, as_json: bool) -> io::Result<()> {
    #[derive(serde::Serialize)]
    struct Joined<A, B> {
        #[serde(flatten)]
        summary: A,
        #[serde(flatten)]
        answers: B,
    }
    let mut out = BufWriter::new(io::stdout().lock());
    match as_json {
        true => writeln!(
            out,
            "{}",
            units::without_controls(&serde_json::to_string(&Joined { summary, answers })?)
        )?,
        false => text::write(&mut out, summary, answers)?,
    }
    out.flush()
}

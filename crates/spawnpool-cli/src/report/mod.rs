//! `spawnpool report`

mod against;
mod answers;
mod findings;
mod folded;
pub(crate) mod leaks;
mod page;
mod pprof;
mod preamble;
mod resident;
mod selecting;
mod stored_names;
pub(crate) mod summary;
pub(crate) mod text;

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use crate::answers::{Analysis, CallTree, Selection, spikes};
use crate::failure::Failure;
use crate::profile::{Profile, Source};
use crate::{output, symbols, units};
use answers::Answers;
use page::PageData;
use summary::Summary;

#[derive(clap::Args)]
#[command(after_help = "Frames count from 0, and frame 0 holds the start-up.\n\n\
    Examples:\n  spawnpool demo --leak --json --profile leak.jsonl\n  \
    spawnpool report leak.jsonl --html leak.html\n  spawnpool report leak.jsonl --from 100 --to 200\n  \
    spawnpool report game.jsonl --from \"level starts\" --to \"level unloaded\"\n  \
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
    #[command(flatten)]
    choice: selecting::StretchOptions,
    /// The process to report on, by name or id [default: the one that matters]
    #[arg(long, value_name = "PROCESS")]
    process: Option<String>,
    /// Also look here for the game's files and their debug files; it may be given more than once
    #[arg(long, value_name = "FOLDER")]
    debug_dir: Vec<PathBuf>,
    /// Add the names of its calls to the profile, so that it reads without the game's files
    #[arg(long)]
    store_names: bool,
    /// Exit with 1, and name what grew, if this run needs more than that one, has a new suspect, or crashed
    #[arg(long, value_name = "BASELINE", conflicts_with_all = ["modules", "threads"])]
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
    let names = symbols::name_calls(&profile, &source.path, &options.debug_dir);
    let tree = CallTree::new((&source, &profile), &names.calls)?;
    let analyse = |otherwise: Selection, of_interest: &[spikes::Spike]| {
        let filter = options.choice.filter.clone();
        let selection = Selection { filter, ..chosen.clone().unwrap_or(otherwise) };
        Analysis::of(
            (&source, &profile),
            tree.clone(),
            selection,
            of_interest.iter().map(|spike| spike.frame),
        )
    };
    if options.store_names {
        stored_names::store(&source, &profile, &options.debug_dir)?;
    }
    if let Some(path) = &options.pprof {
        output::save(path, pprof::encode(&analyse(Selection::ALL, &[])?)?, inputs())?;
    }
    if let Some(view) = options.folded {
        let stretch = if view == folded::View::Growth {
            Selection::of_play(&profile)
        } else {
            Selection::ALL
        };
        let mut out = BufWriter::new(io::stdout().lock());
        folded::write(&mut out, &analyse(stretch, &[])?, view).and_then(|()| out.flush())?;
        if options.html.is_none() {
            return Ok(ExitCode::SUCCESS);
        }
    }

    let spikes = spikes::find(&profile, &chosen.as_ref().unwrap_or(&Selection::ALL).frames);
    let mut analysis = analyse(Selection::of_play(&profile), &spikes.listed)?;
    let unfiltered = match options.choice.filter.is_empty() {
        true => None,
        false => Some(Analysis::of(
            (&source, &profile),
            tree.clone(),
            Selection::of_play(&profile),
            std::iter::empty(),
        )?),
    };
    let mut summary = Summary::of(&profile);
    summary.explain(unfiltered.as_ref().unwrap_or(&analysis));
    let answers = Answers::of(&analysis, spikes, symbols::unnamed(&profile, &names));
    let baseline =
        options.against.as_deref().map(|path| options.read_baseline(&profile, path)).transpose()?;
    let before = baseline
        .as_ref()
        .map(|(source, profile)| options.analyse_baseline(source, profile))
        .transpose()?;
    if let Some(before) = &before {
        summary.regressions = Some(options.compare(&summary, [before, &analysis])?);
    }
    if let Some(path) = &options.html {
        let title = options.profile.file_name().unwrap_or_default().to_string_lossy();
        let data = PageData::of(&source, &mut analysis, &answers, before.as_ref())?;
        output::save(path, page::write(&title, (&summary, &answers), &data), inputs())?;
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
    /// Refuses what this profile cannot answer, and gives the stretch that was chosen.
    fn check(&self, profile: &Profile) -> Result<Option<Selection>, Failure> {
        let refuse = |cause: String| Failure::in_file(&self.profile, 0, cause);
        let needs_events = self.choice.is_of_a_stretch()
            || self.folded.is_some()
            || self.pprof.is_some()
            || self.store_names;
        if let Some(folder) = self.debug_dir.iter().find(|folder| !folder.exists()) {
            Err(Failure::in_file(folder, 0, "there is no such folder"))
        } else if !profile.has_events() && needs_events {
            Err(refuse("a profile of version 1 has no whole stacks; record the game again".into()))
        } else {
            self.choice.stretch(profile).map_err(refuse)
        }
    }

    fn read_baseline(&self, profile: &Profile, path: &Path) -> Result<(Source, Profile), Failure> {
        let source = Source::whole(path)?;
        // The same process of another run has another id.
        let process = profile.processes.chosen().filter(|_| self.process.is_some());
        let baseline = Profile::read_process(&source, process.map(|process| &*process.name))?;
        // Such a run would pass any gate.
        if profile.samples == 0 {
            return Err(Failure::in_file(&self.profile, 0, "it has no samples to compare"));
        }
        if !profile.is_complete && !baseline.is_complete {
            let warning =
                "neither run ended normally, so a crash that cut this one short would not show";
            writeln!(io::stderr(), "warning: {warning}").ok();
        }
        Ok((source, baseline))
    }

    fn analyse_baseline<'a>(
        &self,
        source: &Source,
        baseline: &'a Profile,
    ) -> Result<Analysis<'a>, Failure> {
        let names = symbols::name_calls(baseline, &source.path, &self.debug_dir);
        let tree = CallTree::new((source, baseline), &names.calls)?;
        let stretch =
            self.choice.stretch(baseline).ok().flatten().unwrap_or(Selection::of_play(baseline));
        Analysis::of((source, baseline), tree, stretch, std::iter::empty())
    }

    fn compare(
        &self,
        summary: &Summary,
        runs @ [before, _]: [&Analysis<'_>; 2],
    ) -> Result<Vec<against::Regression>, Failure> {
        let mut earlier = Summary::of(before.profile);
        earlier.explain(before);
        let mut found = against::regressions(summary, &earlier, self.tolerance, &self.narrowing)
            .map_err(|cause| Failure::in_file(&self.profile, 0, cause))?;
        // Against a baseline with no stacks, every line would seem new.
        if !before.profile.code.nodes.is_empty() {
            against::name_stacks(&mut found, runs);
        }
        Ok(found)
    }
}

fn print(summary: &Summary, answers: &Answers, as_json: bool) -> io::Result<()> {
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

//! What a reader must know of the recording itself.

use super::answers::Answers;
use super::findings::{MOST_FINDINGS, some_of};
use super::summary::Summary;
use crate::profile::{Lack, Process, WHY_NOT_RECORDED, file_name};
use crate::units::{self, bytes, count};

pub(super) fn sentences(summary: &Summary, answers: &Answers) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(own) = answers.process.as_ref().filter(|_| answers.processes.len() > 1) {
        let others = answers.processes.iter().filter(|other| other.id != own.id);
        let others = Vec::from_iter(
            others.map(|other| format!("{} {}", other.label(), bytes(other.peak_bytes))),
        );
        let more = format!("and {} more", others.len().saturating_sub(MOST_FINDINGS));
        lines.push(format!(
            "This is {}. --process chooses another: {}.",
            own.label(),
            some_of(&others, MOST_FINDINGS, &more)
        ));
    }
    // A profile of version 1 has owners and no processes, and a shell that ends at once leaves neither.
    let is_from_run = !answers.processes.is_empty() || summary.owners.is_empty();
    let is_large = summary.resident.as_ref().is_some_and(|resident| resident.peak.bytes > 32 << 20);
    if is_from_run && !is_large && answers.processes.iter().all(Process::is_minor) {
        lines.push(format!(
            "No process took 4 MiB or showed a frame. If only launchers are here, and not the game, then {WHY_NOT_RECORDED}."
        ));
    }
    lines.push(match (answers.sampling.samples, answers.sampling.exact) {
        (0, _) if !summary.sites.is_empty() => {
            "It has totals for its largest stacks, and no samples.".into()
        }
        (0, _) => "No stacks were sampled. A Rust game needs the `sites` feature for that.".into(),
        (_, true) => "Every call was recorded, so the figures for stacks are exact.".into(),
        (samples, _) => {
            format!("The figures for stacks are estimates from {} samples.", count(samples))
        }
    });
    if !summary.complete {
        lines.push("If the game crashed or was killed, its last moments may be missing.".into());
    }
    if let lost @ 1.. = answers.sampling.lost_events {
        lines.push(format!("{} events were lost while the writer was held up, so some stacks may seem to hold more or less than they did.", count(lost)));
    }
    lines.extend(missing_names(answers));
    if !answers.only.is_empty() {
        let only = units::text(&answers.only.join(", "));
        lines.push(format!("The resident size, the owners and the leaks are the whole game's. The rest is of {only} alone."));
    }
    if !summary.marks.is_empty() {
        let mut names = Vec::new();
        for mark in &summary.marks {
            if !names.contains(&&mark.name) && names.len() <= 2 * MOST_FINDINGS {
                names.push(&mark.name);
            }
        }
        let names =
            Vec::from_iter(names.iter().map(|name| format!("\"{}\"", units::short_text(name))));
        lines.push(format!(
            "--from and --to take its marks: {}.",
            some_of(&names, 2 * MOST_FINDINGS, "...")
        ));
    }
    lines
}

fn missing_names(answers: &Answers) -> Vec<String> {
    let sentence = |is_it: &dyn Fn(Lack, bool) -> bool, what: &str| {
        let modules = answers.unnamed.iter().filter(|it| is_it(it.lacks, it.is_the_games));
        let names = Vec::from_iter(modules.map(|it| units::short_text(file_name(&it.module))));
        (!names.is_empty()).then(|| format!("{}: {what}", some_of(&names, 3, "and others")))
    };
    let all = [
        sentence(
            &|lacks, _| lacks == Lack::File,
            "no names, since the file of that build was not found. Put it beside the profile, or give --debug-dir.",
        ),
        sentence(
            &|lacks, is_own| lacks == Lack::Names && is_own,
            "no names, since it is stripped. Give the folder of its debug file or PDB with --debug-dir, or build without stripping.",
        ),
        sentence(
            &|lacks, is_own| lacks == Lack::Lines && is_own,
            "no files and lines, since it has no debug information. Build with -g, or in Cargo with debug = \"line-tables-only\".",
        ),
        sentence(
            &|lacks, is_own| lacks == Lack::Names && !is_own,
            "few names, as is usual for the system's libraries. Their debug packages have the rest.",
        ),
    ];
    all.into_iter().flatten().collect()
}

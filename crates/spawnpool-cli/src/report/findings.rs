//! The answers as sentences, each with its stack. The terminal and the page show the same.

use super::answers::Answers;
use super::summary::Summary;
use crate::answers::Entry;
use crate::answers::spikes::Measure;
use crate::profile::{Process, Site, WHY_NOT_RECORDED};
use crate::units::{self, bytes, count};

const MOST_FINDINGS: usize = 5;
const MOST_SHARES: usize = 6;

pub(super) struct Section {
    pub(super) title: String,
    pub(super) findings: Vec<Finding>,
}

/// All its text is safe to show.
#[derive(Default)]
pub(super) struct Finding {
    pub(super) sentence: String,
    /// The innermost call first.
    pub(super) stack: Vec<String>,
    /// How many of those say where it is.
    pub(super) telling_calls: usize,
    /// It belongs to the one before.
    pub(super) is_detail: bool,
    pub(super) frame: Option<u64>,
}

fn without_stack(sentence: String) -> Finding {
    Finding { sentence, ..Finding::default() }
}

fn with_stack(sentence: String, stack: &[String], telling_calls: usize) -> Finding {
    Finding {
        stack: stack.iter().map(|call| units::text(call)).collect(),
        telling_calls,
        ..without_stack(sentence)
    }
}

fn at_line(sentence: String, entry: &Entry) -> Finding {
    let ways = if entry.stacks > 1 {
        format!("; the largest of its {} stacks has {}", entry.stacks, percent(entry.stack_share))
    } else {
        String::new()
    };
    let sentence =
        format!("{sentence}, in {}{}{ways}", units::text(&entry.budget), entry.source.tag());
    with_stack(sentence, &entry.stack, entry.shared_calls + 2)
}

fn detail(finding: Finding) -> Finding {
    Finding { is_detail: true, ..finding }
}

fn percent(share: f64) -> String {
    format!("{:.*}%", usize::from(share < 0.095), 100.0 * share)
}

fn calls(all: u64, per_frame: Option<f64>) -> String {
    per_frame.map_or_else(
        || format!("{} calls", count(all)),
        |rate| format!("{} calls a frame", units::rate(rate)),
    )
}

fn signed_bytes(change: i64) -> String {
    format!("{}{}", if change < 0 { '-' } else { '+' }, bytes(change.unsigned_abs()))
}

/// Sentences about the recording itself.
pub(super) fn preamble(summary: &Summary, answers: &Answers) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(own) = answers.process.as_ref().filter(|_| answers.processes.len() > 1) {
        let others = answers.processes.iter().filter(|other| other.id != own.id);
        let mut others = Vec::from_iter(
            others.map(|other| format!("{} {}", other.label(), bytes(other.peak_bytes))),
        );
        if others.len() > MOST_FINDINGS {
            others[MOST_FINDINGS] = format!("and {} more", others.len() - MOST_FINDINGS);
            others.truncate(MOST_FINDINGS + 1);
        }
        lines.push(format!(
            "This is {}. --process chooses another: {}.",
            own.label(),
            others.join(", ")
        ));
    }
    // A profile of version 1 has owners and no processes, and a shell that ends at once leaves neither.
    let is_from_run = !answers.processes.is_empty() || summary.owners.is_empty();
    if is_from_run && answers.processes.iter().all(Process::is_minor) {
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
    if let lost @ 1.. = answers.sampling.lost_events {
        lines.push(format!("{} events were lost while the writer was held up, so some stacks may seem to hold more or less than they did.", count(lost)));
    }
    lines
}

pub(super) fn sections(summary: &Summary, answers: &Answers) -> Vec<Section> {
    let all = [
        change(answers),
        Some(peak(answers)),
        sites(summary, answers, "Sites that held the most", |site| site.peak_bytes),
        sites(summary, answers, "Sites that churn the most", |site| site.allocated_bytes),
        Some(leaks(summary, answers)),
        spikes(summary, answers),
        churn(answers),
        remedies(answers),
    ];
    all.into_iter().flatten().collect()
}

fn peak(Answers { peak, .. }: &Answers) -> Section {
    let part = |amount: u64| {
        format!("{} ({})", bytes(amount), percent(amount as f64 / peak.bytes.max(1) as f64))
    };
    let shares = peak.budgets.iter().take(MOST_SHARES);
    let mut shares = Vec::from_iter(shares.map(|share| {
        format!("{}{} {}", units::text(&share.path), share.kind.tag(), part(share.bytes))
    }));
    if let rest @ 1.. = peak.other_budgets_bytes
        + peak.budgets.iter().skip(MOST_SHARES).map(|share| share.bytes).sum::<u64>()
    {
        shares.push(format!("others {}", part(rest)));
    }
    let mut findings = Vec::from_iter(
        (shares.len() > 1).then(|| without_stack(format!("By budget: {}", shares.join(", ")))),
    );
    findings.extend(
        peak.stacks
            .iter()
            .take(MOST_FINDINGS)
            .map(|holder| at_line(part(holder.bytes), &holder.entry)),
    );
    let others = peak.other_stacks_bytes
        + peak.stacks.iter().skip(MOST_FINDINGS).map(|holder| holder.bytes).sum::<u64>();
    let rest = [
        (others, "in other lines"),
        (peak.padding_bytes, "of padding"),
        (peak.unsampled_bytes, "with no stack"),
    ];
    let rest = Vec::from_iter(
        rest.iter()
            .filter(|(amount, _)| *amount > 0)
            .map(|&(amount, what)| format!("{} {what}", part(amount))),
    );
    findings.extend((!rest.is_empty()).then(|| without_stack(rest.join(", "))));
    let when = peak.frame.map_or(String::new(), |frame| format!(" in frame {frame}"));
    Section { title: format!("At the peak, {}{when}", bytes(peak.bytes)), findings }
}

/// Samples say the same better, by the line.
fn sites(
    summary: &Summary,
    answers: &Answers,
    title: &str,
    rank: fn(&Site) -> u64,
) -> Option<Section> {
    let mut sites = Vec::from_iter(summary.sites.iter().filter(|site| rank(site) > 0));
    sites.sort_by_key(|site| std::cmp::Reverse(rank(site)));
    let findings =
        sites.iter().take(MOST_FINDINGS).map(|site| with_stack(site.sentence(), &site.stack, 3));
    (answers.sampling.samples == 0 && !sites.is_empty())
        .then(|| Section { title: title.into(), findings: findings.collect() })
}

fn leaks(summary: &Summary, answers: &Answers) -> Section {
    let mut findings = Vec::new();
    for leak in &summary.leaks {
        findings.push(without_stack(leak.sentence()));
        findings.extend(leak.sites.iter().map(|site| {
            let sentence = format!(
                "{} more, in {}",
                bytes(site.grown_bytes.unwrap_or(0)),
                units::text(&site.budget)
            );
            detail(with_stack(sentence, &site.stack, 6))
        }));
        if leak.too_few_samples == Some(true) {
            let advice = match answers.sampling.samples {
                0 => "To see the line, record with stacks. A Rust game needs the `sites` feature.",
                _ => {
                    "Too few samples grew to name a line. Play for longer, or record with SPAWNPOOL_SAMPLE=exact."
                }
            };
            findings.push(detail(without_stack(advice.into())));
        }
    }
    findings.extend(summary.leaks.is_empty().then(|| without_stack(summary.no_leaks().into())));
    let is_narrowed = answers.change.is_some();
    Section {
        title: format!("Suspected leaks{}", if is_narrowed { ", in the whole run" } else { "" }),
        findings,
    }
}

fn spikes(summary: &Summary, answers: &Answers) -> Option<Section> {
    let mut findings = Vec::new();
    for spike in answers.spikes.iter().take(MOST_FINDINGS) {
        let (amount, usual) = match spike.measure {
            Measure::Calls => (format!("made {} calls", count(spike.amount)), count(spike.usual)),
            Measure::Bytes => (format!("took {}", bytes(spike.amount)), bytes(spike.usual)),
        };
        let within = spike
            .budget
            .as_ref()
            .map_or(String::new(), |budget| format!(" in {}", units::text(budget)));
        let sentence = format!("Frame {} {amount}{within}, where {usual} is usual", spike.frame);
        findings.push(Finding { frame: Some(spike.frame), ..without_stack(sentence) });
        findings.extend(spike.stacks.iter().take(2).map(|part| {
            let times = if part.calls == 1 { "call" } else { "calls" };
            detail(at_line(
                format!("{} in {} {times}", bytes(part.bytes), count(part.calls)),
                &part.entry,
            ))
        }));
    }
    findings
        .extend(answers.spikes.is_empty().then(|| without_stack("No frame stands out.".into())));
    summary.can_judge_spikes.then(|| Section { title: "Frames that spiked".into(), findings })
}

fn churn(answers: &Answers) -> Option<Section> {
    let findings = Vec::from_iter(
        answers.churn.iter().take(MOST_FINDINGS).filter(|line| line.share >= 0.001).map(|line| {
            let soon = if line.calls_per_frame.is_some() { "the frame" } else { "16 ms" };
            let dying = percent(line.temporary_calls as f64 / line.calls.max(1) as f64);
            let calls = calls(line.calls, line.calls_per_frame);
            at_line(
                format!("{calls} ({}), of which {dying} die within {soon}", percent(line.share)),
                &line.entry,
            )
        }),
    );
    (!findings.is_empty()).then(|| Section { title: "Lines that churn".into(), findings })
}

fn remedies(answers: &Answers) -> Option<Section> {
    let findings = Vec::from_iter(answers.remedies.iter().take(MOST_FINDINGS).map(|advice| {
        let saved = calls(advice.calls_saved, advice.calls_saved_per_frame);
        let sentence =
            format!("To save {saved} ({}), {}", percent(advice.share), advice.remedy.sentence());
        with_stack(sentence, &advice.entry.stack, advice.entry.shared_calls + 2)
    }));
    (!findings.is_empty()).then(|| Section { title: "What to pool".into(), findings })
}

fn change(answers: &Answers) -> Option<Section> {
    let change = answers.change.as_ref()?;
    let budgets = change.budgets.iter().take(MOST_SHARES);
    let budgets = Vec::from_iter(budgets.map(|budget| {
        format!("{} {}", units::text(&budget.path), signed_bytes(budget.change_bytes))
    }));
    let mut findings = vec![without_stack(format!(
        "The live bytes went from {} to {}",
        bytes(change.bytes_before),
        bytes(change.bytes_after)
    ))];
    findings.extend(
        (!budgets.is_empty()).then(|| without_stack(format!("By budget: {}", budgets.join(", ")))),
    );
    findings.extend(
        change
            .stacks
            .iter()
            .take(MOST_FINDINGS)
            .map(|line| at_line(signed_bytes(line.change_bytes), &line.entry)),
    );
    Some(Section {
        title: format!("What changed in frames {} to {}", change.from, change.to),
        findings,
    })
}

pub(super) fn regressions(summary: &Summary) -> Option<Section> {
    let mut findings = Vec::new();
    for regression in summary.regressions.as_ref().filter(|all| !all.is_empty())? {
        findings.push(without_stack(regression.sentence()));
        findings.extend(regression.stacks.iter().map(|line| {
            let [before, now] = [line.baseline, line.value].map(|value| regression.show(value));
            detail(at_line(format!("from {before} to {now}"), &line.entry))
        }));
    }
    Some(Section { title: "Against the baseline".into(), findings })
}

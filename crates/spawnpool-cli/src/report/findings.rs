//! The answers as sentences, each with its stack. The terminal and the page show the same.

use super::answers::Answers;
use super::summary::Summary;
use crate::answers::Entry;
use crate::answers::peak::Holder;
use crate::answers::spikes::Measure;
use crate::answers::totals::Total;
use crate::profile::{Kind, Part, Site};
use crate::units::{self, bytes, count, percent};

pub(super) const MOST_FINDINGS: usize = 5;
const MOST_SHARES: usize = 6;

pub(super) struct Section {
    pub(super) title: String,
    pub(super) findings: Vec<Finding>,
    pub(super) topic: Option<Topic>,
    /// The page has it before the others.
    pub(super) is_urgent: bool,
}

/// What the page shows for a section or a finding.
#[derive(Clone, Copy)]
pub(super) enum Topic {
    Resident,
    Mappings,
    Peak,
    Modules,
    Leak,
    End,
    Change,
    Churn,
    Spike(u64, Measure),
    /// With the name of the page's view.
    Baseline(&'static str),
}

impl Section {
    fn new(title: impl Into<String>, topic: Option<Topic>, findings: Vec<Finding>) -> Self {
        let is_urgent = matches!(topic, Some(Topic::Peak | Topic::Leak | Topic::Change));
        Self { title: title.into(), findings, topic, is_urgent }
    }

    fn urgent(self) -> Self {
        Self { is_urgent: true, ..self }
    }
}

/// All its text is safe to show.
#[derive(Default)]
pub(super) struct Finding {
    pub(super) sentence: String,
    /// If its line has several stacks: how many, and the fraction that the one in `stack` has.
    pub(super) among_stacks: Option<(usize, f64)>,
    /// The innermost call first.
    pub(super) stack: Vec<String>,
    /// How many of those make its line, and how many say where it is.
    pub(super) shared_calls: usize,
    pub(super) telling_calls: usize,
    pub(super) line: Option<u32>,
    /// It belongs to the one before.
    pub(super) is_detail: bool,
    /// If it is not that of its section.
    pub(super) topic: Option<Topic>,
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

fn with_line(sentence: String, entry: &Entry) -> Finding {
    let (line, shared_calls) = (Some(entry.line), entry.shared_calls);
    Finding { line, shared_calls, ..with_stack(sentence, &entry.stack, shared_calls + 2) }
}

fn at_line(sentence: String, entry: &Entry) -> Finding {
    let among_stacks = (entry.stacks > 1).then_some((entry.stacks, entry.stack_share));
    let others = if entry.has_other_owners { " and others" } else { "" };
    let sentence =
        format!("{sentence}, in {}{}{others}", units::text(&entry.budget), entry.source.tag());
    Finding { among_stacks, ..with_line(sentence, entry) }
}

fn detail(finding: Finding) -> Finding {
    Finding { is_detail: true, ..finding }
}

/// The first few, and then `rest`.
pub(super) fn some_of(all: &[String], most: usize, rest: &str) -> String {
    let shown = all.iter().take(most).map(String::as_str);
    Vec::from_iter(shown.chain((all.len() > most).then_some(rest))).join(", ")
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

/// What goes with the table of the resident size.
pub(super) fn resident(summary: &Summary) -> Vec<Section> {
    let Some(resident) = &summary.resident else { return Vec::new() };
    let matters = |holder: &&Holder| holder.bytes >= resident.peak.bytes / 200;
    let mappings = resident.mappings.iter().filter(matters).take(MOST_FINDINGS).map(|holder| {
        let what = if holder.entry.source == Kind::Stack { "of threads' stacks" } else { "mapped" };
        with_line(format!("{} {what}", bytes(holder.bytes)), &holder.entry)
    });
    let mut pins = Vec::from_iter(resident.pins.iter().take(MOST_FINDINGS).map(|pin| {
        let (free, blocks) = (bytes(pin.pinned_bytes), count(pin.blocks));
        at_line(
            format!("{free} stay resident around {blocks} blocks of {}", bytes(pin.size)),
            &pin.entry,
        )
    }));
    if !pins.is_empty() {
        pins.push(without_stack(
            "They outlive the blocks that were allocated around them. Give them a pool of their own, or take the others from an arena.".into(),
        ));
    }
    let all = [
        Section::new(
            "Lines that mapped some of the resident memory",
            Some(Topic::Mappings),
            mappings.collect(),
        ),
        Section::new("Lines that pin the free heap", Some(Topic::End), pins),
    ];
    all.into_iter().filter(|section| !section.findings.is_empty()).collect()
}

/// What goes with the table of owners.
pub(super) fn siblings(summary: &Summary) -> Option<Section> {
    let mut owners = Vec::from_iter(summary.owners.iter().filter_map(|owner| {
        let all = owner.siblings.as_ref()?;
        Some(((all.at_limit.is_some(), all.largest_peak_bytes), owner.siblings_sentence()?))
    }));
    owners.sort_by_key(|&(largest, _)| std::cmp::Reverse(largest));
    let findings = Vec::from_iter(
        owners.into_iter().take(2 * MOST_FINDINGS).map(|owner| without_stack(owner.1)),
    );
    (!findings.is_empty()).then(|| Section::new("The peaks of siblings", None, findings))
}

fn totals(title: &str, topic: Option<Topic>, totals: &[Total]) -> Option<Section> {
    let mut findings = Vec::from_iter(totals.iter().take(MOST_SHARES).map(|total| {
        let (name, held) = (units::short_text(&total.name), bytes(total.bytes_at_peak));
        without_stack(format!(
            "{name}: {held} at the peak, {}",
            calls(total.calls, total.calls_per_frame)
        ))
    }));
    findings.extend(left_out(totals.len().saturating_sub(MOST_SHARES), "are in `report --json`"));
    (totals.len() > 1).then(|| Section::new(title, topic, findings))
}

fn left_out(more: usize, words: &str) -> Option<Finding> {
    (more > 0).then(|| without_stack(format!("{more} more {words}")))
}

fn unfreed(answers: &Answers) -> Option<Section> {
    let unfreed = answers.unfreed.as_ref().filter(|unfreed| !unfreed.stacks.is_empty())?;
    let findings =
        unfreed.stacks.iter().take(3).map(|line| at_line(bytes(line.bytes), &line.entry));
    Some(Section::new(
        format!("Unfreed at exit, {}", bytes(unfreed.bytes)),
        Some(Topic::End),
        findings.collect(),
    ))
}

pub(super) fn sections(summary: &Summary, answers: &Answers) -> Vec<Section> {
    let all = [
        change(answers),
        Some(peak(summary, answers)),
        totals("By module", Some(Topic::Modules), &answers.modules),
        totals("By thread", None, &answers.threads),
        sites(summary, answers, "Sites that held the most", |site| site.peak_bytes),
        sites(summary, answers, "Sites that churn the most", |site| site.allocated_bytes),
        Some(leaks(summary, answers)),
        unfreed(answers),
        spikes(summary, answers),
        churn(answers),
        remedies(answers),
    ];
    all.into_iter().flatten().collect()
}

fn peak(summary: &Summary, Answers { peak, change, only, .. }: &Answers) -> Section {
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
    if change.is_none() && only.is_empty() {
        findings.extend(other_peaks(summary, peak.bytes).into_iter().map(without_stack));
    }
    let when = peak.frame.map_or(String::new(), |frame| format!(" in frame {frame}"));
    let within = if change.is_some() { " of that stretch" } else { "" };
    Section::new(
        format!("At the peak{within}, {}{when}", bytes(peak.bytes)),
        Some(Topic::Peak),
        findings,
    )
}

/// Says why the figures above that are also called peaks differ from that of the live bytes.
fn other_peaks(summary: &Summary, live: u64) -> Vec<String> {
    let tops = summary.owners.iter().filter(|owner| owner.depth == 0);
    let of_owners = tops.map(|owner| owner.peak_bytes).fold(0, u64::saturating_add);
    let in_ram = summary.resident.as_ref().map(|resident| {
        let known = &resident.peak.parts.known;
        known[Part::HeapLive as usize].saturating_add(known[Part::PoolsLive as usize])
    });
    let owners = (of_owners.saturating_sub(live) > live / 20).then(|| {
        format!(
            "These bytes were live at one moment. The owners' peaks come to {}, since each has its own moment, and a budget's counts what its pools have reserved.",
            bytes(of_owners)
        )
    });
    let resident = in_ram.filter(|in_ram| in_ram.abs_diff(live) > (live / 10).max(1 << 20)).map(|in_ram| {
        let why = match in_ram < live {
            true => "Pages that were never written are not resident, nor is what was charged by hand or came from another heap",
            false => "The heap also has blocks that no budget was charged for",
        };
        format!("The resident peak had {} of live bytes. {why}, and the two peaks may be at different moments.", bytes(in_ram))
    });
    owners.into_iter().chain(resident).collect()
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
        .then(|| Section::new(title, None, findings.collect()))
}

fn leaks(summary: &Summary, answers: &Answers) -> Section {
    let mut findings = Vec::new();
    for leak in &summary.leaks {
        findings.push(without_stack(leak.sentence()));
        findings.extend(leak.sites.iter().map(|site| {
            let sentence = format!(
                "{} of that, in {}",
                bytes(site.grown_bytes.unwrap_or(0)),
                units::text(&site.budget)
            );
            let (line, shared_calls) =
                (site.line.map(|line| line.0), site.line.map_or(1, |line| line.1));
            detail(Finding { line, shared_calls, ..with_stack(sentence, &site.stack, 6) })
        }));
        if leak.too_few_samples == Some(true) {
            let advice = match (answers.sampling.samples, answers.sampling.exact) {
                (0, _) => {
                    "To see the line, record with stacks. A Rust game needs the `sites` feature."
                }
                (_, true) => {
                    "No line grew here. A share's lines are under its pool, and a charge by hand has none."
                }
                _ => {
                    "Too few samples grew to name a line. A share's lines are under its pool. Otherwise play for longer, or record with SPAWNPOOL_SAMPLE=exact."
                }
            };
            findings.push(detail(without_stack(advice.into())));
        }
    }
    findings.extend(summary.leaks.is_empty().then(|| without_stack(summary.no_leaks().into())));
    findings.extend(summary.stopped_growth.as_ref().map(|it| without_stack(it.sentence())));
    let is_narrowed = answers.change.is_some();
    let title = format!("Suspected leaks{}", if is_narrowed { ", in the whole run" } else { "" });
    Section::new(title, Some(Topic::Leak), findings)
}

fn spikes(summary: &Summary, answers: &Answers) -> Option<Section> {
    let mut findings = Vec::new();
    let (all, mut shown) = (&answers.spikes, 0);
    for group in all.listed.chunk_by(|a, b| a.group == b.group).take(MOST_FINDINGS) {
        let spike = &group[0];
        shown += spike.spikes_in_group;
        let (amount, usual) = match spike.measure {
            Measure::Calls => (format!("made {} calls", count(spike.amount)), count(spike.usual)),
            Measure::Bytes => (format!("took {}", bytes(spike.amount)), bytes(spike.usual)),
        };
        let within = spike
            .budget
            .as_ref()
            .map_or(String::new(), |budget| format!(" in {}", units::text(budget)));
        let sentence = format!("Frame {} {amount}{within}, where {usual} is usual", spike.frame);
        let topic = Some(Topic::Spike(spike.frame, spike.measure));
        findings.push(Finding { topic, ..without_stack(sentence) });
        findings.extend(spike.stacks.iter().take(2).map(|part| {
            let times = if part.calls == 1 { "call" } else { "calls" };
            let sentence = format!("{} in {} {times}", bytes(part.bytes), count(part.calls));
            detail(Finding { topic, ..at_line(sentence, &part.entry) })
        }));
        if let more @ 1.. = spike.spikes_in_group - 1 {
            let frames = Vec::from_iter(group[1..].iter().map(|other| other.frame.to_string()));
            let (cause, frames) = (
                if spike.stacks.is_empty() { "with no line named" } else { "from that line" },
                some_of(&frames, 5, "..."),
            );
            let noun = if more == 1 { "frame" } else { "frames" };
            findings.push(detail(without_stack(format!(
                "and {more} more {cause}, in {noun} {frames}"
            ))));
        }
    }
    findings.extend(left_out(all.listed.len() + all.left_out - shown, "spikes are left out"));
    findings.extend(all.listed.is_empty().then(|| without_stack("No frame stands out.".into())));
    summary.can_judge_spikes.then(|| Section::new("Frames that spiked", None, findings).urgent())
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
    (!findings.is_empty()).then(|| Section::new("Lines that churn", Some(Topic::Churn), findings))
}

fn remedies(answers: &Answers) -> Option<Section> {
    let findings = Vec::from_iter(answers.remedies.iter().take(MOST_FINDINGS).map(|advice| {
        let saved = calls(advice.calls_saved, advice.calls_saved_per_frame);
        let sentence =
            format!("To save {saved} ({}), {}", percent(advice.share), advice.remedy.sentence());
        with_line(sentence, &advice.entry)
    }));
    (!findings.is_empty())
        .then(|| Section::new("What to pool", Some(Topic::Churn), findings).urgent())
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
    let named = |mark: &Option<String>| {
        mark.as_ref().map(|name| format!("\"{}\"", units::short_text(name)))
    };
    let stretch = match [&change.from_mark, &change.to_mark].map(named) {
        [None, None] => format!("in frames {} to {}", change.from, change.to),
        [from, to] => {
            let [from, to] = [(from, change.from), (to, change.to)]
                .map(|(mark, frame)| mark.unwrap_or_else(|| format!("frame {frame}")));
            format!("from {from} to {to}")
        }
    };
    Some(Section::new(format!("What changed {stretch}"), Some(Topic::Change), findings))
}

pub(super) fn regressions(summary: &Summary) -> Option<Section> {
    let mut findings = Vec::new();
    for regression in summary.regressions.as_ref().filter(|all| !all.is_empty())? {
        let topic = Some(Topic::Baseline(match regression.measure {
            "allocs" | "allocs_per_frame" => "calls",
            "live_bytes" => "live",
            "leaks" => "growth",
            _ => "peak",
        }));
        findings.push(Finding { topic, ..without_stack(regression.sentence()) });
        findings.extend(regression.stacks.iter().map(|line| {
            let [before, now] = [line.baseline, line.value].map(|value| regression.show(value));
            let own = if regression.measure == "peak_bytes" { "its own peak went " } else { "" };
            detail(Finding {
                topic,
                ..at_line(format!("{own}from {before} to {now}"), &line.entry)
            })
        }));
    }
    Some(Section::new("Against the baseline", Some(Topic::Baseline("peak")), findings))
}

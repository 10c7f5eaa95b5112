//! What the page opens on: the report's answers, each a link to the view that shows it.

use maud::{Markup, html};

use super::{PageData, names};
use crate::answers::spikes::Measure;
use crate::report::answers::Answers;
use crate::report::findings::{self, Finding, Section, Topic};
use crate::report::preamble;
use crate::report::summary::Summary;
use crate::units;

const MOST_OVER_LIMIT: usize = 10;

/// `page/address.js` reads it.
fn address(topic: Topic, line: Option<u32>, data: &PageData) -> String {
    let range = |[from, to]: [f64; 2]| format!("range={from},{to}");
    let (whole, reported) = (range([0.0, data.end as f64]), range(data.reported));
    let view = match topic {
        Topic::Resident => "view=live&stack=part".into(),
        Topic::Mappings => {
            format!("view=live&stack=part&{}", range([0.0, data.resident_peak + 1.0]))
        }
        Topic::Peak => "view=peak".into(),
        Topic::Modules => "view=peak&table=modules".into(),
        Topic::Leak => format!("view=growth&stack=function&{}", range(data.play)),
        Topic::End => format!("view=live&{whole}"),
        Topic::Change => format!("view=growth&{reported}"),
        Topic::Churn => format!("view=calls&{reported}"),
        Topic::Spike(frame, measure) => {
            let (view, frame) =
                (if measure == Measure::Calls { "calls" } else { "bytes" }, frame as f64);
            format!(
                "view={view}&{}&window={},{}",
                range([frame, frame + 1.0]),
                frame - 50.0,
                frame + 50.0
            )
        }
        // The two runs number their lines apart.
        Topic::Baseline(view) => return format!("#tab=explore&compare=true&view={view}"),
    };
    format!(
        "#tab=explore&{view}{}",
        line.map_or(String::new(), |line| format!("&pick=lines:{line}"))
    )
}

pub(super) fn of(summary: &Summary, answers: &Answers, data: &PageData) -> Markup {
    let warnings = summary.owners.iter().filter_map(|owner| Some((owner, owner.limit_warning()?)));
    let mut sections = findings::sections(summary, answers);
    sections.extend(findings::resident(summary));
    sections.sort_by_key(|section| !section.is_urgent);
    html! {
        div.tiles { (tiles(summary, answers, data)) }
        @for (owner, warning) in warnings.take(MOST_OVER_LIMIT) {
            p.alarm { strong { (warning) ": " } a href="#tab=owners" { (units::text(&owner.path)) } }
        }
        div.cards {
            @if let Some(regressions) = findings::regressions(summary) { (card(&regressions, data)) }
            @if let Some(resident) = &summary.resident {
                section {
                    h2 { a href=(address(Topic::Resident, None, data)) { (resident.title()) } }
                    @let rows = resident.table();
                    table #resident {
                        tr { th { "part" } th { "at that moment" } th { "share" } th { "at the end" } }
                        @for row in &rows[1..] { tr { @for cell in row { td { (cell) } } } }
                    }
                }
            }
            @for section in &sections { (card(section, data)) }
            section {
                h2 { "About this recording" }
                @for line in preamble::sentences(summary, answers) { p.note { (line) } }
            }
        }
    }
}

fn tiles(summary: &Summary, answers: &Answers, data: &PageData) -> Markup {
    let tile = |topic, title: &str, figure: String, words: String, is_alarming: bool| {
        html! { a.alarming[is_alarming] href=(address(topic, None, data)) { (title) strong { (figure) } small { (words) } } }
    };
    let number = |count: usize| if count == 0 { "None".into() } else { units::count(count as u64) };
    let in_frame =
        |frame: Option<u64>| frame.map_or(String::new(), |frame| format!("in frame {frame}"));
    let (spikes, leaks) = (&answers.spikes, &summary.leaks);
    html! {
        @if let Some(all) = &summary.regressions {
            (tile(Topic::Baseline("peak"), "Worse than the baseline", number(all.len()), "findings, in the whole run".into(), !all.is_empty()))
        }
        @if let Some(resident) = &summary.resident {
            (tile(Topic::Resident, "Most resident", units::bytes(resident.peak.bytes), "the whole process, by the OS".into(), false))
        }
        @let title = if answers.change.is_some() { "Peak of live bytes, in the range" } else { "Peak of live bytes" };
        (tile(Topic::Peak, title, units::bytes(answers.peak.bytes), in_frame(answers.peak.frame), false))
        @let largest = leaks.iter().max_by_key(|leak| leak.growth_bytes).map(|leak| {
            format!("at least {} in {}", units::bytes(leak.growth_bytes), units::short_text(&leak.path))
        });
        @let stopped = summary.stopped_growth.as_ref().map(|_| "but see the growth that stopped".into());
        @let count = if summary.can_judge_leaks { number(leaks.len()) } else { "Unknown".into() };
        (tile(Topic::Leak, "Suspected leaks", count, largest.or(stopped).unwrap_or(summary.no_leaks().into()), !leaks.is_empty()))
        @if summary.can_judge_spikes {
            @let first = spikes.listed.first();
            @let topic = first.map_or(Topic::Churn, |spike| Topic::Spike(spike.frame, spike.measure));
            @let words = first.map_or(String::new(), |spike| format!("the sharpest is frame {}", spike.frame));
            (tile(topic, "Frames that spiked", number(spikes.listed.len() + spikes.left_out), words, false))
        }
        @let share: f64 = answers.remedies.iter().map(|advice| advice.share).sum();
        @let words = if share > 0.0 { format!("they save {} of the heap's calls", units::percent(share)) } else { String::new() };
        (tile(Topic::Churn, "Remedies", number(answers.remedies.len()), words, false))
    }
}

fn card(Section { title, topic, findings, .. }: &Section, data: &PageData) -> Markup {
    html! {
        section {
            h2 { @if let Some(topic) = *topic { a href=(address(topic, None, data)) { (title) } } @else { (title) } }
            @for finding in findings { (self::finding(finding, *topic, data)) }
        }
    }
}

fn finding(finding: &Finding, of_section: Option<Topic>, data: &PageData) -> Markup {
    let topic = finding.topic.or(of_section.filter(|_| finding.line.is_some()));
    let (own, callers) =
        finding.stack.split_at(finding.shared_calls.max(1).min(finding.stack.len()));
    let short = Vec::from_iter(own.iter().map(|call| names::short_call(call))).join(" ← ");

    html! {
        div.finding.detail[finding.is_detail] {
            @if let Some(topic) = topic {
                a href=(address(topic, finding.line, data)) { (finding.sentence) }
            } @else {
                (finding.sentence)
            }
            @if !own.is_empty() {
                details {
                    summary { code title=(own.join("\n")) { (short) } }
                    @if let Some((stacks, share)) = finding.among_stacks {
                        small { "This is from the largest of its " (stacks) " stacks, which has " (units::percent(share)) ":" }
                    }
                    @for call in callers { code title=(call) { (names::short_call(call)) } }
                }
            }
        }
    }
}

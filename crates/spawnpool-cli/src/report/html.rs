//! A report as one page, which needs no network. Only one with events has a script.

use std::cmp::Reverse;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::answers::Answers;
use super::charts;
use super::explorer::Explored;
use super::findings::{self, Section};
use super::summary::{OwnerLine, Summary};
use crate::profile::Profile;
use crate::units;

const MOST_HISTOGRAMS: usize = 24;
const MOST_OVER_LIMIT: usize = 10;
const MOST_OWNERS: usize = 2000;
const STYLES: [&str; 2] = [
    include_str!("../../page/vendor/uPlot.min.css"),
    include_str!("../../page/vendor/d3-flamegraph.css"),
];
const SCRIPTS: [&str; 5] = [
    include_str!("../../page/vendor/uPlot.iife.min.js"),
    include_str!("../../page/vendor/d3-selection.min.js"),
    include_str!("../../page/vendor/d3-flamegraph.min.js"),
    include_str!("../../page/sums.js"),
    include_str!("../../page/explorer.js"),
];

pub(super) fn page(
    title: &str,
    (summary, answers): (&Summary, &Answers),
    profile: &Profile,
    explored: &Explored,
) -> String {
    let mut padding: Vec<_> = summary.padding.iter().collect();
    padding.sort_by_key(|padding| Reverse(padding.requested_bytes));
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";
                title { "Memory of " (units::text(title)) }
                @for style in STYLES { style { (PreEscaped(style)) } }
                style { (PreEscaped(include_str!("../../page/page.css"))) }
            }
            body {
                h1 { "Memory of " (units::text(title)) }
                p { (summary.headline()) }
                @for line in super::preamble::sentences(summary, answers) { p.note { (line) } }
                (alarms(summary))
                @if let Some(resident) = &summary.resident {
                    h2 { (resident.title()) }
                    table #resident { @for row in resident.table() { tr { @for cell in row { td { (cell) } } } } }
                }
                @for part in &findings::resident(summary) { (section(part)) }
                (explorer())
                @for part in findings::sections(summary, answers).iter().chain(&findings::regressions(summary)) { (section(part)) }
                h2 { "Live bytes by budget" }
                (charts::timeline(profile))
                h2 { "Owners" }
                (tree(&summary.owners))
                @if let Some(part) = findings::siblings(summary) { (section(&part)) }
                @if !padding.is_empty() {
                    h2 { "Sizes against classes" }
                    p.note { "A bar is the most values of one size that were live at once. Each takes the next class, drawn as a line." }
                    @for padding in padding.iter().take(MOST_HISTOGRAMS) {
                        h3 { (padding.sentence()) }
                        (charts::histogram(padding))
                    }
                }
                script #data type="application/json" { (PreEscaped(as_script_text(explored))) }
                (PreEscaped(format!("<!--\n{}-->", include_str!("../../page/vendor/NOTICE"))))
                @for script in SCRIPTS { script { (PreEscaped(script)) } }
            }
        }
    }
    .into_string()
}

/// JSON has `<` only within strings, and without that nothing can end the element.
fn as_script_text(explored: &Explored) -> String {
    serde_json::to_string(explored).expect("it is plain data").replace('<', "\\u003c")
}

/// The script fills it in.
fn explorer() -> Markup {
    html! {
        h2 { "Timeline" }
        p.note { "Drag across a chart to choose a range, and double-click for the whole run." }
        div #bytes {}
        div #calls {}
        div.controls {
            strong #range {}
            label { "Show " select #measure {} }
            label { "from " select #direction { option value="callers" { "callers down" } option value="callees" { "the allocating call up" } } }
            input #search type="search" placeholder="Search functions, files and budgets" aria-label="Search";
        }
        p.note #total {}
        div #flame {}
        p.note #pointed { "Click a function to zoom in." }
        div.tables {
            div { h3 { "Functions" } table #functions {} }
            div { h3 { "Budgets" } table #budgets {} }
        }
        div.tables #relatives hidden {
            div { h3 #callers-title {} table #callers {} }
            div { h3 #callees-title {} table #callees {} }
        }
    }
}

fn section(Section { title, findings }: &Section) -> Markup {
    html! {
        h2 { (title) }
        @for finding in findings {
            div.finding.detail[finding.is_detail] {
                @if let Some((innermost, callers)) = finding.stack.split_first() {
                    details {
                        summary { (finding.sentence) code.call { (innermost) } }
                        @for call in callers { code.caller { (call) } }
                    }
                } @else {
                    (finding.sentence)
                    @if let Some(frame) = finding.frame { " " button data-frame=(frame) { "Show" } }
                }
            }
        }
    }
}

fn alarms(summary: &Summary) -> Markup {
    let warnings = summary.owners.iter().filter_map(|owner| Some((owner, owner.limit_warning()?)));
    html! {
        @for leak in &summary.leaks {
            section.alarm { strong { "Suspected leak: " } (leak.sentence()) }
        }
        @for (owner, warning) in warnings.take(MOST_OVER_LIMIT) {
            section.alarm { strong { (warning) ": " } (units::text(&owner.path)) }
        }
        @for regression in summary.regressions.iter().flatten() {
            section.alarm { strong { "Against the baseline: " } (regression.sentence()) }
        }
    }
}

fn tree(owners: &[OwnerLine]) -> Markup {
    let most = owners.iter().map(|owner| owner.peak_bytes).fold(1, u64::max) as f64;
    html! {
        table {
            tr { th { "owner" } @for title in OwnerLine::TITLES { th { (title) } } th { "share of the peak" } }
            @for owner in super::text::largest(owners, MOST_OWNERS) {
                tr {
                    td style={ "padding-left:" (owner.depth) "em" } title=(units::text(&owner.path)) { (owner.label()) }
                    @for cell in owner.cells() { td { (cell) } }
                    td { div.share style=(format!("width:{:.1}%", 100.0 * owner.peak_bytes as f64 / most)) {} }
                }
            }
        }
        @if owners.len() > MOST_OWNERS { p.note { (owners.len() - MOST_OWNERS) " smaller owners are in the JSON report." } }
    }
}

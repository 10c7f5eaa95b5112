//! A report as one page, which needs no network: a summary, an explorer of the run, and the owners.

mod clock;
mod data;
mod histogram;
mod names;
mod slices;
mod stacks;
mod summary;

use std::cmp::Reverse;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::answers::Answers;
use super::summary::{OwnerLine, Summary};
use super::{findings, text};
use crate::units;
pub(super) use data::PageData;

const MOST_HISTOGRAMS: usize = 24;
const MOST_OWNERS: usize = 2000;
const STYLES: [&str; 2] =
    [include_str!("../../../page/vendor/uPlot.min.css"), include_str!("../../../page/page.css")];
/// Each uses the names of those before it as it loads.
const SCRIPTS: [&str; 11] = [
    include_str!("../../../page/vendor/uPlot.iife.min.js"),
    include_str!("../../../page/vendor/d3-hierarchy.min.js"),
    include_str!("../../../page/format.js"),
    include_str!("../../../page/run.js"),
    include_str!("../../../page/sums.js"),
    include_str!("../../../page/address.js"),
    include_str!("../../../page/bands.js"),
    include_str!("../../../page/timeline.js"),
    include_str!("../../../page/flame.js"),
    include_str!("../../../page/tables.js"),
    include_str!("../../../page/page.js"),
];

pub(super) fn write(
    title: &str,
    (summary, answers): (&Summary, &Answers),
    data: &PageData,
) -> String {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";
                title { "Memory of " (units::text(title)) }
                @for style in STYLES { style { (PreEscaped(style)) } }
            }
            body {
                header {
                    h1 { "Memory of " (units::text(title)) }
                    p.note { (summary.headline()) }
                    nav { a #to-summary { "Summary" } a #to-explore { "Explore" } a #to-owners { "Owners" } }
                }
                main {
                    div #summary { (summary::of(summary, answers, data)) }
                    div #explore hidden { (explorer(summary, data)) }
                    div #owners hidden { (owners(summary)) }
                }
                div #tip role="tooltip" hidden {}
                script #data type="application/json" { (PreEscaped(as_script_text(data))) }
                (PreEscaped(format!("<!--\n{}-->", include_str!("../../../page/vendor/NOTICE"))))
                @for script in SCRIPTS { script { (PreEscaped(script)) } }
            }
        }
    }
    .into_string()
}

/// JSON has `<` only within strings, and without that nothing can end the element.
fn as_script_text(data: &PageData) -> String {
    serde_json::to_string(data).expect("it is plain data").replace('<', "\\u003c")
}

/// The script fills it in. A browser must not restore the controls, since the address says what they hold.
fn explorer(summary: &Summary, data: &PageData) -> Markup {
    let unit = if summary.frames > 0 { "frame" } else { "ms" };
    let keys = "Drag to choose a range, click for one frame, and use the wheel or two fingers to zoom. \
        Keys: arrows choose a frame, with Shift a range; + and - zoom; Page Up and Page Down pan; Home is the whole run.";
    html! {
        div.controls {
            label { "Timeline of "
                select #stack autocomplete="off" {
                    option value="total" { "live bytes" }
                    option value="function" { "live bytes by function" }
                    option value="budget" { "live bytes by budget" }
                    @if summary.resident.is_some() { option value="part" { "resident size by part" } }
                }
            }
            span {
                button #closer title="Zoom in" aria-label="Zoom in" { "+" } " "
                button #further title="Zoom out" aria-label="Zoom out" { "−" } " "
                button #earlier title="Pan to earlier" aria-label="Pan to earlier" { "←" } " "
                button #later title="Pan to later" aria-label="Pan to later" { "→" } " "
                button #fit { "Zoom to range" }
            }
            @for (id, word) in [("from", "From"), ("to", "to")] {
                span {
                    label { (word) " " (unit) " " input id=(id) type="number" min="0" autocomplete="off"; } " "
                    select id={ (id) "-mark" } aria-label={ (word) " a mark" } autocomplete="off" { option value="" { "or a mark" } }
                }
            }
            button #whole { "Whole run" }
        }
        div #timeline tabindex="0" role="application" aria-label={ "Timeline. " (keys) } title=(keys) { div #bytes {} div #calls {} }
        ul #legend {}
        div.controls {
            label { "Show " select #view autocomplete="off" {} }
            select #direction aria-label="Order of the flame graph" autocomplete="off" {
                option value="down" { "Callers on top" }
                option value="up" { "Allocating calls on top" }
            }
            label hidden[data.baseline.is_none()] { input #compare type="checkbox" autocomplete="off"; " Difference from the baseline" }
            input #search type="search" placeholder="Search functions, files and budgets" aria-label="Search" autocomplete="off";
        }
        p #sentence tabindex="-1" aria-live="polite" { strong #range {} ": " span #total {} }
        p #narrowing {}
        div.panes {
            div #flame role="group" aria-label="Flame graph. Arrows move, Enter zooms in, and Escape zooms out." {}
            div.listing { div #tables {} p.note #count {} div #rows {} }
        }
    }
}

fn owners(summary: &Summary) -> Markup {
    let mut padding: Vec<_> = summary.padding.iter().collect();
    padding.sort_by_key(|padding| Reverse(padding.requested_bytes));
    html! {
        h2 { "Budgets, pools and arenas, as the game counted them" }
        div.wide { (tree(&summary.owners)) }
        @if let Some(siblings) = findings::siblings(summary) {
            h2 { (siblings.title) }
            @for finding in siblings.findings { p.finding { (finding.sentence) } }
        }
        @if !padding.is_empty() {
            h2 { "Sizes against classes" }
            p.note { "A bar is the most values of one size that were live at once. Each takes the next class, drawn as a line." }
            @for padding in padding.iter().take(MOST_HISTOGRAMS) {
                h3 { (padding.sentence()) }
                (histogram::of(padding))
            }
        }
    }
}

fn tree(owners: &[OwnerLine]) -> Markup {
    /// The terminal has room only for shorter ones.
    const TITLES: [&str; OwnerLine::TITLES.len()] = [
        "live at the end",
        "reserved at the end",
        "peak",
        "limit",
        "calls",
        "blocks unfreed",
        "calls in a frame",
        "calls refused",
        "sent to the heap",
    ];
    let most = owners.iter().map(|owner| owner.peak_bytes).fold(1, u64::max) as f64;
    html! {
        table {
            tr { th { "owner" } @for title in TITLES { th { (title) } } th { "peak, beside the largest" } }
            @for owner in text::largest(owners, MOST_OWNERS) {
                tr {
                    td style={ "padding-left:" (owner.depth) ".4em" } title=(units::text(&owner.path)) { (owner.label()) }
                    @for cell in owner.cells() { td { (cell) } }
                    td { div.bar style=(format!("width:{:.1}%", 100.0 * owner.peak_bytes as f64 / most)) {} }
                }
            }
        }
        @if owners.len() > MOST_OWNERS { p.note { (owners.len() - MOST_OWNERS) " smaller owners are in the JSON report." } }
    }
}

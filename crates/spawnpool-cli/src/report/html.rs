//! A report as one page, which needs no network and runs no script.

use std::cmp::Reverse;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::charts;
use super::summary::{OwnerLine, Summary};
use crate::profile::{Profile, Site};
use crate::units;

const MOST_HISTOGRAMS: usize = 24;
const MOST_OVER_LIMIT: usize = 10;
const MOST_SITES: usize = 10;

pub(super) fn page(title: &str, summary: &Summary, profile: &Profile) -> String {
    let mut padding: Vec<_> = summary.padding.iter().collect();
    padding.sort_by_key(|padding| Reverse(padding.requested_bytes));
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "Memory of " (units::text(title)) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { "Memory of " (units::text(title)) }
                p { (summary.headline()) }
                (findings(summary))
                h2 { "Live bytes by budget" }
                (charts::timeline(profile))
                h2 { "Owners" }
                (tree(&summary.owners))
                @if !padding.is_empty() {
                    h2 { "Sizes against classes" }
                    p.note { "A bar is the most values of one size that were live at once. Each takes the next class, drawn as a line." }
                    @for padding in padding.iter().take(MOST_HISTOGRAMS) {
                        h3 { (padding.sentence()) }
                        (charts::histogram(padding))
                    }
                }
                (sites(&summary.sites))
            }
        }
    }
    .into_string()
}

fn findings(summary: &Summary) -> Markup {
    let warnings = summary.owners.iter().filter_map(|owner| Some((owner, owner.limit_warning()?)));
    html! {
        @if summary.leaks.is_empty() { p.fine { (summary.no_leaks()) } }
        @for leak in &summary.leaks {
            section.alarm {
                strong { "Suspected leak: " } (leak.sentence())
                @for site in &leak.sites { (stack(site)) }
            }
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
            @for owner in owners {
                tr {
                    td style={ "padding-left:" (owner.depth) "em" } title=(units::text(&owner.path)) { (owner.label()) }
                    @for cell in owner.cells() { td { (cell) } }
                    td { div.share style=(format!("width:{:.1}%", 100.0 * owner.peak_bytes as f64 / most)) {} }
                }
            }
        }
    }
}

fn sites(sites: &[Site]) -> Markup {
    html! {
        @if sites.is_empty() { h2 { "Sites" } p.note { "No call stacks were sampled." } }
        @for (title, sites) in Site::rankings(sites) {
            @if !sites.is_empty() { h2 { (title) } }
            @for site in sites.iter().take(MOST_SITES) { (stack(site)) }
        }
    }
}

fn stack(site: &Site) -> Markup {
    html! {
        details {
            summary { (site.sentence()) " " code { (site.stack.first().map_or(String::new(), |call| units::text(call))) } }
            @for call in site.stack.iter().skip(1) { code.caller { (units::text(call)) } }
        }
    }
}

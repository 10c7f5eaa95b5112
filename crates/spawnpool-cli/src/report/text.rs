//! A report for the terminal.

use std::cmp::Reverse;
use std::io::{self, Write};

use super::findings::{self, Section};
use super::summary::{OwnerLine, Summary};
use crate::profile::Site;
use crate::units;

const MOST_OWNERS: usize = 60;
const MOST_SITES: usize = 5;

pub(super) fn write(out: &mut impl Write, summary: &Summary) -> io::Result<()> {
    writeln!(out, "{}", summary.headline())?;
    summary
        .answers
        .iter()
        .flat_map(findings::preamble)
        .try_for_each(|line| writeln!(out, "{line}"))?;
    writeln!(out)?;
    write_owners(out, summary)?;
    if !summary.padding.is_empty() {
        writeln!(out, "\nPadding, with each size at its peak:")?;
        summary.padding.iter().try_for_each(|padding| writeln!(out, "  {}", padding.sentence()))?;
    }
    match &summary.answers {
        Some(answers) => findings::sections(summary, answers)
            .iter()
            .try_for_each(|section| write_section(out, section))?,
        None => write_sites_and_leaks(out, summary)?,
    }
    match findings::regressions(summary) {
        Some(section) => write_section(out, &section),
        None if summary.regressions.is_some() => {
            writeln!(out, "\nNothing grew against the baseline.")
        }
        None => Ok(()),
    }
}

fn write_section(out: &mut impl Write, Section { title, findings }: &Section) -> io::Result<()> {
    writeln!(out, "\n{title}:")?;
    for finding in findings {
        let indent = if finding.is_detail { "    " } else { "  " };
        writeln!(out, "{indent}{}", finding.sentence)?;
        for call in finding.stack.iter().take(finding.telling_calls) {
            writeln!(out, "{indent}    {}", shortened(call))?;
        }
    }
    Ok(())
}

/// A C++ function's name can fill a screen. The end has the file and the line.
fn shortened(call: &str) -> String {
    const KEPT_BYTES: usize = 100;
    match call.len() > 2 * KEPT_BYTES + 10 {
        true => {
            let (start, end) = (
                call.floor_char_boundary(KEPT_BYTES),
                call.ceil_char_boundary(call.len() - KEPT_BYTES),
            );
            format!("{} ... {}", &call[..start], &call[end..])
        }
        false => call.into(),
    }
}

/// For a profile of version 1.
fn write_sites_and_leaks(out: &mut impl Write, summary: &Summary) -> io::Result<()> {
    for (title, sites) in Site::rankings(&summary.sites) {
        if !sites.is_empty() {
            writeln!(out, "\n{title}:")?;
            sites.iter().take(MOST_SITES).try_for_each(|site| write_site(out, site, "  ", 3))?;
        }
    }
    writeln!(out, "\nSuspected leaks:")?;
    for leak in &summary.leaks {
        writeln!(out, "  {}", leak.sentence())?;
        leak.sites.iter().try_for_each(|site| write_site(out, site, "    ", usize::MAX))?;
    }
    if summary.leaks.is_empty() {
        writeln!(out, "  {}", summary.no_leaks())?;
    } else if summary.sites.is_empty() {
        writeln!(out, "  To see the lines, record with the `sites` feature.")?;
    }
    Ok(())
}

/// Those with the highest peaks, in the order of the tree.
pub(crate) fn largest(owners: &[OwnerLine], most: usize) -> Vec<&OwnerLine> {
    // No owner may rank above its parent, or it would be shown without it.
    let mut above = Vec::new();
    let rank = |(at, owner): (usize, &OwnerLine)| {
        above.truncate(owner.depth);
        above.push(owner.peak_bytes.min(above.last().copied().unwrap_or(u64::MAX)));
        (Reverse(above[above.len() - 1]), at)
    };
    let mut ranks: Vec<_> = owners.iter().enumerate().map(rank).collect();
    ranks.sort();
    ranks.truncate(most);
    ranks.sort_by_key(|&(_, at)| at);
    ranks.into_iter().map(|(_, at)| &owners[at]).collect()
}

pub(crate) fn write_owners(out: &mut impl Write, summary: &Summary) -> io::Result<()> {
    let line = |owner: &OwnerLine| ("  ".repeat(owner.depth) + &owner.label(), owner.cells());
    let mut rows = vec![("owner".to_string(), OwnerLine::TITLES.map(String::from))];
    rows.extend(largest(&summary.owners, MOST_OWNERS).into_iter().map(line));
    let label_width = rows.iter().map(|(label, _)| label.chars().count()).fold(0, usize::max);
    let widths: [usize; 9] = std::array::from_fn(|column| {
        rows.iter().map(|(_, cells)| cells[column].len()).fold(0, usize::max)
    });
    for (label, cells) in &rows {
        write!(out, "{label:label_width$}")?;
        cells.iter().zip(widths).try_for_each(|(cell, width)| write!(out, "  {cell:>width$}"))?;
        writeln!(out)?;
    }
    match summary.owners.len().saturating_sub(MOST_OWNERS) {
        0 => Ok(()),
        more => writeln!(out, "({more} smaller owners are in `report --json`)"),
    }
}

fn write_site(out: &mut impl Write, site: &Site, indent: &str, calls: usize) -> io::Result<()> {
    writeln!(out, "{indent}{}", site.sentence())?;
    site.stack
        .iter()
        .take(calls)
        .try_for_each(|call| writeln!(out, "{indent}    {}", units::text(call)))
}

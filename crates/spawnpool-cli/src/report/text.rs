//! A report for the terminal.

use std::cmp::Reverse;
use std::io::{self, Write};

use super::summary::{OwnerLine, Summary};
use crate::profile::Site;
use crate::units;

const MOST_OWNERS: usize = 60;
const MOST_SITES: usize = 5;

pub(super) fn write(out: &mut impl Write, summary: &Summary) -> io::Result<()> {
    writeln!(out, "{}\n", summary.headline())?;
    write_owners(out, summary)?;
    if !summary.padding.is_empty() {
        writeln!(out, "\nPadding, with each size at its peak:")?;
        summary.padding.iter().try_for_each(|padding| writeln!(out, "  {}", padding.sentence()))?;
    }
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
        writeln!(
            out,
            "  To see the lines, record with the `sites` feature and SPAWNPOOL_SAMPLE=4096."
        )?;
    }
    match summary.regressions.as_deref() {
        None => Ok(()),
        Some([]) => writeln!(out, "\nNothing grew against the baseline."),
        Some(regressions) => {
            writeln!(out, "\nAgainst the baseline:")?;
            regressions
                .iter()
                .try_for_each(|regression| writeln!(out, "  {}", regression.sentence()))
        }
    }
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

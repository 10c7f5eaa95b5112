//! A report for the terminal.

use std::cmp::Reverse;
use std::io::{self, Write};

use super::answers::Answers;
use super::findings::{self, Section};
use super::summary::{OwnerLine, Summary};
use crate::units;

const MOST_OWNERS: usize = 60;

pub(super) fn write(out: &mut impl Write, summary: &Summary, answers: &Answers) -> io::Result<()> {
    writeln!(out, "{}", summary.headline())?;
    super::preamble::sentences(summary, answers)
        .iter()
        .try_for_each(|line| writeln!(out, "{line}"))?;
    if let Some(resident) = &summary.resident {
        writeln!(out, "\n{}:", resident.title())?;
        let rows =
            resident.table().into_iter().map(|[title, cells @ ..]| (format!("  {title}"), cells));
        write_table(out, &Vec::from_iter(rows))?;
    }
    findings::resident(summary).iter().try_for_each(|section| write_section(out, section))?;
    writeln!(out)?;
    write_owners(out, summary)?;
    findings::siblings(summary).iter().try_for_each(|section| write_section(out, section))?;
    if !summary.padding.is_empty() {
        writeln!(out, "\nPadding, with each size at its peak:")?;
        summary.padding.iter().try_for_each(|padding| writeln!(out, "  {}", padding.sentence()))?;
    }
    findings::sections(summary, answers)
        .iter()
        .try_for_each(|section| write_section(out, section))?;
    match findings::regressions(summary) {
        Some(section) => write_section(out, &section),
        None if summary.regressions.is_some() => {
            let known = if summary.leaks.is_empty() {
                ""
            } else {
                " It had the suspects too, or they are not compared."
            };
            writeln!(out, "\nNothing is worse than in the baseline.{known}")
        }
        None => Ok(()),
    }
}

fn write_section(
    out: &mut impl Write,
    Section { title, findings, .. }: &Section,
) -> io::Result<()> {
    writeln!(out, "\n{title}:")?;
    for finding in findings {
        let indent = if finding.is_detail { "    " } else { "  " };
        write!(out, "{indent}{}", finding.sentence)?;
        if let Some((stacks, share)) = finding.among_stacks {
            write!(out, "; the largest of its {stacks} stacks has {}", units::percent(share))?;
        }
        writeln!(out)?;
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
    write_table(out, &rows)?;
    match summary.owners.len().saturating_sub(MOST_OWNERS) {
        0 => Ok(()),
        more => writeln!(out, "({more} smaller owners are in `report --json`)"),
    }
}

fn write_table<const N: usize>(
    out: &mut impl Write,
    rows: &[(String, [String; N])],
) -> io::Result<()> {
    let label_width = rows.iter().map(|(label, _)| label.chars().count()).fold(0, usize::max);
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|(_, cells)| cells[column].len()).fold(0, usize::max)
    });
    for (label, cells) in rows {
        write!(out, "{label:label_width$}")?;
        cells.iter().zip(widths).try_for_each(|(cell, width)| write!(out, "  {cell:>width$}"))?;
        writeln!(out)?;
    }
    Ok(())
}

//! A report as a table of bounded size.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::cmp::Reverse;
use core::fmt;

use super::{Report, ReportEntry, Sibling};
use crate::stats::OwnerKind;

const MAX_SIBLINGS: usize = 12;
/// Once a table has this many lines, deeper levels appear only in their parents' sums.
const MAX_LINES: usize = 120;
const MAX_DEPTH: usize = 16;
const MAX_NAME_CHARS: usize = 48;

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let titles = ["owner", "live", "reserved", "peak", "limit", "allocs", "frees", "refused"];
        let mut rows = alloc::vec![titles.map(String::from)];
        let lines = choose_lines(&self.entries);
        let notes = Vec::from_iter(lines.iter().map(|line| siblings(&line.entry)));
        rows.extend(lines.into_iter().map(|TableLine { label, entry, .. }| {
            let stats = entry.stats;
            let [live, reserved, peak] =
                [stats.live_bytes, stats.reserved_bytes, stats.peak_bytes].map(bytes);
            let [allocs, frees, refused] =
                [stats.allocs, stats.frees, stats.refused].map(|count| format!("{count}"));
            [
                label,
                live,
                reserved,
                peak,
                entry.limit.map_or("-".into(), bytes),
                allocs,
                frees,
                refused,
            ]
        }));
        let widths: [usize; 8] = core::array::from_fn(|column| {
            rows.iter().map(|row| row[column].chars().count()).fold(0, usize::max)
        });
        for (row, note) in rows.iter().zip([&String::new()].into_iter().chain(&notes)) {
            write!(f, "{:1$}", row[0], widths[0])?;
            row.iter()
                .zip(widths)
                .skip(1)
                .try_for_each(|(cell, width)| write!(f, " {cell:>width$}"))?;
            writeln!(f, "{note}")?;
        }
        Ok(())
    }
}

struct TableLine {
    /// Sorts it into the order of the tree.
    position: (usize, Reverse<usize>),
    label: String,
    entry: ReportEntry,
}

/// Goes level by level, so that the top of the tree is always there.
fn choose_lines(entries: &[ReportEntry]) -> Vec<TableLine> {
    let mut lines = Vec::new();
    let mut families = alloc::collections::VecDeque::from([(0..entries.len(), 0)]);
    while let Some((span, depth)) = families.pop_front()
        && lines.len() < MAX_LINES
        && depth < MAX_DEPTH
    {
        let mut siblings: Vec<usize> =
            span.clone().filter(|&at| entries[at].depth == depth).collect();
        siblings.sort_by_key(|&at| Reverse(entries[at].stats.reserved_bytes));
        let rest = match siblings.len() {
            ..=MAX_SIBLINGS => Vec::new(),
            _ => siblings.split_off(MAX_SIBLINGS - 1),
        };
        for at in siblings {
            let entry = entries[at].clone();
            let below = entries[at + 1..].iter().take_while(|other| other.depth > depth).count();
            families.push_back((at + 1..at + 1 + below, depth + 1));
            lines.push(TableLine {
                position: (at, Reverse(usize::MAX)),
                label: label(&entry),
                entry,
            });
        }
        if let Some((&first, others)) = rest.split_first() {
            let mut entry = entries[first].clone();
            for other in others.iter().map(|&at| &entries[at]) {
                entry.absorb(other);
            }
            // They have different names, so a position would not say which is the largest.
            (entry.largest, entry.at_limit) = Default::default();
            let label = format!("{}({} more)", "  ".repeat(depth), entry.count);
            lines.push(TableLine { position: (span.end - 1, Reverse(depth)), label, entry });
        }
    }
    lines.sort_by_key(|line| line.position);
    lines
}

/// What follows the columns of an entry that stands for several owners.
fn siblings(entry: &ReportEntry) -> String {
    if entry.count < 2 || entry.largest.peak_bytes == 0 {
        return String::new();
    }
    let describe = |Sibling { index, user_data, peak_bytes }| match user_data {
        0 => format!("{} (index {index})", bytes(peak_bytes)),
        _ => format!("{} (user data {user_data})", bytes(peak_bytes)),
    };
    let at_limit =
        entry.at_limit.map_or(String::new(), |it| format!(", at its limit {}", describe(it)));
    let mean = bytes(entry.stats.peak_bytes / entry.count);
    format!("  peaks: mean {mean}, largest {}{at_limit}", describe(entry.largest))
}

fn label(entry: &ReportEntry) -> String {
    let mut label = "  ".repeat(entry.depth);
    for character in entry.name.chars().take(MAX_NAME_CHARS) {
        match character {
            '"' | '\'' | '\\' => label.push(character),
            // Control and direction characters would otherwise act on the terminal.
            _ => label.extend(character.escape_debug()),
        }
    }
    if entry.name.chars().nth(MAX_NAME_CHARS).is_some() {
        label += "...";
    }
    label += match entry.kind {
        OwnerKind::Budget => "",
        OwnerKind::Pool => " [pool]",
        OwnerKind::ObjectPool => " [objects]",
        OwnerKind::Arena => " [arena]",
    };
    if entry.count > 1 {
        label += &format!(" x{}", entry.count);
    }
    if entry.count_over_limit > 0 {
        label += " OVER LIMIT";
        if entry.count > 1 {
            label += &format!(" ({} of {})", entry.count_over_limit, entry.count);
        }
    }
    label
}

pub(crate) fn bytes(count: usize) -> String {
    let units = [("GiB", 30), ("MiB", 20), ("KiB", 10)];
    match units.into_iter().find(|&(_, shift)| count >> shift > 0) {
        Some((unit, shift)) => format!("{:.1} {unit}", count as f64 / f64::from(1u32 << shift)),
        None => format!("{count} B"),
    }
}

#[cfg(test)]
mod tests {
    use alloc::string::ToString;

    use super::*;
    use crate::stats::Stats;

    fn entry(depth: usize, name: &str, reserved_bytes: usize) -> ReportEntry {
        let stats = Stats { reserved_bytes, ..Stats::default() };
        let (name, kind, members) = (name.into(), OwnerKind::Budget, Vec::new());
        ReportEntry {
            name,
            kind,
            depth,
            count: 1,
            limit: None,
            stats,
            largest: Default::default(),
            at_limit: None,
            count_over_limit: 0,
            count_ever_over: 0,
            members,
            demand: None,
        }
    }

    fn labels(entries: impl IntoIterator<Item = ReportEntry>) -> Vec<String> {
        choose_lines(&Vec::from_iter(entries)).into_iter().map(|line| line.label).collect()
    }

    #[test]
    fn columns_line_up_and_a_label_has_the_kind_the_count_and_a_warning() {
        let top =
            ReportEntry { limit: Some(1023), count_over_limit: 1, ..entry(0, "it's", 3 << 19) };
        let arenas = ReportEntry { kind: OwnerKind::Arena, count: 2, ..entry(1, "a", 1024) };
        assert_eq!(
            Report { entries: [top, arenas].into() }.to_string(),
            "owner           live reserved peak  limit allocs frees refused\n\
             it's OVER LIMIT  0 B  1.5 MiB  0 B 1023 B      0     0       0\n  \
             a [arena] x2   0 B  1.0 KiB  0 B      -      0     0       0\n"
        );
    }

    #[test]
    fn a_merged_line_says_how_many_are_over_their_limit() {
        let actors = ReportEntry { count: 3, count_over_limit: 2, ..entry(0, "actor", 0) };
        assert_eq!(labels([actors]), ["actor x3 OVER LIMIT (2 of 3)"]);
    }

    #[test]
    fn the_smallest_of_many_siblings_fold_into_a_last_line_of_their_family() {
        let family = |depth, count| (0..count).map(move |at| entry(depth, &at.to_string(), at));
        assert_eq!(labels(family(0, 12)).len(), 12);
        let nested = labels(family(0, 13).chain(family(1, 14)));
        assert_eq!(nested[..1], ["2"]);
        assert_eq!(nested[21..], ["  13", "  (3 more)", "(2 more)"]);
        let followed =
            labels([entry(0, "a", 0)].into_iter().chain(family(1, 13)).chain([entry(0, "b", 0)]));
        assert_eq!(followed[11..], ["  12", "  (2 more)", "b"]);
    }

    #[test]
    fn a_table_is_bounded_in_depth_lines_and_width() {
        assert_eq!(labels((0..20).map(|depth| entry(depth, "", 0))).len(), MAX_DEPTH);
        let wide = (0..12 * 12).map(|at| entry(usize::from(at % 12 > 0), "", 0));
        assert_eq!(labels(wide).len(), 12 + 10 * 11);
        assert!(labels([entry(0, &"n".repeat(49), 0)])[0].ends_with(&("n".repeat(48) + "...")));
    }
}

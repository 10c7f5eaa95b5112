//! The HUD's tables.

use ratatui::layout::Constraint;
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Block, Paragraph, Row, Table};
use spawnpool::{OwnerKind, ReportEntry};
use spawnpool_sandbox::ClassUse;

use super::growth::OwnerGrowth;
use crate::units::{bytes, count};

const BAR_WIDTH: usize = 12;

pub(super) fn classes(classes: &[ClassUse]) -> Paragraph<'static> {
    let bar = |&ClassUse { is_run, chunk_size, live, capacity, .. }: &ClassUse| {
        let filled = (live * BAR_WIDTH).div_ceil(capacity.max(1)).min(BAR_WIDTH);
        Line::from(vec![
            format!("{chunk_size:>4} B {}", if is_run { "run " } else { "" }).into(),
            "█".repeat(filled).green(),
            "·".repeat(BAR_WIDTH - filled).dark_gray(),
            format!(" {}/{}", count(live as u64), count(capacity as u64)).into(),
        ])
    };
    let lines = match classes {
        [] => vec![Line::from(" No pool has memory for tasks.")],
        _ => classes.iter().map(bar).collect(),
    };
    Paragraph::new(lines).block(Block::bordered().title(" task chunks: used/capacity "))
}

/// Each entry comes with its position in the report.
pub(super) fn budgets(entries: &[(usize, &ReportEntry)], growth: &OwnerGrowth) -> Table<'static> {
    let row = |name: String, numbers: [String; 6]| {
        Row::new(
            [Line::from(name)]
                .into_iter()
                .chain(numbers.map(|number| Line::from(number).right_aligned())),
        )
    };
    let rows = entries.iter().map(|&(position, entry)| {
        let stats = &entry.stats;
        let times = if entry.count > 1 {
            format!(" x{}", count(entry.count as u64))
        } else {
            String::new()
        };
        let numbers = [
            bytes(stats.reserved_bytes as u64),
            entry.limit.map_or("-".into(), |limit| bytes(limit as u64)),
            count(stats.allocs),
            count(stats.frees),
            count(stats.allocs - stats.frees),
            count(stats.refused),
        ];
        let style = match entry.kind {
            _ if growth.is_growing(position) => Style::new().red().bold(),
            OwnerKind::Budget => Style::new(),
            _ => Style::new().cyan(),
        };
        row(format!("{}{}{times}", "  ".repeat(entry.depth), entry.name.escape_debug()), numbers)
            .style(style)
    });
    let widths =
        [Constraint::Max(28)].into_iter().chain([9, 9, 9, 7, 7, 7].map(Constraint::Length));
    let titles =
        ["reserved", "limit", "allocated", "freed", "unfreed", "refused"].map(String::from);
    Table::new(rows, widths)
        .header(row("owner".into(), titles).bold())
        .block(Block::bordered().title(" budgets and pools "))
}

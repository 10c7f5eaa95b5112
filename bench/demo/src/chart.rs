//! The time of a frame on each kind of memory, as SVG.

const NAMES_WIDTH: usize = 150;
const PANEL_WIDTH: usize = 230;
const LONGEST_BAR: f64 = 160.0;
const ROW_HEIGHT: usize = 24;
const TOP: usize = 54;

/// Each panel has a title, and the milliseconds for each of `names`. The first is ours.
pub(crate) fn bars(names: &[&str], panels: &[(&str, Vec<f64>)]) -> String {
    let (width, height) =
        (NAMES_WIDTH + PANEL_WIDTH * panels.len(), TOP + ROW_HEIGHT * names.len() + 6);
    let text = |x: f64, y: usize, style: &str, words: &str| {
        format!("<text x=\"{x:.0}\" y=\"{y}\"{style}>{words}</text>\n")
    };
    let bold = |is_bold: bool| if is_bold { r#" font-weight="bold""# } else { "" };
    let mut shapes = text(8.0, 18, "", "The time of one frame of the demo. Shorter is better.");
    for (row, name) in names.iter().enumerate() {
        shapes += &text(8.0, TOP + ROW_HEIGHT * row + 14, bold(row == 0), name);
    }
    for (column, (title, times)) in panels.iter().enumerate() {
        let left = (NAMES_WIDTH + PANEL_WIDTH * column) as f64;
        let longest = times.iter().copied().fold(0.0, f64::max);
        shapes += &text(left, TOP - 8, bold(true), title);
        for (row, time) in times.iter().enumerate() {
            let (top, length) = (TOP + ROW_HEIGHT * row, LONGEST_BAR * time / longest);
            let colour = if row == 0 { "crimson" } else { "#9aa3ad" };
            let decimals = if longest < 10.0 { 2 } else { 1 };
            shapes += &format!(
                r#"<rect x="{left}" y="{top}" width="{length:.0}" height="19" fill="{colour}"/>"#
            );
            shapes += &text(
                left + length + 5.0,
                top + 14,
                bold(row == 0),
                &format!("{time:.decimals$} ms"),
            );
        }
    }
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>
{shapes}</svg>
"#
    )
}

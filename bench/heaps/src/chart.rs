//! Speed against memory, as SVG.

use std::fmt::Write;

use crate::results::{ALLOCATORS, Results};

const PANEL: f64 = 420.0;
const LEFT: f64 = 60.0;
const WIDTH: f64 = 330.0;
const BOTTOM: f64 = 290.0;
const HEIGHT: f64 = 250.0;
const COLOURS: [&str; ALLOCATORS.len()] =
    ["crimson", "#0072b2", "#009e73", "#e69f00", "#56b4e9", "black", "#999999"];

/// One panel for each titled group of workloads.
pub(crate) fn chart(groups: &[(&str, &Results)]) -> Result<String, std::fmt::Error> {
    let mut svg = String::new();
    let width = PANEL * groups.len() as f64;
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="365" font-family="sans-serif" font-size="12">"#
    )?;
    writeln!(svg, r#"<rect width="100%" height="100%" fill="white"/>"#)?;
    for (at, (title, results)) in groups.iter().enumerate() {
        writeln!(svg, r#"<g transform="translate({})">"#, PANEL * at as f64)?;
        panel(&mut svg, title, results)?;
        writeln!(svg, "</g>")?;
    }
    for (at, (name, colour)) in ALLOCATORS.iter().zip(COLOURS).enumerate() {
        let x = LEFT + 110.0 * at as f64;
        writeln!(
            svg,
            r#"<circle cx="{x}" cy="350" r="5" fill="{colour}"/><text x="{x}" y="354" dx="9">{name}</text>"#
        )?;
    }
    Ok(svg + "</svg>\n")
}

fn panel(svg: &mut String, title: &str, results: &Results) -> std::fmt::Result {
    let point = |who| (results.memory_ratio(who), results.speed(who));
    let points: Vec<(f64, f64)> = (0..ALLOCATORS.len()).map(point).collect();
    let axis = |values: &mut dyn Iterator<Item = f64>| {
        let (least, most) =
            values.fold((1.0, 1.0), |(least, most), value| (value.min(least), value.max(most)));
        let step = ((most - least) / 0.3).ceil().max(1.0) * 0.1;
        (((least - 0.02) / step).floor() * step, step)
    };
    let (x_start, x_step) = axis(&mut points.iter().map(|point| point.0));
    let (y_start, y_step) = axis(&mut points.iter().map(|point| point.1));

    let middle = LEFT + WIDTH / 2.0;
    writeln!(
        svg,
        r#"<text x="{middle}" y="22" text-anchor="middle" font-weight="bold">{title}</text>"#
    )?;
    writeln!(
        svg,
        r#"<text x="{middle}" y="328" text-anchor="middle">peak memory, glibc = 1 (left is better)</text>"#
    )?;
    writeln!(
        svg,
        r#"<text transform="translate(18 165) rotate(-90)" text-anchor="middle">speed, glibc = 1 (up is better)</text>"#
    )?;
    for tick in (0..=5).map(f64::from) {
        let (x, y) = (LEFT + WIDTH * tick / 5.0, BOTTOM - HEIGHT * tick / 5.0);
        writeln!(
            svg,
            r#"<path d="M{x} {BOTTOM}v-{HEIGHT}M{LEFT} {y}h{WIDTH}" stroke="gainsboro"/>"#
        )?;
        writeln!(
            svg,
            r#"<text x="{x}" y="307" text-anchor="middle">{:.1}</text>"#,
            x_start + x_step * tick
        )?;
        writeln!(
            svg,
            r#"<text x="52" y="{y}" dy="4" text-anchor="end">{:.1}</text>"#,
            y_start + y_step * tick
        )?;
    }
    for (who, (memory, speed)) in points.into_iter().enumerate() {
        let (x, y) = (
            LEFT + WIDTH * (memory - x_start) / x_step / 5.0,
            BOTTOM - HEIGHT * (speed - y_start) / y_step / 5.0,
        );
        writeln!(svg, r#"<circle cx="{x:.0}" cy="{y:.0}" r="5" fill="{}"/>"#, COLOURS[who])?;
    }
    Ok(())
}

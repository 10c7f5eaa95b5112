//! Scenario files.

use std::path::Path;

use super::lines::{FileError, Lines, quote};
use crate::data::map::{Cell, Map};

/// One row of a scenario.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Route {
    /// Where the path starts.
    pub start: Cell,
    /// Where it ends.
    pub goal: Cell,
    /// The shortest length, according to the file.
    pub published_length: f64,
}

/// Reads a scenario for `map`: `version 1`, then rows of bucket, map name, width, height, start x,
/// start y, goal x, goal y and length.
///
/// The name and size in a row are not compared with the map, but each coordinate must be on it.
pub fn read_scenario(path: &Path, map: &Map) -> Result<Vec<Route>, FileError> {
    let mut lines = Lines::open(path)?;
    let first =
        lines.next()?.ok_or_else(|| lines.error("the file is empty; expected \"version 1\""))?;
    match first.to_lowercase().split_whitespace().collect::<Vec<_>>()[..] {
        ["version", number] if number.parse() == Ok(1.0) => {}
        _ => {
            return Err(
                lines.error(format_args!("expected \"version 1\", found {}", quote(&first)))
            );
        }
    }
    let mut routes = Vec::new();
    while let Some(line) = lines.next()? {
        routes.push(read_row(&lines, &line, map)?);
    }
    Ok(routes)
}

fn read_row(lines: &Lines, line: &str, map: &Map) -> Result<Route, FileError> {
    let words: Vec<&str> = line.split_whitespace().collect();
    // A name may have spaces in it, so the numbers are counted from the end.
    let [bucket, ref name @ .., width, height, start_x, start_y, goal_x, goal_y, length] =
        words[..]
    else {
        return Err(lines.error(format_args!("expected 9 fields, found {}", words.len())));
    };
    // A name that ends in a number could equally be a row with a field too many.
    if name.is_empty() || (name.len() > 1 && name[name.len() - 1].parse::<f64>().is_ok()) {
        return Err(lines.error(format_args!("expected 9 fields, found {}", words.len())));
    }
    for (what, word) in [("a bucket number", bucket), ("a width", width), ("a height", height)] {
        lines.number::<u64>(what, word)?;
    }
    let cell = |what: &str, x: &str, y: &str| {
        let (x, y): (i64, i64) =
            (lines.number("a coordinate", x)?, lines.number("a coordinate", y)?);
        let (width, height) = (map.width(), map.height());
        if (0..width.into()).contains(&x) && (0..height.into()).contains(&y) {
            Ok(Cell { x: x as u16, y: y as u16 })
        } else {
            Err(lines
                .error(format_args!("the {what} ({x}, {y}) is off the {width} x {height} map")))
        }
    };
    Ok(Route {
        start: cell("start", start_x, start_y)?,
        goal: cell("goal", goal_x, goal_y)?,
        published_length: lines.number("a length", length)?,
    })
}

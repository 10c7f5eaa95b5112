//! Map files.

use std::path::Path;

use super::lines::{FileError, Lines, quote};
use crate::data::map::{Map, Terrain};

const MAX_SIDE: u64 = 32_768;
const MAX_CELLS: u64 = 1 << 26;

/// Reads a map: `type octile`, `height H`, `width W` and `map`, then H rows of W cells.
///
/// `.`, `G` and `S` are land, `W` is water, and `@`, `O` and `T` are walls. A side is at most
/// 32,768 cells, and a map at most 2^26.
pub fn read_map(path: &Path) -> Result<Map, FileError> {
    let mut lines = Lines::open(path)?;
    let (width, height) = read_header(&mut lines)?;
    // It grows with the rows that are there, not with what the header claims.
    let mut terrain = Vec::new();
    for row in 0..height {
        let ends_early = |lines: &Lines| {
            lines.error(format_args!("the map ends after {row} of its {height} rows"))
        };
        let line = lines.next()?.ok_or_else(|| ends_early(&lines))?;
        let before = terrain.len();
        for (x, symbol) in line.chars().filter(|symbol| !symbol.is_whitespace()).enumerate() {
            terrain.push(match symbol.to_ascii_uppercase() {
                '.' | 'G' | 'S' => Terrain::Land,
                'W' => Terrain::Water,
                '@' | 'O' | 'T' => Terrain::Wall,
                _ => {
                    return Err(
                        lines.error(format_args!("{symbol:?} at x = {x} is none of . G S W @ O T"))
                    );
                }
            });
        }
        let found = terrain.len() - before;
        if found != usize::from(width) {
            return Err(
                lines.error(format_args!("the row has {found} cells, but the width is {width}"))
            );
        }
    }
    match lines.next()? {
        Some(_) => {
            Err(lines.error(format_args!("there are more rows than the height of {height}")))
        }
        None => Ok(Map::new(width, height, terrain)),
    }
}

fn read_header(lines: &mut Lines) -> Result<(u16, u16), FileError> {
    let (mut width, mut height) = (None, None);
    loop {
        let line =
            lines.next()?.ok_or_else(|| lines.error("the file ends before the line \"map\""))?;
        let lowercase = line.to_lowercase();
        let (side, name, word) = match lowercase.split_whitespace().collect::<Vec<_>>()[..] {
            ["type", "octile"] => continue,
            ["map"] => break,
            ["width", word] => (&mut width, "width", word),
            ["height", word] => (&mut height, "height", word),
            _ => {
                let expected = r#"expected "type octile", "height H", "width W" or "map""#;
                return Err(lines.error(format_args!("{expected}, found {}", quote(&line))));
            }
        };
        let cells: u64 = lines.number("a number of cells", word)?;
        if !(1..=MAX_SIDE).contains(&cells) {
            return Err(
                lines.error(format_args!("the {name} must be from 1 to {MAX_SIDE}, found {cells}"))
            );
        } else if side.replace(cells).is_some() {
            return Err(lines.error(format_args!("the {name} is given twice")));
        }
    }
    match width.zip(height) {
        None => Err(lines.error("the width and the height must come before \"map\"")),
        Some((width, height)) if width * height > MAX_CELLS => {
            Err(lines.error(format_args!("{width} x {height} is more than {MAX_CELLS} cells")))
        }
        Some((width, height)) => Ok((width as u16, height as u16)),
    }
}

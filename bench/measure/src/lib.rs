//! What the benchmarks share: comparing in adjacent pairs, intervals and seeded numbers.

#[cfg(unix)]
mod child;
mod comparison;
mod ratio;

#[cfg(unix)]
pub use child::{
    Finished, cargo_build, cargo_build_in, is_without_huge_pages, repository, run_child,
};
pub use comparison::{Comparison, Limits, OURS};
pub use ratio::Ratio;

/// Prints the head of a Markdown table.
pub fn print_header(title: &str, columns: &[&str]) {
    println!("\n| {title} | {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len() + 1));
}

/// Prints a row of a Markdown table.
pub fn print_row(title: &str, cells: impl IntoIterator<Item: ToString>) {
    let cells = Vec::from_iter(cells.into_iter().map(|cell| cell.to_string()));
    println!("| {title} | {} |", cells.join(" | "));
}

/// The middle value, or the upper of the middle two.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// A 64-bit LCG: one multiply for each draw, of which only the high bits are used.
pub struct Rng(u64);

impl Rng {
    /// The same seed gives the same draws.
    pub fn new(seed: u64) -> Self {
        Self(seed ^ 0x9E37_79B9_7F4A_7C15)
    }

    /// A number from 0 to `n - 1`, for `n` up to 2^32.
    #[inline]
    pub fn below(&mut self, n: usize) -> usize {
        self.0 = self.0.wrapping_mul(0x5851_F42D_4C95_7F2D).wrapping_add(1);
        (((self.0 >> 32) * n as u64) >> 32) as usize
    }
}

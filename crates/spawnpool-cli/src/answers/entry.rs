//! A line as an answer names it.

use std::collections::HashMap;
use std::ops::AddAssign;

use serde::Serialize;

use super::Analysis;
use crate::profile::Kind;

/// A line, by the one of its stacks that counts most.
#[derive(Clone, Serialize)]
pub(crate) struct Entry {
    /// The innermost call first.
    pub(crate) stack: Vec<String>,
    /// How many of those calls all of the line's stacks share.
    pub(crate) shared_calls: usize,
    /// How many different stacks and owners it stands for.
    pub(crate) stacks: usize,
    /// The part of the line that this stack has.
    pub(crate) stack_share: f64,
    pub(crate) budget: String,
    /// Another owner has some of the line too.
    #[serde(skip)]
    pub(crate) has_other_owners: bool,
    pub(crate) source: Kind,
    pub(crate) module: String,
    /// Its number in the analysis.
    #[serde(skip)]
    pub(crate) line: u32,
}

/// The sum over the sites of one line.
pub(crate) struct LineSum<T> {
    pub(crate) line: u32,
    pub(crate) sum: T,
    /// The site that counts most, and how much.
    pub(crate) best: (u32, f64),
    pub(crate) sites: usize,
    /// How much they all count.
    all: f64,
    has_other_owners: bool,
}

impl Analysis<'_> {
    /// Adds up what these sites have, by line, and ranks the lines by `rank`, the highest first.
    pub(crate) fn by_line<T: Default + Copy + AddAssign>(
        &self,
        sites: impl Iterator<Item = (u32, T)>,
        rank: impl Fn(&T) -> f64,
    ) -> Vec<LineSum<T>> {
        let mut lines = HashMap::new();
        for (site, value) in sites {
            let line = self.sites.all[site as usize].line;
            let new = || LineSum {
                line,
                sum: T::default(),
                best: (site, -1.0),
                sites: 0,
                all: 0.0,
                has_other_owners: false,
            };
            let sum = lines.entry(line).or_insert_with(new);
            let path = |site: u32| self.sites.all[site as usize].origin.path;
            sum.has_other_owners |=
                sum.best.1 > 0.0 && rank(&value) != 0.0 && path(site) != path(sum.best.0);
            sum.sum += value;
            sum.all += rank(&value).abs();
            sum.sites += usize::from(rank(&value) != 0.0);
            if rank(&value).abs() > sum.best.1 {
                sum.best = (site, rank(&value).abs());
            }
        }
        let mut lines = Vec::from_iter(lines.into_values());
        lines.sort_by(|a, b| rank(&b.sum).total_cmp(&rank(&a.sum)).then(a.line.cmp(&b.line)));
        lines
    }

    pub(crate) fn each_tally(&self) -> impl Iterator<Item = (u32, &super::Tally)> {
        (0..).zip(&self.tallies)
    }

    pub(crate) fn entry<T>(&self, line: &LineSum<T>) -> Entry {
        let origin = self.sites.all[line.best.0 as usize].origin;
        Entry {
            stack: self.sites.tree.texts(origin.node),
            shared_calls: self.sites.lines[line.line as usize].0.len(),
            stacks: line.sites.max(1),
            stack_share: if line.all > 0.0 { line.best.1 / line.all } else { 1.0 },
            budget: self.profile.owner_name(origin),
            has_other_owners: line.has_other_owners,
            module: self.sites.module_of(line.line).name.clone(),
            source: origin.source,
            line: line.line,
        }
    }
}

/// Several sums side by side.
#[derive(Clone, Copy)]
pub(crate) struct Sums<const N: usize>(pub(crate) [f64; N]);

impl<const N: usize> Default for Sums<N> {
    fn default() -> Self {
        Self([0.0; N])
    }
}

impl<const N: usize> AddAssign for Sums<N> {
    fn add_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(ours, theirs)| *ours += theirs);
    }
}

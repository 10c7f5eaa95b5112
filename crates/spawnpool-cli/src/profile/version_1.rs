//! Reads into today's model the two things in which a profile of version 1 differs. It has no events, but lists
//! of its largest sites. And it marks no peak, so its highest sample stands for that.

use std::collections::{HashMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::{MarkedPeak, Profile};

/// What one stack has done. A later profile has events to add these up from.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Site {
    pub(crate) budget: String,
    pub(crate) live_bytes: u64,
    pub(crate) peak_bytes: u64,
    pub(crate) allocated_bytes: u64,
    pub(crate) stack: Vec<String>,
    /// In a leak, what its line has gained.
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub(crate) grown_bytes: Option<u64>,
    /// The number of its line in the analysis, and how many calls make that.
    #[serde(skip)]
    pub(crate) line: Option<(u32, usize)>,
}

impl Profile {
    /// Follows each record.
    pub(super) fn upgrade(&mut self) {
        let bytes = self.totals[0];
        if self.version == 1 && bytes > self.peak.bytes {
            self.peak = MarkedPeak { bytes, frame: self.frames, ..MarkedPeak::default() };
        }
    }

    /// Whether it can have a stack for each sample, which the views of the call tree need.
    pub(crate) fn has_events(&self) -> bool {
        self.version > 1
    }
}

/// A few of the lists that were written, each with its time in milliseconds.
#[derive(Default)]
pub(crate) struct ListedSites(VecDeque<(u64, Vec<Site>)>);

impl ListedSites {
    /// Times never fall.
    pub(super) fn replace(&mut self, sites: Vec<Site>, now: u64) {
        // Those that are kept are a quarter apart, so at most seven cover half of the run.
        if let [.., (before, _), (last, _)] = self.0.make_contiguous()
            && *last - *before <= *before / 4
        {
            self.0.pop_back();
        }
        self.0.push_back((now, sites));
        while self.0.len() > 2 && self.0[1].0 <= now / 2 {
            self.0.pop_front();
        }
    }

    pub(crate) fn last(&self) -> &[Site] {
        self.0.back().map_or(&[], |(_, sites)| sites)
    }

    /// Nothing, if the run was too short for a list in its first two thirds.
    fn halfway(&self) -> &[Site] {
        let end = self.0.back().map_or(0, |(time, _)| *time);
        let first = self.0.front().filter(|(time, _)| *time < end / 3 * 2);
        first.map_or(&[], |(_, sites)| sites)
    }

    /// Those at or below a budget that grew in the second half of the run, the most first. A game that cleans up
    /// as it ends leaves only the peaks to go by.
    pub(crate) fn grown(&self, budget: &str, by_peaks: bool) -> Vec<Site> {
        let is_within = |site: &&Site| {
            let rest = site.budget.strip_prefix(budget);
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        let held = |site: &Site| if by_peaks { site.peak_bytes } else { site.live_bytes };
        let earlier = self.halfway().iter().filter(is_within);
        let earlier: HashMap<_, _> =
            earlier.map(|site| ((&site.budget, &site.stack), held(site))).collect();
        let with_growth = |site: &Site| {
            let before = earlier.get(&(&site.budget, &site.stack)).copied().unwrap_or(0);
            Site { grown_bytes: Some(held(site).saturating_sub(before)), ..site.clone() }
        };
        let mut sites = Vec::from_iter(self.last().iter().filter(is_within).map(with_growth));
        sites.sort_by_key(|site| std::cmp::Reverse(site.grown_bytes));
        sites
    }
}

#[test]
fn a_few_lists_are_kept_and_one_is_from_about_halfway() {
    let mut sites = ListedSites::default();
    for now in (0..100_000).step_by(10).flat_map(|now| [now, now]) {
        let (budget, stack) = Default::default();
        sites.replace(
            vec![Site {
                budget,
                stack,
                live_bytes: now,
                peak_bytes: 0,
                allocated_bytes: 0,
                grown_bytes: None,
                line: None,
            }],
            now,
        );
        assert!(sites.0.len() <= 7 && sites.last()[0].live_bytes == now);
        assert!(now < 100 || (now / 3..=now / 2).contains(&sites.halfway()[0].live_bytes), "{now}");
    }
}

//! The places that allocate, in a profile of version 1: as last written, and as they were about halfway through the run.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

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
}

/// A title, and the bytes to rank sites by.
type Ranking = (&'static str, fn(&Site) -> u64);

impl Site {
    /// Each title with its sites, the largest first.
    pub(crate) fn rankings(sites: &[Self]) -> [(&'static str, Vec<&Self>); 2] {
        let rankings: [Ranking; 2] = [
            ("Sites that held the most", |site| site.peak_bytes),
            ("Sites that churn the most", |site| site.allocated_bytes),
        ];
        rankings.map(|(title, bytes)| {
            let mut sites: Vec<_> = sites.iter().filter(|site| bytes(site) > 0).collect();
            sites.sort_by_key(|site| std::cmp::Reverse(bytes(site)));
            (title, sites)
        })
    }
}

/// A few of the lists that were written, each with its time in milliseconds.
#[derive(Default)]
pub(crate) struct Sites(VecDeque<(u64, Vec<Site>)>);

impl Sites {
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
    pub(crate) fn halfway(&self) -> &[Site] {
        let end = self.0.back().map_or(0, |(time, _)| *time);
        let first = self.0.front().filter(|(time, _)| *time < end / 3 * 2);
        first.map_or(&[], |(_, sites)| sites)
    }
}

#[test]
fn a_few_lists_are_kept_and_one_is_from_about_halfway() {
    let mut sites = Sites::default();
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
            }],
            now,
        );
        assert!(sites.0.len() <= 7 && sites.last()[0].live_bytes == now);
        assert!(now < 100 || (now / 3..=now / 2).contains(&sites.halfway()[0].live_bytes), "{now}");
    }
}

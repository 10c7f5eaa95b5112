//! The live bytes of each line in each owner, over the whole run.

use std::collections::BTreeMap;

use super::growth::Floors;
use super::{Analysis, Estimate};
use crate::profile::{Origin, Series};

#[derive(Default)]
pub(super) struct Course {
    pub(super) sites: Vec<u32>,
    series: Series,
    bytes: Estimate,
    most_variance: f64,
    /// The time of a free that is not in the series yet. If it is half of a resize, the bytes never fell.
    freed_at: Option<u64>,
    pub(super) is_a_list: bool,
}

impl Course {
    pub(super) fn add(&mut self, time: u64, change: Estimate, is_resize: bool) {
        if !is_resize {
            self.settle();
        }
        self.bytes += change;
        self.most_variance = self.most_variance.max(self.bytes.variance);
        self.is_a_list |= is_resize;
        self.freed_at = (change.value < 0.0).then_some(time);
        if self.freed_at.is_none() {
            self.series.push(time, self.bytes.rounded());
        }
    }

    pub(super) fn settle(&mut self) {
        if let Some(time) = self.freed_at.take() {
            self.series.push(time, self.bytes.rounded());
        }
    }
}

/// One line, or all the lines that end in one call, in the owners that were asked for.
pub(crate) struct LineCourse {
    pub(crate) floors: Floors,
    pub(crate) is_a_list: bool,
    /// The one that grew most.
    pub(crate) site: u32,
}

impl Analysis<'_> {
    /// Gives what `judge` makes of each line, over its sites whose origin is wanted.
    ///
    /// A call may have been taken for a wrapper, and all its callers leak a little. So if none of its lines gives
    /// anything, their sum is judged too.
    pub(crate) fn judge_courses<T>(
        &self,
        is_wanted: impl Fn(Origin) -> bool,
        judge: impl Fn(&LineCourse) -> Option<T>,
    ) -> Vec<(LineCourse, T)> {
        let mut by_call = BTreeMap::<_, BTreeMap<u32, Vec<&Course>>>::new();
        for course in &self.courses {
            let site = &self.sites.all[course.sites[0] as usize];
            if is_wanted(site.origin) {
                let (calls, source) = &self.sites.lines[site.line as usize];
                let lines = by_call.entry((calls[0], *source)).or_default();
                lines.entry(site.line).or_default().push(course);
            }
        }
        let judged = |courses: &[&Course]| {
            let line = self.sum_of(courses);
            judge(&line).map(|verdict| (line, verdict))
        };
        let mut found = Vec::new();
        for lines in by_call.into_values() {
            let before = found.len();
            found.extend(lines.values().filter_map(|courses| judged(courses)));
            if found.len() == before && lines.len() > 1 {
                found.extend(judged(&Vec::from_iter(lines.into_values().flatten())));
            }
        }
        found
    }

    fn sum_of(&self, courses: &[&Course]) -> LineCourse {
        let mut floors = Floors::default();
        for course in courses {
            floors += Floors::of(&course.series, self.profile.end(), course.most_variance);
        }
        let growth = |site: &u32| self.tallies[*site as usize].growth_in_play();
        let sites = courses.iter().flat_map(|course| course.sites.iter().copied());
        LineCourse {
            floors,
            is_a_list: courses.iter().any(|course| course.is_a_list),
            site: sites.max_by(|a, b| growth(a).total_cmp(&growth(b))).unwrap_or(0),
        }
    }
}

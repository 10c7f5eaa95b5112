//! Keeps figures that the next sample would otherwise miss: those of owners that have ended or reset their peak.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;

use super::rows::{Largest, MAX_OWNERS};
use super::state::is_recording;
use crate::budget::uncharged;
use crate::budget::{Budget, Ended};
use crate::plan::as_recorded;
use crate::report::{self, MAX_PATH_NAMES};
use crate::stats::{OwnerKind, Stats};
use crate::sys::sync::Mutex;

/// Identifies an owner by the names on its path, from the top down, and by its kind.
pub(super) type Key = (Vec<String>, OwnerKind);

/// The combined figures of all the ended owners of one path.
#[derive(Clone, Copy, Default)]
pub(super) struct Remains {
    /// The sums of their counts, and their highest peak.
    pub(super) stats: Stats,
    pub(super) count_ever_over: usize,
    /// The limit of the last owner that passed its limit or, if none did, of the last that had a limit.
    pub(super) limit: Option<usize>,
    pub(super) largest: Largest,
    pub(super) at_limit: Option<Largest>,
}

/// The ended owners, by path. The map holds `MAX_OWNERS` paths, as a profile does, and as many again for top-level
/// owners and overruns, so that those are not crowded out.
#[derive(Default)]
pub(super) struct EndedOwners {
    pub(super) remains: BTreeMap<Key, Remains>,
    pub(super) has_left_out: bool,
}

impl EndedOwners {
    pub(super) fn add(&mut self, key: Key, more: Remains) {
        let space = if key.0.len() == 1 || more.count_ever_over > 0 { 2 } else { 1 } * MAX_OWNERS;
        if self.remains.len() >= space && !self.remains.contains_key(&key) {
            self.has_left_out = true;
            return;
        }
        let sum = self.remains.entry(key).or_default();
        sum.stats.add_activity(&more.stats);
        sum.stats.peak_bytes = sum.stats.peak_bytes.max(more.stats.peak_bytes);
        if more.count_ever_over > 0 || sum.count_ever_over == 0 {
            sum.limit = more.limit.or(sum.limit);
        }
        sum.count_ever_over += more.count_ever_over;
        sum.largest.raise(more.largest);
        sum.at_limit = Largest::higher(sum.at_limit, more.at_limit);
    }
}

/// The owners that have ended or reset their peak since the writer last took this map.
pub(super) static NEW: Mutex<EndedOwners> =
    Mutex::new(EndedOwners { remains: BTreeMap::new(), has_left_out: false });

pub(super) fn restart() {
    *NEW.lock() = EndedOwners::default();
}

/// The names that lead to `budget`, unless they are too many for a profile.
fn names_to(budget: Option<&Budget>) -> Option<Vec<String>> {
    let upwards = budget.into_iter().flat_map(Budget::names).take(MAX_PATH_NAMES);
    let mut names: Vec<String> = upwards.map(|name| as_recorded(name).into()).collect();
    names.reverse();
    (names.len() < MAX_PATH_NAMES).then_some(names)
}

pub(super) fn note(ended: Ended<'_>) {
    let Ended { parent, name, kind, stats, limit, has_passed_limit, user_data } = ended;
    let largest = Largest { peak_bytes: stats.peak_bytes, user_data, index: None };
    let is_at_limit = kind == OwnerKind::Budget && (has_passed_limit || stats.refused > 0);
    let at_limit = is_at_limit.then_some(largest);
    uncharged(|| {
        let mut names = names_to(parent)?;
        names.push(as_recorded(name).into());
        let (stats, count_ever_over) = (Stats { live_bytes: 0, ..stats }, has_passed_limit.into());
        NEW.lock().add((names, kind), Remains { stats, count_ever_over, limit, largest, at_limit });
        Some(())
    });
}

pub(super) fn keep_peaks(top: &Budget) {
    if is_recording() {
        uncharged(|| {
            let above = names_to(top.parent().as_ref())?;
            let report = report::read(Some(top));
            let is_kept = |path: &[&str]| above.len() + path.len() <= MAX_PATH_NAMES;
            for (path, entry) in report.with_paths().filter(|(path, _)| is_kept(path)) {
                let names = above
                    .iter()
                    .cloned()
                    .chain(path.into_iter().map(|name| as_recorded(name).into()));
                let stats = Stats { peak_bytes: entry.stats.peak_bytes, ..Stats::default() };
                NEW.lock()
                    .add((names.collect(), entry.kind), Remains { stats, ..Remains::default() });
            }
            Some(())
        });
    }
}

//! What a report says. Its JSON form is this with the `Answers`, and is part of the API.

use serde::Serialize;
use spawnpool::__private::join_names;

use super::against::Regression;
use super::leaks::{self, Leak};
use super::resident::Resident;
use crate::answers::growth::LEAST_READINGS;
use crate::profile::{Kind, Mark, Most, Owner, Profile, Site, Sizes, fits};
use crate::units;

#[derive(Serialize)]
pub(crate) struct Summary {
    pub(crate) frames: u64,
    pub(crate) seconds: f64,
    pub(crate) complete: bool,
    /// What it exited with, if that is not 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) status: Option<i32>,
    pub(crate) resident: Option<Resident>,
    pub(crate) marks: Vec<Mark>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) owners_left_out: bool,
    pub(crate) owners: Vec<OwnerLine>,
    pub(crate) padding: Vec<Padding>,
    pub(crate) leaks: Vec<Leak>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) stopped_growth: Option<leaks::StoppedGrowth>,
    pub(crate) sites: Vec<Site>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) regressions: Option<Vec<Regression>>,
    #[serde(skip)]
    pub(crate) can_judge_leaks: bool,
    #[serde(skip)]
    pub(crate) can_judge_spikes: bool,
}

#[derive(Serialize)]
pub(crate) struct OwnerLine {
    pub(crate) path: String,
    pub(crate) name: String,
    pub(crate) kind: Kind,
    pub(crate) depth: usize,
    pub(crate) count: u64,
    pub(crate) count_over_limit: u64,
    pub(crate) count_ever_over_limit: u64,
    pub(crate) limit: Option<u64>,
    pub(crate) live_bytes: u64,
    pub(crate) reserved_bytes: u64,
    pub(crate) peak_bytes: u64,
    pub(crate) allocs: u64,
    pub(crate) frees: u64,
    pub(crate) refused: u64,
    pub(crate) overflows: u64,
    pub(crate) allocs_per_frame: Option<f64>,
    pub(crate) most_allocs_in_a_frame: Option<u64>,
    /// The frame that had those, and the one that took most from the heap.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) busiest_frame: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) heaviest_frame: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) siblings: Option<Siblings>,
}

/// The peaks of the owners that have one path.
#[derive(Serialize)]
pub(crate) struct Siblings {
    mean_peak_bytes: u64,
    pub(crate) largest_peak_bytes: u64,
    /// Of the largest. It has no index if it ended before a sample saw it.
    user_data: u64,
    index: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) at_limit: Option<SiblingAtLimit>,
}

/// The largest of those that passed a limit or were refused.
#[derive(Serialize)]
pub(crate) struct SiblingAtLimit {
    peak_bytes: u64,
    user_data: u64,
    index: Option<u64>,
}

/// For one pool of a name, or the heap's small sizes, with every size at its own peak.
#[derive(Serialize)]
pub(crate) struct Padding {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    pub(crate) requested_bytes: u64,
    pub(crate) padding_bytes: u64,
    pub(crate) classes: Vec<u64>,
    pub(crate) sizes: Vec<SizeLine>,
}

#[derive(Serialize)]
pub(crate) struct SizeLine {
    pub(crate) size: u64,
    pub(crate) align: u64,
    pub(crate) peak: u64,
    /// `None` if it goes to the fallback.
    pub(crate) class: Option<u64>,
}

impl Summary {
    pub(crate) fn of(profile: &Profile) -> Self {
        let with_classes =
            profile.sizes.iter().filter(|((kind, _), _)| matches!(kind, Kind::Pool | Kind::Heap));
        Self {
            frames: profile.frames,
            seconds: profile.milliseconds as f64 / 1e3,
            complete: profile.is_complete,
            stopped_growth: None,
            status: (profile.status != 0).then_some(profile.status),
            resident: Resident::of(profile),
            marks: profile.marks.clone(),
            owners_left_out: profile.is_full,
            owners: profile.tree().into_iter().map(|owner| OwnerLine::of(owner, profile)).collect(),
            padding: with_classes
                .map(|((kind, name), sizes)| Padding::of(*kind, name, sizes))
                .collect(),
            leaks: leaks::suspects(profile),
            sites: profile.sites.last().to_vec(),
            regressions: None,
            can_judge_spikes: profile.by_frame.end() > 0,
            can_judge_leaks: profile.readings() >= LEAST_READINGS,
        }
    }

    pub(crate) fn headline(&self) -> String {
        let frames = match self.frames {
            0 => "No frames marked in ".into(),
            1 => "1 frame in ".into(),
            frames => format!("{frames} frames in "),
        };
        let ending = match (self.complete, self.status) {
            (true, None) => "has ended".into(),
            (true, Some(status)) => format!("has ended, with status {status}"),
            (false, _) => "is going on, or was killed".into(),
        };
        let full = match self.owners_left_out {
            true => {
                " It has more names than a profile holds, so some budgets count only in those above them."
            }
            false => "",
        };
        format!("{frames}{:.1} s; the run {ending}.{full}", self.seconds)
    }

    /// What to say if there are no suspects.
    pub(crate) fn no_leaks(&self) -> &'static str {
        if self.can_judge_leaks {
            "Nothing grows steadily."
        } else {
            "The run is too short to show steady growth."
        }
    }
}

impl OwnerLine {
    pub(crate) const TITLES: [&str; 9] = [
        "live",
        "reserved",
        "peak",
        "limit",
        "allocs",
        "unfreed",
        "a frame",
        "refused",
        "overflows",
    ];

    fn of(owner: &Owner, profile: &Profile) -> Self {
        let (row, has_frames) = (owner.row, profile.frames > 1);
        let path = profile.path_of(owner).map(|path| &profile.paths.all[path]);
        let in_frames = match (profile.windows_of(owner), path) {
            (Some(path), _) => path.allocs.saturating_sub(path.start_up_allocs),
            (_, Some(path)) if profile.has_windows(path.writer) => {
                row.allocs.saturating_sub(path.start_up_allocs)
            }
            _ => row.allocs.saturating_sub(owner.start_up_allocs),
        } as f64;
        let siblings =
            row.largest_peak.filter(|_| row.count > 1).map(|largest_peak_bytes| Siblings {
                mean_peak_bytes: (row.peak_bytes / row.count).min(largest_peak_bytes),
                largest_peak_bytes,
                user_data: row.largest_user_data,
                index: row.largest_index,
                at_limit: row.at_limit_peak.map(|peak_bytes| SiblingAtLimit {
                    peak_bytes,
                    user_data: row.at_limit_user_data,
                    index: row.at_limit_index,
                }),
            });
        let frame_of = |most: Most| (most.amount > 0).then_some(most.frame);
        Self {
            path: join_names(&owner.path),
            name: owner.name().into(),
            kind: owner.kind,
            depth: owner.path.len() - 1,
            count: row.count,
            count_over_limit: row.count_over_limit,
            count_ever_over_limit: row.count_ever_over,
            limit: row.limit,
            live_bytes: row.live_bytes,
            reserved_bytes: row.reserved_bytes,
            peak_bytes: row.peak_bytes,
            allocs: row.allocs,
            frees: row.frees,
            refused: row.refused,
            overflows: row.overflows,
            allocs_per_frame: has_frames.then(|| in_frames / (profile.frames - 1) as f64),
            most_allocs_in_a_frame: (has_frames && owner.kind == Kind::Budget)
                .then_some(path.map_or(row.busiest_frame, |path| path.most_allocs.amount)),
            busiest_frame: path.and_then(|path| frame_of(path.most_allocs)),
            heaviest_frame: path.and_then(|path| frame_of(path.most_heap_bytes)),
            siblings,
        }
    }

    pub(crate) fn label(&self) -> String {
        let times = if self.count > 1 { format!(" x{}", self.count) } else { String::new() };
        let over = self.limit_warning().map_or(String::new(), |warning| format!(" {warning}"));
        format!("{}{}{times}{over}", units::short_text(&join_names([&self.name])), self.kind.tag())
    }

    pub(crate) fn siblings_sentence(&self) -> Option<String> {
        let all = self.siblings.as_ref()?;
        let describe =
            |peak_bytes, user_data, index| match (units::bytes(peak_bytes), user_data, index) {
                (peak, 1.., _) => format!("{peak} (user data {user_data})"),
                (peak, _, Some(index)) => format!("{peak} (index {index})"),
                (peak, ..) => format!("{peak} (one that has ended)"),
            };
        let largest = describe(all.largest_peak_bytes, all.user_data, all.index);
        let at_limit = all.at_limit.as_ref().map_or(String::new(), |it| {
            format!(
                "; over its limit or refused, {}",
                describe(it.peak_bytes, it.user_data, it.index)
            )
        });
        let (path, tag, mean) =
            (units::text(&self.path), self.kind.tag(), units::bytes(all.mean_peak_bytes));
        Some(format!("{path}{tag} x{}: mean {mean}, largest {largest}{at_limit}", self.count))
    }

    pub(crate) fn limit_warning(&self) -> Option<String> {
        let (words, over) = match (self.count_over_limit, self.count_ever_over_limit) {
            (now @ 1.., _) => ("OVER LIMIT", now),
            (_, ever @ 1..) => ("WAS OVER LIMIT", ever),
            _ => return None,
        };
        Some(match (over, self.count) {
            (..=1, ..=1) => words.into(),
            // Those that have ended count too.
            (_, count) if over > count => format!("{words} ({over} budgets)"),
            (_, count) => format!("{words} ({over} of {count})"),
        })
    }

    pub(crate) fn cells(&self) -> [String; 9] {
        [
            units::bytes(self.live_bytes),
            units::bytes(self.reserved_bytes),
            units::bytes(self.peak_bytes),
            self.limit.map_or("-".into(), units::bytes),
            units::count(self.allocs),
            units::count(self.allocs.saturating_sub(self.frees)),
            self.allocs_per_frame.map_or("-".into(), units::rate),
            units::count(self.refused),
            units::count(self.overflows),
        ]
    }
}

impl Padding {
    fn of(kind: Kind, name: &str, Sizes { classes, peaks, .. }: &Sizes) -> Self {
        let line = |(&(size, align), &peak): (&(u64, u64), &u64)| {
            let class = classes.iter().copied().find(|&class| fits(class, (size, align)));
            SizeLine { size, align, peak, class }
        };
        let sizes: Vec<_> = peaks.iter().map(line).collect();
        let sum = |bytes: fn(&SizeLine) -> u64| {
            sizes
                .iter()
                .map(|line| bytes(line).saturating_mul(line.peak))
                .fold(0, u64::saturating_add)
        };
        Self {
            name: name.into(),
            kind,
            requested_bytes: sum(|line| line.size),
            padding_bytes: sum(|line| line.class.map_or(0, |class| class - line.size)),
            classes: classes.clone(),
            sizes,
        }
    }

    pub(crate) fn sentence(&self) -> String {
        format!(
            "{}{}: {} of padding on {} asked for ({:.0}%)",
            units::short_text(&self.name),
            self.kind.tag(),
            units::bytes(self.padding_bytes),
            units::bytes(self.requested_bytes),
            100.0 * self.padding_bytes as f64 / self.requested_bytes.max(1) as f64
        )
    }
}

impl Site {
    pub(crate) fn sentence(&self) -> String {
        let [live, peak, allocated] =
            [self.live_bytes, self.peak_bytes, self.allocated_bytes].map(units::bytes);
        format!(
            "{peak} at most, {live} at the end, {allocated} allocated in all, in {}",
            units::text(&self.budget)
        )
    }
}

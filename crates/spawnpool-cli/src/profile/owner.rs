//! A budget, pool or arena, together with its siblings of the same name.

use super::record::Row;
use super::{Kind, Series};

pub(crate) struct Owner {
    pub(crate) path: Vec<String>,
    pub(crate) kind: Kind,
    /// As last written, but with the highest peak, busiest frame, `count` and `count_ever_over`, and
    /// the limit that goes with that count.
    pub(crate) row: Row,
    /// Its allocations before the first frame ended.
    pub(crate) start_up_allocs: u64,
    pub(super) live_by_frame: Series,
    pub(crate) live_by_time: Series,
}

impl Owner {
    pub(super) fn update(&mut self, row: Row, ms: u64, frame: u64) {
        self.live_by_frame.push(frame, row.live_bytes);
        self.live_by_time.push(ms, row.live_bytes);
        if frame <= 1 {
            self.start_up_allocs = row.allocs;
        }
        let old = self.row;
        let largest = if row.largest_peak >= old.largest_peak { row } else { old };
        let at_limit = if row.at_limit_peak >= old.at_limit_peak { row } else { old };
        self.row = Row {
            at_limit_peak: at_limit.at_limit_peak,
            at_limit_user_data: at_limit.at_limit_user_data,
            at_limit_index: at_limit.at_limit_index,
            largest_peak: largest.largest_peak,
            largest_user_data: largest.largest_user_data,
            largest_index: largest.largest_index,
            peak_bytes: row.peak_bytes.max(old.peak_bytes),
            busiest_frame: row.busiest_frame.max(old.busiest_frame),
            count: row.count.max(old.count),
            count_ever_over: row.count_ever_over.max(old.count_ever_over),
            limit: if row.count < old.count { old.limit } else { row.limit },
            ..row
        };
    }

    pub(crate) fn name(&self) -> &str {
        self.path.last().expect("a path is not empty")
    }

    /// The names that lead to the budget that it is, or is in.
    pub(crate) fn budget(&self) -> &[String] {
        &self.path[..self.path.len() - usize::from(self.kind != Kind::Budget)]
    }
}

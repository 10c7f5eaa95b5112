//! Totals for each frame, or each stretch of time, in a bounded number of columns that keep every spike.

use super::paths::Most;

const MAX_COLUMNS: usize = 1 << 18;

/// One frame, or several.
#[derive(Clone, Copy, Default)]
pub(crate) struct Column {
    /// The first frame or millisecond that it covers, and one past the last.
    pub(crate) start: u64,
    pub(crate) end: u64,
    pub(crate) live_bytes: u64,
    pub(crate) peak_bytes: u64,
    pub(crate) allocs: u64,
    pub(crate) most_allocs: Most,
    /// What a frame allocated on the heap, or how far it raised the live bytes if that is more.
    pub(crate) bytes: u64,
    pub(crate) most_bytes: Most,
}

impl Column {
    pub(crate) fn merged(self, next: Self) -> Self {
        let higher =
            |ours: Most, theirs: Most| if theirs.amount > ours.amount { theirs } else { ours };
        Self {
            start: self.start,
            peak_bytes: self.peak_bytes.max(next.peak_bytes),
            allocs: self.allocs.saturating_add(next.allocs),
            most_allocs: higher(self.most_allocs, next.most_allocs),
            bytes: self.bytes.saturating_add(next.bytes),
            most_bytes: higher(self.most_bytes, next.most_bytes),
            ..next
        }
    }
}

#[derive(Default)]
pub(crate) struct Timeline {
    pub(crate) columns: Vec<Column>,
    /// Each column after the first is of two to this power of those that were added.
    shift: u32,
    added: u64,
}

impl Timeline {
    fn add(&mut self, column: Column) {
        // The first holds all of the start-up, and stays alone.
        if self.columns.len() > MAX_COLUMNS && (self.added - 1).is_multiple_of(1 << self.shift) {
            self.columns = self.in_columns(MAX_COLUMNS / 2);
            self.shift += 1;
        }
        match self.columns.last_mut() {
            Some(last) if !(self.added - 1).is_multiple_of(1 << self.shift) => {
                *last = last.merged(column)
            }
            _ => self.columns.push(column),
        }
        self.added += 1;
    }

    /// The first, and at most this many others.
    pub(crate) fn in_columns(&self, most: usize) -> Vec<Column> {
        let (first, rest) = self.columns.split_at(self.columns.len().min(1));
        let groups = rest.chunks(rest.len().div_ceil(most).max(1));
        let merged = groups.filter_map(|group| group.iter().copied().reduce(Column::merged));
        first.iter().copied().chain(merged).collect()
    }

    pub(crate) fn end(&self) -> u64 {
        self.columns.last().map_or(0, |last| last.end)
    }

    pub(super) fn add_frame(
        &mut self,
        [_micros, allocs, _frees, heap_bytes, live_bytes, above_end]: [u64; 6],
    ) {
        let (frame, before) = (self.end(), self.columns.last().map_or(0, |last| last.live_bytes));
        let peak_bytes = live_bytes.saturating_add(above_end);
        let bytes = heap_bytes.max(peak_bytes.saturating_sub(before));
        let [most_allocs, most_bytes] = [allocs, bytes].map(|amount| Most { amount, frame });
        self.add(Column {
            start: frame,
            end: frame + 1,
            live_bytes,
            peak_bytes,
            allocs,
            most_allocs,
            bytes,
            most_bytes,
        });
    }

    /// Its most allocs are those in a second, at its pace.
    pub(super) fn add_stretch(&mut self, end: u64, live_bytes: u64, highest: u64, allocs: u64) {
        let start = self.end();
        let end = end.max(start.saturating_add(1));
        let most_allocs =
            Most { amount: allocs.saturating_mul(1000) / (end - start).max(1), frame: start };
        let peak_bytes = highest.max(live_bytes);
        self.add(Column {
            start,
            end,
            live_bytes,
            peak_bytes,
            allocs,
            most_allocs,
            ..Column::default()
        });
    }

    /// The live bytes before this frame, as near as the columns have them.
    pub(crate) fn live_before(&self, frame: u64) -> u64 {
        let earlier = &self.columns[..self.columns.partition_point(|column| column.end <= frame)];
        earlier.last().map_or(0, |column| column.live_bytes)
    }
}

#[test]
fn a_long_timeline_stays_short_and_keeps_a_spike_with_its_frame() {
    let mut timeline = Timeline::default();
    for frame in 0..1_500_000 {
        timeline.add_frame([0, if frame == 777_777 { 900 } else { 1 }, 0, 0, frame, 0]);
    }
    assert!(timeline.columns.len() <= MAX_COLUMNS + 1 && timeline.end() == 1_500_000);
    let columns = timeline.in_columns(10);
    let most =
        columns.iter().map(|column| column.most_allocs).max_by_key(|most| most.amount).unwrap();
    assert_eq!((most.amount, most.frame, columns[0].end), (900, 777_777, 1));
    assert_eq!(columns.iter().map(|column| column.allocs).sum::<u64>(), 1_500_899);
}

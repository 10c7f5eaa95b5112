//! What one frame gives to the game. Its memory is used again once the game has dropped it.

use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Deref;
use std::sync::OnceLock;

use super::lines::{Lines, ROOT};
use crate::budget::uncharged;
use crate::report::{Change, Overrun};
use crate::stats::Activity;
use crate::sys::sync::Mutex;

/// Nobody waits for it, so a `fork` need not hold it.
static SPARES: Mutex<[Option<Arc<Frame>>; 4]> = Mutex::new([const { None }; _]);

/// A list whose paths keep their memory when it is cleared.
#[derive(Default)]
struct ChangeList {
    changes: Vec<Change>,
    len: usize,
}

impl ChangeList {
    #[inline(always)]
    fn push(&mut self, path: &str, activity: Activity) {
        if self.len == self.changes.len() {
            self.changes.push(Change::new(String::new(), Activity::default()));
        }
        let change = &mut self.changes[self.len];
        let mut text = core::mem::take(&mut change.path);
        text.clear();
        if text.capacity() < path.len() {
            // With space to spare, since the next frame may put a longer path here.
            text.reserve_exact((path.len() + 8).next_multiple_of(16));
        }
        text.push_str(path);
        *change = Change::new(text, activity);
        self.len += 1;
    }

    fn get(&self) -> &[Change] {
        &self.changes[..self.len]
    }
}

#[derive(Default)]
pub(crate) struct Frame {
    number: u64,
    active: ChangeList,
    /// The line of each of those.
    lines: Vec<u32>,
    pub(crate) overruns: Vec<Overrun>,
    /// The idle budgets cost nothing until somebody asks for them.
    all: OnceLock<ChangeList>,
    /// Memory for that, and for the place of each line in `active`.
    spare: std::sync::Mutex<(ChangeList, Vec<(u32, u32)>)>,
}

impl Frame {
    pub(super) fn fill(&mut self, lines: &mut Lines) {
        if let (Some(all), Ok(spare)) = (self.all.take(), self.spare.get_mut()) {
            spare.0 = ChangeList { len: 0, ..all };
        }
        (self.number, self.active.len) = (lines.frames, 0);
        self.lines.clear();
        self.lines.reserve(lines.active_count());
        lines.end_frame(|line, path, activity| {
            self.lines.push(line);
            self.active.push(path, activity);
        });
    }

    pub(crate) fn active(&self) -> &[Change] {
        self.active.get()
    }

    pub(crate) fn all(&self) -> &[Change] {
        self.all.get_or_init(|| uncharged(|| super::with_lines(|lines| self.list_all(lines)))).get()
    }

    fn list_all(&self, lines: &Lines) -> ChangeList {
        const LISTED: u32 = u32::MAX;
        let mut spare = self.spare.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        let (mut all, places) = (core::mem::take(&mut spare.0), &mut spare.1);
        places.clear();
        places.extend(self.lines.iter().copied().zip(0..));
        places.sort_unstable();
        lines.visit(ROOT, self.number, &mut |line, path, is_idle_budget| {
            let found = places.binary_search_by_key(&line, |&(line, _)| line).ok();
            // The line may have gone to another path since.
            let change = |at: usize| &self.active()[places[at].1 as usize];
            match found.filter(|&at| change(at).path == path) {
                Some(at) => {
                    all.push(path, change(at).activity());
                    places[at].1 = LISTED;
                }
                None if is_idle_budget => all.push(path, Activity::default()),
                None => {}
            }
        });
        places.retain(|&(_, place)| place != LISTED);
        places.sort_unstable_by_key(|&(_, place)| place);
        for change in places.iter().map(|&(_, place)| &self.active()[place as usize]) {
            all.push(&change.path, change.activity());
        }
        all
    }
}

/// The last one to be dropped keeps the frame's memory for another.
#[derive(Clone)]
pub(crate) struct SharedFrame(Option<Arc<Frame>>);

impl SharedFrame {
    /// `fill` gets a frame that has no overruns.
    pub(super) fn new(fill: impl FnOnce(&mut Frame)) -> Self {
        let spare =
            SPARES.try_lock().and_then(|mut spares| spares.iter_mut().find_map(Option::take));
        let mut frame = spare.unwrap_or_default();
        Arc::get_mut(&mut frame).map(fill);
        Self(Some(frame))
    }
}

impl Deref for SharedFrame {
    type Target = Frame;

    fn deref(&self) -> &Frame {
        self.0.as_deref().expect("it is taken only by `drop`")
    }
}

impl Drop for SharedFrame {
    fn drop(&mut self) {
        let Some(frame) = self.0.as_mut().and_then(Arc::get_mut) else { return };
        frame.overruns.clear();
        if let Some(mut spares) = SPARES.try_lock()
            && let Some(place) = spares.iter_mut().find(|place| place.is_none())
        {
            *place = self.0.take();
        }
    }
}

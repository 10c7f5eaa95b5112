//! A line for each path of names, with what its budgets have done in this frame.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use crate::budget::PathNumber;
use crate::report::MAX_PATH_NAMES;
use crate::stats::Activity;
use crate::sys::{prefetch, prefetch_value};

/// The parent of the lines at the top. Its sum is never reset.
pub(super) const ROOT: u32 = 0;
/// Lines whose budgets have all ended are kept up to this many, for names that come and go.
const MOST_ENDED: usize = 1024;
/// In place of a line's first frame: it is listed only once it has been active.
const NOT_YET: u64 = u64::MAX;

/// All that a frame touches of a line.
#[derive(Default)]
struct Line {
    /// Here and below, in this frame.
    sum: Activity,
    earlier_live_bytes: isize,
    path: Arc<str>,
    parent: u32,
    is_active: bool,
    /// Once a recording has seen it.
    number: Option<PathNumber>,
}

/// What a line has done in the frame that is ending.
pub(crate) struct ActiveLine {
    pub(crate) path: PathNumber,
    pub(crate) is_top: bool,
    pub(crate) sum: Activity,
    pub(crate) live_bytes: usize,
}

#[derive(Default)]
struct Family {
    children: BTreeMap<Box<str>, u32>,
    names: usize,
    budgets: usize,
    /// Since when it has had any.
    first_frame: u64,
    is_queued: bool,
}

pub(crate) struct Lines {
    lines: Vec<Line>,
    families: Vec<Family>,
    vacant: Vec<u32>,
    /// Parents come first. It has space for every line.
    active: Vec<u32>,
    /// Those that have had no budget at some time, oldest first.
    ended: VecDeque<u32>,
    /// How many have ended.
    pub(super) frames: u64,
    /// Of the total, in this frame.
    readings: u64,
}

fn name_of(lines: &[Line], line: u32) -> &str {
    let Line { path, parent, .. } = &lines[line as usize];
    if *parent == ROOT { path } else { &path[lines[*parent as usize].path.len() + 1..] }
}

impl Lines {
    pub(super) fn new() -> Self {
        Self {
            lines: Vec::from([Line { is_active: true, ..Line::default() }]),
            families: Vec::from([Family::default()]),
            vacant: Vec::new(),
            active: Vec::new(),
            ended: VecDeque::new(),
            frames: 0,
            readings: 0,
        }
    }

    pub(super) fn path(&self, line: u32) -> &Arc<str> {
        &self.lines[line as usize].path
    }

    #[inline(always)]
    pub(super) fn prefetch(&self, line: u32) {
        prefetch_value(self.lines.as_ptr().wrapping_add(line as usize));
    }

    pub(crate) fn total(&self) -> Activity {
        self.lines[ROOT as usize].sum
    }

    /// Makes space for one more line below this one. Returns false if that is too deep, or the heap has run out.
    pub(super) fn reserve_child(&mut self, line: u32) -> bool {
        let count = self.lines.len() + 1;
        self.families[line as usize].names < MAX_PATH_NAMES
            && self.lines.try_reserve(1).is_ok()
            && self.families.try_reserve(1).is_ok()
            && self.active.try_reserve(count - self.active.len()).is_ok()
            && self.vacant.try_reserve(count - self.vacant.len()).is_ok()
    }

    /// Finds or makes a line. `reserve_child` comes first, and `add_budget` must follow.
    pub(super) fn child(&mut self, parent: u32, name: &str) -> u32 {
        let family = &self.families[parent as usize];
        if let Some(&line) = family.children.get(name) {
            return line;
        }
        let names = family.names + 1;
        let mut path =
            if parent == ROOT { String::new() } else { format!("{}/", self.path(parent)) };
        crate::path::push_name(&mut path, name);
        let path = path.into();
        let line = self.vacant.pop().unwrap_or_else(|| {
            self.lines.push(Line::default());
            self.families.push(Family::default());

            self.lines.len() as u32 - 1
        });
        self.lines[line as usize] = Line { path, parent, ..Line::default() };
        self.families[line as usize] = Family { names, ..Family::default() };
        self.families[parent as usize].children.insert(name.into(), line);
        line
    }

    pub(super) fn add_budget(&mut self, line: u32, is_listed_at_once: bool) {
        let family = &mut self.families[line as usize];
        if family.budgets == 0 {
            family.first_frame = if is_listed_at_once { self.frames } else { NOT_YET };
        }
        family.budgets += 1;
    }

    pub(super) fn remove_budget(&mut self, line: u32) {
        // So that it is in this frame's changes, and so are those above it.
        self.activate(line);
        let family = &mut self.families[line as usize];
        family.budgets -= 1;
        if family.budgets == 0 && !core::mem::replace(&mut family.is_queued, true) {
            self.ended.push_back(line);
        }
    }

    #[inline(always)]
    fn activate(&mut self, mut line: u32) {
        let first = self.active.len();
        while let Line { is_active: is_active @ false, parent, path, .. } =
            &mut self.lines[line as usize]
        {
            *is_active = true;
            prefetch(path.as_ptr());
            self.active.push(core::mem::replace(&mut line, *parent));
        }
        self.active[first..].reverse();
    }

    /// Adds to a line and to all above it.
    #[inline(always)]
    pub(super) fn add(&mut self, mut line: u32, more: Activity) {
        if more == Activity::default() {
            return;
        }
        self.activate(line);
        loop {
            let Line { sum, parent, .. } = &mut self.lines[line as usize];
            *sum = *sum + more;
            if line == ROOT {
                return;
            }
            line = *parent;
        }
    }

    #[inline(always)]
    pub(super) fn add_here_alone(&mut self, line: u32, more: Activity) {
        if more != Activity::default() {
            self.activate(line);
            self.lines[line as usize].sum = self.lines[line as usize].sum + more;
        }
    }

    /// Adds to a line and to those above it, up to but without `end`.
    pub(super) fn add_below(&mut self, end: u32, mut line: u32, more: Activity) {
        while line != end && line != ROOT {
            self.add_here_alone(line, more);
            line = self.lines[line as usize].parent;
        }
    }

    pub(super) fn active_count(&self) -> usize {
        self.active.len()
    }

    /// `number` gets a parent's path number and a name, once for each line.
    #[inline]
    pub(crate) fn visit_active(
        &mut self,
        number: impl Fn(PathNumber, &str) -> PathNumber,
        mut visit: impl FnMut(ActiveLine),
    ) {
        for &at in &self.active {
            let line = &self.lines[at as usize];
            let path = line.number.unwrap_or_else(|| {
                let parent = self.lines[line.parent as usize].number;
                number(parent.unwrap_or(PathNumber::ROOT), name_of(&self.lines, at))
            });
            let live_bytes = line.earlier_live_bytes.wrapping_add(line.sum.live_bytes).max(0);
            let (is_top, sum) = (line.parent == ROOT, line.sum);
            visit(ActiveLine { path, is_top, sum, live_bytes: live_bytes.cast_unsigned() });
            self.lines[at as usize].number = Some(path);
        }
    }

    /// Shows `visit` each line that has been active, parents first, and starts the next frame.
    #[inline]
    pub(super) fn end_frame(&mut self, mut visit: impl FnMut(u32, &str, Activity)) {
        for number in self.active.drain(..) {
            let line = &mut self.lines[number as usize];
            let sum = core::mem::take(&mut line.sum);
            line.earlier_live_bytes = line.earlier_live_bytes.wrapping_add(sum.live_bytes);
            line.is_active = false;
            if line.parent == ROOT {
                let first_frame = &mut self.families[number as usize].first_frame;
                *first_frame = self.frames.min(*first_frame);
            }
            visit(number, &line.path, sum);
        }
        (self.frames, self.readings) = (self.frames + 1, 0);
        self.forget_ended();
    }

    /// For a program that keeps reading the total and marks no frames, so that ended lines still go.
    pub(super) fn end_frame_if_abandoned(&mut self) -> bool {
        const READINGS: u64 = 600;
        self.readings += 1;
        let is_abandoned = self.readings > READINGS && self.ended.len() > 2 * MOST_ENDED;
        if is_abandoned {
            self.end_frame(|_, _, _| ());
        }
        is_abandoned
    }

    fn forget_ended(&mut self) {
        for _ in MOST_ENDED..self.ended.len() {
            let Some(line) = self.ended.pop_front() else { return };
            let family = &mut self.families[line as usize];
            match (family.budgets, family.children.is_empty()) {
                (0, true) => {
                    let parent = self.lines[line as usize].parent;
                    self.families[parent as usize].children.remove(name_of(&self.lines, line));
                    self.vacant.push(line);
                }
                (0, false) => self.ended.push_back(line),
                _ => family.is_queued = false,
            }
        }
    }

    /// Shows `visit` every line below `top` in the order of a report, and says whether it had a budget
    /// in `frame` and still has. It recurses at most `MAX_PATH_NAMES` deep.
    pub(super) fn visit(&self, top: u32, frame: u64, visit: &mut impl FnMut(u32, &str, bool)) {
        for &line in self.families[top as usize].children.values() {
            let family = &self.families[line as usize];
            visit(line, self.path(line), family.budgets > 0 && family.first_frame <= frame);
            self.visit(line, frame, visit);
        }
    }

    /// Splits all live bytes among the lines at the top and their children.
    pub(super) fn visit_live_bytes(&self, mut visit: impl FnMut(&str, usize)) {
        /// A line with more stands for them all, so that a crowd costs nothing.
        const MOST_CHILDREN: usize = 2000;
        let live_bytes = |line: u32| {
            let line = &self.lines[line as usize];
            line.earlier_live_bytes.wrapping_add(line.sum.live_bytes).max(0).cast_unsigned()
        };
        for &top in self.families[ROOT as usize].children.values() {
            let (children, mut rest) = (&self.families[top as usize].children, live_bytes(top));
            for &child in children.values().take_while(|_| children.len() <= MOST_CHILDREN) {
                visit(self.path(child), live_bytes(child));
                rest = rest.saturating_sub(live_bytes(child));
            }
            visit(self.path(top), rest);
        }
    }
}

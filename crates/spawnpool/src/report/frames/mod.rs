//! Frames, at the cost of what changed in them. Until the first one, budgets pay nothing for this.

mod collector;
mod frame;
mod lines;

use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Changes;
use crate::budget::{
    Budget, Delta, FrameHook, Node, RecorderHook, end_if_unused, list_budgets, uncharged,
};
use crate::stats::Stats;
use crate::sys::sync::Mutex;
use crate::sys::{Hooks, fork};
use collector::Collector;
pub(super) use frame::SharedFrame;
pub(crate) use lines::Lines;

/// A budget that ends takes this lock, so its holder must not drop one.
static COLLECTOR: Mutex<Option<Collector>> = Mutex::new(None);
static HAVE_BEGUN: AtomicBool = AtomicBool::new(false);

/// The first call gives every budget its line. The caller is uncharged.
fn with_collector<R>(work: impl FnOnce(&mut Collector) -> R) -> R {
    fork::guard_forks();
    let mut budgets = Vec::new();
    let mut collector = COLLECTOR.lock();
    work(collector.get_or_insert_with(|| {
        HAVE_BEGUN.store(true, Relaxed);
        let mut collector = Collector::new();
        list_budgets(&mut budgets).iter().for_each(|budget| collector.add_budget(budget));
        collector
    }))
}

fn with_lines<R>(work: impl FnOnce(&Lines) -> R) -> R {
    with_collector(|collector| work(&collector.lines))
}

/// Brings the lines up to date, and ends the budgets that have had their last block freed.
fn collect() {
    Hooks::start_once();
    with_collector(Collector::collect).into_iter().for_each(|orphan| _ = end_if_unused(orphan));
}

/// Ends a frame, and gives what each budget did in it. Overruns that it does not take stay for a later one.
///
/// `observe` sees the lines just before, under their lock.
pub(crate) fn end_frame(takes_overruns: bool, observe: impl FnOnce(&mut Lines)) -> Changes {
    let fill = |frame: &mut frame::Frame| {
        collect();
        with_collector(|collector| {
            if takes_overruns {
                collector.take_overruns(&mut frame.overruns);
            }
            observe(&mut collector.lines);
            frame.fill(&mut collector.lines);
        });
    };
    Changes::of_frame(uncharged(|| SharedFrame::new(fill)))
}

/// The counts and live bytes of every budget that there is or has been. It does not end the frame.
pub(crate) fn total() -> Stats {
    uncharged(|| {
        collect();
        with_collector(|collector| {
            if collector.lines.end_frame_if_abandoned() {
                collector.ended_overruns.clear();
            }
            collector.lines.total().stats()
        })
    })
}

/// Shows `visit` paths of one or two names with their shares of all live bytes, as of the last frame or
/// total. It must not make or drop a budget.
pub fn visit_live_bytes(visit: impl FnMut(&str, usize)) {
    uncharged(|| with_lines(|lines| lines.visit_live_bytes(visit)));
}

impl FrameHook for Hooks {
    #[inline]
    fn note_new(budget: &Budget) {
        if HAVE_BEGUN.load(Relaxed) {
            uncharged(|| with_collector(|collector| collector.add_budget(budget)));
        }
    }

    fn note_ending(budget: &'static Node) {
        uncharged(|| with_collector(|collector| collector.remove_budget(budget)));
    }

    fn note_last_delta(delta: Delta) {
        uncharged(|| with_collector(|collector| collector.add(&delta)));
    }
}

pub(crate) fn set_frozen(is_frozen: bool) {
    COLLECTOR.set_frozen(is_frozen);
}

//! Frames, at the cost of what changed in them. Until the first one, budgets pay nothing for this.

mod collector;
mod frame;
mod lines;

use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{Changes, Overrun};
use crate::budget::{FrameHook, Node, NodeRef, RecorderHook, limits, watches};
use crate::stats::Stats;
use crate::sys::Hooks;
use crate::sys::fork::{self, FrameForkHook};
use crate::sys::sync::Mutex;
use crate::tracked::roster::{self, Patience};
use crate::tracked::{owners, slots, sweep, uncharged};
use collector::Collector;
pub(super) use frame::SharedFrame;
pub(crate) use {collector::list_budgets, lines::Lines};

/// A budget that ends takes this lock, so its holder must not drop one.
static COLLECTOR: Mutex<Option<Collector>> = Mutex::new(None);
static HAVE_BEGUN: AtomicBool = AtomicBool::new(false);

/// The first call gives every budget its line. The caller is uncharged.
fn with_collector<R>(work: impl FnOnce(&mut Collector) -> R) -> R {
    fork::register();
    let mut budgets = Vec::new();
    let mut collector = COLLECTOR.lock();
    work(collector.get_or_insert_with(|| {
        HAVE_BEGUN.store(true, Relaxed);
        let mut collector = Collector::new();
        list_budgets(&mut budgets).for_each(|budget| collector.add_budget(budget));
        collector
    }))
}

fn with_lines<R>(work: impl FnOnce(&Lines) -> R) -> R {
    with_collector(|collector| work(&collector.lines))
}

/// Ends the budgets that have no use left, and has threads publish what they counted.
fn prepare() {
    Hooks::start_once();
    if !HAVE_BEGUN.load(Relaxed) {
        let _paused = sweep::pause();
        with_collector(|_| ());
    }
    sweep::unless_busy();
}

fn hear_alarms(overruns: &mut Vec<Overrun>) {
    if slots::ALARMED.has_any() || watches::has_alarmed() {
        let _paused = sweep::pause();
        let on_heap = slots::ALARMED.take().filter_map(|owner| {
            let budget =
                owners::budget_of(owner).inspect(|budget| _ = limits::review_after_heap(budget));
            roster::check_limit(owner, Patience::Waits);
            budget.filter(|_| slots::get(owner).is_some_and(|slot| slot.meter.alarm.is_unheard()))
        });
        for budget in watches::take_alarmed().chain(on_heap) {
            overruns.extend(with_collector(|collector| collector.overrun_of(&budget)));
        }
    }
}

/// Ends a frame, and gives what each budget did in it. Overruns that it does not tell stay for a later one.
///
/// `observe` sees the lines just before, under their lock.
pub(crate) fn end_frame(tells_overruns: bool, observe: impl FnOnce(&mut Lines)) -> Changes {
    let fill = |frame: &mut frame::Frame| {
        prepare();
        if tells_overruns {
            hear_alarms(&mut frame.overruns);
        }
        with_collector(|collector| {
            collector.collect();
            if tells_overruns {
                frame.overruns.extend(core::mem::take(&mut collector.ended_overruns).into_values());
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
        prepare();
        with_collector(|collector| {
            collector.collect();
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
    fn note_new(budget: &NodeRef) {
        if HAVE_BEGUN.load(Relaxed) {
            uncharged(|| with_collector(|collector| collector.add_budget(budget)));
        }
    }

    fn note_ending(budget: &Node) {
        uncharged(|| with_collector(|collector| collector.remove_budget(budget)));
    }
}

impl FrameForkHook for Hooks {
    fn set_frozen(is_frozen: bool) {
        sweep::set_frozen(is_frozen);
        COLLECTOR.set_frozen(is_frozen);
    }
}

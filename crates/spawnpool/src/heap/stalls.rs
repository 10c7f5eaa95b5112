//! Stops the heap from asking for huge pages while the kernel is slow to find them.
//!
//! By default, Linux serves a fault in a range with `MADV_HUGEPAGE` by reclaiming and compacting memory there and then
//! (`defrag` in its `admin-guide/mm/transhuge`). On a fragmented machine that can take longer than a game's frame.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use core::time::Duration;

/// Clearing a huge page takes about 0.1 ms, or up to 4 ms in a virtual machine whose host has to find the memory.
pub(super) const STALL: Duration = Duration::from_millis(5);
/// A pause is at least this many times as long as the stall that began it.
const PAUSE_FACTOR: usize = 200;
/// A pause is also at least this many times as long as the last pause, so that a machine which stays fragmented is soon
/// left alone.
const BACK_OFF: usize = 8;
const MAX_PAUSE_MS: usize = 3_600_000;

/// The pause during which the heap asks for no huge pages. Times are in milliseconds. Threads that race here only make
/// a pause a little longer or shorter.
pub(super) struct Stalls {
    paused_at: AtomicUsize,
    /// The length of the present pause, or 0 once that has passed.
    pause: AtomicUsize,
    /// The length of the last pause. Each quick fault takes a 16th off it.
    last_pause: AtomicUsize,
}

impl Stalls {
    pub(super) const fn new() -> Self {
        let [paused_at, pause, last_pause] = [const { AtomicUsize::new(0) }; 3];
        Self { paused_at, pause, last_pause }
    }

    pub(super) fn is_paused(&self, now: impl FnOnce() -> usize) -> bool {
        let pause = self.pause.load(Relaxed);
        let is_paused = pause > 0 && now().abs_diff(self.paused_at.load(Relaxed)) < pause;
        if pause > 0 && !is_paused {
            _ = self.pause.compare_exchange(pause, 0, Relaxed, Relaxed);
        }
        is_paused
    }

    /// Notes that the first touch of a huge page took `time`, and begins a pause if that was a stall.
    pub(super) fn note_fault(&self, time: Duration, now: usize) {
        let last_pause = self.last_pause.load(Relaxed);
        if time < STALL {
            return self.last_pause.store(last_pause - last_pause.div_ceil(16), Relaxed);
        }
        let least = usize::try_from(time.as_millis())
            .map_or(usize::MAX, |ms| ms.saturating_mul(PAUSE_FACTOR));
        let pause = least.max(last_pause * BACK_OFF).min(MAX_PAUSE_MS);
        self.paused_at.store(now, Relaxed);
        self.pause.store(pause, Relaxed);
        self.last_pause.store(pause, Relaxed);
    }
}

#[test]
fn a_pause_grows_while_faults_stall_and_is_forgotten_once_they_are_quick() {
    let (stalls, mut now) = (Stalls::new(), 1);
    let mut pause_after = |fault_ms: u64| {
        stalls.note_fault(Duration::from_millis(fault_ms), now);
        let seconds = (0..).take_while(|second| stalls.is_paused(|| now + second * 1000)).count();
        now += seconds * 1000;
        seconds
    };
    assert_eq!([4, 100, 5, 5, 5, 0].map(&mut pause_after), [0, 20, 160, 1280, 3600, 0]);
    assert!((0..300).all(|_| pause_after(0) == 0));
    assert_eq!(pause_after(5), 1);
}

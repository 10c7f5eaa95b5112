//! A bar on standard error for long work, if that is a terminal.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Shorter work shows nothing.
const DELAY: Duration = Duration::from_millis(500);

/// The bar goes when this is dropped.
pub(crate) struct Progress {
    verb: &'static str,
    total: u64,
    started: Instant,
    bar: Option<ProgressBar>,
}

impl Progress {
    pub(crate) fn new(verb: &'static str, total: u64) -> Self {
        Self { verb, total, started: Instant::now(), bar: None }
    }

    pub(crate) fn set(&mut self, done: u64) {
        if self.bar.is_none() && done <= self.total && self.started.elapsed() > DELAY {
            let style = ProgressStyle::with_template("{prefix} [{bar:30}] {percent}%, {eta} left");
            let style = style.expect("the template is valid").progress_chars("=> ");
            let bar = ProgressBar::new(self.total).with_style(style).with_prefix(self.verb);
            self.bar = Some(bar.with_position(done).with_finish(ProgressFinish::AndClear));
        }
        self.bar.as_ref().inspect(|bar| bar.set_position(done));
    }
}

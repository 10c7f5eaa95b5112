//! A budget that went over its limit.

use alloc::sync::Arc;
use core::fmt;

use crate::budget::Budget;

/// A budget that went over its limit during a frame. See [`Changes::overruns`](crate::Changes::overruns).
#[derive(Clone, Debug)]
pub struct Overrun {
    pub(super) path: Arc<str>,
    pub(super) budget: Option<Budget>,
    pub(super) limit: Option<usize>,
    pub(super) peak_bytes: usize,
    pub(super) user_data: usize,
}

impl Overrun {
    /// As in a [`Change`](crate::Change).
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The budget itself, which tells it from others of its name. `None` if it has ended.
    pub fn budget(&self) -> Option<&Budget> {
        self.budget.as_ref()
    }

    /// The budget's [`user_data`](Budget::user_data), also if it has ended.
    pub fn user_data(&self) -> usize {
        self.user_data
    }

    /// The lower of its limit and its soft limit, at the end of the frame. `None` if both have been lifted.
    pub fn limit(&self) -> Option<usize> {
        self.limit
    }

    /// Its peak since it was made, or since [`Budget::reset_peak`].
    pub fn peak_bytes(&self) -> usize {
        self.peak_bytes
    }
}

impl fmt::Display for Overrun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "budget {:?}", self.path)?;
        if self.user_data != 0 {
            write!(f, " with user data {}", self.user_data)?;
        }
        f.write_str(" went over its limit")?;
        self.limit.iter().try_for_each(|limit| write!(f, " of {limit} B"))?;
        write!(f, "; its peak is {} B", self.peak_bytes)
    }
}

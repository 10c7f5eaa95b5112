//! `boost::pool<>` as a player.

use std::ffi::c_void;

use crate::patterns::Player;

unsafe extern "C" {
    safe fn boost_new(live: usize) -> *mut c_void;
    fn boost_delete(pool: *mut c_void);
    fn boost_pair(pool: *mut c_void, count: usize) -> u64;
    fn boost_burst(pool: *mut c_void, count: usize) -> u64;
    fn boost_fill(pool: *mut c_void);
    fn boost_free(pool: *mut c_void, order: *const u32, count: usize) -> u64;
    fn boost_churn(pool: *mut c_void, order: *const u32, count: usize) -> u64;
}

pub(crate) struct Boost(*mut c_void);

impl Boost {
    pub(crate) fn new(live: usize) -> Self {
        Self(boost_new(live))
    }
}

impl Player for Boost {
    fn pair(&mut self, count: usize) -> u64 {
        // SAFETY: the pool is live.
        unsafe { boost_pair(self.0, count) }
    }

    fn burst(&mut self, count: usize) -> u64 {
        // SAFETY: the pool is live.
        unsafe { boost_burst(self.0, count) }
    }

    fn fill(&mut self) {
        // SAFETY: the pool is live.
        unsafe { boost_fill(self.0) }
    }

    fn free(&mut self, order: &[u32]) -> u64 {
        // SAFETY: `Script` passes each position once, after a fill.
        unsafe { boost_free(self.0, order.as_ptr(), order.len()) }
    }

    fn churn(&mut self, order: &[u32]) -> u64 {
        // SAFETY: `Script` passes positions of live values.
        unsafe { boost_churn(self.0, order.as_ptr(), order.len()) }
    }
}

impl Drop for Boost {
    fn drop(&mut self) {
        // SAFETY: the pool is live, and is not used again.
        unsafe { boost_delete(self.0) }
    }
}

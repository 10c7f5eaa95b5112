//! For the Bevy plugin: scopes that no closure can hold, and a frame's totals.

pub use crate::arena::unscoped::{JobPlace, ScratchScope};
pub use crate::budget::forbid::is_tracked_global;
pub use crate::budget::scope::{enter, leave, uncharged};
pub use crate::budget::thread_credits::peak_error;
pub use crate::profile::end_frame;
pub use crate::report::frames::visit_live_bytes;

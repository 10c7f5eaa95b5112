//! For the Bevy plugin: scopes that no closure can hold, a frame's totals, and a charge that changes.

pub use crate::budget::resize_charge;
pub use crate::profile::end_frame;
pub use crate::report::frames::visit_live_bytes;
pub use crate::tracked::{enter, is_tracked_global, leave, uncharged};

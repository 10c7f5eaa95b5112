//! For the Bevy plugin: scopes that no closure can hold, a frame's totals, and reserved bytes that change.

pub use crate::budget::Reservation;
pub use crate::profile::end_frame;
pub use crate::report::frames::visit_live_bytes;
pub use crate::tracked::roster::doubt as peak_error;
pub use crate::tracked::{enter, is_tracked_global, leave, uncharged};

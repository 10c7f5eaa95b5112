//! For the command, which hides the same calls as `sites()` does, and whose demo may be recorded.

pub use crate::hidden::{is_hidden_call, is_hidden_module};
pub use crate::profile::state::is_recording;

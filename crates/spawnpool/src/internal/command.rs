//! For the command, which hides the same calls as `sites()` does.

pub use crate::hidden::{is_hidden_call, is_hidden_module};

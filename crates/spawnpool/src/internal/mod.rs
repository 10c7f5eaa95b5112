//! What our macros and our other crates need, a file for each, and the hooks that join all layers.
//! None of it is part of the API.

#[cfg(feature = "std")]
mod bevy;
mod c;
#[cfg(feature = "sites")]
mod command;
mod hooks;
#[cfg(all(feature = "__unsized", feature = "sites"))]
mod preload;

#[cfg(feature = "std")]
pub use bevy::*;
pub use c::*;
#[cfg(feature = "sites")]
pub use command::*;
#[cfg(all(feature = "__unsized", feature = "sites"))]
pub use preload::*;

/// For the command, whose paths must read as the library's do.
pub use crate::path::join_names;
/// For `unsize!`.
pub use crate::pool::Detach;

/// Where this crate's source is, for the command to build its `malloc` replacement from.
pub const SOURCE_FOLDER: &str = env!("CARGO_MANIFEST_DIR");

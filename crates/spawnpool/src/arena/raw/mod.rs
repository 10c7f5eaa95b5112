//! The arenas' unsafe core, from the top down:
//!
//! ```text
//! owners  ring  unscoped      what the public types hold
//! values  builder  allocator  typed values and collections, on any `Bumps`
//! workers  job                a thread's or a budget's own scopes
//! scopes  bump  space         the cursors, and the spaces that they move in
//! state  free_space  blocks   the blocks, and the holes in them
//! ```

#[cfg(any(feature = "allocator-api2", std_allocator))]
mod allocator;
mod blocks;
mod builder;
mod bump;
mod free_space;
mod job;
mod owners;
mod ring;
mod scopes;
mod space;
mod state;
#[cfg(feature = "std")]
pub(crate) mod unscoped;
mod values;
mod workers;

pub(super) use builder::{collect, format};
pub(super) use owners::{LocalOwner, SharedOwner};
pub use ring::Kept;
pub(super) use ring::RawRing;
pub(super) use values::Bumps;

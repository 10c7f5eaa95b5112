//! Reads the map and scenario files of the Moving AI grid benchmarks.

mod lines;
mod map;
mod scenario;

pub use lines::FileError;
pub use map::read_map;
pub use scenario::{Route, read_scenario};

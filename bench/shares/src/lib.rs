//! The game that `colony` times.

pub mod colony;

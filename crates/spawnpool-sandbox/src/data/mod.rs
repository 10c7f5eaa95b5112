//! Plain data: the map, a soldier's body, the settings, and the files that they come from.

pub(crate) mod body;
pub(crate) mod files;
pub(crate) mod map;
pub(crate) mod node;
pub(crate) mod rng;
pub(crate) mod settings;
pub(crate) mod survey;

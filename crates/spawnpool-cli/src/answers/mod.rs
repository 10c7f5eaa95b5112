//! What the samples of a profile say: who holds the peak, what leaks, spikes and churns, and what to pool.
//!
//! A first pass over the events finds the wrappers (`wrappers.rs`). A second fills a tally for each site, and for each
//! line (`analysis.rs`). Each answer is then read from those.

mod analysis;
mod call_tree;
pub(crate) mod change;
pub(crate) mod churn;
mod courses;
mod entry;
pub(crate) mod growth;
pub(crate) mod holders;
pub(crate) mod peak;
pub(crate) mod remedies;
mod selection;
mod sites;
mod sizes;
pub(crate) mod spikes;
mod tally;
pub(crate) mod totals;
mod wrappers;

pub(crate) use analysis::Analysis;
pub(crate) use call_tree::CallTree;
pub(crate) use courses::LineCourse;
pub(crate) use entry::Entry;
pub(crate) use selection::{Filter, Selection};
pub(crate) use sites::SampledSites;
pub(crate) use tally::{Estimate, Tally};

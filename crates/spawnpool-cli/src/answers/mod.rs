//! What the samples of a profile say: who holds the peak, what leaks, spikes and churns, and what to pool.
//!
//! One pass over the events fills a tally for each site, and for each line (`analysis.rs`). Each answer
//! is then read from those.

mod analysis;
mod call_tree;
pub(crate) mod change;
pub(crate) mod churn;
mod entry;
pub(crate) mod growth;
pub(crate) mod peak;
pub(crate) mod remedies;
mod sites;
mod sizes;
pub(crate) mod spikes;
mod tally;

pub(crate) use analysis::{Analysis, Frames};
pub(crate) use call_tree::CallTree;
pub(crate) use entry::Entry;
pub(crate) use sites::SampledSites;
pub(crate) use tally::{Estimate, Tally};

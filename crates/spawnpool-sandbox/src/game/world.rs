//! The map, the settings and the budgets.

use spawnpool::{Budget, Config, ErrorKind};

use crate::data::map::{Cell, Map};
use crate::data::settings::Settings;
use crate::memory::Memory;

/// What every worker shares.
pub(crate) struct World {
    pub(crate) settings: Settings,
    pub(crate) map: Map,
    pub(crate) open_cells: Vec<Cell>,
    pub(crate) ai: Budget,
    pub(crate) objects: Budget,
    pub(crate) paths: Budget,
}

impl World {
    /// What the plan names is taken up front, and overflows to the heap instead of growing.
    pub(crate) fn config(&self, budget: &Budget, name: &str) -> Config {
        let config = Config::new().budget(budget).name(name).plan(&self.settings.plan);
        if self.settings.plan.contains(name) { config.no_growth() } else { config }
    }

    /// A pool whose blocks `ai` pays for. That may get at least `shares` times the limit. The limit comes before
    /// the plan: a pool whose plan would pass it grows as needed.
    pub(crate) fn tasks<M: Memory>(&self, shares: Option<usize>) -> spawnpool::Result<M> {
        let budget = &self.ai;
        budget.set_limit(
            self.settings.limit.zip(shares).map(|(limit, shares)| limit.saturating_mul(shares)),
        );
        M::new(self.config(budget, "tasks")).or_else(|error| match error.kind() {
            ErrorKind::OverBudget => M::new(Config::new().budget(budget).name("tasks")),
            _ => Err(error),
        })
    }
}

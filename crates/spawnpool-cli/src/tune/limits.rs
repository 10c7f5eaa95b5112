//! What the limits of the recorded runs mean for a plan.

use std::collections::BTreeMap;

use crate::profile::{Kind, Profile};
use crate::units;

/// For the pools or arenas of one name.
#[derive(Default)]
pub(super) struct Limits(BTreeMap<(Kind, String), Limit>);

#[derive(Default)]
struct Limit {
    /// The tightest that was above them, shared equally.
    bytes_each: Option<u64>,
    has_refused: bool,
}

impl Limits {
    pub(super) fn add(&mut self, profile: &Profile) {
        let budgets = profile.owners.iter().filter(|owner| owner.kind == Kind::Budget);
        let limits = BTreeMap::from_iter(
            budgets.filter_map(|owner| Some((&owner.path[..], owner.row.limit?))),
        );
        for owner in profile.owners.iter().filter(|owner| owner.kind != Kind::Budget) {
            let Some(name) = owner.path.last() else { continue };
            let above = (1..owner.path.len()).filter_map(|depth| limits.get(&owner.path[..depth]));
            let limit = self.0.entry((owner.kind, name.clone())).or_default();
            limit.bytes_each =
                above.map(|bytes| bytes / owner.row.count.max(1)).chain(limit.bytes_each).min();
            limit.has_refused |= owner.row.refused > 0;
        }
    }

    /// A line for each reason not to trust an entry that reserves `bytes`.
    pub(super) fn warnings(&self, kind: Kind, name: &str, bytes: u64) -> String {
        let Some(limit) = self.0.get(&(kind, name.into())) else { return String::new() };
        let (mut lines, name) = (String::new(), units::short_text(name) + kind.tag());
        if let Some(most) = limit.bytes_each.filter(|&most| bytes > most) {
            let [bytes, most] = [bytes, most].map(units::bytes);
            lines += &format!(
                "warning: {name} will be refused its {bytes}, under a limit of {most} each; lower --headroom, or raise the limit\n"
            );
        }
        if limit.has_refused {
            lines +=
                &format!("warning: {name} had refusals, so it needed more than was recorded\n");
        }
        lines
    }
}

//! Stacks as `outer;inner;leaf NUMBER` lines, for flame graph tools.

use std::collections::BTreeMap;
use std::io::{self, Write};

use crate::answers::{Analysis, peak};
use crate::units;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum View {
    /// Bytes that are live at the peak
    Peak,
    /// Bytes that are live at the end
    End,
    /// Bytes that are live at the end, beyond those at the start
    Growth,
    /// Bytes allocated
    Bytes,
    /// Calls
    Allocs,
    /// Calls whose block is freed in its own frame, or within 16 ms where there are no frames
    Temporary,
}

/// A run that is shorter has no warm-up to tell apart.
const SHORT_RUN_MS: u64 = 100;

/// What each site has in a view. The peak also has what is in no site.
pub(super) fn values(analysis: &Analysis<'_>, view: View) -> (Vec<f64>, Vec<(&'static str, u64)>) {
    let profile = analysis.profile;
    let has_only_times =
        !analysis.selection.is_chosen && profile.frames < 2 && profile.milliseconds >= SHORT_RUN_MS;
    let value = |tally: &crate::answers::Tally| match view {
        View::Growth if has_only_times => tally.growth_in_play(),
        View::Growth => tally.growth.value,
        View::End | View::Peak => tally.at_end.value,
        View::Bytes => tally.bytes,
        View::Allocs => tally.calls.value,
        View::Temporary => tally.temporary,
    };
    if view != View::Peak {
        return (analysis.tallies.iter().map(value).collect(), Vec::new());
    }
    let peak::Split { by_site, padding, unsampled, .. } = peak::split(analysis);
    let rest = [("[padding]", padding), ("[no stack]", unsampled)]
        .into_iter()
        .filter(|&(_, bytes)| bytes > 0);
    (by_site.into_iter().map(|bytes| bytes as f64).collect(), rest.collect())
}

pub(super) fn write(out: &mut impl Write, analysis: &Analysis<'_>, view: View) -> io::Result<()> {
    let (tree, (values, rest)) = (&analysis.sites.tree, values(analysis, view));
    // In the order of their names, so that the lines are too.
    let mut numbers = BTreeMap::from_iter(rest.iter().map(|&(name, _)| (name.to_owned(), 0)));
    let name = |place: &crate::profile::Place| units::text(&place.function).replace(';', ",");
    numbers.extend(tree.places.iter().map(|place| (name(place), 0)));
    numbers.values_mut().zip(0u32..).for_each(|(number, at)| *number = at);
    let of_place = Vec::from_iter(tree.places.iter().map(|place| numbers[&name(place)]));
    let mut sums =
        BTreeMap::from_iter(rest.iter().map(|&(name, bytes)| (vec![numbers[name]], bytes as f64)));
    for (site, value) in analysis.sites.all.iter().zip(values).filter(|&(_, value)| value != 0.0) {
        let mut stack =
            Vec::from_iter(tree.stack(site.origin.node).map(|place| of_place[place as usize]));
        stack.reverse();
        *sums.entry(stack).or_default() += value;
    }
    let names = Vec::from_iter(numbers.keys());
    for (stack, sum) in sums.into_iter().filter(|&(_, sum)| sum >= 0.5) {
        let stack = Vec::from_iter(stack.into_iter().map(|name| names[name as usize].as_str()));
        writeln!(out, "{} {sum:.0}", stack.join(";"))?;
    }
    Ok(())
}

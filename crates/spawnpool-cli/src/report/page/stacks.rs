//! The stacks that a page shows, with their lines and owners. `page/run.js` describes the same shape.
//!
//! Every line and every function is among them. In a run with very many stacks, a small one counts for its line alone.

use std::collections::{BTreeSet, HashMap};

use serde::Serialize;

use super::names;
use crate::answers::spikes::Spike;
use crate::answers::{Analysis, peak};
use crate::report::folded::{View, values};
use crate::units;

/// By each measure.
const MOST_WHOLE_STACKS: usize = 4000;
const MOST_IN_A_SPIKE: usize = 20;

/// What a site's bytes are.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Holding {
    Blocks,
    /// These are no part of the live bytes, and so of no peak.
    Mappings,
    /// Padding, and what no sample saw. Only a peak lists those.
    Rest,
}

/// Its node, its line, its owner, and what it holds.
pub(super) type ShownSite = (u32, u32, u32, Holding);

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Stacks {
    /// The short name, the whole one, its module, and whether that is the game's own.
    functions: Vec<(String, String, String, bool)>,
    /// A function, and its file and line.
    places: Vec<(u32, String)>,
    /// Two numbers for each: its caller and its place. Node 0 is the root.
    nodes: Vec<u32>,
    /// The places of each, from the innermost, and its module. They have the numbers that the answers give them.
    lines: Vec<(Vec<u32>, String)>,
    owners: Vec<String>,
    pub(super) sites: Vec<ShownSite>,
    /// What the report has for each site, in its own stretch of the run.
    reported: Reported,
    /// For each site of the analysis: the one that it counts for here, and the one that its padding does.
    #[serde(skip)]
    pub(super) shown: Vec<[u32; 2]>,
}

#[derive(Default, Serialize)]
struct Reported {
    peak: Vec<i64>,
    live: Vec<i64>,
    growth: Vec<i64>,
    bytes: Vec<i64>,
    calls: Vec<i64>,
    temporary: Vec<i64>,
    frames: Option<f64>,
}

struct StacksBuilder<'a, 'p> {
    analysis: &'a Analysis<'p>,
    stacks: Stacks,
    functions: HashMap<String, u32>,
    places: HashMap<u32, u32>,
    nodes: HashMap<(u32, u32), u32, foldhash::fast::RandomState>,
    owners: HashMap<String, u32>,
    sites: HashMap<ShownSite, u32>,
}

/// Adds it to the list, and gives its position.
fn pushed<T>(list: &mut Vec<T>, item: T) -> u32 {
    list.push(item);
    list.len() as u32 - 1
}

impl StacksBuilder<'_, '_> {
    fn place(&mut self, number: u32) -> u32 {
        let (tree, stacks) = (&self.analysis.sites.tree, &mut self.stacks);
        *self.places.entry(number).or_insert_with(|| {
            let place = &tree.places[number as usize];
            let function =
                *self.functions.entry(names::with_module(place)).or_insert_with_key(|whole| {
                    let (whole, module) = (units::text(whole), tree.module_of(number));
                    let name = units::text(&module.name);
                    pushed(
                        &mut stacks.functions,
                        (names::short(&whole), whole, name, module.is_the_games),
                    )
                });
            let source = place.source.as_ref().map(|(file, line)| format!("{file}:{line}"));
            pushed(&mut stacks.places, (function, units::text(&source.unwrap_or_default())))
        })
    }

    /// A place for what is no call.
    fn stand_in(&mut self, name: &str) -> u32 {
        let function = (name.into(), name.into(), String::new(), false);
        let function = pushed(&mut self.stacks.functions, function);
        pushed(&mut self.stacks.places, (function, String::new()))
    }

    /// The same, as a line and a node of its own.
    fn stand_in_line(&mut self, name: &str) -> (u32, u32) {
        let place = self.stand_in(name);
        (self.node(&[place]), pushed(&mut self.stacks.lines, (vec![place], name.into())))
    }

    /// The innermost place comes first.
    fn node(&mut self, places: &[u32]) -> u32 {
        places.iter().rev().fold(0, |caller, &place| {
            *self.nodes.entry((caller, place)).or_insert_with(|| {
                self.stacks.nodes.extend([caller, place]);
                self.stacks.nodes.len() as u32 / 2 - 1
            })
        })
    }

    fn site(&mut self, (node, line): (u32, u32), owner: &str, holding: Holding) -> u32 {
        let owner = *self
            .owners
            .entry(owner.into())
            .or_insert_with(|| pushed(&mut self.stacks.owners, units::text(owner)));
        let site = (node, line, owner, holding);
        *self.sites.entry(site).or_insert_with(|| pushed(&mut self.stacks.sites, site))
    }
}

/// The sites that count most by any measure or in a spike, and one for each function that those leave out.
fn with_whole_stacks(analysis: &Analysis<'_>, spikes: &[Spike]) -> BTreeSet<u32> {
    let highest = analysis.tallies.iter().map(|it| it.highest.value + it.mapped_at_resident_peak);
    let measures = [View::Allocs, View::Bytes, View::Peak].map(|view| values(analysis, view).0);
    let in_spike = |spike: &Spike| analysis.sites_of_interest(spike.frame, MOST_IN_A_SPIKE);
    let (mut kept, mut ranked) =
        (BTreeSet::from_iter(spikes.iter().flat_map(in_spike)), Vec::new());
    for measure in measures.into_iter().chain([highest.collect()]) {
        ranked = Vec::from_iter(0..measure.len() as u32);
        ranked.sort_by(|&a, &b| measure[b as usize].total_cmp(&measure[a as usize]));
        kept.extend(ranked.iter().take(MOST_WHOLE_STACKS));
    }
    let (sites, tree) = (&analysis.sites.all, &analysis.sites.tree);
    let (mut is_walked, mut seen) = (vec![false; tree.nodes.len()], BTreeSet::new());
    for site in kept.clone().into_iter().chain(ranked) {
        let mut node = sites[site as usize].origin.node as usize;
        while !std::mem::replace(&mut is_walked[node], true) {
            let (caller, place) = tree.nodes[node];
            if seen.insert(&tree.places[place as usize].function) {
                kept.insert(site);
            }
            node = caller as usize;
        }
    }
    kept
}

impl Stacks {
    pub(super) fn of(analysis: &Analysis<'_>, spikes: &[Spike]) -> Self {
        let (functions, places, nodes, owners, sites) = Default::default();
        let stacks = Self { nodes: vec![0, 0], ..Self::default() };
        let mut builder =
            StacksBuilder { analysis, stacks, functions, places, nodes, owners, sites };
        let (all, profile) = (&analysis.sites, analysis.profile);
        for (line, (calls, _)) in (0..).zip(&all.lines) {
            let places = calls.iter().map(|&call| builder.place(call)).collect();
            builder.stacks.lines.push((places, units::text(&all.module_of(line).name)));
        }
        let (kept, others) =
            (with_whole_stacks(analysis, spikes), builder.stand_in("[other callers]"));
        let [padding, unsampled] =
            ["[padding]", "[no stack]"].map(|name| builder.stand_in_line(name));
        for (number, site) in (0..).zip(&all.all) {
            let places = match kept.contains(&number) {
                true => {
                    all.tree.stack(site.origin.node).map(|place| builder.place(place)).collect()
                }
                false => [&builder.stacks.lines[site.line as usize].0[..], &[others]].concat(),
            };
            let (node, owner) = (builder.node(&places), profile.owner_name(site.origin));
            let is_mapped = site.origin.source.unowned_part().is_some();
            let holding = if is_mapped { Holding::Mappings } else { Holding::Blocks };
            let shown = [((node, site.line), holding), (padding, Holding::Rest)];
            let shown = shown.map(|(calls, holding)| builder.site(calls, &owner, holding));
            builder.stacks.shown.push(shown);
        }
        // The game has counted these for each owner, but the report does not split them by owner.
        let owner = match &profile.paths.all[..] {
            [_, _] => profile.paths.name(1),
            _ => "[several budgets]".into(),
        };
        let rest = [padding, unsampled].map(|calls| builder.site(calls, &owner, Holding::Rest));
        let mut stacks = builder.stacks;
        names::tell_apart(stacks.functions.iter_mut().map(|it| (&mut it.0, &*it.1)));
        stacks.reported = stacks.figures(analysis, rest);
        stacks
    }

    /// `rest` has the sites for the padding at the peak, and for what had no sample.
    fn figures(&self, analysis: &Analysis<'_>, rest: [u32; 2]) -> Reported {
        let [mut peak, live, growth, bytes, calls, temporary] =
            [View::Peak, View::End, View::Growth, View::Bytes, View::Allocs, View::Temporary].map(
                |view| {
                    let mut sums = vec![0.0; self.sites.len()];
                    for ([shown, _], value) in self.shown.iter().zip(values(analysis, view).0) {
                        sums[*shown as usize] += value;
                    }
                    Vec::from_iter(sums.into_iter().map(|sum: f64| sum.round() as i64))
                },
            );
        let peak::Split { padding, unsampled, .. } = peak::split(analysis);
        for (site, bytes) in rest.into_iter().zip([padding, unsampled]) {
            peak[site as usize] = bytes as i64;
        }
        Reported { peak, live, growth, bytes, calls, temporary, frames: analysis.frame_count() }
    }
}

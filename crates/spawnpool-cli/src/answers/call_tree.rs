//! The stacks of a profile by name, without our own calls and the standard library's.

use std::collections::HashMap;

use spawnpool::__private::is_hidden_module;

use super::wrappers;
use crate::failure::Failure;
use crate::profile::{Code, Inside, Named, Place, Profile, Provenance, Source, file_name};

/// Node 0 is the root, and has no place.
#[derive(Clone)]
pub(crate) struct CallTree {
    pub(crate) places: Vec<Place>,
    /// For each place, its position in `modules`.
    place_modules: Vec<u32>,
    modules: Vec<ModuleName>,
    /// Each one's caller, and its position in `places`.
    pub(crate) nodes: Vec<(u32, u32)>,
    /// For each raw node: its node here, and what the hidden calls below that were doing.
    of_raw: Vec<(u32, Inside)>,
    line_lengths: Vec<u8>,
}

#[derive(Clone)]
pub(crate) struct ModuleName {
    /// That of its file.
    pub(crate) name: String,
    /// It is neither the system's nor a driver.
    pub(crate) is_the_games: bool,
}

#[derive(Default)]
struct TreeBuilder {
    places: Vec<Place>,
    place_modules: Vec<u32>,
    positions: HashMap<Place, u32>,
    nodes: Vec<(u32, u32)>,
    children: HashMap<(u32, u32), u32, foldhash::fast::RandomState>,
}

impl TreeBuilder {
    fn place(&mut self, place: Place, module: u32) -> u32 {
        *self.positions.entry(place).or_insert_with_key(|place| {
            self.places.push(place.clone());
            self.place_modules.push(module);
            self.places.len() as u32 - 1
        })
    }

    fn child(&mut self, caller: u32, place: u32) -> u32 {
        *self.children.entry((caller, place)).or_insert_with(|| {
            self.nodes.push((caller, place));
            self.nodes.len() as u32 - 1
        })
    }
}

fn bare(function: String) -> Place {
    Place { function, source: None }
}

/// Brief debug information gives an inlined function a bare name, and its other copies the whole one.
fn whole_names(names: &[Option<Named>]) -> impl Fn(&Place) -> Place {
    let mut whole = HashMap::new();
    for Place { function, source } in names.iter().flatten().flat_map(|named| &named.places) {
        if let Some((_, last)) = function.rsplit_once("::").filter(|_| source.is_some()) {
            whole
                .entry(Place { function: last.into(), source: source.clone() })
                .or_insert_with(|| function.clone());
        }
    }
    move |place| Place {
        function: whole.get(place).unwrap_or(&place.function).clone(),
        source: place.source.clone(),
    }
}

impl CallTree {
    /// `names` has one for each of the code's calls.
    pub(crate) fn new(
        (source, profile): (&Source, &Profile),
        names: &[Option<Named>],
    ) -> Result<Self, Failure> {
        let tree = Self::by_name(&profile.code, names, &Provenance::of(profile));
        Ok(Self { line_lengths: wrappers::line_lengths(source, profile, &tree)?, ..tree })
    }

    fn by_name(code: &Code, names: &[Option<Named>], provenance: &Provenance) -> Self {
        let mut tree = TreeBuilder { nodes: vec![(0, 0)], ..TreeBuilder::default() };
        tree.place(bare("[no stack]".into()), 0);
        let mut modules = vec![ModuleName { name: "[no stack]".into(), is_the_games: true }];
        let (with_whole_name, mut positions) = (whole_names(names), HashMap::new());
        let describe = |(&(module, offset), named): (&(u64, u64), &Option<Named>)| {
            let path = code.modules.get(&module).map_or("", |module| &module.path);
            let file = file_name(path);
            let module = *positions.entry(module).or_insert_with(|| {
                let is_the_games = provenance.is_the_games(path);
                modules.push(ModuleName { name: file.into(), is_the_games });
                modules.len() as u32 - 1
            });
            let places = match named {
                Some(named) => named.places.iter().rev().map(&with_whole_name).collect(),
                None if is_hidden_module(path) => Vec::new(),
                None => vec![bare(format!("{file}+{offset:#x}"))],
            };
            let places = Vec::from_iter(places.into_iter().map(|place| tree.place(place, module)));
            // For a stack that has nothing else.
            let module = places.is_empty().then(|| tree.place(bare(format!("[{file}]")), module));
            (places, module, named.as_ref().map(|named| named.inside).unwrap_or_default())
        };
        let calls = Vec::from_iter(code.calls.iter().zip(names).map(describe));
        let (mut shown, mut of_raw) = (vec![0], vec![(0, Inside::default())]);
        for &(caller, call) in &code.nodes {
            let (places, module, inside) = &calls[call as usize];
            let node =
                places.iter().fold(shown[caller as usize], |node, &place| tree.child(node, place));
            let inside =
                if places.is_empty() { inside.or(of_raw[caller as usize].1) } else { *inside };
            shown.push(node);
            of_raw.push((
                module.filter(|_| node == 0).map_or(node, |place| tree.child(0, place)),
                inside,
            ));
        }
        let TreeBuilder { places, place_modules, nodes, .. } = tree;
        Self { places, place_modules, modules, nodes, of_raw, line_lengths: Vec::new() }
    }

    pub(crate) fn of_raw(&self, node: u32) -> (u32, Inside) {
        self.of_raw[node as usize]
    }

    /// Positions in `places`, the innermost first. There is at least one.
    pub(crate) fn stack(&self, node: u32) -> impl Iterator<Item = u32> {
        let caller = |&node: &u32| Some(self.nodes[node as usize].0).filter(|&caller| caller != 0);
        std::iter::successors(Some(node), caller).map(|node| self.nodes[node as usize].1)
    }

    pub(crate) fn texts(&self, node: u32) -> Vec<String> {
        let text = |place: u32| match &self.places[place as usize] {
            Place { function, source: Some((file, line)) } => {
                format!("{function} at {file}:{line}")
            }
            Place { function, source: None } => function.clone(),
        };
        self.stack(node).map(text).collect()
    }

    /// The calls that make a stack's line: the innermost, and the callers of any that only passes an allocation on.
    pub(crate) fn line(&self, node: u32) -> Vec<u32> {
        self.stack(node).take(self.line_lengths[node as usize].into()).collect()
    }

    pub(crate) fn module_of(&self, place: u32) -> &ModuleName {
        &self.modules[self.place_modules[place as usize] as usize]
    }
}

#[test]
fn an_inlined_copy_of_a_line_gets_the_name_of_the_others() {
    let place = |function: &str, line| Place {
        function: function.into(),
        source: Some(("ai.rs".into(), line)),
    };
    let names = [Some(Named { places: vec![place("game::think", 7)], ..Named::default() })];
    let name = |line| whole_names(&names)(&place("think", line)).function;
    assert_eq!([name(7), name(8)], ["game::think", "think"]);
}

//! The stacks of a profile by name, without our own calls and the standard library's.

use std::collections::HashMap;

use spawnpool::__private::is_hidden_module;

use crate::profile::{Code, Named, Place};

/// A line has at most this many calls, however many of them only pass an allocation on.
const MOST_WRAPPERS: usize = 4;

/// Node 0 is the root, and has no place.
pub(crate) struct CallTree {
    pub(crate) places: Vec<Place>,
    /// Each one's caller, and its position in `places`.
    pub(crate) nodes: Vec<(u32, u32)>,
    /// For each raw node: its node here, and whether a standard container grew below that.
    of_raw: Vec<(u32, bool)>,
}

#[derive(Default)]
struct TreeBuilder {
    places: Vec<Place>,
    positions: HashMap<Place, u32>,
    nodes: Vec<(u32, u32)>,
    children: HashMap<(u32, u32), u32, foldhash::fast::RandomState>,
}

impl TreeBuilder {
    fn place(&mut self, place: Place) -> u32 {
        *self.positions.entry(place).or_insert_with_key(|place| {
            self.places.push(place.clone());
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
    pub(crate) fn new(code: &Code, names: &[Option<Named>]) -> Self {
        let mut tree = TreeBuilder { nodes: vec![(0, 0)], ..TreeBuilder::default() };
        tree.place(bare("[no stack]".into()));
        let with_whole_name = whole_names(names);
        let describe = |(&(module, offset), named): (&(u64, u64), &Option<Named>)| {
            let path = code.modules.get(&module).map_or("", |module| &module.path);
            let file = path.rsplit(['/', '\\']).next().unwrap_or(path);
            let places = match named {
                Some(named) => named.places.iter().rev().map(&with_whole_name).collect(),
                None if is_hidden_module(path) => Vec::new(),
                None => vec![bare(format!("{file}+{offset:#x}"))],
            };
            let places = Vec::from_iter(places.into_iter().map(|place| tree.place(place)));
            // For a stack that has nothing else.
            let module = places.is_empty().then(|| tree.place(bare(format!("[{file}]"))));
            (places, module, named.as_ref().is_some_and(|named| named.grows_a_list))
        };
        let calls = Vec::from_iter(code.calls.iter().zip(names).map(describe));
        let (mut shown, mut of_raw) = (vec![0], vec![(0, false)]);
        for &(caller, call) in &code.nodes {
            let (places, module, grows) = &calls[call as usize];
            let node =
                places.iter().fold(shown[caller as usize], |node, &place| tree.child(node, place));
            let grows = *grows || places.is_empty() && of_raw[caller as usize].1;
            shown.push(node);
            of_raw.push((
                module.filter(|_| node == 0).map_or(node, |place| tree.child(0, place)),
                grows,
            ));
        }
        Self { places: tree.places, nodes: tree.nodes, of_raw }
    }

    pub(crate) fn of_raw(&self, node: u32) -> (u32, bool) {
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

    /// The calls that make a stack's line: the innermost, and the callers of any that only passes an
    /// allocation on. Such a function says so in its name. One with no name gets the benefit of the doubt.
    pub(crate) fn line(&self, node: u32) -> Vec<u32> {
        let is_wrapper = |depth: usize, place: u32| {
            let function = &self.places[place as usize].function;
            let name = function.split(['(', '<']).next().unwrap_or_default();
            let name = name.rsplit("::").next().unwrap_or_default().to_ascii_lowercase();
            ["alloc", "strdup", "memdup", "operator new"].iter().any(|part| name.contains(part))
                || depth == 0 && name.contains("+0x")
        };
        let mut line = Vec::new();
        for (depth, place) in self.stack(node).take(MOST_WRAPPERS).enumerate() {
            line.push(place);
            if !is_wrapper(depth, place) {
                break;
            }
        }
        line
    }
}

#[test]
fn an_inlined_copy_of_a_line_gets_the_name_of_the_others() {
    let place = |function: &str, line| Place {
        function: function.into(),
        source: Some(("ai.rs".into(), line)),
    };
    let names = [Some(Named { places: vec![place("game::think", 7)], grows_a_list: false })];
    let name = |line| whole_names(&names)(&place("think", line)).function;
    assert_eq!([name(7), name(8)], ["game::think", "think"]);
}

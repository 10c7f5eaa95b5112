//! Puts all the mutants of a file into its text, each behind a switch.

use std::cmp::Reverse;
use std::ops::Range;

use crate::listing::Mutant;

#[derive(Default)]
pub(crate) struct Woven {
    pub(crate) text: String,
    /// For each mutant: its id, the whole choice, and its own branch.
    places: Vec<(usize, Range<usize>, Range<usize>)>,
}

impl Woven {
    pub(crate) fn new(source: &str, mut mutants: Vec<&Mutant>) -> Self {
        mutants.sort_by_key(|mutant| {
            (mutant.site.start, Reverse(mutant.site.end), mutant.needs_parentheses)
        });
        let mut woven = Self::default();
        woven.add(source, 0..source.len(), &mut &mutants[..]);
        woven
    }

    /// Takes the mutants that lie within `range` from the front of the list.
    fn add(&mut self, source: &str, mut range: Range<usize>, mutants: &mut &[&Mutant]) {
        while let Some((mutant, rest)) =
            mutants.split_first().filter(|(first, _)| first.site.end <= range.end)
        {
            *mutants = rest;
            self.text += &source[range.start..mutant.site.start];
            let start = self.text.len();
            let (open, close) = if mutant.needs_parentheses { ("(", ")") } else { ("", "") };
            self.text += &format!("{open}if !::spawnpool::switch::is_on({}) {{ ", mutant.id);
            self.add(source, mutant.site.clone(), mutants);
            self.text += " } else ";
            let branch = self.text.len();
            self.text += &format!("{{ {} }}{close}", mutant.replacement);
            self.places.push((mutant.id, start..self.text.len(), branch..self.text.len()));
            range.start = mutant.site.end;
        }
        self.text += &source[range];
    }

    /// The mutant whose own branch has this offset.
    pub(crate) fn guilty_of(&self, offset: usize) -> Option<usize> {
        self.places.iter().find(|(.., branch)| branch.contains(&offset)).map(|&(id, ..)| id)
    }

    /// The innermost one whose choice has it.
    pub(crate) fn suspected_of(&self, offset: usize) -> Option<usize> {
        self.places.iter().find(|(_, whole, _)| whole.contains(&offset)).map(|&(id, ..)| id)
    }
}

#[test]
fn nested_mutants_each_get_a_branch_of_their_own() {
    let mutant = |id, site, replacement: &str| Mutant {
        id,
        name: String::new(),
        file: String::new(),
        line: 1,
        site,
        replacement: replacement.into(),
        needs_parentheses: true,
    };
    let woven =
        Woven::new("f(a * b + c)", vec![&mutant(0, 2..7, "a / b"), &mutant(1, 2..11, "a * b - c")]);
    assert_eq!(
        woven.text.replace("::spawnpool::switch::is_", ""),
        "f((if !on(1) { (if !on(0) { a * b } else { a / b }) + c } else { a * b - c }))"
    );
    let blame =
        |text| woven.text.find(text).map(|at| (woven.guilty_of(at), woven.suspected_of(at)));
    assert_eq!(
        ["/", "- c", "+ c"].map(blame),
        [(Some(0), Some(0)), (Some(1), Some(1)), (None, Some(1))].map(Some)
    );
}

//! Shortens the name of a Rust or C++ function to what tells it apart in a narrow box.

use std::collections::HashMap;

use crate::profile::{Place, file_name};

/// Its own name, and that of the type or module around it.
pub(super) fn short(whole: &str) -> String {
    // One such as `[no stack]` is no function.
    if whole.starts_with('[') {
        return whole.into();
    }
    // An operator's symbols would pass for brackets.
    let operator = whole.match_indices("operator").map(|(at, _)| at).find(|&at| {
        let (before, after) = (&whole[..at], &whole[at + "operator".len()..]);
        before.matches('<').count() == before.matches('>').count()
            && (before.is_empty() || before.ends_with([':', ' ']))
            && after.starts_with(|next: char| !next.is_alphanumeric() && next != '_')
    });
    let (path, operator) = whole.split_at(operator.unwrap_or(whole.len()));
    let arguments = operator.match_indices('(').find(|&(at, _)| at > "operator".len());
    let operator = arguments.map_or(operator, |(at, _)| &operator[..at]);
    let Some(bare) = without_brackets(&without_trait(path)) else { return whole.into() };
    let bare = bare.replace(" const", "").replace(" &&", "").replace(" &", "");
    // A C++ template starts with its return type.
    let bare = format!("{}{operator}", bare.rsplit(' ').next().unwrap_or_default());
    let mut names = Vec::from_iter(bare.split("::").filter(|name| !name.is_empty()));
    names.retain(|name| !name.starts_with("{impl"));
    names.dedup_by(|next, kept| next.starts_with('{') && kept.starts_with('{'));
    let is_closure = names.iter().rev().take(2).any(|name| name.starts_with('{'));
    match &names[names.len().saturating_sub(2 + usize::from(is_closure))..] {
        [] => whole.into(),
        last => last.join("::") + &own_argument(path).filter(|_| !is_closure).unwrap_or_default(),
    }
}

/// The first generic argument of the function itself, which tells its copies apart.
fn own_argument(path: &str) -> Option<String> {
    let (path, mut depth, mut start) = (path.replace("->", ""), 0, None);
    for (at, letter) in path.char_indices() {
        match letter {
            '<' if depth == 0 => start = Some(at + 1),
            ':' if depth == 0 => start = None,
            _ => {}
        }
        depth +=
            i32::from(letter == '<' || letter == '(') - i32::from(letter == '>' || letter == ')');
    }
    let name = path[start?..].split(['<', '>', ',', '(']).next()?.rsplit([':', ' ']).next()?;
    (!name.is_empty()).then(|| format!("<{name}>"))
}

/// Where several functions have one short name, each gets the first word in which their whole names differ.
pub(super) fn tell_apart<'a>(names: impl Iterator<Item = (&'a mut String, &'a str)>) {
    let mut alike = HashMap::<String, Vec<_>>::new();
    for (short, whole) in names {
        let words = whole.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
        alike.entry(short.clone()).or_default().push((short, words));
    }
    for group in alike.into_values().filter(|group| group.len() > 1) {
        let shared =
            |words: &[&str]| words.iter().zip(&group[0].1).take_while(|(a, b)| a == b).count();
        let first_difference = group.iter().map(|(_, words)| shared(words)).min().unwrap_or(0);
        for (short, words) in group {
            if let Some(word) = words.get(first_difference) {
                *short += &format!(" ({word})");
            }
        }
    }
}

/// Brief debug information names an inlined Rust function without its module, and many are called `run` or `new`.
pub(super) fn with_module(Place { function, source }: &Place) -> String {
    let is_bare =
        !function.split('<').next().is_none_or(|name| name.is_empty() || name.contains("::"));
    let mut names = source
        .iter()
        .filter_map(|(file, _)| file.strip_suffix(".rs"))
        .flat_map(|path| path.rsplit(['/', '\\']));
    match names.find(|&name| name != "mod").filter(|_| is_bare) {
        Some(module) => format!("{module}::{function}"),
        None => function.clone(),
    }
}

/// Makes `Type::method` of Rust's `<Type as Trait>::method` and `<Type>::method`.
fn without_trait(path: &str) -> String {
    let mut depth = 0;
    let closes = |&(at, letter): &(usize, char)| {
        depth += i32::from(letter == '<') - i32::from(letter == '>' && !path[..at].ends_with('-'));
        depth == 0
    };
    match path.char_indices().find(closes).filter(|_| path.starts_with('<')) {
        Some((end, _)) if path[end + 1..].starts_with("::") => {
            let own = without_brackets(&path[1..end]).unwrap_or_default();
            format!("{}{}", own.split(" as ").next().unwrap_or_default(), &path[end + 1..])
        }
        _ => path.into(),
    }
}

/// Without generics and arguments. `None` if its brackets do not pair.
fn without_brackets(name: &str) -> Option<String> {
    let (mut bare, mut depth) = (String::new(), 0usize);
    for letter in name.replace("->", "").replace("[abi:cxx11]", "").chars() {
        match letter {
            '<' | '(' => depth += 1,
            '>' | ')' => depth = depth.checked_sub(1)?,
            _ if depth == 0 => bare.push(letter),
            _ => {}
        }
    }
    (depth == 0).then_some(bare)
}

/// For a call as the answers give it, with its file and line.
pub(super) fn short_call(call: &str) -> String {
    match call.rsplit_once(" at ") {
        Some((function, source)) => {
            format!("{} at {}", short(function), file_name(source))
        }
        None => short(call),
    }
}

#[test]
fn the_function_shows_whatever_surrounds_it() {
    for (whole, expected) in [
        ("main", "main"),
        ("game+0x1a2b", "game+0x1a2b"),
        ("[no stack]", "[no stack]"),
        ("game::ai::squad::Squad<M>::new", "Squad::new"),
        ("spawn<game::tasks::InOrder<spawnpool::Pool>>", "spawn<InOrder>"),
        ("<game::ai::Patrol<T> as game::Task<fn() -> u8>>::run", "Patrol::run"),
        ("<game::World>::step::{{closure}}::{{closure}}", "World::step::{{closure}}"),
        ("game::world::{impl#3}::step", "world::step"),
        ("void engine::Scene<int>::add<Mesh>(Mesh const&, int) const", "Scene::add<Mesh>"),
        ("(anonymous namespace)::load[abi:cxx11](char const*)", "load"),
        ("engine::Log::operator<<(std::string const&)", "Log::operator<<"),
        ("Game::draw()::{lambda(int)#1}::operator()(int) const", "draw::{lambda#1}::operator()"),
        ("operator new(unsigned long)", "operator new"),
        ("call_operator(int)", "call_operator"),
        ("</script><img src=x", "</script><img src=x"),
        ("<>", "<>"),
    ] {
        assert_eq!(short(whole), expected);
    }
}

#[test]
fn copies_of_a_template_are_told_apart() {
    let wholes = ["Pool<Mesh>::grow(int)", "Pool<Sound>::grow(int)", "Pool<Mesh>::trim()"];
    let mut shorts = wholes.map(short);
    tell_apart(shorts.iter_mut().zip(wholes));
    assert_eq!(shorts, ["Pool::grow (Mesh)", "Pool::grow (Sound)", "Pool::trim"]);
}

//! Times every call that a frame makes beside its peer, at a small and a large size, and prints Markdown tables.
//!
//! `calls WORD` runs only the rows whose table or name has the word. `calls --program FILE [WORD]` prints the tables
//! of `bench/cpp/calls.cpp` instead.

mod arenas;
mod budgets;
mod jobs;
mod maps;
mod objects;
mod pools;
mod program;
mod stalls;
mod table;
mod timing;

#[global_allocator]
static HEAP: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    if let [flag, file, words @ ..] = &arguments[..]
        && flag == "--program"
    {
        return program::compare(file, words);
    }
    let word = arguments.first().map_or("", String::as_str);
    for table in [
        objects::table(),
        maps::table(),
        pools::table(),
        arenas::values(),
        arenas::scopes(),
        jobs::values(),
        jobs::jobs(),
        budgets::table(),
    ] {
        table.compare(word);
    }
    if stalls::TITLE.contains(word) {
        stalls::compare();
    }
}

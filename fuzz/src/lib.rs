//! Drives each allocator against a model, and each parser, from arbitrary bytes. A target panics if
//! it finds a fault.

mod allocators;
mod blocks;
mod objects;
mod parsers;
mod saves;
mod source;

// The command is a program, so its reader is compiled here from its own files.
#[expect(dead_code, reason = "the summary uses a part")]
#[path = "../../crates/spawnpool-cli/src/answers/mod.rs"]
mod answers;
#[expect(dead_code, reason = "the reader uses a part")]
#[path = "../../crates/spawnpool-cli/src/failure.rs"]
mod failure;
#[expect(dead_code, unused_imports, reason = "the reader uses a part")]
#[path = "../../crates/spawnpool-cli/src/profile/mod.rs"]
mod profile;
#[path = "../../crates/spawnpool-cli/src/progress.rs"]
mod progress;
#[expect(dead_code, reason = "the reader uses a part")]
#[path = "../../crates/spawnpool-cli/src/units.rs"]
mod units;
#[expect(dead_code, reason = "the summary uses a part")]
#[path = "../../crates/spawnpool-cli/src/report"]
mod report {
    mod against;
    pub(crate) mod answers;
    mod leaks;
    mod resident;
    pub(crate) mod summary;
}

/// A name, and what it runs.
pub type Target = (&'static str, fn(&[u8]));

/// The allocators, then the parsers.
pub const TARGETS: [Target; 10] = [
    ("pool", allocators::pool),
    ("objects", objects::objects),
    ("arena", allocators::arena),
    ("heap", allocators::heap),
    ("map", parsers::map),
    ("scenario", parsers::scenario),
    ("profile", parsers::profile),
    ("plan", parsers::plan),
    ("json-save", saves::json),
    ("binary-save", saves::binary),
];

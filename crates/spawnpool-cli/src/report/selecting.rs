//! Turns `--from`, `--to` and the filters into a part of the run.

use crate::answers::{Filter, Selection};
use crate::profile::{Profile, file_name};
use crate::units;

#[derive(clap::Args)]
pub(super) struct StretchOptions {
    /// Look at the stacks from this frame or mark on, and say what changed. NAME#2 is the second mark of that name
    #[arg(long, value_name = "FRAME|MARK")]
    from: Option<String>,
    /// The same up to the end of this frame, or to the next mark of this name
    #[arg(long, value_name = "FRAME|MARK")]
    to: Option<String>,
    #[command(flatten)]
    pub(super) filter: Filter,
}

/// A frame, and the position of a mark within it.
type Edge = (u64, Option<usize>);

impl StretchOptions {
    pub(super) fn is_of_a_stretch(&self) -> bool {
        self.from.is_some() || self.to.is_some()
    }

    /// `None` if no stretch was asked for.
    pub(super) fn stretch(&self, profile: &Profile) -> Result<Option<Selection>, String> {
        self.check_filter(profile)?;
        let from = self.from.as_deref().map(|word| find(profile, word, None)).transpose()?;
        let to = self.to.as_deref().map(|word| find(profile, word, from)).transpose()?;
        let (start, marks) = (from.map_or(0, |edge| edge.0), [from, to].map(|edge| edge?.1));
        let is_backwards = matches!(marks, [Some(from), Some(to)] if to <= from);
        if is_backwards || start > profile.frames || to.is_some_and(|edge| edge.0 < start) {
            let last = profile.frames.saturating_sub(1);
            return Err(format!(
                "--from must be at most --to, and within the run's frames, 0 to {last}"
            ));
        }
        let end = to.map_or(profile.frames.max(start + 1), |edge| edge.0.saturating_add(1));
        Ok(self.is_of_a_stretch().then_some(Selection {
            frames: start..end,
            marks,
            is_chosen: true,
            ..Selection::ALL
        }))
    }

    fn check_filter(&self, profile: &Profile) -> Result<(), String> {
        let modules =
            Vec::from_iter(profile.code.modules.values().map(|module| file_name(&module.path)));
        let threads = Vec::from_iter(profile.threads.iter().map(|(_, name)| name.as_str()));
        for (what, wanted, names) in
            [("module", &self.filter.modules, modules), ("thread", &self.filter.threads, threads)]
        {
            if let Some(part) =
                wanted.iter().find(|part| !names.iter().any(|name| name.contains(*part)))
            {
                return Err(lacks(what, part, names));
            }
        }
        Ok(())
    }
}

fn lacks(what: &str, word: &str, mut names: Vec<&str>) -> String {
    names.sort();
    names.dedup();
    let names = Vec::from_iter(names.into_iter().map(units::short_text));
    let known =
        if names.is_empty() { "none".into() } else { super::findings::some_of(&names, 20, "...") };
    format!("it has no {what} {word:?}; it has {known}")
}

/// A number is a frame. A name is its first mark after `start`.
fn find(profile: &Profile, word: &str, start: Option<Edge>) -> Result<Edge, String> {
    if let Ok(frame) = word.parse() {
        return (profile.frames > 0)
            .then_some((frame, None))
            .ok_or("the run has no frames to choose from".into());
    }
    let named = |name| (0..profile.marks.len()).filter(move |&at| profile.marks[at].name == name);
    let is_later = |&at: &usize| {
        start.is_none_or(|(frame, mark)| profile.marks[at].frame >= frame && Some(at) > mark)
    };
    let numbered = || {
        let (name, number) = word.rsplit_once('#')?;
        named(name).nth(number.parse::<usize>().ok()?.checked_sub(1)?)
    };
    let name = word.rsplit_once('#').map_or(word, |(name, _)| name);
    match named(word).find(is_later).or_else(numbered) {
        Some(at) => Ok((profile.marks[at].frame, Some(at))),
        None if named(word).next().is_some() => {
            Err(format!("it has no mark {word:?} after --from"))
        }
        None if named(name).next().is_some() => {
            Err(format!("it has no mark {word:?}; it has {} of that name", named(name).count()))
        }
        None => Err(lacks("mark", word, profile.marks.iter().map(|mark| &*mark.name).collect())),
    }
}

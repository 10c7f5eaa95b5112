//! A parser must not panic, must keep its messages harmless, and must not care about line endings.

use std::path::Path;

use spawnpool::{Budget, Plan};
use spawnpool_sandbox::{Map, Pathfinder, read_map, read_scenario};

use crate::answers::{Analysis, CallTree, Selection, spikes};
use crate::failure::Failure;
use crate::profile::{Code, Profile, Source};
use crate::report::answers::Answers;
use crate::report::summary::Summary;

/// `read` describes what it has read, or gives the message.
fn check(bytes: &[u8], read: impl Fn(&Path) -> Result<String, String>) {
    thread_local!(static FILE: tempfile::NamedTempFile = tempfile::NamedTempFile::new().expect("there is a temporary folder"));
    let with_crlf = bytes.split(|&byte| byte == b'\n').collect::<Vec<_>>().join(&b"\r\n"[..]);
    let [plain, windows] = [bytes, &with_crlf].map(|bytes| {
        FILE.with(|file| {
            std::fs::write(file, bytes).expect("it is writable");
            read(file.path())
                .inspect_err(|message| assert!(!message.contains(char::is_control), "{message:?}"))
                .ok()
        })
    });
    assert!(plain == windows || bytes.contains(&b'\r'));
}

pub(crate) fn map(bytes: &[u8]) {
    check(bytes, |path| {
        let map = read_map(path).map_err(|error| error.to_string())?;
        Ok(format!("{} {}", map.width(), map.height()))
    });
}

pub(crate) fn scenario(bytes: &[u8]) {
    thread_local!(static MAP: Map = Map::generate(1));
    check(bytes, |path| {
        MAP.with(|map| {
            let routes = read_scenario(path, map).map_err(|error| error.to_string())?;
            let mut pathfinder =
                Pathfinder::new(&Budget::new("fuzzed")).expect("there is no limit");
            let lengths = routes.iter().take(2).map(|route| {
                pathfinder.shortest_length(map, route.start, route.goal, Some(50)).ok()
            });
            Ok(format!("{} {:?}", routes.len(), lengths.collect::<Vec<_>>()))
        })
    });
}

pub(crate) fn profile(bytes: &[u8]) {
    check(bytes, |path| {
        let read = || {
            let source = Source::whole(path)?;
            let profile = Profile::read_quietly(&source, None)?.0;
            let mut summary = Summary::of(&profile);
            let Code { calls, stored_names, .. } = &profile.code;
            let names = Vec::from_iter(calls.iter().map(|call| stored_names.get(call).cloned()));
            let tree = CallTree::new((&source, &profile), &names)?;
            let (play, spikes) =
                (Selection::of_play(&profile), spikes::find(&profile, &Selection::ALL.frames));
            let of_interest = spikes.listed.iter().map(|spike| spike.frame);
            let analysis = Analysis::of((&source, &profile), tree, play, of_interest)?;
            summary.explain(&analysis);
            let answers = Answers::of(&analysis, spikes, Vec::new());
            Ok((summary, answers))
        };
        let (summary, answers) = match read() {
            Ok(both) => both,
            Err(Failure::Message(message)) => return Err(message),
            Err(Failure::ClosedPipe) => unreachable!("nothing is written"),
        };
        let labels = summary.owners.iter().map(|owner| owner.label() + &owner.cells().concat());
        let text: String = labels.chain(summary.leaks.iter().map(|leak| leak.sentence())).collect();
        assert!(!text.contains(char::is_control));
        Ok(serde_json::to_string(&(summary, answers)).expect("it is plain data"))
    });
}

pub(crate) fn plan(bytes: &[u8]) {
    check(bytes, |path| {
        let text = std::fs::read_to_string(path).map_err(|error| error.to_string())?;
        Plan::parse(&text).map(|plan| format!("{plan:?}")).map_err(|error| error.to_string())
    });
}

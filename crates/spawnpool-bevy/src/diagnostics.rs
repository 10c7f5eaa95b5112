//! Ends each frame, and measures the plugin's diagnostics.

use bevy_app::App;
use bevy_diagnostic::{Diagnostic, DiagnosticMeasurement, DiagnosticsStore, RegisterDiagnostic};
use bevy_ecs::prelude::*;
use bevy_platform::time::Instant;
use spawnpool::__private::{end_frame, visit_live_bytes};

use crate::MemoryPlugin;

const UNIT: &str = " B";
const BEFORE_NAME: &str = " B in ";

pub(crate) fn register(app: &mut App) {
    app.register_diagnostic(Diagnostic::new(MemoryPlugin::LIVE_BYTES).with_suffix(UNIT))
        .register_diagnostic(Diagnostic::new(MemoryPlugin::ALLOCS_PER_FRAME));
    for path in MemoryPlugin::LARGEST {
        app.register_diagnostic(Diagnostic::new(path).with_suffix(UNIT));
    }
}

#[derive(Default)]
pub(crate) struct Earlier {
    allocs: u64,
    /// The bytes and paths of the largest budgets, in order. The paths keep their memory.
    largest: [(usize, String); 5],
}

pub(crate) fn measure(
    store: Option<ResMut<'_, DiagnosticsStore>>,
    mut earlier: Local<'_, Earlier>,
) {
    let (total, time) = (end_frame(), Instant::now());
    let allocs = total.allocs - std::mem::replace(&mut earlier.allocs, total.allocs);
    let Some(mut store) = store else { return };
    let mut add = |path, value: f64, name: Option<&str>| {
        let Some(diagnostic) = store.get_mut(&path).filter(|it| it.is_enabled) else { return };
        // An overlay has a fixed list of paths, and shows each one's suffix.
        if let Some(name) =
            name.filter(|&name| diagnostic.suffix.strip_prefix(BEFORE_NAME) != Some(name))
        {
            diagnostic.suffix = format!("{BEFORE_NAME}{name}").into();
            diagnostic.clear_history();
        }
        diagnostic.add_measurement(DiagnosticMeasurement { time, value });
    };
    add(MemoryPlugin::LIVE_BYTES, total.live_bytes as f64, None);
    add(MemoryPlugin::ALLOCS_PER_FRAME, allocs as f64, None);
    rank(&mut earlier.largest);
    for (path, (bytes, name)) in MemoryPlugin::LARGEST.into_iter().zip(&earlier.largest) {
        add(path, *bytes as f64, Some(if *bytes > 0 { name } else { "no budget" }));
    }
}

fn rank(largest: &mut [(usize, String)]) {
    largest.iter_mut().for_each(|(bytes, _)| *bytes = 0);
    visit_live_bytes(|path, bytes| {
        if let Some(rank) = largest.iter().position(|&(other, _)| bytes > other) {
            largest[rank..].rotate_right(1);
            largest[rank].0 = bytes;
            path.clone_into(&mut largest[rank].1);
        }
    });
}

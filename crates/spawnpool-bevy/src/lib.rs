//! Shows which Bevy system owns your memory, with no change to any system.
//!
//! ```
//! #[global_allocator]
//! static HEAP: spawnpool::Tracked = spawnpool::Tracked::new();
//!
//! fn main() {
//!     bevy_app::App::new().add_plugins(spawnpool_bevy::MemoryPlugin::default()).run();
//!     println!("{}", spawnpool::report());
//! }
//! ```
//!
//! `docs/bevy.md` in the repository says what is charged to whom.

mod frame_arena;
mod parallel;
mod schedules;
mod scoped;

use bevy_app::{App, Main, Plugin};
use bevy_diagnostic::{
    Diagnostic, DiagnosticMeasurement, DiagnosticPath, DiagnosticsStore, RegisterDiagnostic,
};
use bevy_ecs::prelude::*;
use bevy_platform::time::Instant;

pub use frame_arena::FrameArena;

/// Gives each system a budget under its schedule, marks frames, and adds two diagnostics.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct MemoryPlugin {}

impl MemoryPlugin {
    /// The live bytes of all budgets at the end of a frame.
    pub const LIVE_BYTES: DiagnosticPath = DiagnosticPath::const_new("memory/live_bytes");
    /// The allocations of all budgets in a frame.
    pub const ALLOCS_PER_FRAME: DiagnosticPath =
        DiagnosticPath::const_new("memory/allocs_per_frame");
}

impl Plugin for MemoryPlugin {
    fn build(&self, app: &mut App) {
        app.register_diagnostic(Diagnostic::new(Self::LIVE_BYTES).with_suffix(" B"))
            .register_diagnostic(Diagnostic::new(Self::ALLOCS_PER_FRAME))
            .add_systems(
                Main,
                (begin_frame.before(Main::run_main), end_frame.after(Main::run_main)),
            );
    }

    // Sub-apps can be reached only now. The render app may have left for its own thread by `cleanup`.
    fn finish(&self, app: &mut App) {
        app.sub_apps_mut().iter_mut().for_each(|app| schedules::give_budgets(app.world_mut()));
    }

    fn cleanup(&self, app: &mut App) {
        self.finish(app);
    }
}

fn begin_frame(world: &mut World, mut has_begun: Local<'_, bool>) {
    const MISSING: &str = "spawnpool: systems' memory is not tracked; add \
        `#[global_allocator] static HEAP: spawnpool::Tracked = spawnpool::Tracked::new();`";
    if !std::mem::replace(&mut *has_begun, true) && !spawnpool::__private::is_tracked_global() {
        match log::max_level() {
            log::LevelFilter::Off => eprintln!("{MISSING}"),
            _ => log::warn!("{MISSING}"),
        }
    }
    schedules::give_budgets(world);
}

fn end_frame(diagnostics: Option<ResMut<'_, DiagnosticsStore>>, mut allocs: Local<'_, u64>) {
    let (total, time) = (spawnpool::__private::end_frame(), Instant::now());
    let earlier_allocs = std::mem::replace(&mut *allocs, total.allocs);
    let Some(mut diagnostics) = diagnostics else { return };
    for (path, value) in [
        (MemoryPlugin::LIVE_BYTES, total.live_bytes as f64),
        (MemoryPlugin::ALLOCS_PER_FRAME, (total.allocs - earlier_allocs) as f64),
    ] {
        if let Some(diagnostic) =
            diagnostics.get_mut(&path).filter(|diagnostic| diagnostic.is_enabled)
        {
            diagnostic.add_measurement(DiagnosticMeasurement { time, value });
        }
    }
}

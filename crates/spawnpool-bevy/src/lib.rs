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

mod diagnostics;
mod frame_arena;
mod limits;
mod parallel;
mod schedules;
mod scoped;
mod world_memory;

use std::fmt::Display;
use std::panic::{RefUnwindSafe, UnwindSafe};

use bevy_app::{App, Main, Plugin};
use bevy_diagnostic::DiagnosticPath;
use bevy_ecs::prelude::*;
use bevy_ecs::schedule::InternedSystemSet;

pub use frame_arena::FrameArena;
use limits::Limits;
pub use world_memory::{StorageUse, WorldMemory};

/// Gives each system a budget under its schedule, marks frames, watches limits and adds diagnostics.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct MemoryPlugin {
    limits: Vec<(InternedSystemSet, usize)>,
}

// An interned set never changes.
impl UnwindSafe for MemoryPlugin {}
impl RefUnwindSafe for MemoryPlugin {}

impl MemoryPlugin {
    /// The live bytes of all budgets at the end of a frame.
    pub const LIVE_BYTES: DiagnosticPath = DiagnosticPath::const_new("memory/live_bytes");
    /// The allocations of all budgets in a frame.
    pub const ALLOCS_PER_FRAME: DiagnosticPath =
        DiagnosticPath::const_new("memory/allocs_per_frame");
    /// The live bytes of the five largest budgets, largest first. Each one's suffix names its budget.
    ///
    /// They are chosen among the budgets at the top and their children, such as systems. One at the top
    /// counts without its children, unless it has thousands of names among them.
    pub const LARGEST: [DiagnosticPath; 5] = [
        DiagnosticPath::const_new("memory/largest/1"),
        DiagnosticPath::const_new("memory/largest/2"),
        DiagnosticPath::const_new("memory/largest/3"),
        DiagnosticPath::const_new("memory/largest/4"),
        DiagnosticPath::const_new("memory/largest/5"),
    ];

    /// Warns once if a system, or all the systems of a set together, hold more than `bytes`.
    ///
    /// That is judged at the end of each frame, by their sum and by the peak of each. It covers every
    /// schedule that they are in, and refuses nothing.
    ///
    /// ```
    /// use bevy_ecs::prelude::*;
    /// use spawnpool_bevy::MemoryPlugin;
    ///
    /// #[derive(SystemSet, Clone, Debug, PartialEq, Eq, Hash)]
    /// struct Physics;
    /// fn plan_routes() {}
    ///
    /// let plugin = MemoryPlugin::default().limit(Physics, 64 << 20).limit(plan_routes, 1 << 20);
    /// bevy_app::App::new().add_plugins(plugin);
    /// ```
    #[must_use]
    pub fn limit<M>(mut self, systems: impl IntoSystemSet<M>, bytes: usize) -> Self {
        self.limits.push((systems.into_system_set().intern(), bytes));
        self
    }
}

impl Plugin for MemoryPlugin {
    fn build(&self, app: &mut App) {
        diagnostics::register(app);
        let end_frame = (diagnostics::measure, check_limits);
        app.insert_resource(Limits::new(&self.limits)).add_systems(
            Main,
            (begin_frame.before(Main::run_main), end_frame.after(Main::run_main)),
        );
    }

    // Sub-apps can be reached only now. The render app may have left for its own thread by `cleanup`.
    fn finish(&self, app: &mut App) {
        let limits = app.world().get_resource::<Limits>().cloned().unwrap_or_default();
        for app in app.sub_apps_mut().iter_mut() {
            schedules::give_budgets(app.insert_resource(limits.clone()).world_mut());
        }
    }

    fn cleanup(&self, app: &mut App) {
        self.finish(app);
    }
}

fn begin_frame(world: &mut World, mut has_begun: Local<'_, bool>) {
    const MISSING: &str = "systems' memory is not tracked; add \
        `#[global_allocator] static HEAP: spawnpool::Tracked = spawnpool::Tracked::new();`";
    if !std::mem::replace(&mut *has_begun, true) && !spawnpool::__private::is_tracked_global() {
        warn(MISSING);
    }
    schedules::give_budgets(world);
}

fn check_limits(limits: Option<Res<'_, Limits>>) {
    limits.inspect(|limits| limits.check());
}

fn warn(message: impl Display) {
    match log::max_level() {
        log::LevelFilter::Off => eprintln!("spawnpool: {message}"),
        _ => log::warn!("spawnpool: {message}"),
    }
}

//! Limits, diagnostics, shared scratch and the world's memory. The apps take turns, since all budgets
//! and the logger belong to the whole process.

use std::hint::black_box;
use std::sync::{Mutex, MutexGuard, PoisonError};

use bevy_app::{App, PostUpdate, Update};
use bevy_diagnostic::DiagnosticsStore;
use bevy_ecs::prelude::*;
use spawnpool::{Budget, assert_no_alloc};
use spawnpool_bevy::{FrameArena, MemoryPlugin, StorageUse, WorldMemory};

#[global_allocator]
static HEAP: spawnpool::Tracked = spawnpool::Tracked::new();

const MIB: usize = 1 << 20;

fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Warnings(Mutex<Vec<String>>);

impl log::Log for Warnings {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        self.0.lock().unwrap().push(record.args().to_string());
    }

    fn flush(&self) {}
}

fn hoard<const MIBS: usize>(mut held: Local<Vec<Vec<u8>>>) {
    held.push(black_box(Vec::with_capacity(MIBS * MIB)));
}

#[test]
fn a_system_or_a_set_is_warned_of_once_when_it_passes_its_limit() {
    #[derive(SystemSet, Clone, Debug, PartialEq, Eq, Hash)]
    enum Work {
        Ai,
        Paths,
    }
    fn spike(scratch: FrameArena) {
        scratch.alloc_slice_with(2 * MIB, |_| 0u8);
    }
    static WARNINGS: Warnings = Warnings(Mutex::new(Vec::new()));
    let _turn = turn();
    log::set_logger(&WARNINGS).map(|()| log::set_max_level(log::LevelFilter::Warn)).unwrap();
    let plugin = MemoryPlugin::default()
        .limit(Work::Ai, 10 * MIB)
        .limit(spike, MIB)
        .limit(hoard::<4>, 100 * MIB);
    let mut app = App::new();
    app.add_plugins(plugin)
        .configure_sets(Update, Work::Paths.in_set(Work::Ai))
        .add_systems(Update, (hoard::<1>.in_set(Work::Paths), hoard::<4>, spike))
        .add_systems(PostUpdate, hoard::<2>.in_set(Work::Ai));
    let counts = [(); 6].map(|()| (app.update(), WARNINGS.0.lock().unwrap().len()).1);
    assert_eq!(counts, [1, 1, 1, 2, 2, 2]);
    let warnings = WARNINGS.0.lock().unwrap();
    assert!(
        warnings[0].contains("spike") && warnings[0].ends_with("limit of 1048576 B"),
        "{warnings:?}"
    );
    assert!(
        warnings[1].contains("set Ai") && warnings[1].contains("hoard<2> has held the most"),
        "{warnings:?}"
    );
}

#[test]
fn the_largest_budgets_are_diagnostics_with_their_names() {
    let (_turn, mut app) = (turn(), App::new());
    app.add_plugins(MemoryPlugin::default()).add_systems(Update, (hoard::<20>, hoard::<30>));
    let _atlas = Budget::new("textures").charge(50 * MIB);
    let mut largest = || {
        app.update();
        let store = app.world().resource::<DiagnosticsStore>();
        [0, 1, 2].map(|rank| {
            let diagnostic = store.get(&MemoryPlugin::LARGEST[rank]).unwrap();
            let name = diagnostic.suffix.rsplit([' ', ':']).next().unwrap();
            format!("{} {name}", diagnostic.value().unwrap() as usize / MIB)
        })
    };
    assert_eq!(largest(), ["50 textures", "30 hoard<30>", "20 hoard<20>"]);
    assert_eq!(largest(), ["60 hoard<30>", "50 textures", "40 hoard<20>"]);
}

#[test]
fn systems_that_run_one_after_another_share_their_scratch_and_stay_off_the_heap() {
    fn scratchy<const KIB: usize>(scratch: FrameArena, mut runs: Local<usize>) {
        let fill = || {
            (0..KIB).for_each(|_| {
                _ = scratch.scope(|inner| inner.alloc([1u8; 99])[0] + scratch.alloc([1u8; 1024])[0])
            })
        };
        *runs += 1;
        if *runs > 2 { assert_no_alloc(fill) } else { fill() }
    }
    let (_turn, mut app) = (turn(), App::new());
    let systems = || (scratchy::<4000>, scratchy::<10>, scratchy::<3900>, scratchy::<3000>).chain();
    app.add_plugins(MemoryPlugin::default())
        .add_systems(Update, systems())
        .add_systems(PostUpdate, systems());
    let mut reserved = || {
        (0..5).for_each(|_| app.update());
        let report = spawnpool::report();
        let arenas = report.entries().iter().filter(|entry| entry.name == "frame arena");
        assert!(arenas.clone().all(|entry| entry.stats.live_bytes == 0));
        arenas.map(|entry| entry.stats.reserved_bytes).sum::<usize>()
    };
    let (early, late) = (reserved(), reserved());
    assert!((4000 * 1024..6 * MIB).contains(&early) && late == early, "{early} {late}");
}

#[test]
fn the_worlds_memory_is_what_its_tables_took_from_the_heap() {
    #[derive(Component)]
    struct Terrain(#[expect(dead_code)] [u8; 4088]);
    #[derive(Component)]
    #[component(storage = "SparseSet")]
    struct Burning(#[expect(dead_code)] [u8; 2040]);

    let (_turn, mut world, budget) = (turn(), World::new(), Budget::new("spawning"));
    let entities = budget.scope(|| {
        let entities = [(); 600].map(|()| world.spawn(Terrain([0; _])).id());
        entities[..100]
            .iter()
            .for_each(|&entity| _ = world.entity_mut(entity).insert(Burning([0; _])));
        entities
    });
    entities[400..].iter().for_each(|&entity| _ = world.despawn(entity));

    let memory = WorldMemory::of(&world);
    let line = |it: &StorageUse| {
        (it.name.clone(), it.entities, it.used_bytes / 2048, it.spare_bytes / 2048)
    };
    assert_eq!(line(&memory.components[0]), ("Terrain".into(), 400, 800, 2 * 624));
    assert_eq!(line(&memory.components[1]), ("Burning".into(), 100, 100, 28));
    assert_eq!(line(&memory.archetypes[1]), ("(Terrain, Burning)".into(), 100, 300, 0));
    let used = |uses: &[StorageUse]| uses.iter().map(|it| it.used_bytes).sum::<usize>();
    assert_eq!(used(&memory.components), used(&memory.archetypes));
    let both =
        memory.components[..2].iter().map(|it| it.used_bytes + it.spare_bytes).sum::<usize>();
    assert!((both..both + both / 20).contains(&budget.stats().live_bytes));
    assert!(
        memory.to_string().contains("     1638400      2555904       400  Terrain\n"),
        "{memory}"
    );
}

//! One test, since frames and the subscriber belong to the whole process.

use std::collections::HashSet;
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Barrier, Mutex};

use bevy_app::{App, Startup, TaskPoolOptions, TaskPoolPlugin, Update};
use bevy_diagnostic::DiagnosticsStore;
use bevy_ecs::prelude::*;
use spawnpool::Stats;
use spawnpool_bevy::{FrameArena, MemoryPlugin};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

#[global_allocator]
static HEAP: spawnpool::Tracked = spawnpool::Tracked::new();

static BATCH_THREADS: Mutex<Option<HashSet<std::thread::ThreadId>>> = Mutex::new(None);
static LOGGED: AtomicUsize = AtomicUsize::new(0);

/// Stands for `LogPlugin` with a profiler.
struct Logger;

impl<S: tracing::Subscriber + for<'a> tracing_subscriber::registry::LookupSpan<'a>> Layer<S>
    for Logger
{
    fn on_enter(&self, id: &tracing::Id, context: Context<'_, S>) {
        if context.metadata(id).unwrap().name() == "par_for_each" {
            BATCH_THREADS
                .lock()
                .unwrap()
                .get_or_insert_default()
                .insert(std::thread::current().id());
        }
    }

    fn on_new_span(
        &self,
        span: &tracing::span::Attributes<'_>,
        _: &tracing::Id,
        context: Context<'_, S>,
    ) {
        if span.metadata().name() == "child" {
            assert_eq!(context.metadata(span.parent().unwrap()).unwrap().name(), "kept");
        }
    }

    fn on_event(&self, _: &tracing::Event<'_>, _: Context<'_, S>) {
        LOGGED.fetch_add(1, SeqCst);
    }
}

#[derive(Component, Default)]
struct Bag(Vec<u8>);

#[derive(Resource)]
struct Log(Vec<u8>);

struct LogsWhenMade(tracing::Span);

impl Default for LogsWhenMade {
    fn default() -> Self {
        tracing::info!("made");
        Self(tracing::info_span!("kept"))
    }
}

fn leak(bytes: usize) {
    black_box(vec![0u8; bytes].leak());
}

fn spawn(mut commands: Commands, made: Local<LogsWhenMade>) {
    tracing::info_span!(parent: &made.0, "child");
    commands.spawn_batch((0..1000).map(|_| Bag::default()));
}

/// These two pass only if they run at once, on two threads.
static MEETING: Barrier = Barrier::new(2);

fn left() {
    MEETING.wait();
    leak(1024);
}

fn right() {
    MEETING.wait();
    leak(2048);
}

fn exclusive(_: &mut World) {
    leak(4096);
}

fn in_parallel(mut bags: Query<&mut Bag>) {
    bags.par_iter_mut().for_each(|mut bag| {
        std::thread::sleep(std::time::Duration::from_micros(10));
        bag.0 = vec![1; 1024];
    });
}

fn scratchy(scratch: FrameArena) {
    assert_eq!(scratch.stats().live_bytes, 0);
    scratch.alloc([0u8; 3000]);
}

fn stats(schedule: &str, name: &str) -> Stats {
    let report = spawnpool::report();
    let mut below = report
        .entries()
        .iter()
        .skip_while(|entry| entry.name != schedule)
        .skip(1)
        .take_while(|entry| entry.depth > 0);
    below
        .find(|entry| entry.name.ends_with(name))
        .unwrap_or_else(|| panic!("{name} is not in\n{report}"))
        .stats
}

#[test]
fn each_system_owns_what_it_allocates() {
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Logger)).unwrap();
    let (mut app, mut task_pool_options) = (App::new(), TaskPoolOptions::with_num_threads(6));
    task_pool_options.compute.min_threads = 4;
    app.add_plugins((TaskPoolPlugin { task_pool_options }, MemoryPlugin::default()))
        .add_systems(Startup, spawn)
        .add_systems(Update, ((left, right), exclusive, in_parallel, scratchy).chain());
    (0..3).for_each(|_| app.update());

    let names = ["left", "right", "exclusive", "in_parallel"];
    let before = names.map(|name| stats("Update", name));
    app.update();
    let after = names.map(|name| stats("Update", name));
    assert_eq!(
        [0, 1, 2].map(|at| after[at].live_bytes - before[at].live_bytes),
        [1024, 2048, 4096]
    );
    assert!(after[3].allocs - before[3].allocs >= 1000 && after[3].live_bytes >= 1000 * 1024);
    assert!(stats("Startup", "spawn").live_bytes >= 1000 * size_of::<Bag>());
    let scratch = stats("Update", "scratchy");
    assert_eq!((scratch.frees, scratch.peak_bytes, scratch.reserved_bytes), (4, 3008, 0));
    assert!(BATCH_THREADS.lock().unwrap().as_ref().unwrap().len() > 1 && LOGGED.load(SeqCst) == 1);

    let diagnostics = app.world().resource::<DiagnosticsStore>();
    let value = |path| diagnostics.get(&path).unwrap().value().unwrap();
    assert!(
        value(MemoryPlugin::LIVE_BYTES) > 1000.0 * 1024.0
            && (1000.0..2000.0).contains(&value(MemoryPlugin::ALLOCS_PER_FRAME))
    );

    fn latecomer() {
        leak(1 << 20);
    }
    app.add_systems(Update, latecomer.after(scratchy)).update();
    assert!(stats("Update", "latecomer").live_bytes >= 1 << 20);
    fn successor(mut log: ResMut<Log>) {
        log.0.resize(1 << 16, 0);
    }
    let mut replacement = Schedule::new(Startup);
    replacement.add_systems(successor);
    app.add_schedule(replacement).insert_resource(Log(vec![1])).update();
    app.world_mut().run_schedule(Startup);
    assert!(stats("Startup", "successor").live_bytes >= 1 << 16);
    assert_eq!(
        spawnpool::report()
            .entries()
            .iter()
            .find(|entry| entry.name.ends_with("left"))
            .unwrap()
            .count,
        1
    );
}

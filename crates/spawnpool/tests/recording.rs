//! Recording and sampling. Each test starts this program again, as the game.

#![cfg(all(feature = "sites", target_os = "linux", target_arch = "x86_64"))]

mod support;

use std::collections::BTreeMap;
use std::hint::black_box;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};
use spawnpool::{Arena, Budget, Config, ObjectPool, Pool, SizeClasses, Tracked};

#[global_allocator]
static HEAP: Tracked = Tracked::new();

const NAME: &str = "<b>\"odd\"\n\\\u{1b}[31m";

#[inline(never)]
fn hoard() {
    black_box(Box::leak(Box::new([0u8; 400])));
}

#[test]
#[ignore = "the other tests run it"]
fn game() {
    let budget = Budget::new(NAME);
    let config = |name| Config::new().budget(&budget).name(name);
    let pools = [(); 2].map(|()| Pool::new(&SizeClasses::new(&[32, 64]), config("tasks")).unwrap());
    let arena = Arena::new(config("scratch")).unwrap();
    arena.alloc([0u8; 300]);
    for (pool, count) in pools.iter().zip([5, 3]) {
        drop((0..count).map(|_| pool.alloc([0u64; 3])).collect::<Vec<_>>());
        drop(pool.alloc(0u128));
    }
    for _ in 0..std::env::var("FRAMES").map_or(1000, |frames| frames.parse().unwrap()) {
        budget.scope(hoard);
        spawnpool::mark_frame();
    }
    // They end before a sample sees them.
    for (user_data, limit, bytes) in [(1, 100, 50), (2, 100, 200), (3, 1000, 900)] {
        let actor = budget.child("actor");
        actor.set_user_data(user_data);
        actor.set_soft_limit(Some(limit));
        drop(actor.charge(bytes));
    }
    println!("played");
}

fn game_recording_to(path: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["game", "--exact", "--ignored", "--nocapture"]).env("SPAWNPOOL_PROFILE", path);
    command
}

fn records(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_profile_has_owners_frames_sizes_and_modules() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert!(
        game_recording_to(file.path())
            .env("SPAWNPOOL_SAMPLE", "2000")
            .output()
            .unwrap()
            .status
            .success()
    );
    let records = records(&std::fs::read_to_string(&file).unwrap());
    let last =
        |key: &str, value: Value| records.iter().rfind(|record| record[key] == value).unwrap();
    assert_eq!(records[0], json!({"format": "spawnpool-profile", "version": 3}));
    assert_eq!(last("path", json!([NAME, "tasks"]))["kind"], "pool");
    assert_eq!(last("last", json!(true))["frame"], 1000);
    assert_eq!(peaks_of(&records, "scratch"), [[1, 1, 300]]);
    assert_eq!(peaks_of(&records, "tasks"), [[16, 16, 1], [24, 8, 5]]);
    assert!(peaks_of(&records, "heap").contains(&[400, 8, 1000]));

    let id = &last("path", json!([NAME, "actor"]))["id"];
    let mut rows = records.iter().filter_map(|record| record["rows"].as_array()).flatten();
    let actors = rows.rfind(|row| row[0] == *id).unwrap();
    assert_eq!(
        [13, 14, 16, 17].map(|at| &actors[at]),
        [900, 3, 200, 2],
        "the largest, and the one over its limit"
    );

    let program = last("path", json!(std::env::current_exe().unwrap()));
    assert!(program["type"] == "module" && program["build_id"] != "", "{program}");
}

#[test]
fn a_killed_game_leaves_a_readable_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut game = game_recording_to(file.path())
        .env("FRAMES", "2000000000")
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    while file.path().metadata().unwrap().len() < 20_000 && game.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_millis(5));
    }
    game.kill().and_then(|()| game.wait()).unwrap();
    let text = std::fs::read_to_string(&file).unwrap();
    let records = records(text.rsplit_once('\n').unwrap().0);
    assert!(records.len() > 5 && records.iter().all(|record| record["last"] != true));
}

#[test]
fn a_full_disk_or_a_bad_path_is_reported_once_and_the_game_goes_on() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut fills_up = game_recording_to(file.path());
    let limit_files = || {
        // SAFETY: the call is safe between `fork` and `exec`, and gets valid arguments.
        unsafe {
            libc::setrlimit(libc::RLIMIT_FSIZE, &libc::rlimit { rlim_cur: 3000, rlim_max: 3000 });
        }
        Ok(())
    };
    // SAFETY: as above.
    unsafe { std::os::unix::process::CommandExt::pre_exec(&mut fills_up, limit_files) };
    for mut game in [game_recording_to("/dev/full"), game_recording_to("/no/such/folder"), fills_up]
    {
        let output = game.output().unwrap();
        assert!(
            output.status.success() && String::from_utf8_lossy(&output.stdout).contains("played")
        );
        assert_eq!(String::from_utf8_lossy(&output.stderr).matches("cannot record").count(), 1);
    }
}

/// Plays the calling test in a process of its own, which gets a path to record to. Gives the records.
fn recorded(game: impl FnOnce(&std::path::Path)) -> Vec<Value> {
    if let Some(path) = std::env::var_os("RECORD_TO") {
        game(path.as_ref());
        std::process::exit(0);
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]);
    let output = child.env("RECORD_TO", file.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    records(&std::fs::read_to_string(&file).unwrap())
}

fn of_type<'a>(records: &'a [Value], kind: &'a str) -> impl DoubleEndedIterator<Item = &'a Value> {
    records.iter().filter(move |record| record["type"] == kind)
}

/// Each size, alignment and highest count. A line has only those that rose since the sample before.
fn peaks_of(records: &[Value], name: &str) -> Vec<[u64; 3]> {
    let lines = of_type(records, "sizes").filter(|sizes| sizes["name"] == name);
    let risen = lines
        .flat_map(|sizes| serde_json::from_value::<Vec<[u64; 3]>>(sizes["peaks"].clone()).unwrap());
    let last = BTreeMap::from_iter(risen.map(|peak| ((peak[0], peak[1]), peak)));
    last.into_values().collect()
}

/// One that begins after this call.
fn wait_for_a_sample(path: &std::path::Path) {
    let samples = || std::fs::read_to_string(path).unwrap().matches(r#""sample""#).count();
    let before = samples();
    assert!(
        (0..5000).any(|_| (std::thread::sleep(Duration::from_millis(2)), samples()).1 > before + 1)
    );
}

/// Without its id. It leaves out the largest sibling.
fn rows_of(records: &[Value], path: Value) -> Vec<Value> {
    let id = &of_type(records, "owner").find(|owner| owner["path"] == path).unwrap()["id"];
    let rows = of_type(records, "sample").flat_map(|sample| sample["rows"].as_array().unwrap());
    rows.filter(|row| row[0] == *id).map(|row| row.as_array().unwrap()[1..13].into()).collect()
}

#[test]
fn a_row_is_written_when_it_changes_and_once_more_when_its_owner_ends() {
    let records = recorded(|path| {
        spawnpool::record(path).unwrap();
        let ai = Budget::new("ai");
        ai.set_limit(Some(500));
        let mut shots = ObjectPool::fixed_with(3, Config::new().budget(&ai).name("shots")).unwrap();
        for count in [1, 3, 0, 0] {
            (0..count).for_each(|_| _ = shots.try_insert([0u32; 5]));
            wait_for_a_sample(path);
        }
        drop(shots);
    });
    let (ai, shots) = (rows_of(&records, json!(["ai"])), rows_of(&records, json!(["ai", "shots"])));
    assert!(ai.contains(&json!([20, 60, 60, 1, 0, 0, 0, 0, 1, 0, 0, 500])), "{ai:?}");
    assert!(ai.contains(&json!([60, 60, 60, 3, 0, 1, 0, 0, 1, 0, 0, 500])), "{ai:?}");
    assert!(shots.windows(2).all(|pair| pair[0] != pair[1]));
    assert_eq!(shots.last(), Some(&json!([0, 0, 60, 3, 3, 1, 0, 0, 0, 0, 0, null])));
    let sizes = of_type(&records, "sizes").rfind(|sizes| sizes["name"] == "shots").unwrap();
    assert_eq!((&sizes["kind"], &sizes["peaks"]), (&json!("object_pool"), &json!([[20, 4, 3]])));
}

#[test]
fn no_owner_waits_for_the_end_because_others_change_more() {
    let records = recorded(|path| {
        let crowd = Budget::new("crowd");
        let held =
            Vec::from_iter((1..=300).map(|size| crowd.child(&size.to_string()).charge(size)));
        spawnpool::record(path).unwrap();
        wait_for_a_sample(path);
        drop(held);
    });
    assert_eq!(rows_of(&records, json!(["crowd", "1"]))[0][0], 1);
}

#[test]
fn a_row_counts_those_that_passed_a_limit_between_samples_and_no_others() {
    let records = recorded(|path| {
        let spike = |budget: &Budget| budget.scope(|| drop(black_box(vec![0u8; 1 << 20])));
        let limited = |name| {
            let budget = Budget::new(name);
            budget.set_limit(Some(4096));
            budget
        };
        let [one, _other, raised, within] = ["actor", "actor", "raised", "within"].map(limited);
        let [earlier, lowered] = ["earlier", "lowered"].map(Budget::new);
        [&one, &raised, &earlier].into_iter().for_each(spike);
        raised.set_limit(None);
        drop(within.charge(4096));
        earlier.set_limit(Some(0));
        let held = lowered.charge(2);
        lowered.set_limit(Some(1));
        drop(held);
        spawnpool::record(path).unwrap();
        spawnpool::stop_recording();
    });
    for (name, ever) in [("actor", 1), ("raised", 1), ("within", 0), ("earlier", 0), ("lowered", 1)]
    {
        let row = &rows_of(&records, json!([name]))[0];
        assert_eq!((&row[9], &row[10]), (&json!(0), &json!(ever)), "{name}");
    }
}

#[test]
fn a_run_has_one_recording_at_a_time_and_each_starts_afresh() {
    let records = recorded(|path| {
        let boxes = |count| black_box(Vec::from_iter((0..count).map(|_| Box::new([0u8; 424]))));
        let hold = |count| drop(boxes(count));
        spawnpool::record(path).unwrap();
        assert!(spawnpool::record(path).is_err());
        hold(500);
        spawnpool::stop_recording();
        spawnpool::record(path).unwrap();
        let _kept = std::thread::spawn(move || boxes(20)).join().unwrap();
        spawnpool::__private::uncharged(|| hold(10));
        hold(50);
        let pool = Pool::new(&SizeClasses::new(&[32, 64]), Config::new().name("tasks")).unwrap();
        for count in [4, 2, 5] {
            drop(Vec::from_iter((0..count).map(|_| (pool.alloc([0u64; 3]), pool.alloc(())))));
        }
    });
    assert!(peaks_of(&records, "heap").contains(&[424, 8, 70]));
    assert_eq!(peaks_of(&records, "tasks"), [[24, 8, 5]]);
    let tasks = of_type(&records, "sizes").rfind(|sizes| sizes["name"] == "tasks").unwrap();
    assert_eq!(tasks["classes"], json!([32, 64]));
    assert_eq!(of_type(&records, "sample").filter(|sample| sample["last"] == true).count(), 1);
}

#[test]
fn a_child_of_fork_records_nothing_and_a_lost_descriptor_is_opened_again() {
    let records = recorded(|path| {
        spawnpool::record(path).unwrap();
        assert!(support::holds_after_fork(|| {
            let _child = Budget::new("child").charge(1);
            spawnpool::mark_frame();
            spawnpool::record("/dev/null").unwrap_err().to_string().contains("child")
        }));
        let is_ours = |number: &i32| {
            std::fs::read_link(format!("/proc/self/fd/{number}")).is_ok_and(|to| to == path)
        };
        // SAFETY: both descriptors are open. It is what a careless game does.
        unsafe { libc::dup2(1, (3..100).find(is_ours).unwrap()) };
        let _parent = Budget::new("parent").charge(1);
        spawnpool::stop_recording();
    });
    let has = |name| of_type(&records, "owner").any(|owner| owner["path"] == json!([name]));
    assert!(has("parent") && !has("child"));
}

#[test]
fn sites_estimate_what_the_heap_and_named_pools_hold_and_have_held() {
    recorded(|_| {
        spawnpool::sample_sites(Some(1000));
        let [heap, pooled] = ["heap", "pooled"].map(Budget::new);
        let pool =
            Pool::new(&SizeClasses::new(&[512]), Config::new().budget(&pooled).name("p")).unwrap();
        let mut held = Vec::with_capacity(2000);
        // Unrolled, the loop would make two stacks, whose peaks add up.
        for count in black_box(vec![2000, 1000]) {
            held.clear();
            held.extend(
                (0..count).map(|_| (heap.scope(|| Box::new([0u8; 512])), pool.alloc([0u8; 512]))),
            );
        }
        spawnpool::sample_sites(None);
        heap.scope(|| black_box(vec![1u8; 1 << 20]).leak());
        let sites = spawnpool::sites();
        for budget in ["heap", "pooled"] {
            let site = sites.iter().find(|site| site.budget == budget).unwrap();
            let bytes = [site.live_bytes, site.peak_bytes, site.allocated_bytes as usize];
            assert_eq!(bytes.map(|bytes| (bytes + 256_000) / 512_000), [1, 2, 3], "{site:?}");
            assert!(site.stack[0].contains("recording.rs:") && site.stack.len() <= 6, "{site:?}");
        }
    });
}

#[test]
fn a_sample_interval_of_zero_samples_nothing() {
    let file = tempfile::NamedTempFile::new().unwrap();
    game_recording_to(file.path())
        .envs([("SPAWNPOOL_SAMPLE", "0"), ("FRAMES", "3")])
        .output()
        .unwrap();
    let records = records(&std::fs::read_to_string(&file).unwrap());
    assert!(of_type(&records, "frames").count() > 0 && of_type(&records, "stacks").count() == 0);
}

#[test]
fn the_thread_of_a_recording_ends_with_it() {
    recorded(|path| {
        let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
        spawnpool::record(path).unwrap();
        let with_one = threads();
        spawnpool::stop_recording();
        spawnpool::record(path).unwrap();
        assert!(
            (0..1000)
                .any(|_| (std::thread::sleep(Duration::from_millis(5)), threads()).1 == with_one)
        );
    });
}

#[test]
fn arenas_and_pools_that_free_by_address_have_their_sizes_recorded() {
    use spawnpool::__private::ByAddress;
    let records = recorded(|path| {
        spawnpool::record(path).unwrap();
        Arena::new(Config::new().name("scratch")).unwrap().alloc([0u8; 300]);
        let pool = Pool::new(&SizeClasses::POWERS_OF_TWO, Config::new().name("tasks")).unwrap();
        assert!(
            pool.alloc_any(std::alloc::Layout::new::<u64>()).unwrap().1
                == spawnpool::__private::Remember::Layout,
            "its free needs the size"
        );
    });
    assert_eq!(
        ["scratch", "tasks"].map(|name| peaks_of(&records, name)),
        [[[1, 1, 300]], [[8, 8, 1]]]
    );
}

#[cfg(feature = "allocator-api2")]
#[test]
fn a_list_in_a_recorded_pool_still_grows_in_place() {
    let records = recorded(|path| {
        spawnpool::record(path).unwrap();
        let pool = Pool::fixed_with(64, 1, Config::new().name("lists")).unwrap();
        allocator_api2::vec::Vec::<u8, _>::with_capacity_in(8, &pool)
            .try_reserve_exact(40)
            .unwrap();
    });
    assert!(peaks_of(&records, "lists").iter().any(|peak| peak[0] == 40));
}

#[test]
fn a_profile_has_no_more_owners_than_a_reader_takes() {
    let records = recorded(|path| {
        let _budgets = Vec::from_iter((0..20_200).map(|at| Budget::new(&at.to_string())));
        spawnpool::record(path).unwrap();
        spawnpool::mark_frame();
        spawnpool::stop_recording();
    });
    assert_eq!(of_type(&records, "owner").count(), 20_000);
}

#[test]
fn a_budget_at_the_top_that_ends_between_samples_has_its_last_counts() {
    let records = recorded(|path| {
        spawnpool::record(path).unwrap();
        let game = Budget::new("game");
        wait_for_a_sample(path);
        let pool = Pool::fixed_with(8, 2, Config::new().budget(&game.child("actor"))).unwrap();
        drop([1, 2, 3].map(|task| pool.try_alloc(task)));
    });
    assert_eq!(
        rows_of(&records, json!(["game"])).pop(),
        Some(json!([0, 0, 16, 2, 2, 1, 0, 0, 0, 0, 0, null]))
    );
}

#[test]
fn a_row_counts_the_budgets_over_their_limit_though_their_sum_is_within() {
    let records = recorded(|path| {
        let actors = [150, 10, 10].map(|bytes| {
            let actor = Budget::new("actor");
            actor.set_limit(Some(100));
            actor.charge(bytes)
        });
        spawnpool::record(path).unwrap();
        spawnpool::stop_recording();
        drop(actors);
    });
    let row = json!([170, 170, 170, 3, 0, 0, 0, 0, 3, 1, 1, 300]);
    assert_eq!(rows_of(&records, json!(["actor"])).pop(), Some(row));
}

#[test]
fn budgets_and_pools_that_end_between_samples_keep_their_peaks_counts_and_overruns() {
    let records = recorded(|path| {
        spawnpool::record(path).unwrap();
        let game = Budget::new("game");
        for megabytes in [50, 0, 2] {
            let loader = game.child("loader");
            loader.set_limit(Some(1 << 20));
            let pool = Pool::fixed_with(8, 2, Config::new().budget(&game).name("files")).unwrap();
            drop([1, 2, 3].map(|file| pool.try_alloc(file)));
            loader
                .child("part")
                .scope(|| drop(black_box(Vec::<u8>::with_capacity(megabytes << 20))));
        }
        let _living = game.child("loader").charge(5);
        spawnpool::stop_recording();
    });
    let last = |path| rows_of(&records, path).pop().unwrap();
    assert_eq!(
        last(json!(["game", "loader"])),
        json!([5, 5, 50 << 20, 3, 2, 0, 0, 0, 1, 0, 2, null])
    );
    assert_eq!(
        last(json!(["game", "loader", "part"])),
        json!([0, 0, 50 << 20, 2, 2, 0, 0, 0, 0, 0, 0, null])
    );
    assert_eq!(last(json!(["game", "files"])), json!([0, 0, 16, 6, 6, 3, 0, 0, 0, 0, 0, null]));
}

#[test]
fn a_peak_that_is_reset_between_samples_stays_in_the_profile() {
    let records = recorded(|path| {
        spawnpool::record(path).unwrap();
        let world = Budget::new("game").child("world");
        let props = world.child("props");
        drop(props.charge(9000));
        world.reset_peak();
        spawnpool::stop_recording();
    });
    assert_eq!(rows_of(&records, json!(["game", "world", "props"])).pop().unwrap()[2], 9000);
}

#[test]
fn a_full_profile_says_so_and_still_has_an_overrun() {
    let records = recorded(|path| {
        spawnpool::record(path).unwrap();
        let crowd = Budget::new("crowd");
        (0..25_000).for_each(|name| drop(crowd.child(&name.to_string()).charge(1)));
        let late = crowd.child("late");
        late.set_limit(Some(0));
        drop((late.charge(1), late));
        spawnpool::stop_recording();
    });
    assert_eq!(of_type(&records, "sample").next_back().unwrap()["full"], true);
    assert_eq!(rows_of(&records, json!(["crowd", "late"])).pop().unwrap()[10], 1);
}

#[test]
fn a_frame_that_is_only_recorded_leaves_overruns_to_the_game() {
    recorded(|path| {
        spawnpool::record(path).unwrap();
        let textures = Budget::new("textures");
        textures.set_limit(Some(10));
        drop(textures.charge(11));
        spawnpool::__private::end_frame();
        assert_eq!(spawnpool::mark_frame().overruns().count(), 1);
    });
}

#[test]
fn marks_and_the_resident_size_are_recorded_up_to_a_bare_exit() {
    let records = recorded(|path| {
        spawnpool::mark("before the recording");
        spawnpool::record(path).unwrap();
        let nodes = Pool::new(&SizeClasses::new(&[64]), Config::new()).unwrap();
        (0..200_000).for_each(|_| std::mem::forget(nodes.alloc([1u8; 64])));
        spawnpool::mark_frame();
        spawnpool::mark(NAME);
        let resident = spawnpool::resident().unwrap();
        assert!((12_000_000..=12_800_000).contains(&resident.pools_live), "{resident}");
        // SAFETY: it takes no pointer.
        unsafe { libc::_exit(0) }
    });
    let marks = Vec::from_iter(of_type(&records, "mark").map(|it| [&it["name"], &it["frame"]]));
    assert_eq!(marks, [[&json!(NAME), &json!(1)]]);
    let pools_live = &of_type(&records, "resident").next_back().unwrap()["parts"][2];
    assert!(pools_live.as_u64().unwrap() >= 12_000_000);
    assert_eq!(of_type(&records, "sample").next_back().unwrap()["last"], true);
}

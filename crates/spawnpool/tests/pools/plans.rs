//! Plans, from their text to the pools that they size.

use spawnpool::{Arena, Budget, Config, ErrorKind, ObjectPool, Plan, Pool, SizeClasses};

const VERSION_1: &str = include_str!("../fixtures/plan-v1.toml");
const VERSION_2: &str = include_str!("../fixtures/plan-v2.toml");

#[test]
fn a_plan_of_version_1_sizes_what_it_names() {
    let plan = Plan::parse(VERSION_1).unwrap();
    let config = |name| Config::new().name(name).plan(&plan).no_growth();
    let classes = |name| {
        let pool = Pool::new(&SizeClasses::new(&[512]), config(name)).unwrap();
        pool.class_stats().map(|class| (class.chunk_size, class.capacity)).collect::<Vec<_>>()
    };
    assert_eq!(classes("tasks"), [(24, 100), (160, 10)]);
    assert_eq!(classes("a \"b\".c"), [(8, 1)]);
    assert_eq!(classes("heap"), [(16, 7), (48, 2)]);
    assert_eq!(
        Pool::fixed_with(200, 1, config("tasks")).unwrap().stats().reserved_bytes,
        200 * 110
    );
    assert_eq!(classes("unplanned"), [(512, 0)]);

    let (mut shots, search) =
        (ObjectPool::new(config("shots")).unwrap(), Arena::new(config("search")).unwrap());
    (0..4u32).for_each(|shot| _ = (shots.insert(shot), search.alloc([0u8; 1000])));
    assert_eq!((shots.stats().overflows, search.stats().overflows), (1, 2));
}

#[test]
#[cfg_attr(feature = "checks", ignore = "the checks keep values out of runs")]
fn a_plan_of_version_2_reserves_runs_for_shares() {
    let (plan, ai) = (Plan::parse(VERSION_2).unwrap(), Budget::new("ai"));
    let config = Config::new().budget(&ai).name("tasks").plan(&plan).no_growth();
    let pool = Pool::new(&SizeClasses::POWERS_OF_TWO, config).unwrap();
    assert!(pool.run_stats().map(|runs| (runs.chunk_size, runs.capacity)).eq([(128, 3), (480, 2)]));
    assert_eq!(pool.stats().reserved_bytes, 2 * 24 + 3 * 128 + 2 * 480);

    let shares = [(); 3].map(|()| pool.for_budget(&ai.child("actor")).unwrap());
    let fill = |at: usize, count| Vec::from_iter((0..count).map(|_| shares[at].alloc([0u8; 24])));
    let _held = (fill(0, 5), fill(1, 5), fill(2, 5 + 2 * 20 + 2));
    assert_eq!(pool.stats().overflows, 0);
    let _one_more = fill(0, 1);
    assert_eq!(pool.stats().overflows, 1);
}

#[test]
fn shares_use_the_chunks_of_a_plan_that_has_no_runs() {
    let (plan, ai) = (Plan::parse(VERSION_1).unwrap(), Budget::new("ai"));
    let config = Config::new().budget(&ai).name("tasks").plan(&plan);
    let pool = Pool::new(&SizeClasses::POWERS_OF_TWO, config).unwrap();
    let task = |_| pool.for_budget(&ai.child("actor")).unwrap().alloc([0u8; 24]);
    let _held = Vec::from_iter((0..100).map(task));
    assert_eq!(pool.stats().reserved_bytes, 4000);
}

#[test]
fn a_pool_that_is_short_of_room_keeps_what_its_plan_reserved() {
    let (plan, ai) = (Plan::parse(VERSION_1).unwrap(), Budget::new("ai"));
    ai.set_limit(Some(20_000));
    let config = Config::new().budget(&ai).name("tasks").plan(&plan);
    let pool = Pool::new(&SizeClasses::POWERS_OF_TWO, config).unwrap();
    drop(Vec::from_iter(std::iter::from_fn(|| pool.try_alloc([0u8; 24]).ok())));
    let large = Vec::from_iter(std::iter::from_fn(|| pool.try_alloc([0u8; 160]).ok()));
    assert_eq!(
        (pool.class_stats().next().unwrap().capacity, large.len()),
        (100, (20_000 - 2400) / 160)
    );
}

#[test]
fn a_plan_reads_the_same_however_it_was_saved() {
    let saves: [fn(&str) -> String; 6] = [
        |text| text.replace('\n', "\r\n"),
        |text| text.replace('\n', "\r"),
        |text| format!("\u{FEFF}{text}"),
        |text| text.replace('\n', " \t\n\n  "),
        |text| text.replace(" = ", "=").replace(", ", " ,\t"),
        |text| {
            text.replace("format", "Format")
                .replace("spawnpool", "SpawnPool")
                .replace("[pool", "[POOL")
                .replace("classes", "CLASSES")
        },
    ];
    for save in saves {
        for text in [VERSION_1, VERSION_2] {
            assert_eq!(Plan::parse(&save(text)).unwrap(), Plan::parse(text).unwrap());
        }
    }
}

#[test]
fn a_bad_plan_names_its_line_and_cause() {
    for (from, to, message) in [
        ("version = 1", "version = 3", "line 2: the plan has version 3"),
        (
            "[100, 10]",
            "[100, 10]\nruns = { shares = 1, first_bytes = 100, further = 0 }",
            "line 11: first_bytes must be",
        ),
        ("spawnpool-plan", "other", "not a plan"),
        ("[24, 160]", "[160, 24]", "line 8: each class must be larger"),
        ("[100, 10]", "[100]", "line 8: 2 classes need as many capacities"),
        ("capacity = 3", "capacity = -3", "line 17: invalid value"),
        ("capacity = 3", "capacty = 3", "line 17: unknown field `capacty`"),
        ("capacity = 3", "capacity = 3\nCapacity = 4", "line 18: \"capacity\" is given twice"),
        ("capacity = 3", &format!("capacity = {}", "[".repeat(100_000)), "line 17"),
    ] {
        let error = Plan::parse(&VERSION_1.replace(from, to)).unwrap_err();
        assert!(
            error.kind() == ErrorKind::BadConfig && error.to_string().contains(message),
            "{error}"
        );
    }
}

#[test]
fn a_plan_knows_its_names_and_may_have_4_mib() {
    let padded = |bytes: usize| VERSION_1.to_owned() + &" ".repeat(bytes - VERSION_1.len());
    let plan = Plan::parse(&padded(4 << 20)).unwrap();
    assert!(plan.contains("tasks") && !plan.contains("Tasks"));
    assert!(Plan::parse(&padded((4 << 20) + 1)).unwrap_err().to_string().contains("over 4 MiB"));
}

#[test]
fn names_keep_their_letter_case_even_if_they_are_our_words() {
    let plan =
        Plan::parse(&format!("{VERSION_1}[arena.pool]\nBYTES = 16\n[arena.Loud]\nbytes = 8"));
    assert!(["pool", "Loud"].iter().all(|name| plan.as_ref().unwrap().contains(name)));
}

#[test]
fn a_name_that_a_profile_cuts_still_finds_its_entry() {
    let (recorded, whole) = ("é".repeat(400), "é".repeat(401));
    let text =
        format!("format = 'spawnpool-plan'\nversion = 1\nobject_pool.'{recorded}'.capacity = 9");
    let plan = Plan::parse(&text).unwrap();
    let objects = ObjectPool::<u64>::new(Config::new().name(&whole).plan(&plan)).unwrap();
    assert_eq!(objects.stats().reserved_bytes, 72);
    assert!(plan.contains(&whole) && !plan.contains(&"é".repeat(399)));
}

use spawnpool::{Budget, Config, OwnerKind, Pool, ReportEntry};

/// Other tests have budgets of their own meanwhile.
fn subtree(name: &str) -> Vec<ReportEntry> {
    let report = spawnpool::report();
    let mut entries = report.entries().iter().skip_while(|entry| entry.name != name).cloned();
    entries.next().into_iter().chain(entries.take_while(|entry| entry.depth > 0)).collect()
}

#[test]
fn siblings_of_one_name_fold_with_their_children() {
    let top = Budget::new("folding");
    let mut held = Vec::new();
    for squad in [top.child("squad"), top.child("squad")] {
        for actor in [squad.child("actor"), squad.child("actor"), squad.child("hero")] {
            actor.set_limit(Some(100));
            held.push(
                Pool::fixed_with(16, 2, Config::new().budget(&actor).name("tasks"))
                    .unwrap()
                    .alloc(1u8),
            );
        }
    }
    let entries = subtree("folding");
    let shape: Vec<_> =
        entries.iter().map(|e| (e.depth, &*e.name, e.count, e.limit, e.stats.live_bytes)).collect();
    let expected = [
        (0, "folding", 1, None, 96),
        (1, "squad", 2, None, 96),
        (2, "actor", 4, Some(400), 64),
        (3, "tasks", 4, None, 64),
        (2, "hero", 2, Some(200), 32),
        (3, "tasks", 2, None, 32),
    ];
    assert_eq!(shape, expected);
    assert_eq!((entries[0].stats, entries[3].kind), (top.stats(), OwnerKind::Pool));
}

#[test]
fn an_entry_counts_those_over_their_limits_and_sums_their_stats() {
    let top = Budget::new("limited");
    let _held = [9, 10, 11, 12].map(|bytes| {
        let actor = top.child("actor");
        actor.set_limit(Some(10));
        actor.child("pack").charge(bytes)
    });
    let actors = &subtree("limited")[1];
    assert_eq!((actors.count_over_limit, actors.stats), (2, top.stats()));
}

#[test]
fn changes_list_what_grew_first_and_leave_out_the_idle() {
    let level = Budget::new("level");
    let [churns, _idle, grows, shrinks] =
        ["churns", "idle", "grows", "shrinks"].map(|name| level.child(name));
    let (old, before) = (shrinks.charge(5), level.checkpoint());
    drop((old, churns.charge(1)));
    let _new = grows.charge(7);
    assert_eq!(
        before.changes().to_string(),
        "\"level/grows\": +7 B, 1 allocated, 0 freed\n\"level\": +2 B, 2 allocated, 2 freed\n\
         \"level/churns\": +0 B, 1 allocated, 1 freed\n\"level/shrinks\": -5 B, 0 allocated, 1 freed\n"
    );
}

#[test]
fn changes_are_bounded_in_depth_and_in_lines() {
    let top = Budget::new("bounded");
    let before = top.checkpoint();
    let _held = (0..70).fold(top, |parent, _| parent.child("level")).charge(1);
    let changes = before.changes();
    assert_eq!(
        (changes.entries().len(), changes.to_string().lines().last()),
        (64, Some("(24 more)"))
    );
}

#[test]
fn an_unused_budget_is_listed_and_so_is_an_allocation_of_no_bytes() {
    let unused = Budget::new("unused");
    let before = unused.checkpoint();
    assert_eq!(before.changes().entries().len(), 1);
    let _nothing = unused.charge(0);
    assert_eq!(before.changes().to_string(), "\"unused\": +0 B, 1 allocated, 0 freed\n");
}

#[test]
#[cfg_attr(target_family = "wasm", ignore = "it needs unwinding")]
#[should_panic = "needs `spawnpool::Tracked`"]
fn assert_no_alloc_does_not_pass_for_want_of_tracking() {
    static SOURCE: spawnpool::Tracked = spawnpool::Tracked::new();
    spawnpool::Arena::new(Config::new().source(&SOURCE)).unwrap().alloc(1u8);
    spawnpool::assert_no_alloc(|| ());
}

#[test]
fn the_sibling_at_its_limit_is_named_beside_the_largest() {
    let squad = Budget::new("squad with a hero");
    let actors = [(1000, 900), (100, 200), (100, 50)].map(|(limit, bytes)| {
        let actor = squad.child("actor");
        actor.set_limit(Some(limit));
        (actor.try_charge(bytes), actor)
    });
    let report = spawnpool::report();
    let entry = report.entries().iter().skip_while(|it| it.name != squad.name()).nth(1).unwrap();
    assert_eq!((entry.largest.index, entry.at_limit.map(|it| it.index)), (0, Some(1)));
    assert!(actors[1].0.is_err());
}

//! What errors and `Debug` say.

use spawnpool::{Arena, Budget, Config, ObjectPool, Pool, SizeClasses};

#[test]
fn each_refusal_names_the_budget_and_the_numbers() {
    let budget = Budget::new("a name that is too long to be kept in place");
    let config = || Config::new().budget(&budget);
    let _held = budget.charge(100);
    budget.set_limit(Some(200));
    let arena = Arena::new(config().no_growth().no_fallback()).unwrap();
    arena.reserve(32).unwrap();
    let pool = Pool::new(&SizeClasses::new(&[8, 24]), config().no_fallback()).unwrap();
    let messages = [
        (arena.try_alloc([0u8; 33]).err(), "the arena has no room for 33 B in its 48 B"),
        (
            pool.try_alloc([0u32; 7]).err(),
            "a value of 28 B aligned to 4 fits no class; the largest is 24 B",
        ),
        (
            budget.try_charge(53).err(),
            "53 B more would pass the limit of 200 B, with 148 B reserved",
        ),
        (
            ObjectPool::<u8>::fixed_with(0, config()).err(),
            "a fixed pool needs at least one chunk, found 0",
        ),
    ];
    for (error, message) in messages {
        let (error, message) = (error.unwrap(), format!("budget {:?}: {message}", budget.name()));
        assert_eq!(format!("{error:?}"), format!("{:?}: {message}", error.kind()));
    }
}

#[test]
fn a_refusal_has_the_path_of_its_budget_or_the_end_of_a_long_one() {
    let path_in_refusal = |names: &[&str]| {
        let budget = names[1..].iter().fold(Budget::new(names[0]), |above, name| above.child(name));
        budget.set_limit(Some(0));
        let message = budget.try_charge(1).unwrap_err().to_string();
        message.strip_prefix("budget ").unwrap().split_once(": 1 B").unwrap().0.to_owned()
    };
    assert_eq!(path_in_refusal(&["ai", "squad", "actor"]), r#""ai/squad/actor""#);
    assert_eq!(path_in_refusal(&["\u{1b}[2J", "Bob's \"axe\""]), r#""\u{1b}[2J/Bob's \"axe\"""#);
    assert_eq!(path_in_refusal(&["n"; 1000]), r#"".../n/n/n/n/n/n/n/n""#);
    let long = "x".repeat(100);
    assert_eq!(path_in_refusal(&[&long, "actor"]), r#"".../actor""#);
    assert_eq!(path_in_refusal(&["ai", &long]), format!(r#"".../{}...""#, &long[..96]));
}

#[test]
fn debug_shows_the_settings_and_the_stats() {
    let (budget, mut objects) = (Budget::new("ai"), ObjectPool::fixed(2).unwrap());
    let (pool, arena) = (Pool::fixed(8, 1).unwrap(), Arena::new(Config::new()).unwrap());
    let handle = objects.insert('x');
    let texts: [(&dyn std::fmt::Debug, &str); 8] = [
        (&budget, r#"Budget { name: "ai", limit: None }"#),
        (&budget.charge(5), "Charge(5)"),
        (&SizeClasses::new(&[8, 24]), "[8, 24]"),
        (
            &Config::new().no_growth(),
            "Config { budget: None, name: None, grows: false, falls_back: true, .. }",
        ),
        (&handle, "Handle(0v1)"),
        (&objects, "{Handle(0v1): 'x'}"),
        (&pool, &format!("Pool({:?})", pool.stats())),
        (&arena, &format!("Arena({:?})", arena.stats())),
    ];
    texts.into_iter().for_each(|(value, text)| assert_eq!(format!("{value:?}"), text));
}

#[test]
fn a_slash_within_a_name_is_not_taken_for_nesting() {
    let (flat, nested) = (Budget::new("hud/icons"), Budget::new("hud").child("icons"));
    assert_eq!([flat.path(), nested.path()], ["hud%2Ficons", "hud/icons"]);
    flat.set_limit(Some(0));
    let refusal = flat.try_charge(1).unwrap_err().to_string();
    assert!(refusal.starts_with("budget \"hud%2Ficons\": "), "{refusal}");
}

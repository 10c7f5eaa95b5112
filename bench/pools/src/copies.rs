//! Copies a whole pool over a warm one, as a rollback does.

use std::hint::black_box;
use std::time::Instant;

use measure::{Comparison, Limits, OURS, Rng, print_header, print_row};
use slotmap::SlotMap;
use spawnpool::ObjectPool;

use crate::patterns::Subject;

/// The objects, and the slots that they are spread over.
const CASES: [(usize, usize); 4] =
    [(10_000, 10_000), (10_000, 14_000), (100_000, 100_000), (100_000, 140_000)];
const COPIED_OBJECTS: usize = 1_000_000;

/// Microseconds for one copy.
fn time<S: Subject + Clone>(mut world: S, (objects, slots): (usize, usize)) -> f64 {
    let mut keys = Vec::from_iter((0..slots as u64).map(|seed| world.make([seed; 4])));
    let mut rng = Rng::new(1);
    while keys.len() > objects {
        world.free(keys.swap_remove(rng.below(keys.len())));
    }
    let (mut snapshot, copies) = (world.clone(), COPIED_OBJECTS / objects);
    let start = Instant::now();
    (0..copies).for_each(|_| black_box(&mut snapshot).clone_from(black_box(&world)));
    start.elapsed().as_secs_f64() * 1e6 / copies as f64
}

pub(crate) fn compare(limits: Limits) {
    let comparison = Comparison::run(
        (2, CASES.len()),
        limits,
        |&time| time,
        |who, case| match who {
            OURS => time(ObjectPool::new(crate::on_the_peers_heap()).unwrap(), CASES[case]),
            _ => time(SlotMap::new(), CASES[case]),
        },
    );
    print_header("Objects", &["Slots", "`ObjectPool`, µs", "slotmap over `ObjectPool`"]);
    for (case, (objects, slots)) in CASES.iter().enumerate() {
        let (ours, ratio) =
            (comparison.median(OURS, case, |&time| time), comparison.ratio(1, case, |&time| time));
        print_row(
            &objects.to_string(),
            [slots.to_string(), format!("{ours:.0}"), ratio.to_string()],
        );
    }
}

use std::ptr::NonNull;

use loom::cell::Cell;
use loom::thread;

use crate::os::ProcessFence;
use crate::sync::*;
use crate::totals::{Tally, Totals};

/// Tries each way for two threads, numbered 0 and 1, to run `work`. `check` gets their results.
fn race<S: 'static, R: 'static>(
    set_up: fn() -> S,
    work: fn(&'static S, usize) -> R,
    check: fn(&S, [R; 2]),
) {
    loom::model(move || {
        let shared = Box::into_raw(Box::new(set_up()));
        // SAFETY: it is freed only when both threads are done with it.
        unsafe {
            let other = thread::spawn(move || work(&*shared, 1));
            check(&*shared, [work(&*shared, 0), other.join().unwrap()]);
            drop(Box::from_raw(shared));
        }
    });
}

fn add_one(cell: &Cell<usize>) -> usize {
    cell.replace(cell.get() + 1)
}

fn used<T>(value: T, first_use: impl FnOnce(&T)) -> T {
    first_use(&value);
    value
}

#[test]
fn the_lock_excludes_and_hands_over_what_was_written() {
    let set_up = || (used(Lock::new(), |lock| drop(lock.hold())), Cell::new(0));
    race(
        set_up,
        |(lock, cell), _| (lock.hold(), add_one(cell)).1,
        |_, [first, second]| assert_eq!(first + second, 1),
    );
    race(
        set_up,
        |(lock, cell), _| lock.try_hold().map(|_held| add_one(cell)),
        |(_, cell), results| assert_eq!(cell.get(), results.iter().flatten().count()),
    );
}

#[test]
fn whoever_sees_a_free_counted_sees_its_allocation_and_bytes() {
    macro_rules! model {
        ($Counter:ty) => {
            race(
                || {
                    (
                        [(); 2].map(|()| {
                            used(<$Counter>::new(), |count| count.advance_to((1 << 31) - 1))
                        }),
                        used(Gauge::new(0), |bytes| bytes.set(0)),
                    )
                },
                |([allocs, frees], bytes), thread| {
                    if thread == 1 {
                        bytes.add(16);
                        allocs.increment();
                        return frees.increment();
                    }
                    let (frees, allocs) = (frees.get(), allocs.get());
                    assert!((1 << 31) - 1 <= frees && frees <= allocs && allocs <= 1 << 31);
                    assert!(allocs < 1 << 31 || bytes.get() == 16);
                },
                |([_, frees], _), _| assert_eq!(frees.get(), 1 << 31),
            )
        };
    }
    model!(Counter);
    model!(narrow::Counter);
}

#[test]
fn the_last_reference_sees_what_was_done_through_the_others() {
    let set_up = || (used(References::one(), References::add), [Cell::new(0), Cell::new(0)]);
    race(
        set_up,
        |(references, cells), thread| {
            add_one(&cells[thread]);
            references.remove().then(|| cells[1 - thread].get())
        },
        |_, results| assert!(results.iter().flatten().eq(&[1])),
    );
    race(
        set_up,
        |(references, [cell, _]), thread| match thread {
            0 => assert!(!references.is_one() || cell.get() == 1),
            _ => _ = (add_one(cell), references.remove()),
        },
        |(references, _), _| assert!(references.is_one()),
    );
}

#[test]
fn one_number_wins_and_comes_with_what_was_prepared_for_it() {
    race(
        || (used(OnceNumber::new(None), OnceNumber::clear), [Cell::new(0), Cell::new(0)]),
        |(number, prepared), thread| {
            add_one(&prepared[thread]);
            let has_won = number.get().is_none() && number.set(thread as u32);
            assert_eq!(prepared[number.get().unwrap() as usize].get(), 1);
            has_won
        },
        |_, [first, second]| assert_ne!(first, second),
    );
}

#[test]
fn a_chain_keeps_every_member_and_shows_each_whole() {
    struct Member(Cell<usize>, Chain<Member>);
    impl Chained for Member {
        fn rest(&self) -> &Chain<Self> {
            &self.1
        }
    }
    fn chain() -> Chain<Member> {
        used(Chain::empty(), |chain| assert!(chain.iter().next().is_none()))
    }
    race(
        || (chain(), [(); 2].map(|()| Member(Cell::new(0), chain()))),
        |(chain, members), thread| {
            add_one(&members[thread].0);
            chain.push(&members[thread]);
            assert!(chain.iter().all(|member| member.0.get() == 1));
        },
        |(chain, _), _| assert_eq!(chain.iter().count(), 2),
    );
}

/// As `Tracked` labels a block.
#[test]
fn threads_agree_on_a_summary_and_a_mixed_one_has_its_table() {
    const IS_MIXED: u16 = 8;
    race(
        || {
            (
                used(Summary::default(), Summary::clear),
                used(OncePointer::new(), |table| _ = table.get()),
                Cell::new(0),
            )
        },
        |(summary, table, contents): &(_, OncePointer<Cell<usize>>, _), thread| {
            let usual = summary.get_or(1 + thread as u16);
            if thread == 1 {
                add_one(contents);
                table.set(NonNull::from(contents));
                summary.add(IS_MIXED);
            }
            assert!(usual & IS_MIXED == 0 || table.get().is_some());
            assert!(summary.get() & IS_MIXED == 0 || table.get().is_some() && contents.get() == 1);
            usual % IS_MIXED
        },
        |(summary, ..), [first, second]| {
            assert!(first == second && summary.get() == first + IS_MIXED)
        },
    );
}

/// A `SyncPool`: its seat, the token that it favours, its lock and its contents.
type Biased = (Seat, Gauge, Lock, Cell<usize>);

fn biased() -> Biased {
    let pool = (Seat::new(1), Gauge::new(1), Lock::new(), Cell::new(0));
    drop((
        pool.0.visit(&pool.1),
        pool.0.revoke(0, 0, ProcessFence),
        pool.0.occupancy.hold(),
        pool.2.hold(),
    ));
    pool
}

fn work_under_the_lock((seat, favour, lock, contents): &Biased) {
    let _held = lock.hold();
    seat.revoke(1, 2, ProcessFence);
    favour.set(0);
    add_one(contents);
}

#[test]
fn a_favoured_thread_and_one_that_takes_over_never_work_at_once() {
    race(
        biased,
        |pool, thread| match (thread == 0).then(|| pool.0.visit(&pool.1)).flatten() {
            Some(_visit) => _ = add_one(&pool.3),
            None => work_under_the_lock(pool),
        },
        |pool, _| assert_eq!(pool.3.get(), 2),
    );
}

#[test]
fn a_favour_that_was_revoked_for_another_pool_is_out_of_use_too() {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(|| {
        let pool = std::rc::Rc::new(biased());
        let works: [fn(&Biased); 2] =
            [|pool| _ = pool.0.revoke(1, 2, ProcessFence), work_under_the_lock];
        let threads = works
            .map(|work| (pool.clone(), work))
            .map(|(pool, work)| thread::spawn(move || work(&pool)));
        let visits = pool.0.visit(&pool.1).map(|_visit| add_one(&pool.3)).iter().count();
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(pool.3.get(), 1 + visits);
    });
}

#[test]
fn the_next_occupant_of_a_seat_sees_what_the_last_one_did() {
    race(
        biased,
        |(seat, favour, _, contents), _| {
            let _occupancy = seat.occupancy.try_hold()?;
            seat.visit(favour).map(|_visit| add_one(contents))
        },
        |pool, results| assert_eq!(pool.3.get(), results.iter().flatten().count()),
    );
}

#[test]
fn an_inspector_never_looks_at_a_block_that_is_being_written() {
    const BLOCK: Option<NonNull<u8>> = Some(NonNull::dangling());
    fn inspection() -> Inspection {
        used(Inspection::new(), Inspection::end)
    }
    fn model<const ON_SHELF: bool>() {
        race(
            || {
                (
                    inspection(),
                    used(Marks::default(), |marks| _ = marks.has(1)),
                    used(Shelf::new(), |shelf| _ = shelf.glance()),
                    Cell::new(0),
                )
            },
            |(inspection, marks, shelf, block), thread| {
                if thread == 0 {
                    inspection.begin();
                    let is_listed =
                        if ON_SHELF { shelf.inspect().is_some() } else { marks.inspect() == 1 };
                    assert!(!is_listed || block.get() == 1);
                    return inspection.end();
                }
                add_one(block);
                if ON_SHELF {
                    assert!(shelf.replace(None, BLOCK) && shelf.replace(BLOCK, None));
                } else {
                    marks.add(1);
                    assert!(marks.remove(1) && !marks.remove(2));
                }
                if !inspection.is_on() {
                    add_one(block);
                }
            },
            |(_, marks, shelf, _), _| assert!(marks.inspect() == 0 && shelf.inspect().is_none()),
        );
    }
    model::<false>();
    model::<true>();
}

#[test]
fn a_shelf_hands_a_block_over_whole() {
    race(
        || (used(Shelf::new(), |shelf| _ = shelf.glance()), [Cell::new(0), Cell::new(0)]),
        |(shelf, blocks), thread| {
            add_one(&blocks[thread]);
            shelf.swap(Some(NonNull::dangling())).map(|_| blocks[1 - thread].get())
        },
        |_, results| assert!(results.iter().flatten().eq(&[1])),
    );
}

#[test]
fn totals_lose_nothing_and_read_sensibly_when_a_free_is_published_first() {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(2);
    builder.check(|| {
        let totals = std::rc::Rc::new(Totals::new());
        totals.publish(Tally::ZERO);
        let publish = |allocs, frees, live_bytes| {
            let totals = totals.clone();
            thread::spawn(move || totals.publish(Tally { allocs, frees, live_bytes }))
        };
        let threads = [publish(2, 0, 64), publish(0, 1, -32)];
        let (sums, peak) = totals.read();
        assert!(sums.frees <= sums.allocs && (0..=peak as isize).contains(&sums.live_bytes));
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        let (sums, peak) = totals.read();
        assert_eq!((sums.allocs, sums.frees, sums.live_bytes), (2, 1, 32));
        assert!(peak == 32 || peak == 64);
    });
}

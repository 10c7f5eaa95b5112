use std::ptr::NonNull;
use std::ptr::without_provenance_mut;

use loom::cell::Cell;
use loom::thread;

use crate::sync::*;
use crate::totals::{CallCounts, Totals};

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

fn fence_all_threads() {
    loom::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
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
    let set_up =
        || (used(References::new(1), |count| count.add(true)), [Cell::new(0), Cell::new(0)]);
    race(
        set_up,
        |(references, cells), thread| {
            add_one(&cells[thread]);
            references.remove(true).then(|| cells[1 - thread].get())
        },
        |_, results| assert!(results.iter().flatten().eq(&[1])),
    );
    race(
        set_up,
        |(references, [cell, _]), thread| match thread {
            0 => _ = (references.remove(true), assert!(!references.is_zero() || cell.get() == 1)),
            _ => _ = (add_one(cell), references.remove(true)),
        },
        |(references, _), _| assert!(references.is_zero()),
    );
}

#[test]
fn one_number_wins_and_comes_with_what_was_prepared_for_it() {
    race(
        || (used(OnceNumber::new(None), |number| _ = number.get()), [Cell::new(0), Cell::new(0)]),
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
fn a_lock_that_is_kept_without_a_guard_excludes_and_is_resumed_once() {
    race(
        || (used(Lock::new(), |lock| drop(lock.hold())), Cell::new(0)),
        |(lock, cell), _| {
            lock.hold().keep_locked();
            let _held = lock.resume().unwrap();
            assert!(lock.resume().is_none());
            add_one(cell)
        },
        |_, [first, second]| assert_eq!(first + second, 1),
    );
}

#[test]
fn thread_records_keep_every_member_and_show_each_whole() {
    struct Record(Cell<usize>, ThreadRecords<Record>);
    // SAFETY: loom fails the model if the cell is shared without an order.
    unsafe impl Sync for Record {}
    impl Chained for Record {
        fn rest(&self) -> &ThreadRecords<Self> {
            &self.1
        }
    }

    fn records() -> ThreadRecords<Record> {
        used(ThreadRecords::empty(), |records| assert!(records.iter().next().is_none()))
    }
    race(
        || (records(), [(); 2].map(|()| Record(Cell::new(0), records()))),
        |(records, new), thread| {
            add_one(&new[thread].0);
            records.add(&new[thread]);
            assert!(records.iter().all(|record| record.0.get() == 1));
        },
        |(records, _), _| assert_eq!(records.iter().count(), 2),
    );
}

/// As `Tracked` labels a block.
#[test]
fn threads_agree_on_a_summary_and_a_mixed_one_has_its_table() {
    const IS_MIXED: u32 = 8;
    race(
        || {
            (
                used(Summary::default(), Summary::clear),
                used(OncePointer::new(), |table| _ = table.get()),
                Cell::new(0),
            )
        },
        |(summary, table, contents): &(_, OncePointer<Cell<usize>>, _), thread| {
            let usual = summary.get_or(1 + thread as u32);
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

/// As in `pool/raw/handshake.rs`: the owner's alerts, whether it owns the cache, the pool's lock, the lock for
/// asking, and the cache's contents.
type Owned = (Alerts, AtomicRef<()>, Lock, Lock, Cell<usize>);

fn owned() -> Owned {
    let pool = (Alerts::new(), AtomicRef::new(), Lock::new(), Lock::new(), Cell::new(0));
    drop((pool.0.try_enter(), pool.1.set(Some(&())), pool.2.hold(), pool.3.hold()));
    pool
}

fn ask((alerts, _, _, asking, _): &Owned) {
    let _asking = asking.hold();
    if alerts.ask() {
        fence_all_threads();
    }
}

fn work_under_the_lock(pool @ (alerts, owner, lock, _, contents): &Owned) {
    let _held = lock.hold();
    owner.set(None);
    ask(pool);
    while alerts.is_busy() {
        thread::yield_now();
    }
    add_one(contents);
}

fn work_as_the_owner((alerts, owner, _, _, contents): &Owned) -> usize {
    alerts
        .try_enter()
        .filter(|_| owner.get().is_some())
        .map(|_section| add_one(contents))
        .iter()
        .count()
}

#[test]
fn the_owner_of_a_cache_and_one_that_takes_it_never_work_at_once() {
    race(
        owned,
        |pool, thread| {
            if thread == 0 { work_as_the_owner(pool) } else { (work_under_the_lock(pool), 1).1 }
        },
        |pool, [first, second]| assert_eq!(pool.4.get(), first + second),
    );
}

#[test]
fn an_owner_that_was_asked_for_another_cache_needs_no_second_fence() {
    race(
        || used(owned(), ask),
        |pool, thread| match thread {
            0 => (drop(pool.0.enter()), work_as_the_owner(pool)).1,
            _ => (work_under_the_lock(pool), 1).1,
        },
        |pool, [first, second]| assert_eq!(pool.4.get(), first + second),
    );
}

#[test]
fn an_eager_owner_needs_only_a_fence_of_the_other_threads_own() {
    race(
        || used(owned(), |pool| pool.0.set_eager(true)),
        |(alerts, owner, _, _, contents), thread| {
            if thread == 0 {
                let section = alerts.enter_if_eager().filter(|_| owner.get().is_some());
                return section.map(|_section| add_one(contents)).iter().count();
            }
            owner.set(None);
            assert!(alerts.is_eager());
            full_fence();
            while alerts.is_busy() {
                thread::yield_now();
            }
            (add_one(contents), 1).1
        },
        |pool, [first, second]| assert_eq!(pool.4.get(), first + second),
    );
}

#[test]
fn an_inspector_never_looks_at_a_block_that_is_being_written() {
    const BLOCK: Option<NonNull<u8>> = Some(NonNull::dangling());
    fn inspection() -> Inspection {
        used(Inspection::new(), Inspection::end)
    }
    fn model<const BY_POINTER: bool>() {
        race(
            || {
                (
                    inspection(),
                    used(AtomicBits::default(), |marks| _ = marks.has(1)),
                    used(AtomicBlock::new(), |pointer| _ = pointer.peek()),
                    Cell::new(0),
                )
            },
            |(inspection, marks, pointer, block), thread| {
                if thread == 0 {
                    inspection.begin();
                    let is_listed =
                        if BY_POINTER { pointer.inspect().is_some() } else { marks.inspect() == 1 };
                    assert!(!is_listed || block.get() == 1);
                    return inspection.end();
                }
                add_one(block);
                if BY_POINTER {
                    assert!(pointer.replace(None, BLOCK) && pointer.replace(BLOCK, None));
                } else {
                    marks.add(1);
                    assert!(marks.remove(1) && !marks.remove(2));
                }
                if !inspection.is_on() {
                    add_one(block);
                }
            },
            |(_, marks, pointer, _), _| {
                assert!(marks.inspect() == 0 && pointer.inspect().is_none())
            },
        );
    }
    model::<false>();
    model::<true>();
}

#[test]
fn an_atomic_pointer_hands_a_block_over_whole() {
    race(
        || (used(AtomicBlock::new(), |pointer| _ = pointer.peek()), [Cell::new(0), Cell::new(0)]),
        |(pointer, blocks), thread| {
            add_one(&blocks[thread]);
            pointer.swap(Some(NonNull::dangling())).map(|_| blocks[1 - thread].get())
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
        totals.publish(CallCounts::ZERO);
        let publish = |allocs, frees, live_bytes| {
            let totals = totals.clone();
            thread::spawn(move || totals.publish(CallCounts { allocs, frees, live_bytes }))
        };
        let threads = [publish(2, 0, 64), publish(0, 1, -32)];
        let (sums, peak) = totals.read(|| CallCounts::ZERO);
        assert!(sums.frees <= sums.allocs && (0..=peak as isize).contains(&sums.live_bytes));
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        let (sums, peak) = totals.read(|| CallCounts::ZERO);
        assert_eq!((sums.allocs, sums.frees, sums.live_bytes), (2, 1, 32));
        assert!(peak == 32 || peak == 64);
    });
}

#[test]
fn a_shared_value_is_changed_only_when_no_other_pointer_can_reach_it() {
    let set_up = || {
        (used(OwnerCounts::new(), |counts| (counts.get(), counts.add_strong(true)).1), Cell::new(0))
    };
    race(
        set_up,
        |(counts, cell), thread| {
            if thread == 0 {
                counts.is_unique(true).then(|| add_one(cell));
                return;
            }
            // Its pointer turns weak and back, so that each count is 1 at some time.
            counts.downgrade(true);
            assert!(
                !counts.remove_strong(true) && counts.upgrade(true) && !counts.remove_weak(true)
            );
            assert_eq!(cell.get(), 0);
            counts.remove_strong(true);
        },
        |(counts, _), _| assert_eq!(counts.get(), (1, 0)),
    );
    race(
        set_up,
        |(counts, cell), _| (cell.get(), counts.remove_strong(true).then(|| add_one(cell))).1,
        |_, ended| assert_eq!(ended.iter().flatten().count(), 1),
    );
}

#[test]
fn an_offset_is_never_seen_before_the_run_that_it_is_within() {
    let set_up = || {
        let (short, long) = (NonNull::dangling(), NonNull::from(&0u8));
        (used(GrowingRun::new(), |run| run.set(short, 0)), long, Cell::new(0))
    };
    race(
        set_up,
        |(run, long, cell), thread| {
            if thread == 1 {
                cell.set(1);
                return run.set(*long, 8);
            }
            let (first, offset) = run.get();
            assert!(if first == long.as_ptr() { cell.get() == 1 } else { offset == 0 });
        },
        |(run, ..), _| assert_eq!(run.get().1, 8),
    );
}

#[test]
fn a_spin_lock_excludes_and_hands_over_what_was_written() {
    race(
        || (used(SpinLock::new(), |lock| drop(lock.hold())), Cell::new(0)),
        |(lock, cell), _| (lock.lock(), add_one(cell), lock.unlock()).1,
        |_, [first, second]| assert_eq!(first + second, 1),
    );
}

/// A stack of two chunks: its alerts, its length, how many a scavenger has taken, and each one's uses.
type Stack = (Alerts, PublishedPointer<u8>, Cell<usize>, [Cell<usize>; 2]);

fn stack() -> Stack {
    let alerts = used(Alerts::new(), |alerts| drop(alerts.enter()));
    (
        alerts,
        used(PublishedPointer::new(), |top| top.set(without_provenance_mut(2))),
        Cell::new(0),
        [Cell::new(0), Cell::new(0)],
    )
}

#[test]
fn a_chunk_goes_to_its_owner_or_to_a_scavenger_and_never_to_both() {
    race(
        stack,
        |(alerts, state, taken, uses), thread| {
            if thread == 1 {
                alerts.ask();
                fence_all_threads();
                return alerts.scavenge(|| {
                    taken.set(state.observe().addr());
                    uses[..taken.get()].iter().for_each(|chunk| _ = add_one(chunk));
                });
            }
            if alerts.try_pop(state, without_provenance_mut(2)) {
                add_one(&uses[1]);
            }
            if let Some(_section) = alerts.enter() {
                uses[taken.replace(0)..state.get().addr()]
                    .iter()
                    .for_each(|chunk| _ = add_one(chunk));
                state.set(without_provenance_mut(0));
            }
        },
        |(_, state, taken, uses), _| {
            let is_cached = |chunk| (taken.get()..state.get().addr()).contains(&chunk);
            assert!((0..2).all(|chunk| uses[chunk].get() + usize::from(is_cached(chunk)) == 1));
        },
    );
}

/// Each thread posts to the one slot if it is free, and then collects. The cell counts its uses.
#[test]
fn a_slot_of_a_mailbox_is_with_one_thread_at_a_time_and_no_mail_is_lost() {
    race(
        || (used(MailboxSlots::new(), |slots| slots.release(slots.take())), Cell::new(0)),
        |(slots, parcel), _| {
            let posted = slots.claim(1).map(|slot| (add_one(parcel), slots.post(slot)));
            let taken = slots.take();
            if taken != 0 {
                add_one(parcel);
                slots.release(taken);
            }
            usize::from(posted.is_some())
        },
        |(slots, parcel), posts| {
            let posts: usize = posts.iter().sum();
            assert!(posts > 0 && parcel.get() == 2 * posts && !slots.has_mail());
        },
    );
}

#[test]
fn nobody_is_inside_a_turnstile_once_it_has_closed() {
    race(
        || (used(Turnstile::new(), |turnstile| drop(turnstile.enter())), Cell::new(0)),
        |(turnstile, cell), thread| match thread {
            0 => turnstile.close().then(|| add_one(cell)),
            _ => turnstile.enter().map(|_pass| add_one(cell)),
        },
        |(_, cell), results| {
            assert!(results[0].is_some() && cell.get() == results.iter().flatten().count())
        },
    );
}

/// The protocol of `MarkedSet`, with a mark from before in the summary and the top word.
#[test]
fn a_mark_is_taken_with_what_came_before_it_or_stays_for_the_next_pass() {
    let set_up = || {
        let sum = used(Gauge::new(0), |sum| _ = sum.get());
        ([0, 1, 1].map(|bits| used(Marks::default(), |marks| marks.add(bits))), sum)
    };
    race(
        set_up,
        |([word, summary, top], sum), thread| match thread {
            0 => [top, summary, word].iter().all(|marks| marks.take() != 0) && sum.get() == 7,
            _ => {
                (sum.add(7), word.add(1), summary.add_if_missing(1), top.add_if_missing(1), false).4
            }
        },
        |(marks, _), [has_seen, _]| assert!(has_seen || marks.iter().all(|marks| marks.get() != 0)),
    );
}

#[test]
fn a_polite_lock_excludes() {
    race(
        || (used(PoliteLock::new(), |lock| _ = (lock.hold(), lock.is_wanted())), Cell::new(0)),
        |(lock, cell), _| (lock.hold(), add_one(cell)).1,
        |(lock, _), [first, second]| assert!(first + second == 1 && !lock.is_wanted()),
    );
}

fn open_window() -> Window {
    used(Window::new(), |window| {
        window.set_live(16);
        window.open(0, 64);
    })
}

#[test]
fn a_call_within_a_window_is_seen_by_whoever_closes_it() {
    fn close_and_read(window: &Window) -> usize {
        window.close();
        fence_all_threads();
        window.live()
    }
    race(
        open_window,
        |window, thread| match thread {
            0 => window.try_raise(16, false),
            _ => Some(close_and_read(window)),
        },
        |_, [raised, seen]| assert!(raised.is_none() || raised == seen),
    );
    race(
        open_window,
        |window, thread| match thread {
            0 => window.lower(16, false).then_some(0),
            _ => Some(close_and_read(window)),
        },
        |_, [lowered, seen]| assert!(lowered.is_none() || lowered == seen),
    );
}

#[test]
fn an_arenas_count_of_allocations_never_falls_across_a_rewind() {
    race(
        || {
            let cursor = used(Cursor::default(), |cursor| _ = cursor.allocs());
            cursor.set(Position::START.counted().counted());
            cursor
        },
        |cursor, thread| {
            if thread == 0 {
                cursor.go_back(cursor.get(), Position::START.counted());
                cursor.go_back(cursor.get(), Position::START);
            }
            cursor.allocs()
        },
        |cursor, allocs| assert_eq!((allocs, cursor.frees()), ([2, 2], 2)),
    );
}

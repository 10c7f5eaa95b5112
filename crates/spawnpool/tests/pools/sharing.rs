//! `PoolRc`, `SyncArc`, pooled strings and pooled closures.

use std::cell::RefCell;
use std::fmt::Display;
use std::rc::Rc;

use spawnpool::{
    CallOnce, Config, Pool, PoolBox, PoolRc, PoolWeak, SizeClasses, SyncArc, SyncBox, SyncPool,
    SyncWeak, unsize,
};

use crate::support::{Watched, panics};

macro_rules! counted_pointers_work {
    ($Pool:ident, $alloc:ident, $Strong:ident, $Weak:ident) => {{
        let source = Watched::new();
        let pool = $Pool::new(&SizeClasses::POWERS_OF_TWO, Config::new().source(source)).unwrap();
        let mut plan = pool.$alloc(vec![1]);
        $Strong::get_mut(&mut plan).unwrap().push(2);
        let (mut other, weak) = (plan.clone(), $Strong::downgrade(&plan));
        assert_eq!(($Strong::strong_count(&plan), $Strong::weak_count(&plan)), (2, 1));
        assert!(
            $Strong::get_mut(&mut plan).is_none()
                && $Strong::ptr_eq(&plan, &weak.upgrade().unwrap())
        );
        let plan = $Strong::try_unwrap(plan).unwrap_err();
        $Strong::make_mut(&mut other).push(3);
        assert_eq!((plan.len(), other.len(), weak.strong_count()), (2, 3, 1));
        assert_eq!($Strong::into_inner(plan.clone()), None);
        assert_eq!(
            ($Strong::try_unwrap(plan), $Strong::into_inner(other)),
            (Ok(vec![1, 2]), Some(vec![1, 2, 3]))
        );
        assert_eq!((weak.clone().upgrade(), pool.stats().frees), (None, 1));

        #[repr(align(256))]
        struct Far(u8);
        let shown: $Strong<dyn Display> = unsize!(pool.$alloc(7u8));
        let far = pool.$alloc([Far(1), Far(2)]);
        let slice: $Weak<[Far]> = unsize!($Strong::downgrade(&far));
        let nothing: $Weak<dyn Display> = unsize!($Weak::<u8>::new());
        drop((pool, weak));
        assert!(shown.to_string() == "7" && slice.upgrade().unwrap()[1].0 == 2);
        assert!(nothing.clone().upgrade().is_none() && nothing.ptr_eq(&nothing));
        drop((shown, far));
        assert!(source.bytes() > 0);
        drop(slice);
        assert_eq!(source.bytes(), 0);
    }};
}

#[test]
fn counted_pointers_behave_as_those_of_std() {
    counted_pointers_work!(Pool, alloc_rc, PoolRc, PoolWeak);
    counted_pointers_work!(SyncPool, alloc_arc, SyncArc, SyncWeak);
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn a_value_may_drop_its_own_weak_pointer_and_panic() {
    struct Selfish(RefCell<PoolWeak<Selfish>>);
    impl Drop for Selfish {
        fn drop(&mut self) {
            assert!(self.0.take().upgrade().is_some(), "it is being dropped");
        }
    }
    let pool = Pool::fixed(64, 1).unwrap();
    let value = pool.alloc_rc(Selfish(RefCell::default()));
    value.0.replace(PoolRc::downgrade(&value));
    assert!(panics(|| drop(value)));
    assert_eq!(pool.stats().frees, 1);
}

#[test]
#[cfg_attr(target_family = "wasm", ignore = "it needs threads")]
fn exactly_one_thread_gets_a_shared_value() {
    let pool = SyncPool::fixed(64, 500).unwrap();
    let shared = Vec::from_iter((0..500).map(|n| pool.alloc_arc(Box::new(n))));
    let take = |all: Vec<SyncArc<Box<u32>>>| {
        let pointers = all.into_iter().filter_map(|strong| SyncArc::downgrade(&strong).upgrade());
        pointers.count()
    };
    let counts = std::thread::scope(|scope| {
        let copies = [shared.clone(), shared.clone(), shared];
        copies
            .map(|all| {
                scope.spawn(move || {
                    (take(all.clone()), all.into_iter().filter_map(SyncArc::into_inner).count())
                })
            })
            .map(|thread| thread.join().unwrap())
    });
    assert_eq!(
        counts.iter().fold((0, 0), |sum, count| (sum.0 + count.0, sum.1 + count.1)),
        (1500, 500)
    );
    assert_eq!(pool.stats().live_bytes, 0);
}

#[test]
fn a_string_is_pooled_and_cloned() {
    let pool = Pool::new(&SizeClasses::POWERS_OF_TWO, Config::new()).unwrap();
    let mut name: PoolBox<str> = pool.alloc_str("Grünwald");
    let (copy, empty) = (name.clone(), pool.alloc_str(""));
    name.make_ascii_uppercase();
    assert_eq!([&*name, &*copy, &*empty], ["GRüNWALD", "Grünwald", ""]);
    assert_eq!(pool.stats().live_bytes, 32);
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn a_pooled_closure_is_consumed_once_whether_it_runs_panics_or_is_dropped() {
    let (pool, token) = (Pool::fixed(32, 3).unwrap(), Rc::new(7));
    let [runs, fails, unused] = [(); 3].map(|()| -> PoolBox<dyn CallOnce<(u32, u32), u32>> {
        let token = token.clone();
        unsize!(pool.alloc(move |a: u32, b: u32| *Rc::clone(&{ token }) + a / b))
    });
    assert_eq!(PoolBox::call_once(runs, (6, 2)), 10);
    assert!(panics(|| PoolBox::call_once(fails, (6, 0))));
    drop(unused);
    assert_eq!((Rc::strong_count(&token), pool.stats().frees), (1, 3));

    let job: SyncBox<dyn CallOnce<(), u8> + Send> =
        unsize!(SyncPool::fixed(8, 1).unwrap().alloc(|| 5));
    assert_eq!(SyncBox::call_once(job, ()), 5);
}

#[cfg(feature = "allocator-api2")]
#[test]
fn an_actor_owns_a_list_in_its_own_pool() {
    use allocator_api2::vec::Vec;
    let (ai, source) = (spawnpool::Budget::new("ai"), Watched::new());
    let config = || Config::new().budget(&ai).source(source);
    let pool = SyncPool::new(&SizeClasses::POWERS_OF_TWO, config()).unwrap();
    let mut shared = Vec::new_in(pool.for_budget(&ai.child("actor")).unwrap());
    let mut local = Vec::new_in(Pool::new(&SizeClasses::POWERS_OF_TWO, config()).unwrap());
    drop(pool);
    (0..500).for_each(|n| _ = (shared.push(n), local.push(n)));
    assert!(shared.clone().iter().eq(&local.clone()));
    drop((shared, local));
    assert_eq!(source.bytes(), 0);
}

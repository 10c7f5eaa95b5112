use std::any::Any;
use std::collections::HashSet;
use std::io::Read;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use spawnpool::{Pool, PoolBox, SyncBox, SyncPool, unsize};

use crate::support::Drops;

#[test]
fn types_of_equal_size_share_a_chunk() {
    let pool = Pool::fixed(16, 1).unwrap();
    let first = format!("{:p}", pool.alloc([1u32; 4]));
    assert_eq!(format!("{:p}", pool.alloc((1.0f64, 2.0f64))), first);
}

#[test]
fn a_trait_object_drops_as_its_own_type_and_downcasts() {
    let (pool, drops) = (SyncPool::fixed(64, 2).unwrap(), Drops::default());
    let any: SyncBox<dyn Any + Send> = unsize!(pool.alloc([drops.value(), drops.value()]));
    drop(any.downcast::<u8>().unwrap_err());
    assert_eq!(drops.count(), 2);
    let any: SyncBox<dyn Any> = unsize!(pool.alloc(5u8));
    assert_eq!(SyncBox::into_inner(any.downcast::<u8>().unwrap()), 5);
    assert_eq!(pool.stats().live_bytes, 0);
}

#[test]
fn a_pinned_future_keeps_its_own_borrows() {
    let pool = Pool::fixed(128, 1).unwrap();
    let mut future: Pin<PoolBox<dyn Future<Output = u32>>> =
        PoolBox::into_pin(unsize!(pool.alloc(async {
            let (numbers, mut has_waited) = ([4, 5], false);
            let borrowed = &numbers[1];
            std::future::poll_fn(|_| {
                if std::mem::replace(&mut has_waited, true) {
                    Poll::Ready(())
                } else {
                    Poll::Pending
                }
            })
            .await;
            *borrowed
        })));
    let mut context = Context::from_waker(Waker::noop());
    assert_eq!(future.as_mut().poll(&mut context), Poll::Pending);
    let mut moved = Box::new(future);
    assert_eq!(moved.as_mut().as_mut().poll(&mut context), Poll::Ready(5));
}

#[test]
fn a_box_acts_as_its_value_does() {
    let pool = Pool::fixed(32, 8).unwrap();
    let (one, two) = (pool.alloc(1), PoolBox::write(pool.alloc_uninit(), 2));
    assert!(one < two && one == one.clone());
    assert_eq!(format!("{one} {two:?}"), "1 2");
    assert!(HashSet::from([two]).contains(&2));
    assert_eq!(pool.alloc(0..4).rev().collect::<Vec<_>>(), [3, 2, 1, 0]);
    assert_eq!(*pool.alloc_slice(&[1, 2, 3]).clone(), [1, 2, 3]);
    let (mut reader, mut text): (PoolBox<dyn Read>, _) =
        (unsize!(pool.alloc(&b"hi"[..])), String::new());
    Read::read_to_string(&mut reader, &mut text).unwrap();
    assert_eq!(text, "hi");
    assert_eq!(size_of::<Option<PoolBox<u8>>>(), 2 * size_of::<usize>());
}

#[test]
fn a_leaked_value_stays_valid_and_counted() {
    let pool = Pool::fixed(8, 2).unwrap();
    let leaked = PoolBox::leak(pool.alloc(3u64));
    assert_eq!(pool.stats().allocs - pool.stats().frees, 1);
    drop(pool);
    assert_eq!(*leaked, 3);
}

#[test]
fn a_raw_pointer_goes_back_to_wherever_its_value_was() {
    let ai = spawnpool::Budget::new("ai");
    let pool =
        Pool::new(&spawnpool::SizeClasses::POWERS_OF_TWO, spawnpool::Config::new().budget(&ai))
            .unwrap();
    for pool in [pool.for_budget(&ai.child("actor")).unwrap(), pool] {
        for len in [16, 0, 400, 5000, 16] {
            let raw = PoolBox::into_raw(pool.alloc_slice_with(len, |at| at as u8));
            assert_eq!(pool.stats().allocs, pool.stats().frees + 1);
            // SAFETY: it has just come from a box of this pool.
            assert_eq!(unsafe { PoolBox::from_raw(raw, &pool) }.len(), len);
            assert_eq!((pool.stats().live_bytes, pool.stats().allocs), (0, pool.stats().frees));
        }
    }
}

#[test]
fn an_iterator_is_collected_whatever_it_says_of_its_length() {
    struct Claiming<I>(I, usize);
    impl<I: Iterator> Iterator for Claiming<I> {
        type Item = I::Item;
        fn next(&mut self) -> Option<I::Item> {
            self.0.next()
        }
        fn size_hint(&self) -> (usize, Option<usize>) {
            (self.1, Some(self.1))
        }
    }
    let pool = SyncPool::default();
    for len in [0, 1, 16, 17, 1000] {
        let words = || (0..len).map(|number| number.to_string());
        let lists = [0, len, 40].map(|claim| pool.alloc_iter(Claiming(words(), claim)));
        assert!(lists.iter().all(|list| list.iter().cloned().eq(words())));
        assert_eq!(pool.alloc_iter(words().filter(|_| true)), lists[0]);
    }
    assert_eq!(pool.stats().live_bytes, 0);
}

#[test]
fn a_refusal_makes_no_value_and_drops_those_collected() {
    let (pool, drops) = (Pool::fixed(256, 2).unwrap(), Drops::default());
    let mut made = 0;
    let endless = std::iter::from_fn(|| {
        made += 1;
        Some(drops.value())
    });
    assert!(pool.try_alloc_iter(endless).is_err());
    assert_eq!((drops.count(), pool.stats().live_bytes), (made, 0));
    for len in [0, 4, 60] {
        assert_eq!(
            Pool::fixed(len * 4 + 8, 2)
                .unwrap()
                .alloc_iter((0..).take_while(|&item: &u32| item < len as u32))
                .len(),
            len
        );
    }
    let _full = [pool.alloc_with(|| 1), pool.alloc_with(|| 2)];
    assert!(pool.try_alloc_with::<u8>(|| unreachable!()).is_err());
}

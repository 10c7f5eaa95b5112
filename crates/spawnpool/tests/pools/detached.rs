//! Handles whose objects are elsewhere, or do not exist yet.

use spawnpool::{Config, ErrorKind, Handle, ObjectPool};

use crate::support::{Drops, Watched};

#[test]
fn a_detached_handle_finds_nothing_and_keeps_its_slot() {
    let mut pool = ObjectPool::fixed(2).unwrap();
    let [orc, elf] = [1, 2].map(|value| pool.insert(value));
    assert_eq!((pool.detach(orc), pool.detach(orc), pool.get(orc)), (Some(1), None, None));
    assert!(pool.len() == 1 && pool.keys().eq([elf]) && pool.stats().frees == 0);
    assert_eq!(pool.try_insert(3).unwrap_err().kind(), ErrorKind::Full);
    let later = Handle::from_bits(orc.to_bits() + (2 << 32));
    assert_eq!([later, elf, Handle::null()].map(|wrong| pool.reattach(wrong, 9)), [Err(9); 3]);
    assert_eq!((pool.reattach(orc, 7), pool.reattach(orc, 8), pool[orc]), (Ok(()), Err(8), 7));
}

#[test]
fn removing_or_clearing_frees_a_detached_slot_and_drops_nothing_there() {
    let (drops, source) = (Drops::default(), Watched::new());
    let mut pool = ObjectPool::new(Config::new().source(source).no_growth()).unwrap();
    let (orc, unborn) = (pool.insert(drops.value()), pool.insert_detached());
    let value = pool.detach(orc).unwrap();
    pool.retain(|_, _| unreachable!());
    pool.trim();
    assert!(pool.remove(orc).is_none() && pool.stats().frees == 1 && source.bytes() > 0);
    let value = pool.reattach(orc, value).unwrap_err();
    pool.clear();
    assert_eq!((drops.count(), source.bytes()), (0, 0));
    assert!(pool.reattach(unborn, value).is_err());
    assert!(![orc, unborn].contains(&pool.insert(drops.value())));
}

#[test]
fn a_copy_has_the_same_handles_detached() {
    let mut pool = ObjectPool::from_iter((0..100).map(|value| value.to_string()));
    let [orc, elf] = [5, 70].map(|at| pool.keys().nth(at).unwrap());
    let mut snapshot = pool.clone();
    snapshot.detach(elf);
    pool.detach(orc);
    let unborn = pool.insert_detached();
    snapshot.clone_from(&pool);
    assert!(snapshot.detached().eq([orc, unborn]));
    assert!(snapshot == pool && snapshot.len() == 99 && snapshot[elf] == "70");
    assert_eq!(snapshot.insert(String::new()), pool.insert(String::new()));
    assert_eq!(
        [orc, unborn].map(|handle| snapshot.reattach(handle, "back".into())),
        [Ok(()), Ok(())]
    );
}

#[cfg(feature = "serde")]
#[test]
fn a_save_names_the_handle_that_it_would_lose() {
    let mut pool = ObjectPool::from_iter(0..3);
    let unborn = pool.insert_detached();
    let error = serde_json::to_string(&pool).unwrap_err().to_string();
    assert!(error.starts_with("Handle(3v1) is detached"), "{error}");
    pool.remove(unborn);
    assert!(serde_json::to_string(&pool).is_ok());
}

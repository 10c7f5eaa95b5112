//! `RingArena`.

use std::sync::Arc;

use spawnpool::{Config, ErrorKind, Kept, RingArena};

use crate::support::{Rng, buffer, panics};

#[test]
fn a_value_lives_through_its_frames_and_its_name_never_gives_another() {
    for frames in [1, 2, 3, 10] {
        for config in [Config::new(), Config::new().buffer(buffer(frames * 40_000))] {
            let (mut ring, mut rng) = (RingArena::new(frames, config).unwrap(), Rng(1));
            let mut kept: Vec<(usize, usize, Kept<[usize]>)> = Vec::new();
            for now in 0..60 {
                for _ in 0..rng.below(30) {
                    let len = rng.below(100);
                    kept.push((now, len, ring.alloc_slice(&vec![now; len])));
                }
                for &(born, len, name) in &kept {
                    let expected = (now < born + frames).then(|| vec![born; len]);
                    assert_eq!(ring.get(name), expected.as_deref());
                }
                let (stats, live) =
                    (ring.stats(), kept.iter().filter(|kept| now < kept.0 + frames));
                assert_eq!(stats.allocs - stats.frees, live.count() as u64);
                assert!(stats.reserved_bytes <= 4 * stats.peak_bytes.max(frames * 10_000));
                ring.advance();
            }
        }
    }
}

#[test]
fn a_name_from_another_ring_gives_nothing_even_where_that_was() {
    let new = || RingArena::new(2, Config::new()).unwrap();
    let stale = new().alloc(1u8);
    let ring = new();
    let own = ring.alloc(2u8);
    assert_eq!((ring.get(stale), ring.get(own), new().get(own)), (None, Some(&2), None));
    assert_eq!(RingArena::new(0, Config::new()).unwrap_err().kind(), ErrorKind::BadConfig);
}

#[test]
fn a_destructor_runs_when_its_frame_expires_or_the_ring_goes() {
    let (mut ring, token) = (RingArena::new(2, Config::new()).unwrap(), Arc::new(()));
    let counts =
        [(); 4].map(|()| (ring.alloc(token.clone()), ring.advance(), Arc::strong_count(&token)).2);
    ring.alloc(token.clone());
    drop(ring);
    assert_eq!((counts, Arc::strong_count(&token)), ([2; 4], 1));
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn a_frame_has_expired_even_if_a_destructor_panics() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!();
        }
    }
    let mut ring = RingArena::new(1, Config::new()).unwrap();
    let (text, _bomb) = (ring.alloc(String::from("orc")), ring.alloc(Bomb));
    assert!(panics(|| ring.advance()));
    let next = ring.alloc_fmt(format_args!("{}", ring.get(ring.alloc_str("elf")).unwrap()));
    assert_eq!((ring.get(text), ring.get(next), ring.stats().frees), (None, Some("elf"), 2));
}

#[test]
#[cfg_attr(target_family = "wasm", ignore = "it needs threads")]
fn threads_read_what_others_made_in_the_frame_before() {
    let mut ring = RingArena::new(2, Config::new()).unwrap();
    let mut paths = [0, 1, 2, 3].map(|first| ring.alloc_iter(first..first + 500u32));
    for _ in 0..50 {
        ring.advance();
        paths.rotate_left(2);
        let step =
            |path| ring.alloc_iter(ring.get::<[u32]>(path).unwrap().iter().map(|cell| cell + 1));
        paths = std::thread::scope(|threads| {
            paths.map(|path| threads.spawn(move || step(path))).map(|job| job.join().unwrap())
        });
    }
    assert!(ring.get(paths[3]).unwrap().iter().copied().eq(53..553));
    assert!(ring.stats().reserved_bytes < 64 << 10, "{ring:?}");
}

//! `soak OPERATIONS`: threads start and stop while sizes drift, every value is verified before it
//! is freed, and memory must stay flat.

use std::sync::Mutex;

use spawnpool::{Budget, Config, SizeClasses, SyncBox, SyncPool, Tracked};

#[global_allocator]
static HEAP: Tracked = Tracked::new();

const THREADS: usize = 3;
const SLOTS: usize = 4000;
const OPERATIONS_OF_A_THREAD: usize = 20_000;
/// In each cycle the sizes drift from small to large.
const WAVES_IN_A_CYCLE: usize = 16;

enum Value {
    Heap(Vec<u8>),
    Pooled(SyncBox<[u8]>),
}

type Values = Vec<Option<(Value, u8)>>;

/// Each operation frees a value, probably of another thread's, and makes one.
fn work(values: &mut Values, pool: &SyncPool, wave: usize, mut state: u64) {
    let mut below = |n: usize| {
        state = state.wrapping_mul(0x5851_F42D_4C95_7F2D).wrapping_add(1);
        (state >> 33) as usize % n
    };
    for _ in 0..OPERATIONS_OF_A_THREAD {
        let slot = &mut values[below(SLOTS)];
        if let Some((value, byte)) = slot.take() {
            let bytes: &[u8] = match &value {
                Value::Heap(bytes) => bytes,
                Value::Pooled(bytes) => bytes,
            };
            assert_eq!(bytes.iter().fold(0, |changed, found| changed | (found ^ byte)), 0);
        }
        let most =
            if below(500) == 0 { 100_000 } else { 32 + 8 * (wave % WAVES_IN_A_CYCLE).pow(2) };
        let (size, byte) = (below(most), below(256) as u8);
        *slot = Some((
            if below(8) == 0 {
                Value::Pooled(pool.alloc_slice_with(size, |_| byte))
            } else {
                Value::Heap(vec![byte; size])
            },
            byte,
        ));
    }
}

/// The most that was reserved in the first half of the run, and in the second.
fn soak(operations: usize) -> [usize; 2] {
    let top = Budget::new("soak");
    let pool = SyncPool::new(&SizeClasses::POWERS_OF_TWO, Config::new().budget(&top).source(&HEAP))
        .expect("there is no limit");
    let handed_on = Mutex::new(Vec::from_iter(
        (0..THREADS).map(|_| Values::from_iter((0..SLOTS).map(|_| None))),
    ));
    let (waves, mut peaks) = (operations.div_ceil(THREADS * OPERATIONS_OF_A_THREAD), [0; 2]);
    for wave in 0..waves {
        let taken = std::mem::take(&mut *handed_on.lock().expect("no thread panics"));
        std::thread::scope(|scope| {
            let start = |(number, mut values): (usize, Values)| {
                let (pool, handed_on, budget) = (&pool, &handed_on, top.child("worker"));
                scope.spawn(move || {
                    budget
                        .scope(|| work(&mut values, pool, wave, (wave * THREADS + number) as u64));
                    handed_on.lock().expect("no thread panics").push(values);
                })
            };
            let threads: Vec<_> = taken.into_iter().enumerate().map(start).collect();
            // Joining waits for their caches too.
            threads.into_iter().for_each(|thread| thread.join().expect("no thread panics"));
        });
        peaks[2 * wave / waves] = peaks[2 * wave / waves].max(HEAP.stats().reserved_bytes);
    }
    drop((handed_on, pool));
    assert_eq!((top.stats().live_bytes, top.stats().allocs), (0, top.stats().frees));
    assert!(peaks[1] < peaks[0] + peaks[0] / 4, "memory grew: {peaks:?}");
    peaks
}

fn main() {
    let operations = std::env::args()
        .nth(1)
        .and_then(|count| count.parse().ok())
        .expect("give the number of operations");
    let [first, second] = soak(operations).map(|bytes| bytes as f64 / f64::from(1 << 20));
    println!(
        "at most {first:.1} MiB were reserved in the first half, and {second:.1} MiB in the second"
    );
}

#[test]
fn a_short_soak_stays_flat() {
    soak(6_000_000);
}

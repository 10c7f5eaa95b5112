//! Churns each kind of pool and the heap while nearly full, then frees it in a random order, for
//! `scripts/constant-time.sh` to count the instructions.

use spawnpool::{Config, ObjectPool, Pool, SizeClasses, SyncPool};

/// Its frees are those of `Global`, with more to do.
#[global_allocator]
static HEAP: spawnpool::Tracked = spawnpool::Tracked::new();

fn main() {
    let chunks: usize =
        std::env::args().nth(1).and_then(|count| count.parse().ok()).unwrap_or(10_000);
    let (fixed, shared) = (Pool::fixed(32, chunks).unwrap(), SyncPool::fixed(32, chunks).unwrap());
    let growing = Pool::new(&SizeClasses::POWERS_OF_TWO, Config::new()).unwrap();
    let mut objects = ObjectPool::fixed(chunks).unwrap();

    let value = [0u64; 4];
    let make = |objects: &mut ObjectPool<_>| {
        (
            fixed.alloc(value),
            shared.alloc(value),
            growing.alloc(value),
            objects.insert(value),
            Box::new(value),
        )
    };
    let mut held: Vec<_> = (0..chunks).map(|_| make(&mut objects)).collect();
    let mut state = 1u64;
    for at in (1..chunks).rev() {
        state = state.wrapping_mul(0x5851_F42D_4C95_7F2D).wrapping_add(1);
        held.swap(at, (state >> 33) as usize % (at + 1));
    }

    measured(&mut || {
        // Nearly full, where a search for a free chunk would be longest.
        for at in 0..chunks - 1 {
            for _ in 0..2 {
                objects.remove(held.swap_remove(at.min(held.len() - 1)).3);
            }
            held.extend([make(&mut objects), make(&mut objects)]);
        }
        held.drain(..).for_each(|values| _ = objects.remove(values.3));
    });
    assert_eq!(fixed.stats().live_bytes + objects.len(), 0);
}

#[inline(never)]
fn measured(work: &mut dyn FnMut()) {
    std::hint::black_box(work)();
    std::hint::black_box(());
}

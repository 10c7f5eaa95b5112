//! A game that keeps Rust's own global allocator, and so may link the standard library dynamically.

use spawnpool::{Config, Pool, SizeClasses};

fn main() -> spawnpool::Result<()> {
    let pool = Pool::new(&SizeClasses::new(&[32]), Config::new())?;
    let names: Vec<_> = (0..10_000).map(|number| pool.alloc(format!("actor {number}"))).collect();
    assert_eq!(*names[9_999], "actor 9999");
    Ok(())
}

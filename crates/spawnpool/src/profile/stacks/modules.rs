//! Numbers the modules that stacks pass through.
//!
//! A call refers to its module by number, and a library that is loaded in another's place gets a new
//! one. So a call keeps its meaning after its module has gone.

use alloc::vec::Vec;
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use super::{channel, events};
use crate::sys::stack::{Module, mix};

pub(super) const NUMBER_BITS: u32 = 16;
const PLACE_BITS: u32 = 11;
const PROBES: usize = 8;

/// A hash table of the modules that have numbers. Each entry is a fingerprint with the number in its low bits. A module
/// whose entry is displaced gets a new number when it is next seen.
static KNOWN: [AtomicU64; 1 << PLACE_BITS] = [const { AtomicU64::new(0) }; _];
static COUNT: AtomicU32 = AtomicU32::new(0);

/// A module as the reader keeps it.
#[derive(Clone)]
pub(super) struct Loaded {
    pub(super) number: u32,
    pub(super) fingerprint: u64,
    pub(super) bias: usize,
    pub(super) name: Vec<u8>,
    pub(super) build_id: Vec<u8>,
}

/// Returns the module's number, or `None` if the module is new and cannot be announced to the reader. `offset` is that
/// of any code in the module.
#[inline]
pub(super) fn number_of(module: &Module<'_>, offset: usize) -> Option<u32> {
    let (key, first) =
        (module.fingerprint >> NUMBER_BITS, mix(0, module.fingerprint) >> (64 - PLACE_BITS));
    let places = || (0..PROBES).map(|step| &KNOWN[(first as usize + step) % KNOWN.len()]);
    if let Some(word) =
        places().map(|place| place.load(Relaxed)).find(|word| word >> NUMBER_BITS == key)
    {
        return Some(word as u32 % (1 << NUMBER_BITS));
    }
    let number = announce(module, offset)?;
    // The number is published only after the announcement is queued, so that no stack can use it before that.
    let vacant = places().find(|place| place.load(Relaxed) == 0);
    let place = vacant.or_else(|| places().nth(number as usize % PROBES))?;
    place.store(key << NUMBER_BITS | u64::from(number), Relaxed);
    Some(number)
}

#[cold]
#[inline(never)]
fn announce(module: &Module<'_>, offset: usize) -> Option<u32> {
    let next = |count| (count < 1 << NUMBER_BITS).then_some(count + 1);
    let number =
        channel::has_space().then(|| COUNT.fetch_update(Relaxed, Relaxed, next).ok())??;
    events::note_module(number, module, offset).then_some(number)
}

/// Forgets all numbers, so that every module is announced again.
#[cfg(feature = "__unsized")]
pub(super) fn forget_all() {
    KNOWN.iter().filter(|place| place.load(Relaxed) != 0).for_each(|place| place.store(0, Relaxed));
}

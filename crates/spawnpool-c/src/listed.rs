//! The values of a pool that cannot be freed without their layout.

use std::alloc::Layout;
use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::ptr::NonNull;
use std::sync::{Mutex, MutexGuard, PoisonError};

#[derive(Default)]
pub(crate) struct AddressHasher(u64);

impl Hasher for AddressHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_usize(byte.into()));
    }

    fn write_usize(&mut self, address: usize) {
        self.0 = (self.0 ^ address as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    }

    fn finish(&self) -> u64 {
        self.0 ^ self.0 >> 32
    }
}

type Layouts = HashMap<NonNull<u8>, Layout, BuildHasherDefault<AddressHasher>>;

#[derive(Default)]
pub(crate) struct Listed(Mutex<Layouts>);

impl Listed {
    pub(crate) fn lock(&self) -> MutexGuard<'_, Layouts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn layout_of(&self, memory: NonNull<u8>) -> Option<Layout> {
        self.lock().get(&memory).copied()
    }

    /// The value that `address` is in. It searches unless that is its start.
    pub(crate) fn around(&self, address: NonNull<u8>) -> Option<NonNull<u8>> {
        let all = self.lock();
        let has_it = |(start, layout): &(&NonNull<u8>, &Layout)| {
            address.addr().get().wrapping_sub(start.addr().get()) < layout.size()
        };
        all.get_key_value(&address).or_else(|| all.iter().find(has_it)).map(|(&start, _)| start)
    }
}

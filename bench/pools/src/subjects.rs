//! Each Rust allocator, through its ordinary calls.

use std::hint::black_box;

use pools::{HeapBox, Mimalloc, Ours};
use slotmap::{DefaultKey, SlotMap};
use spawnpool::{Handle, ObjectPool, Pool, PoolBox, SyncBox, SyncPool};

use crate::patterns::{Subject, Value};

macro_rules! boxing_subject {
    ($Subject:ty, $Box:ty, |$this:pat_param, $value:ident| $make:expr) => {
        impl Subject for $Subject {
            type Item = $Box;

            #[inline(always)]
            fn make(&mut self, $value: Value) -> Self::Item {
                let $this = self;
                $make
            }

            #[inline(always)]
            fn escape(&self, item: &Self::Item) {
                black_box::<&Value>(item);
            }

            #[inline(always)]
            fn free(&mut self, item: Self::Item) -> u64 {
                item[0]
            }
        }
    };
}

boxing_subject!(Ours, HeapBox<Value, Ours>, |_, value| HeapBox::new(value));
boxing_subject!(Mimalloc, HeapBox<Value, Mimalloc>, |_, value| HeapBox::new(value));
boxing_subject!(Pool, PoolBox<Value>, |pool, value| pool.alloc(value));
boxing_subject!(SyncPool, SyncBox<Value>, |pool, value| pool.alloc(value));

macro_rules! keyed_subject {
    ($Subject:ty, $Key:ty) => {
        impl Subject for $Subject {
            type Item = $Key;

            #[inline(always)]
            fn make(&mut self, value: Value) -> $Key {
                self.insert(value)
            }

            #[inline(always)]
            fn escape(&self, _key: &$Key) {
                black_box(self);
            }

            #[inline(always)]
            fn free(&mut self, key: $Key) -> u64 {
                self.remove(key).expect("it is there")[0]
            }
        }
    };
}

keyed_subject!(ObjectPool<Value>, Handle<Value>);
keyed_subject!(SlotMap<DefaultKey, Value>, DefaultKey);

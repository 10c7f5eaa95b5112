//! The saved form of pools and handle maps, version 1. `docs/saves.md` describes it.
//!
//! Each struct serves both ways: it holds borrowed views to write, and sinks to read.

use alloc::vec::Vec;
use core::fmt;

use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename = "ObjectPool")]
pub(super) struct SavedPool<Slots, Recent, Blocks> {
    pub(super) version: Version,
    pub(super) slots: Slots,
    pub(super) recent: Recent,
    /// `None` for a pool that grows, whose blocks have no effect on what it does.
    pub(super) capacity: Option<Capacity<Blocks>>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Capacity<Blocks> {
    pub(super) fixed: bool,
    pub(super) fallback: bool,
    pub(super) blocks: Blocks,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase", rename = "Block")]
pub(super) enum SavedBlock {
    /// The first slot, and how many there are.
    Reserved(u32, u32),
    Overflow(u32),
}

#[derive(Serialize, Deserialize)]
#[serde(rename = "HandleMap")]
pub(super) struct SavedMap<Slots> {
    pub(super) version: Version,
    pub(super) slots: Slots,
}

/// Each has its generation. There is one for every index, so a save is as long as what it makes.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase", rename = "Slot")]
pub(super) enum SavedSlot<T> {
    Free(u32),
    Used(u32, T),
}

pub(super) struct Version;

impl Serialize for Version {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        VERSION.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Version {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match u32::deserialize(deserializer)? {
            VERSION => Ok(Self),
            other => Err(Error::custom(format_args!(
                "the save has version {other}, and this spawnpool reads version {VERSION}"
            ))),
        }
    }
}

/// Writes the items that a function gives. Binary formats need their number first.
pub(super) struct ItemWriter<F>(pub(super) usize, pub(super) F);

impl<F: Fn() -> I, I: Iterator<Item: Serialize>> Serialize for ItemWriter<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeSeq;
        let mut sequence = serializer.serialize_seq(Some(self.0))?;
        self.1().try_for_each(|item| sequence.serialize_element(&item))?;
        sequence.end()
    }
}

/// Takes the items of a sequence one by one.
pub(super) trait Sink: Default {
    type Item;

    fn add<E: Error>(&mut self, item: Self::Item) -> Result<(), E>;
}

impl<T> Sink for Vec<T> {
    type Item = T;

    fn add<E: Error>(&mut self, item: T) -> Result<(), E> {
        self.try_reserve(1).map_err(Error::custom)?;
        self.push(item);
        Ok(())
    }
}

/// Slots as they are read. The objects are apart, so that a free slot takes no space for one.
pub(super) struct SavedSlots<T> {
    pub(super) generations: Vec<u32>,
    /// One for each odd generation.
    pub(super) objects: Vec<T>,
}

impl<T> Default for SavedSlots<T> {
    fn default() -> Self {
        Self { generations: Vec::new(), objects: Vec::new() }
    }
}

impl<T> Sink for SavedSlots<T> {
    type Item = SavedSlot<T>;

    fn add<E: Error>(&mut self, slot: SavedSlot<T>) -> Result<(), E> {
        match slot {
            SavedSlot::Free(generation) if generation % 2 == 0 => self.generations.add(generation),
            SavedSlot::Used(generation, object) if generation % 2 == 1 && generation < u32::MAX => {
                self.objects.add(object).and_then(|()| self.generations.add(generation))
            }
            _ => {
                Err(damaged("a slot has a generation that it cannot have", self.generations.len()))
            }
        }
    }
}

pub(super) fn damaged<E: Error>(rule: &str, slot: usize) -> E {
    E::custom(format_args!("the save is damaged at slot {slot}: {rule}"))
}

/// Reads a sequence. Unlike a `Vec`, it reserves nothing for the length that the input claims.
pub(super) struct Read<S>(pub(super) S);

impl<'de, S: Sink<Item: Deserialize<'de>>> Deserialize<'de> for Read<S> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self(S::default()))
    }
}

impl<'de, S: Sink<Item: Deserialize<'de>>> Visitor<'de> for Read<S> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a sequence")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut sequence: A) -> Result<Self, A::Error> {
        while let Some(item) = sequence.next_element()? {
            self.0.add(item)?;
        }
        Ok(self)
    }
}

//! The saved form of pools and handle maps, version 1. `docs/saves.md` describes it.
//!
//! Each struct is generic, so that it serves both ways: it holds borrowed views while a save is written, and sinks
//! while one is read.

use alloc::vec::Vec;
use core::fmt;

use serde::de::{DeserializeSeed, EnumAccess, Error, SeqAccess, VariantAccess, Visitor};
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

/// One slot, with its generation. A save has an entry for every index, so a short save cannot make a load allocate
/// large tables.
#[derive(Serialize)]
#[serde(rename_all = "lowercase", rename = "Slot")]
pub(super) enum SavedSlot<T> {
    Free(u32),
    Used(u32, T),
}

#[derive(Deserialize)]
#[serde(variant_identifier, rename_all = "lowercase")]
enum SlotKind {
    Free,
    Used,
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

/// Writes the items of the iterator that a function gives. The first field is their number, which binary formats need
/// first.
pub(super) struct ItemWriter<F>(pub(super) usize, pub(super) F);

impl<F: Fn() -> I, I: Iterator<Item: Serialize>> Serialize for ItemWriter<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeSeq;
        let mut sequence = serializer.serialize_seq(Some(self.0))?;
        self.1().try_for_each(|item| sequence.serialize_element(&item))?;
        sequence.end()
    }
}

/// Reads the items of a sequence one by one. Unlike a `Vec`, it reserves nothing for the length that the input claims.
pub(super) trait Sink<'de>: Default {
    /// Reads one item. Returns false at the end of the sequence.
    fn read_next<A: SeqAccess<'de>>(&mut self, sequence: &mut A) -> Result<bool, A::Error>;
}

#[inline(always)]
fn try_push<T, E: Error>(list: &mut Vec<T>, item: T) -> Result<(), E> {
    const FIRST_BYTES: usize = 4096;
    if list.len() == list.capacity() {
        list.try_reserve(list.len().max(FIRST_BYTES / size_of::<T>().max(1)).max(1))
            .map_err(Error::custom)?;
    }
    list.push(item);
    Ok(())
}

impl<'de, T: Deserialize<'de>> Sink<'de> for Vec<T> {
    fn read_next<A: SeqAccess<'de>>(&mut self, sequence: &mut A) -> Result<bool, A::Error> {
        sequence.next_element()?.map_or(Ok(false), |item| try_push(self, item).map(|()| true))
    }
}

/// Takes slots as they are read. An object comes with each odd generation.
pub(super) trait SlotSink: Default {
    type Object;

    /// How many slots the sink has taken.
    fn count(&self) -> usize;
    fn add<E: Error>(&mut self, generation: u32, object: Option<Self::Object>) -> Result<(), E>;
}

/// A pool's slots. The objects are in a list of their own, so that a free slot takes no space for one.
pub(super) struct SavedSlots<T> {
    pub(super) generations: Vec<u32>,
    pub(super) objects: Vec<T>,
}

impl<T> Default for SavedSlots<T> {
    fn default() -> Self {
        Self { generations: Vec::new(), objects: Vec::new() }
    }
}

impl<T> SlotSink for SavedSlots<T> {
    type Object = T;

    fn count(&self) -> usize {
        self.generations.len()
    }

    #[inline(always)]
    fn add<E: Error>(&mut self, generation: u32, object: Option<T>) -> Result<(), E> {
        if let Some(object) = object {
            try_push(&mut self.objects, object)?;
        }
        try_push(&mut self.generations, generation)
    }
}

/// Reads `SavedSlot`s straight into a sink. A derived reader would hand each object up through three calls, which takes
/// as long as decoding it.
#[derive(Default)]
pub(super) struct SlotReader<S>(pub(super) S);

impl<S: SlotSink> SlotReader<S> {
    #[inline(always)]
    fn add<E: Error>(&mut self, generation: u32, object: Option<S::Object>) -> Result<(), E> {
        if object.is_some() != (generation % 2 == 1) || generation == u32::MAX {
            return Err(damaged("a slot has a generation that it cannot have", self.0.count()));
        }
        self.0.add(generation, object)
    }
}

impl<'de, S: SlotSink<Object: Deserialize<'de>>> Sink<'de> for SlotReader<S> {
    #[inline(always)]
    fn read_next<A: SeqAccess<'de>>(&mut self, sequence: &mut A) -> Result<bool, A::Error> {
        Ok(sequence.next_element_seed(self)?.is_some())
    }
}

impl<'de, S: SlotSink<Object: Deserialize<'de>>> DeserializeSeed<'de> for &mut SlotReader<S> {
    type Value = ();

    #[inline(always)]
    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_enum("Slot", &["free", "used"], self)
    }
}

impl<'de, S: SlotSink<Object: Deserialize<'de>>> Visitor<'de> for &mut SlotReader<S> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a free slot with its generation, or a used one with that and its object")
    }

    #[inline(always)]
    fn visit_enum<A: EnumAccess<'de>>(self, slot: A) -> Result<(), A::Error> {
        match slot.variant()? {
            (SlotKind::Free, generation) => self.add(generation.newtype_variant()?, None),
            (SlotKind::Used, fields) => fields.tuple_variant(2, self),
        }
    }

    #[inline(always)]
    fn visit_seq<A: SeqAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let generation = fields.next_element()?.ok_or_else(|| Error::invalid_length(0, &self))?;
        let object = fields.next_element()?.ok_or_else(|| Error::invalid_length(1, &self))?;
        self.add(generation, Some(object))
    }
}

#[cold]
pub(super) fn damaged<E: Error>(rule: &str, slot: usize) -> E {
    E::custom(format_args!("the save is damaged at slot {slot}: {rule}"))
}

/// A sequence that has been read into this sink.
pub(super) struct Read<S>(pub(super) S);

impl<'de, S: Sink<'de>> Deserialize<'de> for Read<S> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self(S::default()))
    }
}

impl<'de, S: Sink<'de>> Visitor<'de> for Read<S> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a sequence")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut sequence: A) -> Result<Self, A::Error> {
        while self.0.read_next(&mut sequence)? {}
        Ok(self)
    }
}

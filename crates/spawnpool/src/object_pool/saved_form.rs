//! The saved form of pools and handle maps, version 1. `docs/saves.md` describes it.
//!
//! Each struct serves both ways: it holds borrowed views to write, and lists to read.

use alloc::vec::Vec;
use core::fmt;
use core::marker::PhantomData;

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
#[serde(rename_all = "lowercase")]
pub(super) enum Block {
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
#[serde(rename_all = "lowercase")]
pub(super) enum Slot<T> {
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
pub(super) struct View<F>(pub(super) usize, pub(super) F);

impl<F: Fn() -> I, I: Iterator<Item: Serialize>> Serialize for View<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeSeq;
        let mut sequence = serializer.serialize_seq(Some(self.0))?;
        self.1().try_for_each(|item| sequence.serialize_element(&item))?;
        sequence.end()
    }
}

/// Unlike a `Vec`, it reserves nothing for the length that the input claims.
pub(super) struct List<T>(pub(super) Vec<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Items<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Items<T> {
            type Value = List<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a sequence")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<List<T>, A::Error> {
                let mut items = Vec::new();
                while let Some(item) = sequence.next_element()? {
                    items.try_reserve(1).map_err(Error::custom)?;
                    items.push(item);
                }
                Ok(List(items))
            }
        }

        deserializer.deserialize_seq(Items(PhantomData))
    }
}

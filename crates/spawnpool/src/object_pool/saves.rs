//! Saves and loads pools, handles and handle maps, through serde.

use alloc::vec::Vec;
use core::num::NonZeroU32;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::raw::{LoadError, RawObjects};
use super::saved_form::{
    Capacity, ItemWriter, Read, SavedBlock, SavedMap, SavedPool, SavedSlot, SavedSlots, Version,
    damaged,
};
use super::span::SlotRange;
use super::{Handle, HandleMap, ObjectPool};
use crate::backing::Config;

/// As the number of [`Handle::to_bits`].
impl<T> Serialize for Handle<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_bits().serialize(serializer)
    }
}

impl<'de, T> Deserialize<'de> for Handle<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        u64::deserialize(deserializer).map(Self::from_bits)
    }
}

/// A pool that is loaded from it goes on exactly as this one does. Two pools that have had the same
/// calls give the same save, on any machine.
impl<T: Serialize> Serialize for ObjectPool<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (slots, rules) = (self.0.slots(), self.0.slots().rules());
        let blocks = || slots.blocks().filter(|_| !rules.policy.grows);
        let used = slots
            .generations()
            .iter()
            .rposition(|&generation| generation > 0)
            .map_or(0, |last| last + 1);
        let len = used.max(blocks().last().map_or(0, SlotRange::end));
        let slot = |(&generation, index)| match self.get(Handle::new(index, generation)) {
            Some(object) => SavedSlot::Used(generation, object),
            None => SavedSlot::Free(generation),
        };
        let block = |span: SlotRange| match span.is_overflow {
            true => SavedBlock::Overflow(span.first as u32),
            false => SavedBlock::Reserved(span.first as u32, span.len as u32),
        };
        let capacity = (!rules.policy.grows).then(|| Capacity {
            fixed: rules.is_fixed,
            fallback: rules.policy.falls_back,
            blocks: ItemWriter(blocks().count(), || blocks().map(block)),
        });
        let saved = ItemWriter(len, || slots.generations()[..len].iter().zip(0..).map(slot));
        SavedPool { version: Version, slots: saved, recent: slots.recent(), capacity }
            .serialize(serializer)
    }
}

/// Loads with the default [`Config`]. [`ObjectPool::deserialize_with`] takes another.
impl<'de, T: Deserialize<'de>> Deserialize<'de> for ObjectPool<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::deserialize_with(deserializer, Config::new())
    }
}

impl<T> ObjectPool<T> {
    /// Loads a save into a pool with this budget, name and source. It needs the `serde` feature.
    ///
    /// A pool that was saved without growth or a fallback stays so, with the capacity that it had.
    /// A damaged save is an error, and so is memory that is refused.
    ///
    /// ```
    /// use spawnpool::{Budget, Config, ObjectPool};
    ///
    /// let mut units = ObjectPool::default();
    /// let orc = units.insert(100u32);
    /// let save = serde_json::to_string(&units)?;
    ///
    /// let config = Config::new().budget(&Budget::new("units"));
    /// let reader = &mut serde_json::Deserializer::from_str(&save);
    /// let mut loaded = ObjectPool::<u32>::deserialize_with(reader, config)?;
    /// assert_eq!((loaded[orc], loaded.insert(80)), (100, units.insert(80)));
    /// # Ok::<(), serde_json::Error>(())
    /// ```
    pub fn deserialize_with<'de, D: Deserializer<'de>>(
        deserializer: D,
        mut config: Config,
    ) -> Result<Self, D::Error>
    where
        T: Deserialize<'de>,
    {
        let SavedPool {
            slots: Read(SavedSlots { generations, objects }),
            recent: Read(recent),
            capacity,
            ..
        } = SavedPool::<Read<SavedSlots<T>>, Read<Vec<u32>>, Read<Vec<SavedBlock>>>::deserialize(
            deserializer,
        )?;
        if let Some(capacity) = &capacity {
            config.policy.grows = false;
            config.policy.falls_back &= capacity.fallback;
        }
        let is_fixed = capacity.as_ref().is_some_and(|capacity| capacity.fixed);
        let mut pool = RawObjects::new(is_fixed, config).map_err(Error::custom)?;
        let blocks = match capacity {
            Some(Capacity { blocks: Read(blocks), .. }) => {
                blocks.into_iter().map(span_of).collect()
            }
            None => spans_for(&generations, &recent, pool.slots().most_in_a_block()),
        };
        pool.load((&generations, &mut objects.into_iter()), &blocks, &recent).map_err(|error| {
            match error {
                LoadError::Refused(error) => Error::custom(error),
                LoadError::Damaged(rule, slot) => damaged(rule, slot),
            }
        })?;
        Ok(Self(pool))
    }
}

fn span_of(block: SavedBlock) -> SlotRange {
    match block {
        SavedBlock::Reserved(first, len) => {
            SlotRange { first: first as usize, len: len as usize, is_overflow: false }
        }
        SavedBlock::Overflow(first) => {
            SlotRange { first: first as usize, len: 1, is_overflow: true }
        }
    }
}

/// Blocks of up to `most` slots for the objects and the recent slots of a pool that grows. They leave
/// out each long run of vacant slots, which may have been trimmed in the original.
fn spans_for(slots: &[u32], recent: &[u32], most: usize) -> Vec<SlotRange> {
    let mut needed = Vec::from_iter((0..slots.len()).filter(|&index| slots[index] % 2 == 1));
    needed.extend(recent.iter().map(|&index| index as usize).filter(|&index| index < slots.len()));
    needed.sort();
    const LONG_RUN: usize = 64;
    let mut spans = Vec::new();
    for run in needed.chunk_by(|earlier, later| later - earlier <= LONG_RUN) {
        let (mut first, end) = (if run[0] < LONG_RUN { 0 } else { run[0] }, run[run.len() - 1] + 1);
        while first < end {
            spans.push(SlotRange::block(first..(first + 1).next_multiple_of(most).min(end)));
            first += spans[spans.len() - 1].len;
        }
    }
    spans
}

impl<T, V: Serialize> Serialize for HandleMap<T, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let len = self.entries.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        let slots = || {
            self.entries[..len].iter().map(|entry| match entry {
                Some((generation, value)) => SavedSlot::Used(generation.get(), value),
                None => SavedSlot::Free(0),
            })
        };
        SavedMap { version: Version, slots: ItemWriter(len, slots) }.serialize(serializer)
    }
}

impl<'de, T, V: Deserialize<'de>> Deserialize<'de> for HandleMap<T, V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let SavedMap { slots: Read(SavedSlots { generations, objects }), .. } =
            SavedMap::<Read<SavedSlots<V>>>::deserialize(deserializer)?;
        let (mut values, mut entries) = (objects.into_iter(), Vec::new());
        let len = generations
            .iter()
            .rposition(|generation| generation % 2 == 1)
            .map_or(0, |last| last + 1);
        entries.try_reserve_exact(len).map_err(Error::custom)?;
        entries.extend(generations[..len].iter().map(|&generation| {
            let generation = NonZeroU32::new(generation).filter(|_| generation % 2 == 1)?;
            Some((generation, values.next()?))
        }));
        Ok(Self::from_entries(entries))
    }
}

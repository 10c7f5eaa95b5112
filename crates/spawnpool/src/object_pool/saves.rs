//! Saves and loads pools, handles and handle maps, through serde.

use alloc::vec::Vec;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};

use super::raw::{LoadError, RawObjects};
use super::saved_form::{
    Capacity, ItemWriter, Read, SavedBlock, SavedMap, SavedPool, SavedSlot, SavedSlots, SlotReader,
    SlotSink, Version, damaged,
};
use super::span::SlotRange;
use super::{Handle, HandleMap, ObjectPool};
use crate::backing::Config;

/// A handle is saved as the number that [`Handle::to_bits`] gives.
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

/// A pool that is loaded from the save goes on exactly as this one does. Two pools that have had the same calls give
/// the same save, on any machine.
impl<T: Serialize> Serialize for ObjectPool<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (slots, rules) = (&self.0.slots, self.0.slots.rules());
        if let Some(handle) = self.detached().next() {
            return Err(ser::Error::custom(format_args!(
                "{handle:?} is detached, which a save cannot hold: reattach or remove it first"
            )));
        }
        let blocks = || slots.blocks().filter(|_| !rules.policy.grows);
        let len = slots.used_end().max(blocks().last().map_or(0, SlotRange::end));
        let slot = |index: usize| {
            let generation = slots.generation(index);
            match self.get(Handle::new(index as u32, generation)) {
                Some(object) => SavedSlot::Used(generation, object),
                None => SavedSlot::Free(generation),
            }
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
        let saved = ItemWriter(len, || (0..len).map(slot));
        SavedPool { version: Version, slots: saved, recent: slots.recent(), capacity }
            .serialize(serializer)
    }
}

/// Loads with the default [`Config`], into the budget of the thread's innermost scope. [`ObjectPool::deserialize_with`]
/// takes another config.
impl<'de, T: Deserialize<'de>> Deserialize<'de> for ObjectPool<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::deserialize_with(deserializer, Config::new())
    }
}

impl<T> ObjectPool<T> {
    /// Loads a save into a pool with this budget, name and source. It needs the `serde` feature.
    /// If `config` has no budget, that of the thread's innermost scope pays.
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
        #[cfg(feature = "std")]
        config.budget.get_or_insert_with(crate::budget::Budget::current);
        let SavedPool {
            slots: Read(SlotReader(SavedSlots { generations, objects })),
            recent: Read(recent),
            capacity,
            ..
        } = SavedPool::<Read<SlotReader<SavedSlots<T>>>, Read<Vec<u32>>, Read<Vec<SavedBlock>>>::deserialize(
            deserializer,
        )?;
        if let Some(capacity) = &capacity {
            config.policy.grows = false;
            config.policy.falls_back &= capacity.fallback;
        }
        let is_fixed = capacity.as_ref().is_some_and(|capacity| capacity.fixed);
        let mut pool = RawObjects::new(is_fixed, config).map_err(Error::custom)?;
        let blocks = capacity.map(|saved| Vec::from_iter(saved.blocks.0.into_iter().map(span_of)));
        pool.load(&generations, objects, blocks.as_deref(), &recent).map_err(
            |error| match error {
                LoadError::Refused(error) => Error::custom(error),
                LoadError::Damaged(rule, slot) => damaged(rule, slot),
            },
        )?;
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

/// A save has an entry for each index up to the highest. A map that needs more entries than this, for next to no
/// values, is taken to hold a damaged handle. Its save is refused, since it would fill the disk.
const MANY_SLOTS: usize = 1 << 26;
const MOST_SLOTS_FOR_A_VALUE: usize = 1024;

impl<T, V: Serialize> Serialize for HandleMap<T, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let last = self.keys().next_back();
        let len = last.map_or(0, |last| last.index().saturating_add(1));
        if len > MANY_SLOTS && len / MOST_SLOTS_FOR_A_VALUE > self.len() {
            let last = last.unwrap_or_default();
            return Err(ser::Error::custom(format_args!(
                "{last:?} would take {len} entries to save: if no pool has that handle, remove it first"
            )));
        }
        let slot = |index: usize| match self.slots.get(index as u32) {
            Some(stored) => SavedSlot::Used(stored.generation.get(), &stored.value),
            None => SavedSlot::Free(0),
        };
        let slots = ItemWriter(len, || (0..len).map(slot));
        SavedMap { version: Version, slots }.serialize(serializer)
    }
}

/// A map as it is read, and the index of the next slot.
impl<T, V> SlotSink for (HandleMap<T, V>, usize) {
    type Object = V;

    fn count(&self) -> usize {
        self.1
    }

    #[inline(always)]
    fn add<E: Error>(&mut self, generation: u32, value: Option<V>) -> Result<(), E> {
        let (map, next) = self;
        let index = u32::try_from(*next).map_err(|_| damaged("there are too many slots", *next))?;
        if let Some(value) = value {
            map.insert(Handle::new(index, generation), value);
        }
        *next += 1;
        Ok(())
    }
}

impl<'de, T, V: Deserialize<'de>> Deserialize<'de> for HandleMap<T, V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let SavedMap { slots: Read(SlotReader((map, _))), .. } =
            SavedMap::<Read<SlotReader<(Self, usize)>>>::deserialize(deserializer)?;
        Ok(map)
    }
}

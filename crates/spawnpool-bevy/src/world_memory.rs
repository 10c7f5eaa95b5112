//! What a world's tables and sparse sets hold, by component and by archetype.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::fmt;

use bevy_ecs::archetype::Archetype;
use bevy_ecs::change_detection::{MaybeLocation, Tick};
use bevy_ecs::component::ComponentId;
use bevy_ecs::prelude::*;

/// A sparse set starts with space for this many, and doubles.
const FIRST_SPARSE_CAPACITY: usize = 64;
const MOST_LINES: usize = 12;
const MOST_NAME_CHARS: usize = 64;

/// The memory of a world's components, read from the ECS's own tables. Printing it gives the largest.
///
/// This is another view of bytes that budgets count too, since a table belongs to the system that made
/// it grow. Do not add the two. It has each value's own bytes and change ticks, and nothing that a value
/// points to, such as the contents of a `Vec`.
///
/// ```
/// use bevy_ecs::prelude::*;
/// use spawnpool_bevy::WorldMemory;
///
/// #[derive(Component)]
/// struct Terrain([u8; 4096]);
///
/// let mut world = World::new();
/// world.spawn_batch((0..100).map(|_| Terrain([0; 4096])));
/// let memory = WorldMemory::of(&world);
/// assert_eq!((&*memory.components[0].name, memory.components[0].entities), ("Terrain", 100));
/// println!("{memory}");
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WorldMemory {
    /// Each type that has any memory, largest first. `Entity` stands for the tables' lists of entities.
    pub components: Vec<StorageUse>,
    /// The same used bytes by archetype, largest first. Archetypes that differ only in sparse components
    /// share a table, and the first has its spare bytes. None has those of a sparse set.
    pub archetypes: Vec<StorageUse>,
}

/// The memory of one component type or one archetype.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct StorageUse {
    /// The type's name without its module, or those of an archetype's components.
    pub name: String,
    /// How many have it, or are in it.
    pub entities: usize,
    /// What they take.
    pub used_bytes: usize,
    /// Space for more. For a sparse set, whose capacity Bevy hides, it is the least that this can be.
    pub spare_bytes: usize,
}

impl StorageUse {
    fn add(&mut self, (entities, spare): (usize, usize), bytes_each: usize) {
        self.entities += entities;
        self.used_bytes += entities * bytes_each;
        self.spare_bytes += spare * bytes_each;
    }
}

impl WorldMemory {
    /// It takes time linear in the number of archetypes and their components, however many entities
    /// there are.
    pub fn of(world: &World) -> Self {
        // `None` is the list of entities.
        let mut components = HashMap::<Option<ComponentId>, StorageUse>::new();
        let (mut archetypes, mut tables_seen) = (Vec::new(), HashSet::new());
        for archetype in world.archetypes().iter() {
            let (table, entities) =
                (&world.storages().tables[archetype.table_id()], archetype.len() as usize);
            let is_first = tables_seen.insert(archetype.table_id().as_u32());
            let spare = if is_first { table.capacity() - table.entity_count() as usize } else { 0 };
            let in_table =
                archetype.table_components().map(Some).chain([None]).map(|id| (id, spare));
            let mut sum = StorageUse::default();
            for (id, spare) in
                in_table.chain(archetype.sparse_set_components().map(|id| (Some(id), 0)))
            {
                for total in [&mut sum, components.entry(id).or_default()] {
                    total.add((entities, spare), bytes_each(world, id));
                }
            }
            archetypes.push(StorageUse { name: archetype_name(world, archetype), entities, ..sum });
        }
        for (id, set) in world.storages().sparse_sets.iter() {
            let spare = set.len().next_power_of_two().max(FIRST_SPARSE_CAPACITY) - set.len();
            components.entry(Some(id)).or_default().add((0, spare), bytes_each(world, Some(id)));
        }
        let named = |(id, sum)| StorageUse { name: name_of(world, id), ..sum };
        Self {
            components: largest_first(components.into_iter().map(named).collect()),
            archetypes: largest_first(archetypes),
        }
    }
}

fn bytes_each(world: &World, component: Option<ComponentId>) -> usize {
    let Some(info) = component.and_then(|id| world.components().get_info(id)) else {
        return size_of::<Entity>();
    };
    // A location takes no bytes without Bevy's `track_location` feature.
    info.layout().size() + 2 * size_of::<Tick>() + size_of::<MaybeLocation>()
}

fn name_of(world: &World, component: Option<ComponentId>) -> String {
    let info = component.and_then(|id| world.components().get_info(id));
    info.map_or("Entity".into(), |info| info.name().shortname().to_string())
}

fn archetype_name(world: &World, archetype: &Archetype) -> String {
    let mut components = archetype.components().to_vec();
    components.sort_by_key(|&id| Reverse(bytes_each(world, Some(id))));
    let names = Vec::from_iter(components.into_iter().map(|id| name_of(world, Some(id))));
    format!("({})", names.join(", "))
}

fn largest_first(mut uses: Vec<StorageUse>) -> Vec<StorageUse> {
    let bytes = |it: &StorageUse| it.used_bytes + it.spare_bytes;
    uses.retain(|it| bytes(it) > 0);
    uses.sort_by(|one, other| (bytes(other), &one.name).cmp(&(bytes(one), &other.name)));
    uses
}

impl fmt::Display for WorldMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (title, uses) in [("component", &self.components), ("archetype", &self.archetypes)] {
            writeln!(f, "{:>12} {:>12} {:>9}  {title}", "used B", "spare B", "entities")?;
            let (largest, rest) = uses.split_at(uses.len().min(MOST_LINES));
            for StorageUse { name, entities, used_bytes, spare_bytes } in largest {
                let shown = String::from_iter(name.chars().take(MOST_NAME_CHARS));
                let cut = if shown.len() < name.len() { "..." } else { "" };
                writeln!(
                    f,
                    "{used_bytes:12} {spare_bytes:12} {entities:9}  {}{cut}",
                    shown.escape_debug()
                )?;
            }
            if !rest.is_empty() {
                let used: usize = rest.iter().map(|it| it.used_bytes).sum();
                let spare: usize = rest.iter().map(|it| it.spare_bytes).sum();
                writeln!(f, "{used:12} {spare:12} {:9}  ({} more)", "", rest.len())?;
            }
        }
        Ok(())
    }
}

//! A colony whose creatures each follow a plan: a tree of one to some hundreds of steps.
//!
//! Unlike the demo's trees, a plan is made whole and is then worked off, several branches at once.
//! Creatures die, and one of any kind is born in each one's place. `bench/cpp/shares.cpp` is the same game.

use std::ops::DerefMut;

use measure::Rng;
use spawnpool::{Pool, PoolBox, unsize};

/// Of a thousand creatures: how many are of each kind, and the most leaves that their plans have.
const KINDS: [(usize, usize); 4] = [(600, 3), (330, 8), (65, 40), (5, 300)];
/// A plan with up to this many leaves mostly fits a share's first run.
const LEAVES_OF_A_SMALL_PLAN: usize = 4;
const MEAN_LIFE_IN_FRAMES: usize = 200;
const LIMIT: usize = 64 * 1024;

/// Where one creature keeps its steps.
pub trait Memory: Sized + 'static {
    /// Owns a step.
    type Owner: DerefMut<Target = dyn Step<Self>>;

    /// The memory of a newborn, which is limited if it can be.
    fn for_creature(&self) -> Self;
    /// Takes the place of a step first, and then makes it, as `new` does in C++. So a plan's root is the
    /// first value in its share.
    fn alloc<S: Step<Self> + 'static>(&self, make: impl FnOnce() -> S) -> Self::Owner;
    /// Hints that its steps are about to be used. `root` is the first of them.
    fn prefetch(&self, root: Option<&Self::Owner>);
}

/// `Box` on the global allocator.
pub struct Heap;

impl Memory for Heap {
    type Owner = Box<dyn Step<Self>>;

    fn for_creature(&self) -> Self {
        Self
    }

    #[inline(always)]
    fn alloc<S: Step<Self> + 'static>(&self, make: impl FnOnce() -> S) -> Self::Owner {
        let place = Box::<S>::new_uninit();
        let step: Box<S> = Box::write(place, make());
        step
    }

    /// The root is all that it can find without a miss.
    #[inline(always)]
    fn prefetch(&self, root: Option<&Self::Owner>) {
        let _address = root.map(|root| std::ptr::from_ref(&**root).cast::<i8>());
        #[cfg(target_arch = "x86_64")]
        if let Some(address) = _address {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            // SAFETY: a prefetch never faults.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(address) };
        }
    }
}

impl Memory for Pool {
    type Owner = PoolBox<dyn Step<Self>>;

    fn for_creature(&self) -> Self {
        let budget = self.budget().child("creature");
        budget.set_limit(Some(LIMIT));
        self.for_budget(&budget).expect("it is below the pool's")
    }

    #[inline(always)]
    fn alloc<S: Step<Self> + 'static>(&self, make: impl FnOnce() -> S) -> Self::Owner {
        let place = self.alloc_uninit::<S>();
        unsize!(PoolBox::write(place, make()))
    }

    #[inline(always)]
    fn prefetch(&self, _root: Option<&Self::Owner>) {
        Pool::prefetch(self);
    }
}

/// A node of a plan.
pub trait Step<M: Memory> {
    /// Adds to the creature's stock, and returns whether the step is done.
    fn work(&mut self, stock: &mut u64) -> bool;
}

/// A leaf, with this many words to remember.
struct Chore<const WORDS: usize> {
    frames_left: u64,
    notes: [u64; WORDS],
}

impl<M: Memory, const WORDS: usize> Step<M> for Chore<WORDS> {
    fn work(&mut self, stock: &mut u64) -> bool {
        let note = &mut self.notes[self.frames_left as usize % WORDS];
        *note = note.wrapping_mul(31).wrapping_add(*stock);
        *stock ^= *note >> 7;
        self.frames_left -= 1;
        self.frames_left == 0
    }
}

/// Two branches, which are worked one after the other or side by side.
struct Both<M: Memory> {
    branches: [Option<M::Owner>; 2],
    is_side_by_side: bool,
}

impl<M: Memory> Step<M> for Both<M> {
    fn work(&mut self, stock: &mut u64) -> bool {
        for branch in &mut self.branches {
            let Some(step) = branch else { continue };
            if step.work(stock) {
                *branch = None;
            }
            if !self.is_side_by_side {
                break;
            }
        }
        self.branches.iter().all(Option::is_none)
    }
}

fn plan<M: Memory>(memory: &M, leaves: usize, rng: &mut Rng) -> M::Owner {
    if leaves > 1 {
        let (first, is_side_by_side) = (1 + rng.below(leaves - 1), rng.below(2) == 0);
        return memory.alloc(|| Both {
            branches: [first, leaves - first].map(|leaves| Some(plan(memory, leaves, rng))),
            is_side_by_side,
        });
    }
    let frames_left = 1 + rng.below(8) as u64;
    match rng.below(8) {
        0..4 => memory.alloc(|| Chore { frames_left, notes: [1; 1] }),
        4..6 => memory.alloc(|| Chore { frames_left, notes: [2; 3] }),
        6 => memory.alloc(|| Chore { frames_left, notes: [3; 7] }),
        _ => memory.alloc(|| Chore { frames_left, notes: [4; 14] }),
    }
}

struct Creature<M: Memory> {
    plan: Option<M::Owner>,
    memory: M,
    rng: Rng,
    stock: u64,
    most_leaves: u32,
    frames_left: u32,
}

impl<M: Memory> Creature<M> {
    fn new(all: &M, has_small_plans: bool, mut rng: Rng, stock: u64) -> Self {
        let mut draw = rng.below(1000);
        let is_drawn = |&(count, _): &(usize, usize)| {
            let before = draw;
            draw = draw.wrapping_sub(count);
            before < count
        };
        let (_, most_leaves) = KINDS.into_iter().find(is_drawn).expect("the kinds add up");
        let most_leaves = if has_small_plans { LEAVES_OF_A_SMALL_PLAN } else { most_leaves };
        let frames_left = 1 + rng.below(2 * MEAN_LIFE_IN_FRAMES) as u32;
        Self {
            plan: None,
            memory: all.for_creature(),
            rng,
            stock,
            most_leaves: most_leaves as u32,
            frames_left,
        }
    }

    #[inline]
    fn tick(&mut self) {
        let Self { memory, rng, most_leaves, .. } = self;
        let step = self
            .plan
            .get_or_insert_with(|| plan(memory, 1 + rng.below(*most_leaves as usize), rng));
        if step.work(&mut self.stock) {
            self.plan = None;
        }
        self.frames_left -= 1;
    }
}

/// The creatures of one thread.
pub struct Colony<M: Memory> {
    /// One is `None` only between a death and the birth that follows it.
    creatures: Vec<Option<Creature<M>>>,
    all: M,
    has_small_plans: bool,
}

impl<M: Memory> Colony<M> {
    /// A creature for each seed. With small plans they are all of one kind.
    pub fn new(all: M, has_small_plans: bool, seeds: std::ops::Range<usize>) -> Self {
        let creature = |seed: usize| {
            Some(Creature::new(
                &all,
                has_small_plans,
                Rng::new((seed as u64) << 32 | seed as u64),
                0,
            ))
        };
        Self { creatures: seeds.map(creature).collect(), all, has_small_plans }
    }

    /// Ticks the creatures in this order, and hints at the one that is `ahead` of each, unless that is 0.
    pub fn frame(&mut self, order: &[u32], ahead: usize) {
        for (at, &index) in order.iter().enumerate() {
            if ahead > 0
                && let Some(&later) = order.get(at + ahead)
                && let Some(later) = &self.creatures[later as usize]
            {
                later.memory.prefetch(later.plan.as_ref());
            }
            let place = &mut self.creatures[index as usize];
            place.iter_mut().for_each(Creature::tick);
            let dead = place.take_if(|creature| creature.frames_left == 0);
            if let Some((rng, stock)) = dead.map(|dead| (dead.rng, dead.stock)) {
                *place = Some(Creature::new(&self.all, self.has_small_plans, rng, stock));
            }
        }
    }

    /// The same for any memory and any order.
    pub fn checksum(&self) -> u64 {
        self.creatures.iter().flatten().fold(0, |sum, creature| sum.wrapping_add(creature.stock))
    }
}

//! Runs the workers: on the caller's thread, or each on its own.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};

use spawnpool::{Pool, SyncPool};

use super::error::StartError;
use super::squad::least_shares;
use super::worker::{Order, Reply, Worker};
use super::world::World;
use crate::behaviour::task::TaskMemory;
use crate::data::body::SQUAD_SIZE;
use crate::data::settings::Pools;
use crate::memory::Heap;

/// Carries out an order on every squad, and merges the replies.
pub(crate) type Crew = Box<dyn FnMut(Order) -> Reply>;

pub(crate) fn muster(world: &Arc<World>) -> Result<Crew, StartError> {
    let pairs = world.settings.actors.div_ceil(2 * SQUAD_SIZE);
    let threads = world.settings.threads.get().min(pairs);
    let shares = least_shares(world.settings.actors);
    match (world.settings.pools, threads > 1) {
        (Pools::Heap, false) => on_this_thread::<Heap>(world, pairs, None),
        (Pools::All, false) => {
            on_this_thread(world, pairs, Some(world.tasks::<Pool>(Some(shares))?))
        }
        (_, false) => on_this_thread::<Pool>(world, pairs, None),
        (Pools::Heap, true) => on_threads::<Heap>(world, pairs, threads, || None),
        (Pools::All, true) => {
            let pool = world.tasks::<SyncPool>(Some(shares))?;
            on_threads(world, pairs, threads, move || Some(pool))
        }
        // A `Pool` cannot cross threads, so each worker makes its own.
        (_, true) => on_threads::<Pool>(world, pairs, threads, || None),
    }
}

fn on_this_thread<M: TaskMemory>(
    world: &Arc<World>,
    pairs: usize,
    pool_for_all: Option<M>,
) -> Result<Crew, StartError> {
    let mut worker = Worker::new(world.clone(), 0..pairs, pool_for_all)?;
    Ok(Box::new(move |order| worker.obey(order)))
}

fn on_threads<M: TaskMemory>(
    world: &Arc<World>,
    pairs: usize,
    count: usize,
    pool_for_all: impl FnOnce() -> Option<M> + Clone + Send + 'static,
) -> Result<Crew, StartError> {
    let mut threads = Vec::new();
    for number in 0..count {
        let (world, pool_for_all) = (world.clone(), pool_for_all.clone());
        let share = number * pairs / count..(number + 1) * pairs / count;
        threads.push(WorkerThread::start(move || Worker::new(world, share, pool_for_all()))?);
    }
    // Under one limit for all, who is refused depends on who asks first. To keep the game the same
    // on any number of threads, they then take turns.
    let at_once = if world.settings.pools == Pools::All && world.settings.limit.is_some() {
        1
    } else {
        count
    };
    Ok(Box::new(move |order| {
        let mut reply = Reply::default();
        for batch in threads.chunks(at_once) {
            batch
                .iter()
                .for_each(|thread| thread.orders.send(Some(order)).expect("a worker panicked"));
            batch
                .iter()
                .for_each(|thread| reply.absorb(thread.replies.recv().expect("a worker panicked")));
        }
        reply
    }))
}

struct WorkerThread {
    /// `None` ends the thread.
    orders: Sender<Option<Order>>,
    replies: Receiver<Reply>,
    thread: Option<JoinHandle<()>>,
}

impl WorkerThread {
    fn start<M: TaskMemory>(
        make: impl FnOnce() -> spawnpool::Result<Worker<M>> + Send + 'static,
    ) -> Result<Self, StartError> {
        let (orders, inbox) = channel();
        let (outbox, replies) = channel();
        let (report_start, started) = channel();
        let work = move || match make() {
            Err(error) => drop(report_start.send(error)),
            Ok(mut worker) => {
                drop(report_start);
                while let Ok(Some(order)) = inbox.recv()
                    && outbox.send(worker.obey(order)).is_ok()
                {}
            }
        };
        let thread = Some(
            thread::Builder::new().name("squads".into()).spawn(work).map_err(StartError::Thread)?,
        );
        let this = Self { orders, replies, thread };
        started.recv().map_or(Ok(this), |error| Err(error.into()))
    }
}

impl Drop for WorkerThread {
    /// Waits, so that every pool is gone before the counts are read.
    fn drop(&mut self) {
        // Either fails only if the worker panicked, which has been reported.
        self.orders.send(None).ok();
        self.thread.take().map(JoinHandle::join);
    }
}

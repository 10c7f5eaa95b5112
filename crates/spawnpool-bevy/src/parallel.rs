//! Carries a system's budget into the batches of its `par_iter`.
//!
//! Each batch enters a span that its query made when the system was initialised, and a span reports
//! for good to the subscriber that was current then. So we are the subscriber for that moment alone,
//! which leaves the global one to `LogPlugin`, and pass everything on to it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, PoisonError, RwLock};

use spawnpool::__private::{enter, leave, uncharged};
use spawnpool::Budget;
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::Interest;
use tracing::{Dispatch, Event, Metadata, Subscriber, dispatcher};

use crate::scoped::budget_being_initialised;

thread_local! {
    /// The subscriber that we stand in for.
    static DISPLACED: RefCell<Option<Dispatch>> = const { RefCell::new(None) };
    /// What to restore when each entered span is left.
    static OUTER_SCOPES: RefCell<Vec<u64>> = const { RefCell::new(Vec::new()) };
}

pub(crate) fn catching_spans<R>(work: impl FnOnce() -> R) -> R {
    // While only one subscriber exists, `tracing` asks the current one whether a span is wanted, and
    // remembers the answer. The second makes it ask ours too.
    static RELAYS: LazyLock<[Dispatch; 2]> =
        LazyLock::new(|| [(); 2].map(|()| Dispatch::new(Relay::default())));
    let current = dispatcher::get_default(Dispatch::clone);
    if !current.is::<Relay>() {
        DISPLACED.set(Some(current));
    }
    dispatcher::with_default(&RELAYS[0], work)
}

fn is_batch(metadata: &Metadata<'_>) -> bool {
    metadata.is_span() && metadata.name() == "par_for_each"
}

fn displaced() -> Dispatch {
    DISPLACED.with_borrow(Clone::clone).unwrap_or_else(Dispatch::none)
}

struct Span {
    budget: Option<Budget>,
    /// The same span in the displaced subscriber, if that wants it.
    twin: Option<(Dispatch, Id)>,
    handles: AtomicUsize,
}

#[derive(Default)]
struct Relay {
    spans: RwLock<HashMap<u64, Arc<Span>>>,
    own_ids: AtomicU64,
}

impl Relay {
    fn span(&self, id: &Id) -> Option<Arc<Span>> {
        self.spans.read().unwrap_or_else(PoisonError::into_inner).get(&id.into_u64()).cloned()
    }

    fn twin(&self, id: &Id) -> Option<(Dispatch, Id)> {
        self.span(id)?.twin.clone()
    }
}

impl Subscriber for Relay {
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        if is_batch(metadata) { Interest::sometimes() } else { Interest::never() }
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::INFO)
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        is_batch(metadata) || displaced().enabled(metadata)
    }

    fn new_span(&self, attributes: &Attributes<'_>) -> Id {
        let (outer, metadata) = (displaced(), attributes.metadata());
        let twin =
            outer.enabled(metadata).then(|| outer.new_span(attributes)).map(|id| (outer, id));
        // The game may name its own span as a parent, so that keeps the other subscriber's number.
        let shared_id = twin.as_ref().filter(|_| !is_batch(metadata)).map(|(_, id)| id.into_u64());
        let span = Span {
            budget: budget_being_initialised().filter(|_| is_batch(metadata)),
            twin,
            handles: 1.into(),
        };
        let id =
            shared_id.unwrap_or_else(|| u64::MAX - self.own_ids.fetch_add(1, Ordering::Relaxed));
        uncharged(|| {
            self.spans.write().unwrap_or_else(PoisonError::into_inner).insert(id, Arc::new(span))
        });
        Id::from_u64(id)
    }

    fn enter(&self, id: &Id) {
        let Some(span) = self.span(id) else { return };
        span.twin.as_ref().inspect(|(outer, id)| outer.enter(id));
        if let Some(outer) = span.budget.as_ref().map(enter) {
            uncharged(|| OUTER_SCOPES.with_borrow_mut(|scopes| scopes.push(outer)));
        }
    }

    fn exit(&self, id: &Id) {
        let Some(span) = self.span(id) else { return };
        span.budget
            .as_ref()
            .and_then(|_| OUTER_SCOPES.with_borrow_mut(Vec::pop))
            .inspect(|&outer| leave(outer));
        span.twin.as_ref().inspect(|(outer, id)| outer.exit(id));
    }

    fn event(&self, event: &Event<'_>) {
        displaced().event(event);
    }

    fn record(&self, id: &Id, values: &Record<'_>) {
        self.twin(id).inspect(|(outer, id)| outer.record(id, values));
    }

    fn record_follows_from(&self, id: &Id, cause: &Id) {
        self.twin(id)
            .zip(self.twin(cause))
            .inspect(|((outer, id), (_, cause))| outer.record_follows_from(id, cause));
    }

    fn clone_span(&self, id: &Id) -> Id {
        self.span(id).inspect(|span| _ = span.handles.fetch_add(1, Ordering::Relaxed));
        id.clone()
    }

    fn try_close(&self, id: Id) -> bool {
        let Some(span) =
            self.span(&id).filter(|span| span.handles.fetch_sub(1, Ordering::Relaxed) == 1)
        else {
            return false;
        };
        self.spans.write().unwrap_or_else(PoisonError::into_inner).remove(&id.into_u64());
        span.twin.clone().is_none_or(|(outer, id)| outer.try_close(id))
    }
}

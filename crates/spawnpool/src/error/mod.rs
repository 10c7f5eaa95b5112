//! Why a request was refused.

mod inline_display;

use core::alloc::Layout;
use core::fmt;

use inline_display::InlineDisplay;

/// The result of every fallible call.
pub type Result<T, E = Error> = core::result::Result<T, E>;

/// The kind of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// All the capacity is in use, and both growth and the fallback are off.
    Full,
    /// No class is large or aligned enough, and the fallback is off.
    DoesNotFit,
    /// The memory would take a budget past its limit.
    OverBudget,
    /// The source has no such memory, or no machine could have.
    OutOfMemory,
    /// The arguments describe no possible pool.
    BadConfig,
}

/// A refusal. Its message has the budget's path and the numbers. Refusing memory never allocates.
#[derive(Clone)]
pub struct Error {
    cause: Cause,
    /// The budget's path, or what is wrong with a plan.
    subject: Option<InlineDisplay>,
}

#[derive(Clone, Copy)]
pub(crate) enum Cause {
    Full {
        chunk_size: usize,
        capacity: usize,
    },
    ArenaFull {
        asked: usize,
        reserved: usize,
    },
    DoesNotFit {
        value: Layout,
        largest: usize,
    },
    OverBudget {
        asked: usize,
        reserved: usize,
        limit: usize,
    },
    OutOfMemory {
        asked: usize,
    },
    TooLarge {
        count: usize,
        size: usize,
    },
    OnDemand,
    NotBelowPool,
    #[cfg(feature = "plan")]
    InPlan,
    BadConfig {
        rule: &'static str,
        found: usize,
    },
}

impl Error {
    /// `subject` starts the message. It must fit in one pointer.
    #[cold]
    pub(crate) fn new(
        cause: Cause,
        subject: impl fmt::Display + Clone + Send + Sync + 'static,
    ) -> Self {
        Self { cause, subject: Some(InlineDisplay::new(subject)) }
    }

    /// The subject, if it is of this type.
    pub(crate) fn subject<T: 'static>(&self) -> Option<&T> {
        self.subject.as_ref()?.downcast_ref()
    }

    pub(crate) fn without_budget(cause: Cause) -> Self {
        Self { cause, subject: None }
    }

    #[cfg(feature = "plan")]
    pub(crate) fn in_plan(text: alloc::string::String) -> Self {
        Self::new(Cause::InPlan, alloc::sync::Arc::new(text))
    }

    /// What went wrong, for code to match on.
    pub fn kind(&self) -> ErrorKind {
        match self.cause {
            Cause::Full { .. } | Cause::ArenaFull { .. } => ErrorKind::Full,
            Cause::DoesNotFit { .. } => ErrorKind::DoesNotFit,
            Cause::OverBudget { .. } => ErrorKind::OverBudget,
            Cause::OutOfMemory { .. } | Cause::TooLarge { .. } => ErrorKind::OutOfMemory,
            Cause::OnDemand => ErrorKind::OutOfMemory,
            #[cfg(feature = "plan")]
            Cause::InPlan => ErrorKind::BadConfig,
            Cause::BadConfig { .. } | Cause::NotBelowPool => ErrorKind::BadConfig,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(subject) = &self.subject {
            write!(f, "{subject}")?;
        }
        match self.cause {
            Cause::Full { chunk_size, capacity } => {
                let chunks = if capacity == 1 { "chunk" } else { "chunks" };
                write!(f, "the pool is full, with {capacity} {chunks} of {chunk_size} B in use")
            }
            Cause::ArenaFull { asked, reserved } => {
                write!(f, "the arena has no room for {asked} B in its {reserved} B")
            }
            Cause::DoesNotFit { value, largest } => write!(
                f,
                "a value of {} B aligned to {} fits no class; the largest is {largest} B",
                value.size(),
                value.align()
            ),
            Cause::OverBudget { asked, reserved, limit } => write!(
                f,
                "{asked} B more would pass the limit of {limit} B, with {reserved} B reserved"
            ),
            Cause::OutOfMemory { asked } => write!(f, "out of memory when asking for {asked} B"),
            Cause::TooLarge { count, size } => {
                write!(f, "{count} x {size} B is more than can be addressed")
            }
            Cause::NotBelowPool => f.write_str("it is neither the pool's budget nor below it"),
            Cause::OnDemand => f.write_str("this allocation was made to fail"),
            #[cfg(feature = "plan")]
            Cause::InPlan => Ok(()),
            Cause::BadConfig { rule, found } => write!(f, "{rule}, found {found}"),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl core::error::Error for Error {}

/// The panicking twin of a `try_` call.
#[inline(always)]
#[track_caller]
pub(crate) fn or_panic<T>(result: Result<T>) -> T {
    #[cold]
    #[inline(never)]
    #[track_caller]
    fn fail(error: Error) -> ! {
        panic!("{error}")
    }
    match result {
        Ok(value) => value,
        Err(error) => fail(error),
    }
}

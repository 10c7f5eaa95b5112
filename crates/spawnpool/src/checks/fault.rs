//! The faults that are caught, and their messages.

use alloc::string::String;
use core::fmt;
use core::ptr::NonNull;

use crate::sys::os;
use crate::sys::sync::OnceRef;

#[derive(Clone, Copy)]
pub(crate) enum Fault {
    DoubleFree,
    Foreign,
    WrongSize { allocated: usize, freed: usize },
    Overrun { written: usize },
    WriteAfterFree { written: usize },
}

/// Adds lines to a fault at this address, or with none, to a list of what was never freed.
#[allow(unreachable_pub, reason = "it is public only for the `malloc` replacement")]
pub type Explainer = fn(Option<NonNull<u8>>, &mut fmt::Formatter<'_>) -> fmt::Result;

pub(crate) static EXPLAINER: OnceRef<Explainer> = OnceRef::new();

pub(super) fn explain(memory: Option<NonNull<u8>>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    EXPLAINER.get().map_or(Ok(()), |explain| explain(memory, f))
}

/// Whoever owns the memory that is being checked.
pub(crate) trait Blame {
    fn budget_path(&self) -> String;

    /// Ends the process, since its memory can no longer be trusted.
    #[cold]
    fn stop(&self, fault: Fault, memory: NonNull<u8>) -> ! {
        let what = fmt::from_fn(|f| match fault {
            Fault::DoubleFree => write!(f, "double free of {memory:p}"),
            Fault::Foreign => write!(
                f,
                "foreign pointer {memory:p}: it is not ours, is from another pool, or was freed long ago"
            ),
            Fault::WrongSize { allocated, freed } => write!(
                f,
                "wrong size on free of {memory:p}: {allocated} B were allocated, and {freed} B freed"
            ),
            Fault::Overrun { written } => {
                write!(f, "overrun past {memory:p}: {written:#x} was written")
            }
            Fault::WriteAfterFree { written } => {
                write!(f, "write after free to {memory:p}: {written:#x} was written")
            }
        });
        let more = fmt::from_fn(|f| explain(Some(memory), f));
        os::abort(format_args!("{what}; budget {:?}{more}", self.budget_path()))
    }
}

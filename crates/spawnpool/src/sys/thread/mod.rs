//! The one home of per-thread state.
//!
//! Each layer has a part in one [`ThreadState`], and the thread has only a pointer to that. Two
//! things follow from engines and systems:
//!
//! - A fiber can change threads during any call that we do not control. So the pointer is read anew
//!   at each use, and no state is held across a call of the user's code.
//! - Some systems free a thread's thread-locals before they tell us that it ends. So the state is
//!   elsewhere, and is never freed: the next thread takes it over.

mod slot;
mod state;

#[cfg(feature = "__unsized")]
pub(crate) use slot::find_offset_in_library;
pub(crate) use slot::{kept_word, set_kept_word};
pub(crate) use state::{
    HeapThreadHook, PoolThreadHook, RecorderThreadHook, ThreadPart, ThreadState, TrackerThreadHook,
    lasting, peek, try_peek, with,
};

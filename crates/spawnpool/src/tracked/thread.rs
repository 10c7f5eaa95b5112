//! Gives each thread a book for as long as it lives.

use core::alloc::Layout;
use core::cell::Cell;

use super::sizes::{self, Tally};
use crate::budget::{Book, Entry, with_current};
use crate::os::ThreadExit;

std::thread_local! {
    static HAS_ENDED: Cell<bool> = const { Cell::new(false) };
    static SIZES: Tally = const { Tally::new() };
}

pub(super) fn count_size(layout: Layout, change: i8) {
    if let Some(number) = sizes::number_of(layout) {
        SIZES.with(|tally| {
            tally.count(number, change);
            if HAS_ENDED.get() {
                tally.publish_all();
            }
        });
    }
}

/// Runs `work` on this thread's entry for `owner`. `None` means that there is no memory for it.
pub(super) fn with_entry<R>(owner: u32, work: impl FnOnce(&'static Entry) -> R) -> Option<R> {
    static EXIT: ThreadExit = ThreadExit::new(end);

    with_current(|current| {
        if current.book.get().is_none() {
            current.book.set(Some(Book::take()?));
            if !HAS_ENDED.get() && !EXIT.arm() {
                HAS_ENDED.set(true);
            }
        }
        let entry = current.book.get()?.make_entry(owner);
        if owner == current.owner.get() && current.forbidden.get().is_none() {
            current.entry.set(entry);
        }
        let result = entry.map(work);
        if HAS_ENDED.get() {
            end();
        }
        result
    })
}

fn end() {
    if !HAS_ENDED.replace(true) {
        SIZES.with(Tally::publish_all);
    }
    with_current(|current| {
        current.entry.set(None);
        // SAFETY: it is this thread's, which no longer has it or its entry.
        current.book.take().inspect(|book| unsafe { book.put_back() });
    });
}

#[cfg(unix)]
#[test]
fn the_next_thread_writes_in_the_book_of_one_that_has_ended() {
    let entry = || with_entry(7, |entry| core::ptr::from_ref(entry).addr()).unwrap();
    let [first, second] = [(); 2].map(|()| std::thread::spawn(entry).join().unwrap());
    assert_eq!(first, second);
}

//! Records of a few words, from any thread to one reader, in one order. Nobody takes a lock.
//!
//! A writer claims its words by moving the head, fills them, and then stamps the first with their
//! position. The reader stops at a record that has no stamp yet, so a writer that is held up delays
//! the reader and no other writer.

use crate::sys::sync::atomic::{AtomicU64, Ordering};

const LEN_BITS: u32 = 12;
/// Makes a stamp unlike any word that an earlier record has left in its place.
const SCRAMBLE: u64 = 0x9E37_79B9_7F4A_7C15;

#[repr(align(128))]
struct QueueEnd(AtomicU64);

/// `WORDS` is a power of two. Positions count words, and never wrap.
pub(crate) struct Queue<const WORDS: usize> {
    head: QueueEnd,
    tail: QueueEnd,
    words: [AtomicU64; WORDS],
}

impl<const WORDS: usize> Queue<WORDS> {
    pub(crate) const fn new() -> Self {
        Self {
            head: QueueEnd(AtomicU64::new(0)),
            tail: QueueEnd(AtomicU64::new(0)),
            words: [const { AtomicU64::new(0) }; WORDS],
        }
    }

    #[inline(always)]
    fn word(&self, position: u64) -> &AtomicU64 {
        &self.words[position as usize % WORDS]
    }

    /// The position of the next record.
    #[inline]
    pub(crate) fn end(&self) -> u64 {
        self.head.0.load(Ordering::Relaxed)
    }

    /// Adds both parts as one record of under 4096 words, unless more than `space` would then be in
    /// use. Gives how many are.
    #[inline]
    pub(crate) fn push(&self, start: &[u64], rest: &[u64], space: usize) -> Option<usize> {
        let len = (start.len() + rest.len()) as u64;
        let tail = self.tail.0.load(Ordering::Acquire);
        let used = |head: u64| (head + 1 + len).saturating_sub(tail) as usize;
        let claim = |head| (used(head) <= space.min(WORDS)).then_some(head + 1 + len);
        let at = self.head.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, claim).ok()?;
        for (first, part) in [(at + 1, start), (at + 1 + start.len() as u64, rest)] {
            for (position, &word) in (first..).zip(part) {
                self.word(position).store(word, Ordering::Relaxed);
            }
        }
        self.word(at).store((at << LEN_BITS | len) ^ SCRAMBLE, Ordering::Release);
        Some(used(at))
    }

    /// The position of the oldest record.
    #[inline]
    pub(crate) fn start(&self) -> u64 {
        self.tail.0.load(Ordering::Relaxed)
    }

    /// Copies the record at this position, if it is whole, and gives the position of the next. One thread
    /// at a time may call this and `free_up_to`.
    #[inline]
    pub(crate) fn read(&self, at: u64, record: &mut impl Extend<u64>) -> Option<u64> {
        let stamp = self.word(at).load(Ordering::Acquire) ^ SCRAMBLE;
        (stamp >> LEN_BITS == at).then_some(())?;
        let len = (stamp % (1 << LEN_BITS)) as usize;
        record.extend((0..len).map(|word| self.word(at + 1 + word as u64).load(Ordering::Relaxed)));
        Some(at + 1 + len as u64)
    }

    /// Lets writers have the words before this position. Each call costs them a cache miss.
    #[inline]
    pub(crate) fn free_up_to(&self, at: u64) {
        self.tail.0.store(at, Ordering::Release);
    }
}

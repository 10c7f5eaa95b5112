//! Strings in an arena.

use core::fmt;

use super::Arena;
use super::raw::Builder;
use crate::error::{Error, Result, or_panic};

impl Arena {
    /// Copies a string into the arena.
    #[inline]
    pub fn try_alloc_str(&self, text: &str) -> Result<&mut str> {
        self.0.copy_str(text)
    }

    /// Like [`try_alloc_str`](Self::try_alloc_str), but panics if refused.
    #[inline]
    #[track_caller]
    pub fn alloc_str(&self, text: &str) -> &mut str {
        or_panic(self.try_alloc_str(text))
    }

    /// Formats into the arena, as `format!` does onto the heap.
    ///
    /// ```
    /// let frame = spawnpool::Arena::new(spawnpool::Config::new())?;
    /// let (name, damage) = ("orc", 7);
    /// assert_eq!(frame.try_alloc_fmt(format_args!("{name} takes {damage}"))?, "orc takes 7");
    /// # Ok::<(), spawnpool::Error>(())
    /// ```
    ///
    /// # Panics
    /// If a `Display` fails of its own accord.
    pub fn try_alloc_fmt(&self, arguments: fmt::Arguments<'_>) -> Result<&mut str> {
        if let Some(text) = arguments.as_str() {
            return self.try_alloc_str(text);
        }
        let mut writer = TextWriter { bytes: self.0.builder(0)?, refusal: None };
        let outcome = fmt::write(&mut writer, arguments);
        if let Some(refusal) = writer.refusal {
            return Err(refusal);
        }
        outcome.expect("a formatting trait failed, though its writer did not");
        Ok(str::from_utf8_mut(writer.bytes.finish()).expect("it is made of whole strings"))
    }

    /// Like [`try_alloc_fmt`](Self::try_alloc_fmt), but panics if refused.
    #[track_caller]
    pub fn alloc_fmt(&self, arguments: fmt::Arguments<'_>) -> &mut str {
        or_panic(self.try_alloc_fmt(arguments))
    }
}

struct TextWriter<'a> {
    bytes: Builder<'a, u8>,
    /// Kept, since a `Display` may ignore the error that it is given.
    refusal: Option<Error>,
}

impl fmt::Write for TextWriter<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.refusal.is_none() {
            self.refusal = self.bytes.extend_from_slice(text.as_bytes()).err();
        }
        if self.refusal.is_none() { Ok(()) } else { Err(fmt::Error) }
    }
}

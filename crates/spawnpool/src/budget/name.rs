//! A budget's name. A short one takes no allocation, which matters when each actor has a budget.

use alloc::boxed::Box;

const SHORT_BYTES: usize = 22;

pub(super) enum Name {
    Short(u8, [u8; SHORT_BYTES]),
    Long(Box<str>),
}

impl Name {
    pub(super) fn new(text: &str) -> Self {
        if text.len() <= SHORT_BYTES { Self::short(text) } else { Self::Long(text.into()) }
    }

    pub(super) const fn short(text: &str) -> Self {
        let mut bytes = [0; SHORT_BYTES];
        bytes.split_at_mut(text.len()).0.copy_from_slice(text.as_bytes());
        Self::Short(text.len() as u8, bytes)
    }

    pub(super) fn as_str(&self) -> &str {
        match self {
            Self::Short(len, bytes) => {
                str::from_utf8(&bytes[..usize::from(*len)]).unwrap_or_default()
            }
            Self::Long(text) => text,
        }
    }
}

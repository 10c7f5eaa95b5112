//! A list that only grows, of things that are never freed.

use core::marker::PhantomData;
use core::ptr::NonNull;

use crate::sync::OncePointer;

/// All zeroes is an empty one.
pub struct Chain<T: 'static>(OncePointer<T>, PhantomData<&'static T>);

/// A member of a [`Chain`].
pub trait Chained: Sized {
    /// The members after this one.
    fn rest(&self) -> &Chain<Self>;
}

impl<T: Chained> Chain<T> {
    /// An empty one.
    pub const fn empty() -> Self {
        Self(OncePointer::new(), PhantomData)
    }

    fn first(&self) -> Option<&'static T> {
        // SAFETY: `push` made it from such a reference.
        self.0.get().map(|member| unsafe { member.as_ref() })
    }

    /// The members, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &'static T> + use<T> {
        core::iter::successors(self.first(), |member| member.rest().first())
    }

    /// `member` must not be in a chain.
    pub fn push(&self, member: &'static T) {
        let mut end = self;
        while !end.0.set(NonNull::from(member)) {
            end = end.first().map_or(end, T::rest);
        }
    }
}

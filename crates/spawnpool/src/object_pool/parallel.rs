//! Iterating over a pool on rayon's threads.

use rayon::iter::plumbing::UnindexedConsumer;
use rayon::iter::{IntoParallelIterator, ParallelIterator, split};

use super::ObjectPool;
use super::handle::Handle;
use super::raw::{Borrowing, Objects, ObjectsMut, Tables};

macro_rules! parallel_iterator {
    ($(#[$doc:meta])* $Name:ident, $Objects:ident, $Bound:ident, $($mutability:tt)?) => {
        $(#[$doc])*
        ///
        /// Collecting the iterator keeps the order of the slots. A task has at least 64 slots.
        #[must_use = "iterators are lazy"]
        pub struct $Name<'a, T>(Borrowing<&'a Tables, &'a $($mutability)? T>);

        impl<'a, T: $Bound> IntoParallelIterator for &'a $($mutability)? ObjectPool<T> {
            type Item = (Handle<T>, &'a $($mutability)? T);
            type Iter = $Name<'a, T>;

            fn into_par_iter(self) -> $Name<'a, T> {
                $Name(self.into_iter().into_part())
            }
        }

        impl<'a, T: $Bound> ParallelIterator for $Name<'a, T> {
            type Item = (Handle<T>, &'a $($mutability)? T);

            fn drive_unindexed<C: UnindexedConsumer<Self::Item>>(self, consumer: C) -> C::Result {
                split(self.0, Borrowing::split).flat_map_iter($Objects::of_part).drive_unindexed(consumer)
            }
        }
    };
}

parallel_iterator! {
    /// What rayon's `par_iter` gives for an [`ObjectPool`].
    ParObjects, Objects, Sync,
}

parallel_iterator! {
    /// What rayon's `par_iter_mut` gives for an [`ObjectPool`].
    ParObjectsMut, ObjectsMut, Send, mut
}

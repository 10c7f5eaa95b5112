//! The traits that a box or a counted pointer passes on to its value.

use core::borrow::{Borrow, BorrowMut};
use core::cmp::Ordering;
use core::fmt;
use core::hash::{Hash, Hasher};
use core::iter::FusedIterator;
use core::panic::{RefUnwindSafe, UnwindSafe};
use core::pin::Pin;
use core::task::{Context, Poll};
#[cfg(feature = "std")]
use std::io;

use super::counted::{PoolRc, SyncArc};
use super::raw::boxes::{PoolBox, SyncBox};

macro_rules! forward_reading_traits {
    ($($Box:ident),*) => {$(
        impl<T: ?Sized> Unpin for $Box<T> {}
        impl<T: ?Sized + RefUnwindSafe> RefUnwindSafe for $Box<T> {}
        impl<T: ?Sized + Eq> Eq for $Box<T> {}

        impl<T: ?Sized> AsRef<T> for $Box<T> {
            fn as_ref(&self) -> &T { self }
        }
        impl<T: ?Sized> Borrow<T> for $Box<T> {
            fn borrow(&self) -> &T { self }
        }

        impl<T: ?Sized + fmt::Debug> fmt::Debug for $Box<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result { T::fmt(self, f) }
        }
        impl<T: ?Sized + fmt::Display> fmt::Display for $Box<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result { T::fmt(self, f) }
        }
        impl<T: ?Sized> fmt::Pointer for $Box<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result { fmt::Pointer::fmt(&&**self, f) }
        }
        impl<T: ?Sized + core::error::Error> core::error::Error for $Box<T> {
            fn source(&self) -> Option<&(dyn core::error::Error + 'static)> { T::source(self) }
        }

        /// Serializes as the value does. To load a box, deserialize the value and allocate it in a pool.
        #[cfg(feature = "serde")]
        impl<T: ?Sized + serde::Serialize> serde::Serialize for $Box<T> {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> { T::serialize(self, serializer) }
        }

        impl<T: ?Sized + PartialEq> PartialEq for $Box<T> {
            fn eq(&self, other: &Self) -> bool { T::eq(self, other) }
        }
        impl<T: ?Sized + PartialOrd> PartialOrd for $Box<T> {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> { T::partial_cmp(self, other) }
        }
        impl<T: ?Sized + Ord> Ord for $Box<T> {
            fn cmp(&self, other: &Self) -> Ordering { T::cmp(self, other) }
        }
        impl<T: ?Sized + Hash> Hash for $Box<T> {
            fn hash<H: Hasher>(&self, state: &mut H) { T::hash(self, state) }
        }
    )*};
}

macro_rules! forward_owning_traits {
    ($($Box:ident),*) => {$(
        impl<T: ?Sized + UnwindSafe> UnwindSafe for $Box<T> {}
        impl<T: ?Sized + FusedIterator> FusedIterator for $Box<T> {}

        impl<T: ?Sized> AsMut<T> for $Box<T> {
            fn as_mut(&mut self) -> &mut T { self }
        }
        impl<T: ?Sized> BorrowMut<T> for $Box<T> {
            fn borrow_mut(&mut self) -> &mut T { self }
        }
        impl<T: ?Sized> From<$Box<T>> for Pin<$Box<T>> {
            fn from(pool_box: $Box<T>) -> Self { $Box::into_pin(pool_box) }
        }

        impl<T: ?Sized + Future + Unpin> Future for $Box<T> {
            type Output = T::Output;
            fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T::Output> {
                T::poll(Pin::new(&mut **self), context)
            }
        }

        impl<T: ?Sized + Iterator> Iterator for $Box<T> {
            type Item = T::Item;
            fn next(&mut self) -> Option<T::Item> { T::next(self) }
            fn size_hint(&self) -> (usize, Option<usize>) { T::size_hint(self) }
            fn nth(&mut self, n: usize) -> Option<T::Item> { T::nth(self, n) }
        }
        impl<T: ?Sized + DoubleEndedIterator> DoubleEndedIterator for $Box<T> {
            fn next_back(&mut self) -> Option<T::Item> { T::next_back(self) }
        }
        impl<T: ?Sized + ExactSizeIterator> ExactSizeIterator for $Box<T> {}

        #[cfg(feature = "std")]
        impl<T: ?Sized + io::Read> io::Read for $Box<T> {
            fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> { T::read(self, buffer) }
        }
        #[cfg(feature = "std")]
        impl<T: ?Sized + io::BufRead> io::BufRead for $Box<T> {
            fn fill_buf(&mut self) -> io::Result<&[u8]> { T::fill_buf(self) }
            fn consume(&mut self, amount: usize) { T::consume(self, amount) }
        }
        #[cfg(feature = "std")]
        impl<T: ?Sized + io::Write> io::Write for $Box<T> {
            fn write(&mut self, buffer: &[u8]) -> io::Result<usize> { T::write(self, buffer) }
            fn flush(&mut self) -> io::Result<()> { T::flush(self) }
        }
        #[cfg(feature = "std")]
        impl<T: ?Sized + io::Seek> io::Seek for $Box<T> {
            fn seek(&mut self, to: io::SeekFrom) -> io::Result<u64> { T::seek(self, to) }
        }
    )*};
}

forward_reading_traits!(PoolBox, SyncBox, PoolRc, SyncArc);
forward_owning_traits!(PoolBox, SyncBox);

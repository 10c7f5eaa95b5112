//! The system's own walk of a stack.

use std::path::PathBuf;

use super::{Memo, Module, mix_bytes};
use crate::sys::os;

#[derive(Default)]
pub(crate) struct Walker(());

impl Walker {
    pub(crate) fn forget_thread(&mut self) {}

    /// Shows `visit` each call, from the innermost outwards, for as long as it returns true.
    pub(crate) fn walk(
        &mut self,
        _: &mut Memo,
        mut visit: impl FnMut(&Module<'_>, &[usize]) -> bool,
    ) {
        backtrace::trace(|frame| {
            let call = frame.ip().addr().saturating_sub(1);
            with_module_at(call, |module| visit(module, &[call - module.bias]))
        });
    }
}

/// Where the system does not tell modules apart, all code is in one with no name.
fn with_module_at<R>(address: usize, work: impl FnOnce(&Module<'_>) -> R) -> R {
    let (name, bias) = os::module_of(address).unwrap_or_default();
    let name = name.as_bytes();
    work(&Module { fingerprint: mix_bytes(bias as u64, name) | 1, bias, name, build_id: &[] })
}

pub(crate) fn file_of(name: &[u8], _address: usize) -> PathBuf {
    alloc::string::String::from_utf8_lossy(name).into_owned().into()
}

pub(crate) fn fingerprint_at(address: usize) -> Option<u64> {
    Some(with_module_at(address, |module| module.fingerprint))
}

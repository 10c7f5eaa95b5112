//! Where only `exit` can be seen, and its status cannot.

use std::sync::OnceLock;

use super::Finish;

pub(crate) fn at_exit_with_status(finish: Finish) {
    static FINISH: OnceLock<Finish> = OnceLock::new();
    extern "C" fn call() {
        FINISH.get().inspect(|finish| finish(0));
    }
    FINISH.get_or_init(|| finish);
    crate::sys::os::at_exit(call);
}

pub(crate) fn at_abrupt_exit(_finish: Finish) {}

pub(crate) fn forget_abrupt_exit() {}

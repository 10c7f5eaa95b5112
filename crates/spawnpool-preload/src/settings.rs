//! The constructor.

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = start;

extern "C" fn start() {
    if std::env::var_os("SPAWNPOOL_RUN_NO_HUGE_PAGES").is_some() {
        spawnpool::Global::new().set_huge_pages(false);
    }
    crate::tls::uncounted(|| {
        crate::operators::is_direct();
        crate::glibc::foreign::find_functions();
        crate::history::start();
        crate::recording::start();
    });
}

//! The constructor.

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = start;

extern "C" fn start() {
    spawnpool::__private::become_host();
    if std::env::var_os("SPAWNPOOL_RUN_NO_HUGE_PAGES").is_some() {
        spawnpool::Global::new().set_huge_pages(false);
    }
    crate::tls::uncounted(|| {
        crate::glibc::foreign::find_functions();
        crate::deep_binding::redirect_glibc();
        crate::operators::replace();
        crate::history::start();
        if crate::recording::is_asked_for() {
            crate::swaps::wrap_loaded();
            crate::exec::intercept();
            crate::mappings::wrap();
            crate::glibc::prepare_for_recording();
        }
        crate::recording::start();
    });
}

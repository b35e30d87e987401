//! Running recursive parsers on a stack that is large enough for the deepest input that they accept.

use std::cell::Cell;

/// Runs `job` on a stack that is large enough for a parser. Compiling does so by itself; wrapping a batch of
/// compilations saves starting a thread for each.
pub fn with_parser_stack<T: Send>(job: impl FnOnce() -> T + Send) -> T {
    thread_local!(static ROOMY: Cell<bool> = const { Cell::new(false) });
    if ROOMY.get() {
        return job();
    }
    std::thread::scope(|scope| {
        let thread =
            std::thread::Builder::new().name("compile".into()).stack_size(128 << 20).spawn_scoped(scope, || {
                ROOMY.set(true);
                job()
            });
        thread.expect("a thread can be started").join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

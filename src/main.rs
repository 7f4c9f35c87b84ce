//! The `trueup` program.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `mi_option_purge_delay` of `mimalloc.h`, which the bindings do not name.
const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;

/// Keeps freed memory for a while, since an epoch's buffers are soon wanted again and fresh pages are dear.
/// Under mimalloc's own delay of a second, a load takes a quarter longer.
#[allow(unsafe_code)]
fn keep_freed_memory() {
    // SAFETY: setting an option is unsound only beside other threads, and none has started.
    unsafe { libmimalloc_sys::mi_option_set_default(PURGE_DELAY, 15_000) };
}

fn main() -> std::process::ExitCode {
    keep_freed_memory();
    trueup::cli::main()
}

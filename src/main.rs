//! The `trueup` program.

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// Fresh pages are dear, most of all in a virtual machine. So threads share a few arenas, freed pages are kept
/// for a while, and pages are huge. A large load then takes under half the memory that it does with mimalloc.
#[allow(unsafe_code)]
// SAFETY: jemalloc declares this symbol weak, as a pointer to a C string, and only reads it.
#[unsafe(export_name = "_rjem_malloc_conf")]
static ALLOCATOR_OPTIONS: &u8 = &c"narenas:4,dirty_decay_ms:10000,thp:always".to_bytes_with_nul()[0];

fn main() -> std::process::ExitCode {
    trueup::cli::main()
}

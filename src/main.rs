//! The `annals` command.

// The system's allocator gives each batch's buffers back to the kernel, and the next batch faults them in again.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    annals::main()
}

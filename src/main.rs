//! The `tensql` command.

// Large results cost more in page faults than in arithmetic. This allocator reuses memory, in huge pages.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    tensql::internal::run(std::env::args_os().collect()).into()
}

//! The `tensql` command.

#[global_allocator]
static ALLOCATOR: tensql::Allocator = tensql::Allocator;

fn main() -> std::process::ExitCode {
    tensql::internal::run(std::env::args_os().collect()).into()
}

/// Parsing JSON is mostly allocation, and the system's allocator keeps much of what a large plan has freed.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    flotilla::main()
}

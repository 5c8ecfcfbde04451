//! Sets up the process, and hands over to the library.

/// Parsing JSON is mostly allocation, and the system's allocator keeps much of what a large plan has freed.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    allow_more_open_files();
    flotilla::main()
}

/// Each watch on each member is a socket, and the usual soft limit is 1,024.
fn allow_more_open_files() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointer outlives the call.
    if unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) } != 0 {
        return;
    }
    // macOS calls its hard limit infinite, and may still refuse more than the second figure.
    for wanted in [1 << 20, 10_240] {
        let raised = libc::rlimit { rlim_cur: limit.rlim_max.min(wanted), ..limit };
        if raised.rlim_cur <= limit.rlim_cur {
            return;
        }
        // SAFETY: the pointer outlives the call.
        if unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &raised) } == 0 {
            return;
        }
    }
}

//! What the kernel lets a program reach: Landlock limits its files, and seccomp refuses it sockets.
//!
//! This is the second line of defence. Programs are only given inputs that were checked, so a kernel without Landlock
//! still runs them, with a warning. Other systems than Linux confine nothing.

use std::path::PathBuf;

/// Everything that a confined program may use. The default is nothing beyond its open descriptors.
#[derive(Clone, Default)]
pub struct Permissions {
    /// Files and folders to read or execute. A path that does not exist is left out.
    pub readable: Vec<PathBuf>,
    /// Files and folders to read, write or execute.
    pub writable: Vec<PathBuf>,
    pub has_network: bool,
    /// With no network, the one TCP port that it may connect to.
    pub port: Option<u16>,
}

#[cfg(target_os = "linux")]
pub use linux::{confine_child, confine_this_thread, warn_if_unconfined};

#[cfg(not(target_os = "linux"))]
pub fn warn_if_unconfined() {}

#[cfg(not(target_os = "linux"))]
pub fn confine_child(_: &mut std::process::Command, _: &Permissions) -> anyhow::Result<()> {
    Ok(())
}

#[cfg(not(target_os = "linux"))]
pub fn confine_this_thread(_: &Permissions) -> anyhow::Result<()> {
    Ok(())
}

#[cfg(target_os = "linux")]
mod linux {
    use std::io;
    use std::os::fd::OwnedFd;
    use std::os::unix::process::CommandExt;
    use std::process::Command;
    use std::sync::Once;

    use anyhow::{Context, Result};
    use landlock::{ABI, Access as _, AccessFs, Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr};
    use landlock::{AccessNet, NetPort, Scope, path_beneath_rules};
    use seccompiler::{BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition};
    use seccompiler::{SeccompFilter, SeccompRule};

    use super::Permissions;

    /// An older kernel enforces the part of this version that it knows.
    const LANDLOCK: ABI = ABI::V6;
    const MEMORY_LIMIT: u64 = 4 << 30;

    /// Made before a fork, since the child may not allocate between `fork` and `exec`.
    struct Rules {
        /// `None` once it is enforced, which uses it up.
        files: Option<RulesetCreated>,
        /// `None` for a program that may use the network.
        sockets: Option<BpfProgram>,
    }

    impl Rules {
        fn new(permissions: &Permissions) -> Result<Self> {
            let files = file_rules(permissions).context("cannot prepare the Landlock rules")?;
            let sockets = if permissions.has_network { None } else { Some(socket_filter(permissions.port.is_some())?) };
            Ok(Self { files: Some(files), sockets })
        }

        fn enforce(&mut self) -> io::Result<()> {
            if let Some(files) = self.files.take() {
                files.restrict_self().map_err(|_| io::Error::last_os_error())?;
            }
            if let Some(filter) = &self.sockets {
                seccompiler::apply_filter(filter).map_err(|_| io::Error::last_os_error())?;
            }
            Ok(())
        }
    }

    /// Warns once in a process.
    pub fn warn_if_unconfined() {
        static CHECK: Once = Once::new();
        CHECK.call_once(|| {
            let descriptor: Option<OwnedFd> = file_rules(&Permissions::default()).ok().and_then(Into::into);
            if descriptor.is_none() {
                tracing::warn!("Landlock is unavailable, so the kernel does not limit which files programs read");
            }
        });
    }

    fn file_rules(permissions: &Permissions) -> Result<RulesetCreated> {
        let mut ruleset = Ruleset::default().handle_access(AccessFs::from_all(LANDLOCK))?.scope(Scope::Signal)?;
        if permissions.port.is_some() {
            ruleset = ruleset.handle_access(AccessNet::from_all(LANDLOCK))?;
        }
        let mut rules = ruleset
            .create()?
            .add_rules(path_beneath_rules(&permissions.readable, AccessFs::from_read(LANDLOCK)))?
            .add_rules(path_beneath_rules(&permissions.writable, AccessFs::from_all(LANDLOCK)))?;
        if let Some(port) = permissions.port {
            rules = rules.add_rule(NetPort::new(port, AccessNet::ConnectTcp))?;
        }
        Ok(rules)
    }

    /// Each matches a call of `socket` that is not for TCP over IPv4, which is all that Landlock can limit.
    fn other_sockets() -> Result<Vec<SeccompRule>> {
        let condition = |argument, operator, value: i32| {
            SeccompCondition::new(argument, SeccompCmpArgLen::Dword, operator, value as u64)
        };
        let other_family = vec![condition(0, SeccompCmpOp::Ne, libc::AF_INET)?];
        let other_protocol =
            vec![condition(2, SeccompCmpOp::Ne, 0)?, condition(2, SeccompCmpOp::Ne, libc::IPPROTO_TCP)?];
        let mut rules = vec![SeccompRule::new(other_family)?, SeccompRule::new(other_protocol)?];
        // The type is in the low four bits, beside some flags.
        for kind in (0..16).filter(|kind| *kind != libc::SOCK_STREAM) {
            rules.push(SeccompRule::new(vec![condition(1, SeccompCmpOp::MaskedEq(15), kind)?])?);
        }
        Ok(rules)
    }

    fn socket_filter(allows_tcp: bool) -> Result<BpfProgram> {
        // With no rule, every call is refused.
        let sockets = if allows_tcp { other_sockets()? } else { Vec::new() };
        // An io_uring can open a socket without the `socket` call.
        let refused = [(libc::SYS_socket, sockets), (libc::SYS_io_uring_setup, Vec::new())];
        let refusal = SeccompAction::Errno(libc::EACCES as u32);
        let architecture = std::env::consts::ARCH.try_into().context("cannot filter system calls on this processor")?;
        Ok(SeccompFilter::new(refused.into(), SeccompAction::Allow, refusal, architecture)?.try_into()?)
    }

    /// Confines the program that `command` starts, and all that it starts in turn. Also limits its memory.
    pub fn confine_child(command: &mut Command, permissions: &Permissions) -> Result<()> {
        let mut rules = Rules::new(permissions)?;
        // SAFETY: the closure only makes system calls that are async-signal-safe, and allocates nothing.
        unsafe {
            command.pre_exec(move || {
                libc::setrlimit(libc::RLIMIT_DATA, &libc::rlimit { rlim_cur: MEMORY_LIMIT, rlim_max: MEMORY_LIMIT });
                rules.enforce()
            });
        }
        Ok(())
    }

    /// Confines the calling thread permanently, with the threads and programs that it starts later.
    pub fn confine_this_thread(permissions: &Permissions) -> Result<()> {
        warn_if_unconfined();
        Rules::new(permissions)?.enforce().context("the kernel refuses to confine this process")
    }

    #[cfg(test)]
    mod tests {
        use super::*;

        #[test]
        fn a_thread_with_no_access_opens_neither_file_nor_socket() {
            let file = tempfile::NamedTempFile::new().unwrap();
            let path = file.path().to_owned();
            let confined = std::thread::spawn(move || {
                confine_this_thread(&Permissions::default()).unwrap();
                [std::fs::read(path).err(), std::net::TcpListener::bind("127.0.0.1:0").err()]
            });
            let refusals = confined.join().unwrap().map(|error| error.map(|error| error.kind()));
            assert_eq!(refusals, [Some(io::ErrorKind::PermissionDenied); 2], "this test needs Landlock");
        }
    }
}

//! The real `git daemon`, serving a repository's remote at a URL on loopback.

use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::Result;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::repository::Repository;
use crate::runtime::RUNTIME;

/// Serves until it is dropped.
pub struct GitServer {
    pub url: String,
    _task: JoinSet<Result<()>>,
}

impl GitServer {
    pub fn start(repository: &Repository) -> Result<Self> {
        let listener = RUNTIME.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
        let url = format!("git://{}/remote.git", listener.local_addr()?);
        let mut task = JoinSet::new();
        task.spawn_on(serve(listener, repository.path("")), RUNTIME.handle());
        Ok(Self { url, _task: task })
    }
}

/// A process for each connection, as inetd would start, so that none outlives its client.
async fn serve(listener: TcpListener, root: PathBuf) -> Result<()> {
    loop {
        let socket = listener.accept().await?.0.into_std()?;
        socket.set_nonblocking(false)?;
        socket.set_nodelay(true)?;
        let socket = OwnedFd::from(socket);
        tokio::process::Command::new("git")
            .args(["daemon", "--inetd", "--export-all", "--enable=receive-pack", "--log-destination=none"])
            .arg(format!("--base-path={}", root.display()))
            .env("HOME", root.join("home"))
            .stdin(socket.try_clone()?)
            .stdout(socket)
            .stderr(Stdio::null())
            .spawn()?;
    }
}

//! A standby passes connections on to the leader unread, so that one Service can stand before all replicas.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::listener::Listener;

/// Each takes two of the usual 1,024 file descriptors.
const CONNECTION_LIMIT: usize = 450;
const CONNECT_DEADLINE: Duration = Duration::from_secs(5);

impl Listener {
    /// The connections end when the leader changes, or when this is dropped.
    pub async fn pass_to(&self, mut leader: watch::Receiver<Option<SocketAddr>>) -> Infallible {
        let mut connections = JoinSet::new();
        loop {
            let accepted = tokio::select! {
                accepted = self.socket.accept() => accepted,
                Ok(()) = leader.changed() => {
                    connections.abort_all();
                    continue;
                }
            };
            while connections.try_join_next().is_some() {}
            let address = *leader.borrow();
            match (accepted, address) {
                (Ok((near, _)), Some(address)) if connections.len() < CONNECTION_LIMIT => {
                    connections.spawn(pass(near, address));
                }
                (Ok(_), _) => {}
                (Err(_), _) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }
}

async fn pass(mut near: TcpStream, leader: SocketAddr) -> std::io::Result<(u64, u64)> {
    let mut far = tokio::time::timeout(CONNECT_DEADLINE, TcpStream::connect(leader)).await??;
    near.set_nodelay(true)?;
    far.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut near, &mut far).await
}

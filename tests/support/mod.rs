pub mod agent;
pub mod browser;
pub mod clusters;
pub mod gitea;
pub mod http;
pub mod manifests;
pub mod node;
pub mod opensearch;
pub mod proxy;
pub mod repo;
pub mod site;
pub mod world;

use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use clusters::{MEMBERS, Member};
pub use manifests::*;
pub use proxy::Fault;
pub use repo::Repo;
pub use serde_json::{Value, json};
pub use site::Site;
pub use world::World;

pub static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());

/// Only there to end a test that has failed. Nothing is timed.
const PATIENCE: Duration = Duration::from_secs(90);

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        pause(100);
    }
}

pub fn pause(milliseconds: u64) {
    std::thread::sleep(Duration::from_millis(milliseconds));
}

pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

//! Containers' logs, as whole lines.
//!
//! [`sources`] picks containers from a pod, and a [`Reader`] sends the lines of one of them. A followed log outlasts
//! broken connections, and neither repeats a line nor loses one.

mod bookmark;
mod container;
mod lines;
mod reader;
mod recovery;

pub use container::{ContainerRun, Containers, sources};
pub use reader::{LogEvent, Options, Reader};

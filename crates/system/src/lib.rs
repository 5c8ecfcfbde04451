//! What Flotilla needs of the machine: outside programs, HTTP, secrets, retries, background jobs and
//! supervised tasks.

pub mod http;
pub mod jobs;
pub mod programs;
pub mod retry;
pub mod scripts;
pub mod secret;
pub mod tasks;

//! How a command ends. `main` turns these into exit codes.

/// The result of a command that ran to its end.
pub enum Exit {
    /// Exit 0.
    Success,
    /// Exit 1. The command has already reported what is wrong in the repository or the fleet.
    Failure,
}

impl Exit {
    pub fn success_if(has_succeeded: bool) -> Self {
        if has_succeeded { Self::Success } else { Self::Failure }
    }
}

/// A mistake in the command line that the parser cannot see. Exit 2, where any other error is exit 1.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

impl Usage {
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    pub fn no_such_cluster<'a>(name: &str, known: impl Iterator<Item = &'a String>) -> Self {
        let known: Vec<_> = known.map(String::as_str).collect();
        Self(format!("the repository has no Cluster `{name}`; it has: {}", known.join(", ")))
    }
}

//! Names with types, so that a cluster's cannot be passed as a revision's. Each is cheap to clone, and reads as a `str`.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(Arc<str>);

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text.into())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}

id! {
    /// A Cluster's name.
    ClusterId
}

id! {
    /// A remote, branch and path, as inventories name them.
    SourceId
}

id! {
    /// A commit's id, or for a folder the digest of its contents.
    RevisionId
}

id! {
    /// A HelmRelease, as `namespace/name`.
    ReleaseId
}

id! {
    /// A rollout policy, as `namespace/name`, or the name alone if it is cluster-scoped.
    RolloutId
}

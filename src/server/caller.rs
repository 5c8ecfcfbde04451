//! Who is calling, and with which role.

use schemars::JsonSchema;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Viewer,
    Operator,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct Caller {
    /// For the log and the history. An OIDC caller's begins with the provider's subject.
    pub name: String,
    pub role: Role,
    /// What limits are counted by: nobody can choose or change it for themselves. `None` for an anonymous viewer.
    #[serde(skip)]
    pub subject: Option<String>,
    /// Who it is to members, through the proxy.
    #[serde(skip)]
    pub user: String,
    #[serde(skip)]
    pub groups: Vec<String>,
}

impl Caller {
    pub fn new(name: &str, role: Role) -> Self {
        Self { name: name.into(), role, subject: Some(format!("token:{name}")), user: name.into(), groups: Vec::new() }
    }

    pub fn anonymous() -> Self {
        Self { subject: None, ..Self::new("a local user", Role::Viewer) }
    }

    pub fn local_operator() -> Self {
        Self::new("the local operator", Role::Operator)
    }
}

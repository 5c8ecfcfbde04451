//! The static tokens that the operator hands out. They are read at each use, so that withdrawing one needs no restart.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use flotilla_core::digest::Digest;
use flotilla_system::secret::Secret;

use super::caller::{Caller, Role};

const SHORTEST_TOKEN: usize = 16;
const VARIABLES: [(Role, &str, &str); 2] =
    [(Role::Viewer, "viewer", "FLOTILLA_VIEWER_TOKEN"), (Role::Operator, "operator", "FLOTILLA_OPERATOR_TOKEN")];

/// From the variables, and from a file of lines `ROLE NAME TOKEN`.
#[derive(Default)]
pub struct Tokens {
    file: Option<PathBuf>,
    variables: Vec<(Caller, Secret)>,
}

impl Tokens {
    /// Fails at once if a token is not valid, which later is only logged.
    pub fn new(file: Option<PathBuf>) -> Result<Self> {
        let mut variables = Vec::new();
        for (role, name, variable) in VARIABLES {
            if let Some(secret) = Secret::choose(None, variable) {
                let caller =
                    Caller { user: format!("{name}-token"), ..Caller::new(&format!("the {name} token"), role) };
                variables.push((caller, secret));
            }
        }
        let tokens = Self { file, variables };
        tokens.read()?;
        Ok(tokens)
    }

    pub(super) fn are_set(&self) -> bool {
        self.file.is_some() || !self.variables.is_empty()
    }

    pub(super) fn owner(&self, token: Digest) -> Option<Caller> {
        match self.read() {
            Ok(mut owners) => owners.remove(&token),
            Err(error) => {
                tracing::warn!("no token is accepted: {error:#}");
                None
            }
        }
    }

    /// By digest, so that looking one up takes no time that depends on a token.
    fn read(&self) -> Result<HashMap<Digest, Caller>> {
        let mut owners = HashMap::new();
        let mut add = |place: &str, token: &str, caller| {
            ensure!(
                token.len() >= SHORTEST_TOKEN,
                "{place} is shorter than {SHORTEST_TOKEN} characters; make one with `openssl rand -hex 24`"
            );
            ensure!(owners.insert(Digest::of_bytes(token), caller).is_none(), "{place} is in use already");
            Ok(())
        };
        for (caller, secret) in &self.variables {
            add(&caller.name, &secret.read()?, caller.clone())?;
        }
        let Some(path) = &self.file else { return Ok(owners) };
        let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
        for (index, line) in text.lines().map(str::trim).enumerate() {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let place = format!("{}:{}", path.display(), index + 1);
            let (role, name, token) = match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["viewer", name, token] => (Role::Viewer, name, token),
                ["operator", name, token] => (Role::Operator, name, token),
                _ => bail!("{place}: write `viewer NAME TOKEN` or `operator NAME TOKEN`"),
            };
            add(&format!("the token at {place}"), token, Caller::new(name, role))?;
        }
        Ok(owners)
    }
}

//! Secrets: those that the operator gives in a file or a variable, and random ones. No error here quotes a secret.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};

/// Read at each use, so that rotation needs no restart.
#[derive(Clone, Debug)]
pub enum Secret {
    File(PathBuf),
    Variable(&'static str),
}

impl Secret {
    /// The file if one is given, or else the variable if it is set and not empty.
    pub fn choose(file: Option<PathBuf>, variable: &'static str) -> Option<Self> {
        if let Some(file) = file {
            return Some(Self::File(file));
        }
        let is_set = std::env::var_os(variable).is_some_and(|value| !value.is_empty());
        is_set.then_some(Self::Variable(variable))
    }

    /// The secret, without white space around it or a byte order mark.
    pub fn read(&self) -> Result<String> {
        let text = self.read_even_if_empty()?;
        ensure!(!text.is_empty(), "{} is empty", self.name());
        Ok(text)
    }

    /// For a secret that a CI job may be given empty, as on a fork's pull request.
    pub fn read_even_if_empty(&self) -> Result<String> {
        let text = match self {
            Self::File(path) => {
                std::fs::read_to_string(path).with_context(|| format!("cannot read {}", self.name()))?
            }
            // The error for a value that is not Unicode would quote it.
            Self::Variable(name) => std::env::var(name).map_err(|_| anyhow!("{name} is not set, or is not text"))?,
        };
        Ok(text.trim_start_matches('\u{feff}').trim().to_owned())
    }

    fn name(&self) -> String {
        match self {
            Self::File(path) => path.display().to_string(),
            Self::Variable(name) => name.to_string(),
        }
    }
}

/// 256 random bits, in hexadecimal.
pub fn random_text() -> Result<String> {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes).ok().context("there is no source of randomness")?;
    Ok(hex::encode(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_file_and_a_missing_one_are_told_apart() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("token");
        let secret = Secret::File(path.clone());
        assert!(format!("{:#}", secret.read_even_if_empty().unwrap_err()).contains("No such file"));
        std::fs::write(&path, "\u{feff}word\r\n").unwrap();
        assert_eq!(secret.read().unwrap(), "word");
        std::fs::write(&path, "\r\n").unwrap();
        assert_eq!(secret.read_even_if_empty().unwrap(), "");
        assert!(secret.read().unwrap_err().to_string().ends_with("token is empty"));
    }
}

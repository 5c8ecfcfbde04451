//! A secret that the operator gives in a file or a variable.

use std::path::PathBuf;

use anyhow::{Context, Result};

/// Read at each use, so that rotation needs no restart.
#[derive(Clone, Debug)]
pub enum Secret {
    File(PathBuf),
    Variable(&'static str),
}

impl Secret {
    pub fn choose(file: Option<PathBuf>, variable: &'static str) -> Option<Self> {
        file.map(Self::File)
            .or(std::env::var_os(variable).filter(|value| !value.is_empty()).map(|_| Self::Variable(variable)))
    }

    pub fn read(&self) -> Result<String> {
        let (text, name) = match self {
            Self::File(path) => (std::fs::read_to_string(path).ok(), path.display().to_string()),
            Self::Variable(name) => (std::env::var(name).ok(), name.to_string()),
        };
        text.map(|text| text.trim().to_owned())
            .filter(|text| !text.is_empty())
            .with_context(|| format!("{name} is empty, or cannot be read"))
    }
}

pub fn random_text() -> Result<String> {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes).ok().context("there is no source of randomness")?;
    Ok(hex::encode(bytes))
}

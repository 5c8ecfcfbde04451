//! Reading the operator's kubeconfig, which is found and merged as kubectl does it. No error quotes a file's content.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use kube::config::Kubeconfig;

use super::access::Credentials;

pub fn context_names(credentials: &Credentials) -> Result<Vec<String>> {
    Ok(read_kubeconfig(credentials)?.contexts.into_iter().map(|context| context.name).collect())
}

pub fn current_context(credentials: &Credentials) -> Result<Option<String>> {
    Ok(read_kubeconfig(credentials)?.current_context)
}

/// A file that the operator names must exist. A default file need not.
pub(crate) fn read_kubeconfig(credentials: &Credentials) -> Result<Kubeconfig> {
    let paths = match &credentials.kubeconfig {
        Some(path) => vec![path.clone()],
        None => default_paths().into_iter().filter(|path| path.is_file()).collect(),
    };
    let mut merged = Kubeconfig::default();
    for path in paths {
        ensure!(path.is_file(), "the kubeconfig {} does not exist", path.display());
        // The parser's message is dropped, because it quotes the file and so the keys in it.
        let invalid = || format!("cannot read the kubeconfig {}; check it with `kubectl config view`", path.display());
        let file = parse_cached(&path).with_context(invalid)?;
        merged = merged.merge(file).ok().with_context(invalid)?;
    }
    Ok(merged)
}

fn default_paths() -> Vec<PathBuf> {
    if let Some(list) = std::env::var_os("KUBECONFIG")
        && !list.is_empty()
    {
        return std::env::split_paths(&list).collect();
    }
    match std::env::home_dir() {
        Some(home) => vec![home.join(".kube/config")],
        None => Vec::new(),
    }
}

struct ParsedFile {
    content: Vec<u8>,
    kubeconfig: Kubeconfig,
}

/// Every member reads the same file, so the file is parsed only when its content has changed.
fn parse_cached(path: &Path) -> Option<Kubeconfig> {
    static CACHE: Mutex<BTreeMap<PathBuf, ParsedFile>> = Mutex::new(BTreeMap::new());
    let content = std::fs::read(path).ok()?;
    let mut cache = CACHE.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(parsed) = cache.get(path)
        && parsed.content == content
    {
        return Some(parsed.kubeconfig.clone());
    }
    let kubeconfig = Kubeconfig::read_from(path).ok()?;
    cache.insert(path.into(), ParsedFile { content, kubeconfig: kubeconfig.clone() });
    Some(kubeconfig)
}

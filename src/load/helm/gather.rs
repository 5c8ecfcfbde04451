//! What a HelmRelease needs from the repository: its chart's folder and its values files.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use serde_json::{Value, json};

use super::ChartFolder;
use super::chart::{Metadata, is_subchart_metadata};
use crate::api::digest::Digest;
use crate::api::json::{entries, items, map_at, remove_key, text};
use crate::api::masks::Vault;
use crate::api::problem::Problem;
use crate::load::config::drop_nulls;
use crate::load::files::{File, Files};
use crate::load::manifest::Manifest;
use crate::load::sops::{AgeKeys, CIPHERTEXT_START, is_encrypted};
use crate::load::walk::join;
use crate::load::yaml::{self, Document};
use crate::source::EntryKind;

const SUBCHART_DEPTH_LIMIT: usize = 8;
const SUBCHART_LIMIT: usize = 200;

/// Kept from one revision to the next, by the digests of their files.
#[derive(Default)]
pub struct Gathered {
    folders: HashMap<Digest, Arc<ChartFolder>>,
    values: HashMap<Digest, Arc<(Value, Vault)>>,
    /// The values files, which are not manifests whatever they hold.
    pub values_files: BTreeSet<String>,
    /// The folders that releases use as charts or subcharts.
    pub charts: BTreeSet<String>,
    pub releases: Vec<(Manifest, Option<Arc<ChartFolder>>)>,
}

pub fn gather<'a>(
    files: &mut Files,
    root: &str,
    releases: impl Iterator<Item = &'a Manifest>,
    keys: &AgeKeys,
    earlier: &Gathered,
    problems: &mut Vec<Problem>,
) -> Gathered {
    let mut gathered = Gathered::default();
    for release in releases {
        let (spec, mut values, mut vault) = (&release.object["spec"], json!({}), Vault::clone(&release.vault));
        let mut fail = |field: &str, cause: String, hint: &str| {
            problems.push(Problem::error(&release.origin.locate(field), format!("{field}: {cause}"), hint))
        };
        for (index, path) in items(&spec["valuesFiles"]).iter().enumerate() {
            match gathered.values_file(files, &join(root, text(path)), keys, earlier) {
                Ok(read) => {
                    merge(&mut values, &read.0);
                    vault.absorb(&read.1);
                }
                Err(cause) => fail(&format!("spec.valuesFiles[{index}]"), cause, "paths are from the root of --path"),
            }
        }
        merge(&mut values, &spec["values"]);
        let path = spec["chart"]["path"].as_str().filter(|path| !path.is_empty());
        let folder = path.map(|path| gathered.folder(files, &join(root, path), earlier)).transpose();
        let folder = folder.unwrap_or_else(|cause| {
            fail("spec.chart.path", cause, "name the folder with Chart.yaml, from the root of --path");
            None
        });
        let mut object = release.object.parse();
        remove_key(&mut object, "/spec", "valuesFiles");
        map_at(&mut object, &["spec"]).values_mut().for_each(drop_nulls);
        map_at(&mut object, &["spec"]).retain(|_, field| !field.is_null());
        map_at(&mut object, &["spec"]).insert("values".into(), values);
        let digest = Digest::of(&(&object, folder.as_ref().map(|folder| folder.digest)));
        let manifest =
            Manifest { object: object.into(), digest, origin: release.origin.clone(), vault: Arc::new(vault) };
        gathered.releases.push((manifest, folder));
    }
    gathered
}

/// As Helm merges values files: maps key by key, and anything else whole.
fn merge(into: &mut Value, from: &Value) {
    for (key, value) in entries(from) {
        match map_at(into, &[]).entry(key).or_insert(Value::Null) {
            slot if slot.is_object() && value.is_object() => merge(slot, value),
            slot => *slot = value.clone(),
        }
    }
}

impl Gathered {
    fn values_file(
        &mut self,
        files: &mut Files,
        path: &str,
        keys: &AgeKeys,
        earlier: &Self,
    ) -> Result<Arc<(Value, Vault)>, String> {
        let file = files.find("", path)?;
        self.values_files.insert(file.target.clone());
        let version = files.version(&file)?;
        let known = self.values.get(&version).or(earlier.values.get(&version).filter(|known| !known.1.has_failed()));
        let read = known.cloned().map_or_else(|| read_values(files, &file, keys).map(Arc::new), Ok)?;
        self.values.insert(version, read.clone());
        Ok(read)
    }

    fn folder(&mut self, files: &mut Files, path: &str, earlier: &Self) -> Result<Arc<ChartFolder>, String> {
        let (mut all, mut open, mut seen) = (Vec::new(), vec![(String::new(), String::new(), path.to_owned(), 0)], 0);
        while let Some((prefix, from, path, depth)) = open.pop() {
            seen += 1;
            if depth > SUBCHART_DEPTH_LIMIT || seen > SUBCHART_LIMIT {
                return Err("its `file://` dependencies are too many, or form a loop".into());
            }
            let (folder, EntryKind::Folder) = files.resolve(&from, &path, &mut 0)? else {
                return Err(format!("`{path}` is not a folder"));
            };
            let metadata = Metadata::parse(&files.find(&folder, "Chart.yaml").and_then(|file| files.read(&file))?)?;
            let own = files.all_in(&folder)?;
            self.charts.insert(folder.clone());
            let subcharts = files.read_all(own.iter().filter(|file| is_subchart_metadata(&file.path)))?;
            let paths = own.iter().map(|file| (file.path.as_str(), &[][..]));
            for dependency in
                metadata.missing(paths.chain(subcharts.iter().map(|(path, bytes)| (&path[..], &bytes[..]))))
            {
                if let Some(path) = dependency.repository.strip_prefix("file://") {
                    open.push((
                        join(&prefix, &format!("charts/{}", dependency.name)),
                        folder.clone(),
                        path.into(),
                        depth + 1,
                    ));
                }
            }
            all.extend(own.into_iter().map(|file| File { path: join(&prefix, &file.path), ..file }));
        }
        let versions = all.iter().map(|file| Ok((&file.path, files.version(file)?)));
        let version = Digest::of(&versions.collect::<Result<Vec<_>, String>>()?);
        let folder = match self.folders.get(&version).or(earlier.folders.get(&version)) {
            Some(known) => known.clone(),
            None => {
                let files = files.read_all(all.iter())?;
                let is_sealed = |(path, bytes): &&(String, Vec<u8>)| {
                    path.rsplit('/').next() == Some("values.yaml")
                        && String::from_utf8_lossy(bytes).contains(CIPHERTEXT_START)
                };
                if let Some((path, _)) = files.iter().find(is_sealed) {
                    return Err(format!("its {path} is encrypted; move those values to a file in `valuesFiles`"));
                }
                // By content, so that a working tree and its commit agree.
                let sums: Vec<_> = files.iter().map(|(path, bytes)| (path, Digest::of_bytes(bytes))).collect();
                Arc::new(ChartFolder { digest: Digest::of(&sums), files })
            }
        };
        self.folders.insert(version, folder.clone());
        Ok(folder)
    }
}

fn read_values(files: &Files, file: &File, keys: &AgeKeys) -> Result<(Value, Vault), String> {
    let (bytes, mut problems, mut vault) = (files.read(file)?, Vec::new(), Vault::default());
    let mut documents = yaml::read(&file.target, &bytes, &mut problems);
    if let Some(problem) = problems.iter().find(|problem| problem.is_error()) {
        return Err(format!("{}: {}", problem.at, problem.cause));
    }
    if documents
        .iter()
        .any(|Document { value, .. }| is_encrypted(value) && entries(value).count() == 2 && value["data"].is_string())
    {
        return Err("sops has encrypted it whole; name it .yaml, and encrypt it again".into());
    }
    keys.mask_documents(&bytes, &mut documents, &mut vault);
    let mut values = json!({});
    for document in documents {
        if !document.value.is_object() {
            return Err(format!("{} is not a map of values", document.origin.at));
        }
        merge(&mut values, &document.value);
    }
    Ok((values, vault))
}

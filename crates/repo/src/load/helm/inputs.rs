//! Gives each HelmRelease what it needs from the repository: its values files and its chart's folder.
//!
//! Takes the releases as they are written, and returns them with all values merged into `spec.values`. A file or folder
//! that has not changed since the previous revision is not parsed or decrypted again.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use flotilla_core::budget::Cost;
use flotilla_core::desired::ChartFolder;
use flotilla_core::desired::config::drop_nulls;
use flotilla_core::desired::manifest::Manifest;
use flotilla_core::digest::Digest;
use flotilla_core::json::{items, map_at, remove_key, text};
use flotilla_core::paths::join;
use flotilla_core::problem::{Code, Problem};
use flotilla_core::vault::Vault;
use serde_json::{Value, json};

use super::chart_folder;
use super::values::{ValuesFile, merge};
use crate::load::files::Files;
use crate::load::sops::AgeKeys;

/// The inputs of one revision's releases.
#[derive(Default)]
pub struct ReleaseInputs {
    pub releases: Vec<(Manifest, Option<Arc<ChartFolder>>)>,
    /// The paths of the values files, with links resolved.
    pub values_files: BTreeSet<String>,
    /// The folders that releases use as charts or subcharts, with links resolved.
    pub chart_folders: BTreeSet<String>,
    values_by_version: HashMap<Digest, Arc<ValuesFile>>,
    charts_by_version: HashMap<Digest, Arc<ChartFolder>>,
}

impl ReleaseInputs {
    /// Paths in a release start at `root`.
    pub(crate) fn read<'a>(
        files: &mut Files,
        root: &str,
        releases: impl Iterator<Item = &'a Manifest>,
        keys: &AgeKeys,
        previous: &Self,
        problems: &mut Vec<Problem>,
    ) -> Self {
        let mut reader = Reader { files, root, keys, previous, problems, inputs: Self::default() };
        for release in releases {
            if reader.files.budget.is_exhausted() {
                break;
            }
            reader.add_release(release);
        }
        reader.inputs
    }
}

struct Reader<'a, 'tree> {
    files: &'a mut Files<'tree>,
    root: &'a str,
    keys: &'a AgeKeys,
    previous: &'a ReleaseInputs,
    problems: &'a mut Vec<Problem>,
    inputs: ReleaseInputs,
}

impl Reader<'_, '_> {
    fn add_release(&mut self, release: &Manifest) {
        let mut vault = Vault::clone(&release.vault);
        let values = self.merged_values(release, &mut vault);
        let folder = self.chart_folder_of(release);
        let object = with_values(release, values);
        let digest = Digest::of(&(&object, folder.as_ref().map(|folder| folder.digest)));
        let manifest =
            Manifest { object: object.into(), digest, origin: release.origin.clone(), vault: Arc::new(vault) };
        self.inputs.releases.push((manifest, folder));
    }

    fn fail(&mut self, release: &Manifest, field: &str, cause: &str, hint: &str) {
        self.problems.push(Problem::error(
            Code::ChartFailed,
            &release.origin.locate(field),
            format!("{field}: {cause}"),
            hint,
        ));
    }

    /// The values files in their order, and then `spec.values`. Decrypted values are added to `vault`.
    fn merged_values(&mut self, release: &Manifest, vault: &mut Vault) -> Value {
        let spec = &release.object["spec"];
        let mut values = json!({});
        for (index, path) in items(&spec["valuesFiles"]).iter().enumerate() {
            if self.files.budget.is_exhausted() {
                break;
            }
            match self.read_values_file(&join(self.root, text(path))) {
                Ok(file) => {
                    merge(&mut values, &file.values);
                    vault.absorb(&file.vault);
                }
                Err(cause) => {
                    let field = format!("spec.valuesFiles[{index}]");
                    self.fail(release, &field, &cause, "paths are from the root of --path");
                }
            }
        }
        merge(&mut values, &spec["values"]);
        values
    }

    fn read_values_file(&mut self, path: &str) -> Result<Arc<ValuesFile>, String> {
        let file = self.files.find("", path)?;
        self.inputs.values_files.insert(file.target.clone());
        let version = self.files.version(&file)?;
        // A file that could not be decrypted is tried again, since the keys may have changed.
        let from_previous = self.previous.values_by_version.get(&version).filter(|cached| !cached.vault.has_failed());
        let values_file = match self.inputs.values_by_version.get(&version).or(from_previous) {
            Some(cached) => {
                // Each release gets its own copy of the values, so each use is charged.
                self.files.budget.charge(&file.target, cached.cost);
                cached.clone()
            }
            None => Arc::new(ValuesFile::read(self.files, &file, self.keys)?),
        };
        self.inputs.values_by_version.insert(version, values_file.clone());
        Ok(values_file)
    }

    /// `None` for a remote chart, and for a folder that cannot be read, which is reported.
    fn chart_folder_of(&mut self, release: &Manifest) -> Option<Arc<ChartFolder>> {
        let path = release.object["spec"]["chart"]["path"].as_str().filter(|path| !path.is_empty())?;
        match self.read_chart_folder(&join(self.root, path)) {
            Ok(folder) => Some(folder),
            Err(cause) => {
                let hint = "name the folder with Chart.yaml, from the root of --path";
                self.fail(release, "spec.chart.path", &cause, hint);
                None
            }
        }
    }

    fn read_chart_folder(&mut self, path: &str) -> Result<Arc<ChartFolder>, String> {
        let listed = chart_folder::list(self.files, path, &mut self.inputs.chart_folders)?;
        let version = Digest::of(&self.files.versions(listed.iter())?);
        // Releases share one copy of a chart, so only its first use is charged.
        if let Some(folder) = self.inputs.charts_by_version.get(&version) {
            return Ok(folder.clone());
        }
        let folder = match self.previous.charts_by_version.get(&version) {
            Some(folder) => folder.clone(),
            None => Arc::new(chart_folder::read(self.files, &listed)?),
        };
        let size = folder.files.iter().map(|(_, bytes)| bytes.len()).sum();
        self.files.budget.charge(path, Cost { text: size, aliases: 0 });
        self.inputs.charts_by_version.insert(version, folder.clone());
        Ok(folder)
    }
}

/// The release with `values` in place of its own values and values files.
fn with_values(release: &Manifest, values: Value) -> Value {
    let mut object = release.object.parse();
    remove_key(&mut object, "/spec", "valuesFiles");
    let spec = map_at(&mut object, &["spec"]);
    for field in spec.values_mut() {
        drop_nulls(field);
    }
    spec.retain(|_, field| !field.is_null());
    // Nulls in the values stay: to Helm, a null removes one of the chart's defaults.
    spec.insert("values".into(), values);
    object
}

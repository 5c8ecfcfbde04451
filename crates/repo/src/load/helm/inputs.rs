//! Gives each HelmRelease what it needs from the repository: its values files and its chart's folder.
//!
//! Takes the releases as they are written, and returns them with all values merged into `spec.values`. A file or folder
//! that has not changed since the previous revision is not parsed or decrypted again, and the releases of a file are
//! kept until that file, or something that they read, changes.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use flotilla_core::budget::Cost;
use flotilla_core::counts::Counts;
use flotilla_core::desired::config::drop_nulls;
use flotilla_core::desired::lists::Differences;
use flotilla_core::desired::manifest::Manifest;
use flotilla_core::desired::{ChartFolder, ParsedFile, WrittenRelease, reading_order};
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
use crate::load::stale::{Stale, Step};

/// The inputs of one revision's releases.
#[derive(Default)]
pub struct ReleaseInputs {
    /// In the order of reading.
    files: Vec<FileInputs>,
    /// The paths of the values files, with links resolved.
    pub values_files: Counts<String>,
    /// The folders that releases use as charts or subcharts, with links resolved.
    pub chart_folders: Counts<String>,
    values_by_version: HashMap<Digest, Arc<ValuesFile>>,
    charts_by_version: HashMap<Digest, Arc<ChartFolder>>,
}

/// The releases of one file, and what they use.
#[derive(Default)]
struct FileInputs {
    file: Arc<ParsedFile>,
    releases: Vec<Arc<WrittenRelease>>,
    /// Holding these keeps them in `values_by_version`.
    values: Vec<Arc<ValuesFile>>,
    values_files: BTreeSet<String>,
    chart_folders: BTreeSet<String>,
}

impl ReleaseInputs {
    pub fn releases(&self) -> impl Iterator<Item = &Arc<WrittenRelease>> {
        self.files.iter().flat_map(|inputs| &inputs.releases)
    }

    /// `parsed` has each file with releases. Paths in a release start at `root`.
    pub(in crate::load) fn update(
        &mut self,
        files: &mut Files,
        root: &str,
        parsed: &[Arc<ParsedFile>],
        stale: &Stale,
        keys: &AgeKeys,
        problems: &mut Vec<Problem>,
    ) {
        let earlier: Vec<_> = self.files.iter().map(|inputs| inputs.file.clone()).collect();
        let mut changes = Differences::between(&earlier, parsed);
        changes.renew(parsed, |file| stale.is_everything() || stale.releases.contains(file.path.as_str()));
        if changes.is_empty() {
            return;
        }
        let gone: BTreeSet<_> = changes.gone.iter().map(Arc::as_ptr).collect();
        for old in self.files.extract_if(.., |inputs| gone.contains(&Arc::as_ptr(&inputs.file))) {
            for path in &old.values_files {
                self.values_files.remove(path);
            }
            for folder in &old.chart_folders {
                self.chart_folders.remove(folder);
            }
        }
        changes.came.sort_by(|a, b| reading_order(&a.path, &b.path));
        let mut reader = Reader {
            files,
            root,
            keys,
            problems,
            all: self,
            charged_charts: HashSet::new(),
            inputs: FileInputs::default(),
        };
        for file in changes.came {
            reader.add_file(file);
        }
        self.files.sort_by(|a, b| reading_order(&a.file.path, &b.file.path));
        // A file that could not be decrypted is tried again, since the keys may have changed.
        self.values_by_version.retain(|_, values| Arc::strong_count(values) > 1 && !values.vault.has_failed());
        self.charts_by_version.retain(|_, folder| Arc::strong_count(folder) > 1);
    }
}

struct Reader<'a, 'tree> {
    files: &'a mut Files<'tree>,
    root: &'a str,
    keys: &'a AgeKeys,
    problems: &'a mut Vec<Problem>,
    all: &'a mut ReleaseInputs,
    charged_charts: HashSet<Digest>,
    /// Of the file that is being read.
    inputs: FileInputs,
}

impl Reader<'_, '_> {
    fn add_file(&mut self, file: Arc<ParsedFile>) {
        let outer = self.files.begin(Step::Releases(file.path.as_str().into()));
        for release in &file.releases {
            if self.files.budget.is_exhausted() {
                break;
            }
            self.add_release(release);
        }
        self.files.end(outer);
        let inputs = FileInputs { file, ..std::mem::take(&mut self.inputs) };
        for path in &inputs.values_files {
            self.all.values_files.add(path.clone());
        }
        for folder in &inputs.chart_folders {
            self.all.chart_folders.add(folder.clone());
        }
        self.all.files.push(inputs);
    }

    fn add_release(&mut self, release: &Manifest) {
        let mut vault = Vault::clone(&release.vault);
        let values = self.merged_values(release, &mut vault);
        let folder = self.chart_folder_of(release);
        let object = with_values(release, values);
        let digest = Digest::of(&(&object, folder.as_ref().map(|folder| folder.digest)));
        let manifest =
            Manifest { object: object.into(), digest, origin: release.origin.clone(), vault: Arc::new(vault) };
        self.inputs.releases.push(Arc::new(WrittenRelease { manifest, folder }));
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
        let values_file = match self.all.values_by_version.get(&version) {
            Some(cached) => {
                // Each release gets its own copy of the values, so each use is charged.
                self.files.budget.charge(&file.target, cached.cost);
                cached.clone()
            }
            None => Arc::new(ValuesFile::read(self.files, &file, self.keys)?),
        };
        self.all.values_by_version.insert(version, values_file.clone());
        self.inputs.values.push(values_file.clone());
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
        let folder = match self.all.charts_by_version.get(&version) {
            Some(folder) => folder.clone(),
            None => Arc::new(chart_folder::read(self.files, &listed)?),
        };
        // Releases share one copy of a chart, so only its first use is charged.
        if self.charged_charts.insert(version) {
            let size = folder.files.iter().map(|(_, bytes)| bytes.len()).sum();
            self.files.budget.charge(path, Cost { text: size, aliases: 0 });
            self.all.charts_by_version.insert(version, folder.clone());
        }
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

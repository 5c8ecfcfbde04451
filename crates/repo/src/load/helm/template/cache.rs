//! Keeps the runs of Helm that know no secret and no member in the state folder, so that a restart need not repeat them.
//!
//! It is only a cache: a file that is missing, damaged or of another form is a run to make again.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use flotilla_core::digest::Digest;
use flotilla_system::programs::{locate, write_private};
use serde::{Deserialize, Serialize};

use crate::load::helm::calls::session::Calls;

/// To be raised when the rewriting of templates or the stand-ins change.
const FORMAT: u32 = 2;

#[derive(Serialize, Deserialize)]
pub struct Printed {
    pub manifests: String,
    pub calls: Calls,
    pub helm_version: Option<String>,
}

pub struct CachedRun(PathBuf);

impl CachedRun {
    pub fn new(folder: &Path, run: &impl Serialize) -> Result<Self> {
        let helm = locate("helm")?;
        let file = helm.metadata()?;
        let key = Digest::of(&(FORMAT, helm.to_string_lossy(), file.len(), file.modified()?, run));
        Ok(Self(folder.join(format!("{key}.render.gz"))))
    }

    pub fn read(&self) -> Option<Printed> {
        let file = File::open(&self.0).ok()?;
        // Marks it as in use, for `trim_chart_cache`. A read-only cache serves as well.
        let _ = file.set_modified(SystemTime::now());
        let mut json = Vec::new();
        flate2::read::GzDecoder::new(file).read_to_end(&mut json).ok()?;
        serde_json::from_slice(&json).ok()
    }

    pub fn write(&self, printed: &Printed) -> Result<()> {
        let json = serde_json::to_vec(printed)?;
        let mut packed = Vec::new();
        flate2::read::GzEncoder::new(json.as_slice(), flate2::Compression::fast()).read_to_end(&mut packed)?;
        write_private(&self.0, &packed)?;
        crate::source::trim_chart_cache(&self.0.with_file_name(""));
        Ok(())
    }
}

//! Unpacks a conda package, in either of its two formats.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use anyhow::{Context, Result};

/// A `.tar.bz2` holds the files directly. A `.conda` is a zip, with the files in its `pkg-*.tar.zst`.
pub fn unpack(archive: &Path, folder: &Path) -> Result<()> {
    let file = BufReader::new(File::open(archive)?);
    if archive.extension().is_some_and(|extension| extension == "bz2") {
        return Ok(tar::Archive::new(bzip2::bufread::MultiBzDecoder::new(file)).unpack(folder)?);
    }
    let name = archive.file_stem().context("the package has no name")?.to_string_lossy();
    let mut zip = zip::ZipArchive::new(file)?;
    let files = zip.by_name(&format!("pkg-{name}.tar.zst"))?;
    Ok(tar::Archive::new(zstd::Decoder::new(files)?).unpack(folder)?)
}

//! Storing many blobs as one pack, which is far cheaper than a file for each.

use std::io::Write;

use anyhow::Result;
use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use flate2::Compression;
use flate2::write::ZlibEncoder;

use super::{CommitId, GitRepo};

/// Fewer are left loose, as Git does with a small push.
const SMALLEST_PACK: usize = 100;
const BLOB_TYPE: u8 = 3;

impl GitRepo {
    /// Returns their ids in order.
    pub fn store_blobs(&self, contents: &[&str]) -> Result<Vec<CommitId>> {
        if contents.len() < SMALLEST_PACK {
            return contents.iter().map(|content| self.store_blob(content.as_bytes())).collect();
        }
        let distinct: std::collections::BTreeSet<_> = contents.iter().collect();
        let mut pack = [&b"PACK"[..], &2_u32.to_be_bytes(), &u32::try_from(distinct.len())?.to_be_bytes()].concat();
        let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
        for content in distinct {
            // The type and the size: four bits of it first, then seven in each byte.
            let (mut byte, mut size) = (BLOB_TYPE << 4 | (content.len() & 0xf) as u8, content.len() >> 4);
            while size > 0 {
                pack.push(byte | 0x80);
                (byte, size) = ((size & 0x7f) as u8, size >> 7);
            }
            pack.push(byte);
            encoder.write_all(content.as_bytes())?;
            pack.append(&mut encoder.reset(Vec::new())?);
        }
        pack.extend(digest(&SHA1_FOR_LEGACY_USE_ONLY, &pack).as_ref());
        let database = self.repository.odb()?;
        let mut writer = database.packwriter()?;
        writer.write_all(&pack)?;
        writer.commit()?;
        database.refresh()?;
        Ok(contents
            .iter()
            .map(|content| CommitId::hash_object(git2::ObjectType::Blob, content.as_bytes()))
            .collect::<Result<_, _>>()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::Address;

    #[test]
    fn packed_blobs_of_every_size_are_read_back() {
        let folder = tempfile::tempdir().unwrap();
        git2::Repository::init_bare(folder.path()).unwrap();
        let git = GitRepo::open(&Address::Local(folder.path().into()), &Default::default(), folder.path()).unwrap();
        let texts: Vec<_> = (0..150).chain([7, 2047, 2048, 300_000]).map(|size| "x".repeat(size)).collect();
        let ids = git.store_blobs(&texts.iter().map(String::as_str).collect::<Vec<_>>()).unwrap();
        assert!(
            ids.iter()
                .zip(&texts)
                .all(|(id, text)| git.repository.find_blob(*id).unwrap().content() == text.as_bytes())
        );
        assert_eq!(folder.path().join("objects/pack").read_dir().unwrap().count(), 2);
    }
}

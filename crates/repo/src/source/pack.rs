//! Storing blobs. Many at once go into one pack, which is far cheaper than a file for each.

use std::collections::BTreeSet;
use std::io::Write;

use anyhow::Result;
use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use flate2::Compression;
use flate2::write::ZlibEncoder;
use git2::ObjectType;

use super::git::GitRepo;
use super::revision::ObjectId;

/// Fewer are left loose, as Git does with a small push.
const SMALLEST_PACK: usize = 100;
const PACK_VERSION: u32 = 2;
const BLOB_TYPE: u8 = 3;
/// Set in each byte of an object's header but the last.
const MORE_FOLLOWS: u8 = 0x80;

impl GitRepo {
    pub fn store_blob(&self, content: &[u8]) -> Result<ObjectId> {
        Ok(self.repository.blob(content)?)
    }

    /// Returns their ids in order.
    pub fn store_blobs(&self, contents: &[&str]) -> Result<Vec<ObjectId>> {
        if contents.len() < SMALLEST_PACK {
            return contents.iter().map(|content| self.store_blob(content.as_bytes())).collect();
        }
        let pack = pack_of(contents)?;
        let database = self.repository.odb()?;
        let mut writer = database.packwriter()?;
        writer.write_all(&pack)?;
        writer.commit()?;
        database.refresh()?;
        contents.iter().map(|content| Ok(ObjectId::hash_object(ObjectType::Blob, content.as_bytes())?)).collect()
    }
}

/// A pack in Git's format, with each distinct content once and no deltas.
fn pack_of(contents: &[&str]) -> Result<Vec<u8>> {
    let distinct: BTreeSet<_> = contents.iter().collect();
    let mut pack = b"PACK".to_vec();
    pack.extend(PACK_VERSION.to_be_bytes());
    pack.extend(u32::try_from(distinct.len())?.to_be_bytes());
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
    for content in distinct {
        push_blob_header(&mut pack, content.len());
        encoder.write_all(content.as_bytes())?;
        pack.append(&mut encoder.reset(Vec::new())?);
    }
    pack.extend(digest(&SHA1_FOR_LEGACY_USE_ONLY, &pack).as_ref());
    Ok(pack)
}

/// The type and the lowest four bits of the size, and then seven more bits in each byte.
fn push_blob_header(pack: &mut Vec<u8>, size: usize) {
    let mut byte = BLOB_TYPE << 4 | (size & 0xf) as u8;
    let mut rest = size >> 4;
    while rest > 0 {
        pack.push(byte | MORE_FOLLOWS);
        byte = (rest & 0x7f) as u8;
        rest >>= 7;
    }
    pack.push(byte);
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

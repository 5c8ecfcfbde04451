//! SHA-256 digests of content.
//!
//! [`Digest::of`] hashes a value's JSON, so the names and the order of fields count, and so does a new field. The
//! digests below outlive the process and are part of Flotilla's format. `plan/tests/digests.rs` records their values.
//!
//! | Digest | Made in | If its value changed, an upgrade would |
//! |---|---|---|
//! | A manifest, with its stamp | `plan::render` | write every object again |
//! | A template | `desired::template` | count every template as edited |
//! | A placement | `api::placement_digest` | schedule every workload again |
//! | A cluster's capacity | `plan::place` | forget the replicas that are reserved there |
//! | A rollout's versions and its change | `plan::rollout` | restart rollouts, and drop their decisions |
//! | A suspended object's name | `plan::gate` | forget which objects are suspended |
//! | Deletions, approvals, decisions | `api::approval`, `api::progress` | void approvals and signatures |
//! | A binding's name | `published::objects` | rename files on the status branch |
//! | A folder's contents | `desired::contents` | void the approvals for that folder |
//! | The stand-ins for encrypted values | `vault::mask` | change what charts render |
//!
//! The other digests in this crate are cache keys. Agents receive those of the interpreter, but only compare them.

use std::fmt;
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest([u8; 32]);

impl Digest {
    pub fn of_bytes(bytes: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(bytes.as_ref()).into())
    }

    /// The digest of a value's JSON form. Maps are sorted, so the order of keys in a file does not matter.
    pub fn of(value: &impl Serialize) -> Self {
        Self::of_bytes(serde_json::to_vec(value).expect("digested types have string keys"))
    }

    /// Equal to [`Self::of`], and much quicker for the thousands of digests in a large rollout's version.
    pub(crate) fn of_list(digests: &[Self]) -> Self {
        let mut hasher = Sha256::new_with_prefix("[");
        // A comma, and the digest in quotes.
        let mut item = [b'"'; 67];
        item[0] = b',';
        for (index, digest) in digests.iter().enumerate() {
            hex::encode_to_slice(digest.0, &mut item[2..66]).expect("32 bytes take 64 digits");
            hasher.update(if index == 0 { &item[1..] } else { &item });
        }
        Self(hasher.chain_update("]").finalize().into())
    }

    /// For the key of a cache in memory. It is quicker than [`Self::of`], and may differ between builds.
    pub(crate) fn of_hashed(value: impl Hash) -> Self {
        let mut bytes = Bytes(Vec::with_capacity(256));
        value.hash(&mut bytes);
        Self::of_bytes(bytes.0)
    }

    pub fn parse(text: &str) -> Option<Self> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text, &mut bytes).ok().map(|()| Self(bytes))
    }

    /// Enough to tell versions of one thing apart.
    pub fn short(&self) -> String {
        hex::encode(&self.0[..8])
    }
}

/// Collects what a value feeds to a hasher.
struct Bytes(Vec<u8>);

impl Hasher for Bytes {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        self.0.len() as u64
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl Serialize for Digest {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?).ok_or_else(|| serde::de::Error::custom("not a digest"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lists_digest_is_that_of_its_json() {
        let digests = ["a", "b", "c"].map(Digest::of_bytes);
        for length in 0..=digests.len() {
            assert_eq!(Digest::of_list(&digests[..length]), Digest::of(&&digests[..length]));
        }
    }
}

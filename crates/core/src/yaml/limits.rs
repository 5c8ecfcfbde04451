//! How large and how deep one file may be.

/// The largest known CRD bundles are under 15 MiB.
pub const FILE_LIMIT: usize = 32 << 20;
/// Deep CRD schemas reach about 40 levels. Well below the JSON parser's 128, which members' replies must pass.
pub(super) const DEPTH_LIMIT: usize = 100;
/// What aliases may add to one file, in bytes of memory. Stops a small file from expanding to gigabytes.
pub(super) const ALIAS_LIMIT: usize = 32 << 20;
/// The paths to all values of one document, in bytes. Checks list them, so one long key above many values would cost
/// their product. The largest CRDs stay under a tenth of this.
pub(super) const PATHS_LIMIT: usize = 256 << 20;

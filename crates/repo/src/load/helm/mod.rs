//! HelmReleases, from their files in the repository to rendered objects.
//!
//! While a revision is loaded, `inputs` reads each release's values files and chart folder. Later the planner asks the
//! [`ChartRenderer`] for a release's objects. In the background, `chart` has `fetch` get what is not in the repository,
//! and `render` runs `helm template` and masks the fields that are random or secret.

mod archive;
mod capabilities;
mod chart;
mod chart_folder;
mod dependencies;
mod download;
mod fetch;
mod index;
mod index_cache;
mod inputs;
mod job;
mod logins;
mod metadata;
mod registry;
mod render;
mod renderer;
mod scan;
mod template;
mod values;
mod versions;

pub use fetch::ChartAccess;
pub(super) use inputs::ReleaseInputs;
pub use renderer::ChartRenderer;

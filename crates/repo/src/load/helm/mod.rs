//! HelmReleases, from their files in the repository to rendered objects.
//!
//! While a revision is loaded, `inputs` reads each release's values files and chart folder. Later the planner asks the
//! [`ChartRenderer`] for a release's objects. In the background, `chart` has `fetch` get what is not in the repository,
//! and `preview` renders it for no member in particular. When a member's turn comes, `revision` renders it for that one.
//!
//! Helm's output would differ at each run, and Helm would need the member's credentials. So `instrument` rewrites the
//! calls of `lookup`, `now` and the random functions to ask Flotilla, and `calls` answers them.

mod archive;
mod calls;
mod capabilities;
mod chart;
mod chart_folder;
mod dependencies;
mod download;
mod encoding;
mod fetch;
mod fields;
mod index;
mod index_cache;
mod inputs;
mod instrument;
mod job;
mod logins;
mod metadata;
mod preview;
mod registry;
mod renderer;
mod revision;
mod scan;
mod template;
mod values_files;
mod versions;

pub use calls::member_view::MemberReader;
pub use fetch::ChartAccess;
pub(super) use inputs::ReleaseInputs;
pub use renderer::ChartRenderer;
pub use revision::{HelmInstall, RevisionError, Situation};

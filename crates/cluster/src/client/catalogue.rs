//! The resources that a member's discovery lists, in the member's own order of preference.
//!
//! An API group that fails to answer is reported as unknown, and does not fail the whole reading.

use std::collections::BTreeSet;

use flotilla_core::api::identity::group_of;
use flotilla_core::api::names::is_api_version;
use flotilla_core::json::{items, text};
use futures::{StreamExt, stream};
use serde_json::Value;

use super::api::Api;
use super::call::Call;
use super::error::ApiError;

/// Asks for aggregated discovery, and takes the plain form from a server that lacks it.
const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json";

#[derive(Clone, Debug, Default)]
pub struct Resource {
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    pub namespaced: bool,
    pub has_scale: bool,
    /// The short names and the singular.
    pub aliases: Vec<String>,
    pub categories: Vec<String>,
}

impl Resource {
    /// What kubectl puts before a name: `pod`, `deployment.apps`.
    pub fn title(&self) -> String {
        format!("{}.{}", self.kind.to_lowercase(), group_of(&self.api_version)).trim_end_matches('.').into()
    }
}

#[derive(Default)]
pub struct Catalogue {
    pub resources: Vec<Resource>,
    /// The groups that failed to answer.
    pub unknown: BTreeSet<String>,
}

impl Catalogue {
    pub async fn read(api: &Api) -> Result<Self, ApiError> {
        let get = |path| api.json(Call::get(path).accepting(AGGREGATED));
        let (core, groups) = tokio::try_join!(get("/api"), get("/apis"))?;
        let mut catalogue = Self::default();
        if groups["kind"] == "APIGroupDiscoveryList" {
            for group in items(&core["items"]).iter().chain(items(&groups["items"])) {
                catalogue.add_aggregated_group(group);
            }
        } else {
            catalogue.read_each_version(api, &groups).await;
        }
        Ok(catalogue)
    }

    fn add_aggregated_group(&mut self, group: &Value) {
        let group_name = text(&group["metadata"]["name"]);
        for version in items(&group["versions"]) {
            if version["freshness"] == "Stale" {
                self.unknown.insert(group_name.into());
            }
            for listed in items(&version["resources"]) {
                self.add(Resource {
                    api_version: flotilla_core::paths::join(group_name, text(&version["version"])),
                    kind: text(&listed["responseKind"]["kind"]).into(),
                    plural: text(&listed["resource"]).into(),
                    namespaced: listed["scope"] == "Namespaced",
                    has_scale: items(&listed["subresources"]).iter().any(|sub| sub["subresource"] == "scale"),
                    aliases: aliases(&listed["shortNames"], &listed["singularResource"]),
                    categories: strings(&listed["categories"]),
                });
            }
        }
    }

    /// Servers before Kubernetes 1.30 need one request for each version of each group.
    async fn read_each_version(&mut self, api: &Api, groups: &Value) {
        let mut paths = vec!["/api/v1".to_owned()];
        for group in items(&groups["groups"]) {
            for version in items(&group["versions"]) {
                paths.push(format!("/apis/{}", text(&version["groupVersion"])));
            }
        }
        let requests = stream::iter(paths).map(|path| async move { (api.json(Call::get(&path)).await, path) });
        let answers: Vec<_> = requests.buffered(api.access.limits.concurrency).collect().await;
        for (answer, path) in answers {
            let api_version = path.splitn(3, '/').last().unwrap_or_default();
            match answer {
                Ok(list) => self.add_resource_list(api_version, &list),
                Err(_) => {
                    self.unknown.insert(group_of(api_version).into());
                }
            }
        }
    }

    /// An APIResourceList has each subresource as an entry of its own, such as `deployments/scale`.
    fn add_resource_list(&mut self, api_version: &str, list: &Value) {
        let entries = items(&list["resources"]);
        for listed in entries {
            let plural = text(&listed["name"]);
            if plural.contains('/') {
                continue;
            }
            let scale = format!("{plural}/scale");
            self.add(Resource {
                api_version: api_version.into(),
                kind: text(&listed["kind"]).into(),
                plural: plural.into(),
                namespaced: listed["namespaced"] == true,
                has_scale: entries.iter().any(|other| other["name"] == scale),
                aliases: aliases(&listed["shortNames"], &listed["singularName"]),
                categories: strings(&listed["categories"]),
            });
        }
    }

    /// The apiVersion goes into request paths as it is, so a malformed one is left out.
    fn add(&mut self, resource: Resource) {
        if is_api_version(&resource.api_version) {
            self.resources.push(resource);
        }
    }
}

fn strings(list: &Value) -> Vec<String> {
    items(list).iter().map(|item| text(item).to_owned()).collect()
}

fn aliases(short_names: &Value, singular: &Value) -> Vec<String> {
    let mut aliases = strings(short_names);
    aliases.push(text(singular).into());
    aliases
}

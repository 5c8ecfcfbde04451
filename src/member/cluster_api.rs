//! Members that a Cluster API management cluster provisions.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::FutureExt;
use futures::future::BoxFuture;
use serde_json::{Value, json};
use tokio::sync::{Notify, mpsc, watch};

use super::catalogue::Catalogue;
use super::connect::secret_text;
use super::object::is_terminating;
use super::{Access, Api, ApiError, Background, Call, Change, collection_path, follow, list};
use crate::api::cluster::Cluster;
use crate::api::identity::group_of;
use crate::api::json::{entries, items, string_map, text};
use crate::api::names::is_cluster_name;
use crate::api::problem::Problem;

const GROUP: &str = "cluster.x-k8s.io";
const RETRY: Duration = Duration::from_secs(2);

/// A Cluster API object that is not being deleted.
#[derive(Clone, PartialEq)]
pub struct Candidate {
    namespace: String,
    name: String,
    labels: BTreeMap<String, String>,
    created: String,
    is_provisioned: bool,
}

impl Candidate {
    fn of(object: Value) -> (String, Option<Self>) {
        let metadata = &object["metadata"];
        let candidate = Self {
            namespace: text(&metadata["namespace"]).into(),
            name: text(&metadata["name"]).into(),
            labels: string_map(&metadata["labels"]),
            created: text(&metadata["creationTimestamp"]).into(),
            is_provisioned: object["status"]["phase"] == "Provisioned",
        };
        (text(&metadata["uid"]).into(), Some(candidate).filter(|_| !is_terminating(&object)))
    }
}

/// `None` until the first answer.
pub type Listing = Option<Result<Vec<Candidate>, String>>;

/// The members after a listing, and what is wrong. Only a list that succeeded can remove one.
pub fn admit(listing: &Listing, joined: &[Arc<Cluster>]) -> (Vec<Arc<Cluster>>, Vec<Problem>) {
    let warning = |cause: String, hint| Problem::warning(&Default::default(), cause, hint);
    let candidates = match listing {
        Some(Ok(candidates)) => candidates,
        other => {
            let cause = other.as_ref().and_then(|failed| failed.as_ref().err()).map_or("no answer yet", String::as_str);
            let cause = format!("cannot list Cluster API's clusters: {cause}");
            return (joined.into(), vec![Problem::error(&Default::default(), cause, "those that have joined stay")]);
        }
    };
    let has_joined = |candidate: &Candidate| {
        joined
            .iter()
            .any(|known| known.name == candidate.name && known.discovered_in.as_ref() == Some(&candidate.namespace))
    };
    let mut eligible: Vec<_> = candidates.iter().filter(|one| one.is_provisioned || has_joined(one)).collect();
    eligible.sort_by_key(|one| (!has_joined(one), &one.created, &one.namespace));
    let (mut members, mut problems) = (BTreeMap::new(), Vec::new());
    for Candidate { namespace, name, labels, .. } in eligible {
        let flaw = match members.contains_key(name) {
            true => "another namespace has a member of that name",
            false if !is_cluster_name(name) => "a member's name has at most 48 letters, digits and `-`",
            false => {
                let (labels, discovered_in) = (labels.clone(), Some(namespace.clone()));
                members.insert(
                    name,
                    Arc::new(Cluster { name: name.clone(), labels, discovered_in, ..Cluster::default() }),
                );
                continue;
            }
        };
        let cause = format!("Cluster API's cluster {namespace}/{name} does not join: {flaw}");
        problems.push(warning(cause, "declare it in Git under another name"));
    }
    (members.into_values().collect(), problems)
}

pub struct ClusterApi {
    api: Arc<Api>,
    /// Empty for all.
    namespace: String,
    listing: watch::Sender<Listing>,
    /// The last kubeconfig of each member, so that losing the management cluster loses no member.
    kubeconfigs: Mutex<BTreeMap<(String, String), Value>>,
}

impl std::fmt::Debug for ClusterApi {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Cluster API at {}", self.api.cluster.context)
    }
}

impl ClusterApi {
    pub fn new(context: &str, namespace: &str, access: Access) -> Self {
        let (listing, kubeconfigs) = Default::default();
        let api = Arc::new(Api::for_context(context, Arc::new(access)));
        Self { api, namespace: namespace.into(), listing, kubeconfigs }
    }

    pub fn listings(&self) -> watch::Receiver<Listing> {
        self.listing.subscribe()
    }

    async fn url(&self) -> Result<String, ApiError> {
        let served = Catalogue::read(&self.api).await?.resources;
        let found = served.iter().find(|one| group_of(&one.api_version) == GROUP && one.plural == "clusters");
        let found = found.ok_or(ApiError::unanswered(format!("the management cluster does not serve {GROUP}")))?;
        Ok(collection_path(&found.api_version, &found.plural, &self.namespace) + "?")
    }

    pub async fn list_once(&self) -> Listing {
        let listed = async { list(&self.api, &self.url().await?, "application/json", Candidate::of).await };
        let listed = listed.await.map(|(all, _)| all.into_iter().filter_map(|(_, candidate)| candidate).collect());
        self.listing.send_replace(Some(listed.map_err(|error| error.message)));
        self.listing.borrow().clone()
    }

    /// Keeps the listing current, and notifies `changed`.
    pub fn follow(self: Arc<Self>, changed: Arc<Notify>) -> Background {
        let show = move |cell: &watch::Sender<Listing>, listing: Listing| {
            if cell.send_replace(listing) != *cell.borrow() {
                changed.notify_one();
            }
        };
        Background::spawn(async move {
            loop {
                let Err(error) = self.follow_until_failure(|all| show(&self.listing, Some(Ok(all)))).await;
                show(&self.listing, Some(Err(error.message)));
                self.api.reconnect().await;
                tokio::time::sleep(RETRY).await;
            }
        })
    }

    /// An upgrade of Cluster API can end a version, so each failure leads to discovery again.
    async fn follow_until_failure(&self, show: impl Fn(Vec<Candidate>)) -> Result<std::convert::Infallible, ApiError> {
        let ((sender, mut changes), mut all) = (mpsc::channel(64), BTreeMap::new());
        let _watch = follow(self.api.clone(), self.url().await?, Candidate::of, sender, |change| change);
        loop {
            match changes.recv().await.ok_or(ApiError::unanswered("the watch has ended"))? {
                Change::Listed(listed, _) => all = listed.into_iter().collect(),
                Change::Put((uid, candidate)) => drop(all.insert(uid, candidate)),
                Change::Gone((uid, _)) => drop(all.remove(&uid)),
                Change::Failed(error) => return Err(error),
            }
            show(all.values().flatten().cloned().collect());
        }
    }

    /// A kubeconfig whose context `member` leads there. Boxed, because reading it takes a connection too.
    pub(super) fn kubeconfig<'a>(&'a self, namespace: &'a str, name: &'a str) -> BoxFuture<'a, Result<Value>> {
        async move {
            let key = (namespace.to_owned(), name.to_owned());
            // The status store can name a member, but only the management cluster vouches for one.
            let is_listed = self
                .listing
                .borrow()
                .iter()
                .flatten()
                .flatten()
                .any(|one| (&*one.namespace, &*one.name) == (namespace, name));
            let path = format!("{}/{name}-kubeconfig", collection_path("v1", "secrets", namespace));
            let secret = match is_listed {
                true => self.api.json(Call::get(path)).await,
                false => Err(ApiError::unanswered("the management cluster has not listed it")),
            };
            let mut known = self.kubeconfigs.lock().unwrap_or_else(PoisonError::into_inner);
            let about = || format!("Secret {namespace}/{name}-kubeconfig");
            match secret {
                Err(error) if error.code != 404 && known.contains_key(&key) => {}
                secret => drop(known.insert(key.clone(), inert(&secret.with_context(about)?).with_context(about)?)),
            }
            Ok(known[&key].clone())
        }
        .boxed()
    }
}

/// The current context of the kubeconfig in a Secret, unless it would run a program or read a file here.
fn inert(secret: &Value) -> Result<Value> {
    let file = secret_text(secret, "value").and_then(|text| crate::load::yaml::read_embedded(&text).ok());
    let file = file.context("its `value` is not a kubeconfig")?;
    let find = |list: &str, name: &Value| {
        items(&file[list]).iter().find(|entry| entry["name"] == *name).map(|entry| &entry[list.trim_end_matches('s')])
    };
    let context = find("contexts", &file["current-context"]).context("it has no current context")?;
    let found = find("clusters", &context["cluster"]).zip(find("users", &context["user"]));
    let (cluster, user) = found.context("its current context has no cluster or no user")?;
    let harmless = "server certificate-authority-data tls-server-name extensions disable-compression \
        token client-certificate-data client-key-data";
    if let Some((key, _)) =
        entries(cluster).chain(entries(user)).find(|(key, _)| !harmless.split(' ').any(|ok| ok == *key))
    {
        bail!("its kubeconfig uses `{key}`, which only the operator's own may; declare this cluster in Git instead");
    }
    Ok(json!({"clusters": [{"name": "member", "cluster": cluster}], "users": [{"name": "member", "user": user}],
        "contexts": [{"name": "member", "context": {"cluster": "member", "user": "member"}}]}))
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};

    use super::*;

    fn listed(all: &[(&str, &str, &str)]) -> Listing {
        let one = |(namespace, name, phase): &(&str, &str, &str)| {
            Candidate::of(json!({"metadata": {"namespace": namespace, "name": name}, "status": {"phase": phase}})).1
        };
        Some(Ok(all.iter().filter_map(one).collect()))
    }

    #[test]
    fn a_cluster_joins_when_provisioned_and_leaves_only_when_a_list_lacks_it() {
        let shown = |members: &[Arc<Cluster>]| {
            members
                .iter()
                .map(|one| format!("{}/{}", one.discovered_in.as_ref().unwrap(), one.name))
                .collect::<Vec<_>>()
        };
        let (joined, _) = admit(&listed(&[("z", "a", "Provisioned"), ("z", "b", "Provisioning")]), &[]);
        assert_eq!(shown(&joined), ["z/a"]);
        for listing in [None, Some(Err("down".into())), listed(&[("z", "a", "Failed")])] {
            assert_eq!(admit(&listing, &joined).0, joined);
        }
        let rivals = listed(&[("y", "a", "Provisioned"), ("z", "a", "Provisioned"), ("z", "a.b", "Provisioned")]);
        let (after, problems) = admit(&rivals, &joined);
        assert_eq!((after, problems.len()), (joined.clone(), 2));
        assert_eq!(admit(&listed(&[]), &joined).0, []);
    }

    #[test]
    fn a_provisioned_kubeconfig_can_neither_run_a_program_nor_read_a_file() {
        let with = |cluster: Value, user: Value| {
            let file = json!({"current-context": "x", "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
                "clusters": [{"name": "c", "cluster": cluster}], "users": [{"name": "u", "user": user}]});
            inert(&json!({"data": {"value": BASE64_STANDARD.encode(file.to_string())}})).is_ok()
        };
        assert!(with(json!({"server": "https://a"}), json!({"token": "t"})));
        for key in ["exec", "tokenFile", "client-key", "auth-provider"] {
            assert!(!with(json!({"server": "https://a"}), json!({key: "x"})), "{key}");
        }
        assert!(!with(json!({"certificate-authority": "/x"}), json!({})));
    }
}

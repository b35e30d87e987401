//! The two webhook configurations, which are kept as `derive` makes them from the policies.
//!
//! `wants` lists the requests that the policies select, less the `exemptions`. `plan` shares those out between webhooks,
//! with the help of `cells` for the labels of namespaces, and `versions` adds the webhooks that have objects converted.
//! `workloads` has the webhook that judges pods ahead.

mod cells;
mod derive;
mod exemptions;
mod pattern;
mod plan;
mod selection;
mod stored;
mod unreached;
mod versions;
mod wants;
mod workloads;

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine as _;
use hyper::{Method, Uri};
use serde_json::{Value as Json, json};
use tokio::time::Instant;
use tollgate_cluster::{Api, Error, escape, found};
use tollgate_engine::Engine;
use tollgate_policy::Phase;
use tollgate_policy::load::adoption::Adoption;

use self::derive::Entries;
pub use self::exemptions::{Exemption, Exemptions};
pub(crate) use self::stored::Configurations;
pub use self::unreached::HiddenFromPlugin;

/// A configuration with this annotation is left as it is.
const SUSPENDED: &str = "tollgate.dev/suspended";
/// Before a deleted configuration is put back. An uninstall has taken the controller's permissions by then.
const RESTORE_DELAY: Duration = Duration::from_secs(3);
const KINDS: [(Phase, &str); 2] =
    [(Phase::Mutate, "MutatingWebhookConfiguration"), (Phase::Validate, "ValidatingWebhookConfiguration")];

/// An address says how kube-apiserver reaches the gateways.
#[derive(Clone, Debug, PartialEq)]
pub enum Address {
    Url(Uri),
    Service { namespace: String, name: String, port: u16 },
}

/// This error gives the form that an [`Address`] should have had.
#[derive(Debug, thiserror::Error)]
pub enum InvalidAddress {
    #[error("expected https://HOST[:PORT], without a user or a query")]
    Url,
    #[error("expected NAMESPACE/NAME[:PORT]")]
    Service,
}

impl Address {
    pub fn url(text: &str) -> Result<Self, InvalidAddress> {
        let url = Uri::from_str(text)
            .ok()
            .filter(|url| url.scheme_str() == Some("https") && url.host().is_some() && !text.contains(['?', '#', '@']));
        url.map(Self::Url).ok_or(InvalidAddress::Url)
    }

    pub fn service(text: &str) -> Result<Self, InvalidAddress> {
        let (names, port) = text.split_once(':').unwrap_or((text, "443"));
        let is_label = |name: &str| {
            (1..=63).contains(&name.len()) && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        };
        match (names.split_once('/'), port.parse()) {
            (Some((namespace, name)), Ok(port @ 1..)) if is_label(namespace) && is_label(name) => {
                Ok(Self::Service { namespace: namespace.into(), name: name.into(), port })
            }
            _ => Err(InvalidAddress::Service),
        }
    }

    /// The name that the gateway's certificate must have.
    pub fn host(&self) -> String {
        match self {
            Self::Url(url) => url.host().unwrap_or_default().trim_matches(['[', ']']).to_owned(),
            Self::Service { namespace, name, .. } => format!("{name}.{namespace}.svc"),
        }
    }

    pub fn namespace(&self) -> Option<&str> {
        if let Self::Service { namespace, .. } = self { Some(namespace) } else { None }
    }

    fn client(&self, endpoint: &str, token: &str, bundle: &str) -> Json {
        let path = if token.is_empty() { endpoint.to_owned() } else { format!("{endpoint}/{token}") };
        let bundle = base64::engine::general_purpose::STANDARD.encode(bundle);
        match self {
            Self::Url(url) => {
                json!({"caBundle": bundle, "url": format!("{}/{path}", url.to_string().trim_end_matches('/'))})
            }
            Self::Service { namespace, name, port } => {
                json!({"caBundle": bundle, "service": {"namespace": namespace, "name": name, "port": port, "path": format!("/{path}")}})
            }
        }
    }
}

/// These settings describe the two webhook configurations that the controller keeps.
#[derive(Clone)]
pub struct Webhooks {
    pub name: String,
    pub address: Address,
    pub exemptions: Exemptions,
    /// The objects of these engines are checked when they are applied.
    pub adoption: Adoption,
    /// The controller may create Leases here, which is how it probes the gateways.
    pub lease_namespace: String,
    /// Workloads are sent, so that their authors learn if their pods would be refused.
    pub previews_workloads: bool,
    /// Tasks run, so a policy that has one is refused while its author's rights cannot be checked.
    pub runs_tasks: bool,
}

/// These are what kube-apiserver proves itself with.
pub(crate) struct Credentials {
    /// The end of each entry's path. It is empty until the gateways can take a token.
    pub token: String,
    /// The keyring, if the validating configuration is to keep it.
    pub keyring: Option<String>,
}

/// This is what is remembered of the two configurations.
#[derive(Default)]
pub(crate) struct Seen {
    /// These are the labels and annotations of each, and since when it is missing.
    metadata: [Option<(Json, Option<Instant>)>; 2],
    /// These are the entries of each, with what they were derived from.
    derived: Option<((String, bool, bool), [Entries; 2])>,
    memory: derive::Memory,
}

/// Of two, the later counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Registered {
    Already,
    Now,
    Deleted,
    Suspended,
}

/// Whether a configuration is an installed deployment's, which one at a URL must leave alone.
fn is_installed(stored: &Json) -> bool {
    stored["metadata"]["labels"].get("app.kubernetes.io/instance").is_some()
        || stored["webhooks"][0]["clientConfig"].get("service").is_some()
}

impl Webhooks {
    fn path(&self, kind: &str) -> String {
        format!("/apis/admissionregistration.k8s.io/v1/{}s/{}", kind.to_lowercase(), escape(&self.name))
    }

    pub(crate) async fn read(&self, api: &Api) -> Result<Configurations, Error> {
        Ok(Configurations([api.get(&self.path(KINDS[0].1)).await?, api.get(&self.path(KINDS[1].1)).await?]))
    }

    /// Tells whether the configurations belong to an installed tollgate, while this process is only reached at a URL.
    pub(crate) fn is_foreign(&self, stored: &Configurations) -> bool {
        self.address.namespace().is_none() && stored.0.iter().flatten().any(is_installed)
    }

    /// Tells whether the stored webhooks call this process's URL.
    pub(crate) async fn is_registered_here(&self, api: &Api) -> bool {
        let own = self.address.client("", "", "");
        let Some(prefix) = own["url"].as_str() else { return false };
        let calls_here = |stored: &Json| {
            stored["webhooks"][0]["clientConfig"]["url"].as_str().is_some_and(|url| url.starts_with(prefix))
        };
        self.read(api).await.is_ok_and(|stored| stored.0.iter().flatten().any(calls_here))
    }

    /// Deriving takes a while for thousands of policies, so it has a thread of its own, and is done once for each set.
    async fn entries(&self, engine: &Arc<Engine>, has_token: bool, seen: &mut Seen) -> Result<[Entries; 2], Error> {
        let has_objects = !engine.marks().is_empty();
        let basis = (engine.version().to_owned(), has_token, has_objects);
        if let Some((_, entries)) = seen.derived.as_ref().filter(|(known, _)| *known == basis) {
            return Ok(entries.clone());
        }
        let (webhooks, engine, mut memory) = (self.clone(), engine.clone(), std::mem::take(&mut seen.memory));
        let derived = tokio::task::spawn_blocking(move || {
            (webhooks.derive(&engine, has_token, has_objects, &mut memory), memory)
        });
        let (entries, memory) = derived.await.map_err(Error::transport)?;
        (seen.derived, seen.memory) = (Some((basis, entries.clone())), memory);
        Ok(entries)
    }

    pub(crate) async fn reconcile(
        &self,
        api: &Api,
        engine: &Arc<Engine>,
        stored: Configurations,
        bundle: &str,
        credentials: &Credentials,
        seen: &mut Seen,
    ) -> Result<Registered, Error> {
        let mut worst = Registered::Already;
        let is_keyring_current = stored.keyring() == credentials.keyring.as_deref();
        let client = |endpoint: &str| self.address.client(endpoint, &credentials.token, bundle);
        let derived = self.entries(engine, !credentials.token.is_empty(), seen).await?;
        for ((((phase, kind), stored), seen), entries) in
            KINDS.into_iter().zip(stored.0).zip(&mut seen.metadata).zip(derived)
        {
            let with_client = |(path, mut entry): (String, Json)| {
                entry["clientConfig"] = client(&path);
                entry
            };
            let entries = Vec::from_iter(entries.into_iter().map(with_client));
            let is_current = |stored: &Json| {
                stored["webhooks"].as_array().unwrap_or(&Vec::new()) == &entries
                    && (phase == Phase::Mutate || is_keyring_current)
            };
            if let Some(metadata) = stored.as_ref().map(|stored| &stored["metadata"]) {
                *seen = Some((json!({"labels": metadata["labels"], "annotations": metadata["annotations"]}), None));
            }
            let outcome = match stored {
                Some(stored) if stored["metadata"]["annotations"].get(SUSPENDED).is_some() => Registered::Suspended,
                Some(stored) if is_current(&stored) => Registered::Already,
                None if entries.is_empty() => Registered::Already,
                None if seen
                    .as_mut()
                    .is_some_and(|(_, missed)| missed.get_or_insert_with(Instant::now).elapsed() < RESTORE_DELAY) =>
                {
                    Registered::Deleted
                }
                stored => {
                    let mut object = match stored {
                        Some(stored) => stored,
                        None => self.blank(api, kind, seen.as_ref().map(|(metadata, _)| metadata)).await,
                    };
                    tracing::info!(kind, name = self.name, entries = entries.len(), "registering webhooks");
                    object["webhooks"] = entries.into();
                    if phase == Phase::Validate {
                        stored::set_keyring(&mut object, credentials.keyring.as_deref());
                    }
                    api.save(&self.path(kind), &object).await.map(|()| Registered::Now)?
                }
            };
            worst = worst.max(outcome);
        }
        Ok(worst)
    }

    /// One that is put back has its old labels, so that whoever installed it still removes it. It is also owned by the
    /// controller's role, in case that was already on its way out.
    async fn blank(&self, api: &Api, kind: &str, earlier: Option<&Json>) -> Json {
        // Without this, AKS adds selectors of its own, and the two controllers would take turns.
        let mut metadata =
            earlier.cloned().unwrap_or_else(|| json!({"annotations": {"admissions.enforcer/disabled": "true"}}));
        metadata["name"] = self.name.as_str().into();
        let role = format!("/apis/rbac.authorization.k8s.io/v1/clusterroles/{}-controller", escape(&self.name));
        if let Ok(Some(role)) = api.get(&role).await {
            let owner = &role["metadata"];
            metadata["ownerReferences"] = json!([{"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "name": owner["name"], "uid": owner["uid"]}]);
        }
        metadata["annotations"].as_object_mut().map(|annotations| annotations.remove(SUSPENDED));
        json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": metadata})
    }

    pub(crate) async fn remove(&self, api: &Api) {
        for (_, kind) in KINDS {
            if api.get(&self.path(kind)).await.is_ok_and(|stored| stored.is_none_or(|stored| is_installed(&stored))) {
                continue;
            }
            if let Err(error) = found(api.write(Method::DELETE, &self.path(kind), &json!({})).await) {
                tracing::error!(%error, "cannot remove the registration; run `kubectl delete {kind} {}`", self.name);
            }
        }
    }
}

//! Following the objects of other engines' kinds. A kind is watched for as long as the cluster has its definition.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value as Json, json};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tollgate_cluster::{Api, Wanted, escape};
use tollgate_policy::Stored;
use tollgate_policy::load::adoption::{Adoption, Definition};
use tollgate_value::json;

use super::definitions::{self, Definitions};
use super::{Freshness, Objects, follow_objects};

const CONFIG_MAP_INTERVAL: Duration = Duration::from_secs(1);
/// The objects of an engine's ConfigMap are kept under this name.
const CONFIG_MAPS: &str = "configmaps";

/// This is what is known of the cluster's adopted objects.
#[derive(Default)]
pub(super) struct Snapshot {
    pub definitions: Definitions,
    /// These are by `plural.group`. A kind has `None` until it has been listed.
    pub objects: BTreeMap<String, Option<Objects<Arc<Stored>>>>,
}

impl Snapshot {
    pub fn is_whole(&self) -> bool {
        self.definitions.is_some() && self.objects.values().all(Option::is_some)
    }
}

pub(super) fn follow(api: &Api, adoption: &Adoption, freshness: &Freshness) -> watch::Receiver<Snapshot> {
    let (sender, snapshot) = watch::channel(Snapshot::default());
    if adoption.adopters.is_empty() {
        sender.send_modify(|snapshot| snapshot.definitions = Some([].into()));
        return snapshot;
    }
    for (namespace, name) in adoption.adopters.iter().filter_map(|adopter| adopter.config_map()) {
        let path = format!("/api/v1/namespaces/{}/configmaps/{}", escape(namespace), escape(name));
        sender.send_modify(|snapshot| drop(snapshot.objects.insert(CONFIG_MAPS.into(), None)));
        tokio::spawn(poll_config_map(api.clone(), path, sender.clone(), freshness.waiting_for.clone()));
    }
    let events =
        freshness.watch_metadata(api, Wanted::Resource("customresourcedefinitions.apiextensions.k8s.io".into()));
    let (found, definitions) = watch::channel(None);
    tokio::spawn(definitions::follow(api.clone(), events, found, freshness.waiting_for.clone()));
    tokio::spawn(follow_kinds(api.clone(), adoption.clone(), freshness.clone(), definitions, sender));
    snapshot
}

async fn follow_kinds(
    api: Api,
    adoption: Adoption,
    freshness: Freshness,
    mut definitions: watch::Receiver<Definitions>,
    sender: watch::Sender<Snapshot>,
) {
    let mut watches = HashMap::<String, JoinHandle<()>>::new();
    while definitions.changed().await.is_ok() {
        let Some(all) = definitions.borrow_and_update().clone() else { continue };
        let adopted = all.iter().filter(|it| adoption.adopter(&it.group, &it.kind).is_some());
        let wanted = HashMap::<_, _>::from_iter(adopted.map(|it| (format!("{}.{}", it.plural, it.group), it)));
        for (name, task) in watches.extract_if(|name, _| !wanted.contains_key(name)) {
            task.abort();
            freshness.forget(&name);
        }
        sender.send_modify(|snapshot| {
            snapshot.objects.retain(|name, _| wanted.contains_key(name) || name == CONFIG_MAPS);
            wanted.keys().for_each(|name| _ = snapshot.objects.entry(name.clone()).or_default());
            snapshot.definitions = Some(all.clone());
        });
        for (name, Definition { plural, .. }) in wanted {
            let start = |name: &String| {
                let (events, name) = (freshness.watch(&api, Wanted::Resource(name.clone())), name.clone());
                let (plural, sender) = (plural.clone(), sender.clone());
                let read = move |object: &tollgate_value::Document| {
                    Arc::new(Stored::new(&plural, json::write(object.value(), &mut { usize::MAX }).unwrap_or_default()))
                };
                tokio::spawn(follow_objects(events, None, read, move |change| {
                    sender.send_if_modified(|snapshot| snapshot.objects.get_mut(&name).is_some_and(change));
                }))
            };
            watches.entry(name).or_insert_with_key(start);
        }
    }
}

/// A watch would need the right to read every ConfigMap of the namespace. What was last read stays through a failure.
async fn poll_config_map(api: Api, path: String, sender: watch::Sender<Snapshot>, waiting_for: watch::Sender<String>) {
    let mut was_missing = false;
    loop {
        match api.get(&path).await {
            Ok(found) => {
                if !std::mem::replace(&mut was_missing, found.is_none()) && found.is_none() {
                    tracing::warn!(path, "there is no such ConfigMap, so the engine's default settings apply");
                }
                let essentials = |map: Json| {
                    let metadata: Json =
                        ["namespace", "name", "uid"].map(|it| (it, map["metadata"][it].clone())).into_iter().collect();
                    let object =
                        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": map["data"]});
                    (String::new(), Arc::new(Stored::new(CONFIG_MAPS, object)))
                };
                let objects = Some(Objects::from_iter(found.map(essentials)));
                sender.send_if_modified(|it| it.objects.insert(CONFIG_MAPS.into(), objects.clone()) != Some(objects));
            }
            Err(error) => drop(waiting_for.send_replace(format!("cannot read {path}: {error}"))),
        }
        tokio::time::sleep(CONFIG_MAP_INTERVAL).await;
    }
}

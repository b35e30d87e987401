//! The real reconciler on made-up watch events, in a process of its own so that its memory can be read.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use serde_json::{Value, json};
use tokio::sync::watch;
use tollgate_cluster::{Error, Event};
use tollgate_controller::LeaseError;
use tollgate_controller::quota::{Cluster, Reconciler, Status};
use tollgate_engine::Engine;
use tollgate_ledger::{Redis, Settings};
use tollgate_policy::Origin;

use tollgate_rig::fixtures::*;
use tollgate_sources::DIALECTS;
use tollgate_value::{Arena, Document};

pub async fn connect(url: &str) -> Redis {
    let settings = Settings {
        url: url.into(),
        password_file: None,
        tls_dir: None,
        name: "default".into(),
        timeout: Duration::from_secs(10),
        is_gateway: true,
    };
    Redis::connect(&settings).await.unwrap()
}

/// One partition for each ten namespaces.
pub fn teams() -> Value {
    let spec = json!({"namespaceSelector": {"matchExpressions": [{"key": "team", "operator": "Exists"}]}, "partitionBy": "namespaceObject.metadata.labels.team"});
    quota("teams", json!({"pods": "1M", "requests.cpu": "1M", "requests.memory": "1Pi"}), spec)
}

pub fn engine() -> Engine {
    Engine::new(
        DIALECTS,
        DIALECTS
            .loader()
            .load(vec![tollgate_policy::Document { json: teams(), origin: Origin::new("the benchmark") }])
            .unwrap(),
        None,
    )
}

pub fn numbered_namespace(i: usize) -> Value {
    namespace(&format!("namespace-{i}"), json!({"team": format!("team-{}", i / 10)}))
}

/// No two ask for the same memory, which is the worst case for the controller's.
pub fn numbered_pod(i: usize, namespaces: usize) -> Value {
    within(
        &format!("namespace-{}", i % namespaces),
        requesting(
            &format!("checkout-7d9c6b5f4-{i:06}"),
            json!({"cpu": "100m", "memory": format!("{}Ki", 65_536 + i)}),
        ),
    )
}

struct Synthetic {
    pods: usize,
    namespaces: usize,
}

#[async_trait]
impl Cluster for Synthetic {
    fn watch(&self, resource: &str, _: bool) -> BoxStream<'static, Event> {
        let (namespaced, namespaces) = (resource == "pods", self.namespaces);
        let objects = (0..if namespaced { self.pods } else { namespaces }).map(move |i| {
            let mut object = if namespaced { numbered_pod(i, namespaces) } else { numbered_namespace(i) };
            object["metadata"]["uid"] = format!("0e7b0c1a-5d55-4a2e-9d0b-{i:012}").into();
            Event::Object(Document::new(tollgate_value::json::parse(&Arena::new(), &object.to_string()).unwrap()))
        });
        stream::iter([Event::Listing { namespaced }].into_iter().chain(objects).chain([Event::Listed]))
            .chain(stream::pending())
            .boxed()
    }

    async fn read(&self, _: &str, _: &str, _: &str) -> Result<Option<(String, u64)>, Error> {
        Ok(None)
    }

    async fn epoch(&self) -> Result<Option<String>, LeaseError> {
        Ok(None)
    }

    async fn publish_epoch(&self, _: &str) -> Result<(), LeaseError> {
        Ok(())
    }

    fn report(&self, _: &str, _: &str, _: Status) {}
}

pub async fn control(pods: usize, namespaces: usize, redis: &str) {
    let (engines, settled) = (watch::channel(Some(Arc::new(engine()))).1, watch::Sender::new(false));
    let (cluster, ledger) = (Arc::new(Synthetic { pods, namespaces }), Arc::new(connect(redis).await));
    Reconciler { cluster, ledger: Some(ledger), engines, horizon: Duration::from_secs(60), settled }.run().await;
}

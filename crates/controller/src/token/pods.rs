//! What the chart's gateway and controller pods tell about when the webhooks need a new token.

use serde_json::{Value as Json, json};
use tollgate_cluster::{Api, Error, escape};

use crate::webhooks::Webhooks;

/// The chart puts this label on the gateways and controllers that know about tokens.
const LABEL: &str = "tollgate.dev/webhook-token";

/// These are the gateway and controller pods that have not finished. There are none if tollgate was not installed from
/// the chart.
pub(super) struct Pods(Vec<Json>);

impl Pods {
    pub async fn list(api: &Api, webhooks: &Webhooks) -> Result<Self, Error> {
        let Some(namespace) = webhooks.address.namespace() else { return Ok(Self(Vec::new())) };
        let labels =
            format!("app.kubernetes.io/instance={},app.kubernetes.io/component in (gateway,controller)", webhooks.name);
        let path = format!(
            "/api/v1/namespaces/{}/pods?labelSelector={}&fieldSelector={}",
            escape(namespace),
            escape(&labels),
            escape("status.phase!=Failed,status.phase!=Succeeded"),
        );
        let list = match api.get(&path).await {
            Err(error) if error.has_code(403) => None,
            result => result?,
        };
        Ok(Self(list.and_then(|mut list| list["items"].as_array_mut().map(std::mem::take)).unwrap_or_default()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Names a pod of release 0.1.0. Such a gateway answers a path that has a token with 404, and such a controller would
    /// take the token out again.
    pub fn outdated(&self) -> Option<&str> {
        self.0.iter().find(|pod| pod["metadata"]["labels"].get(LABEL).is_none())?["metadata"]["name"].as_str()
    }

    /// Gives a value that changes whenever a gateway comes, goes, restarts or changes its readiness.
    pub fn gateway_health(&self) -> Json {
        let is_gateway = |pod: &&Json| pod["metadata"]["labels"]["app.kubernetes.io/component"] == "gateway";
        let health = |pod: &Json| {
            let status = &pod["status"];
            let ready = status["conditions"].as_array().and_then(|all| all.iter().find(|it| it["type"] == "Ready"));
            json!([pod["metadata"]["uid"], status["containerStatuses"][0]["restartCount"], ready])
        };
        self.0.iter().filter(is_gateway).map(health).collect()
    }
}

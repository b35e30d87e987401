//! The reviews to send, and the verdicts that the engine gives them when it has all the time it needs.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};

use bytes::Bytes;
use serde_json::{Value, json};
use tollgate_engine::{Engine, Outcome, Request};
use tollgate_policy::{DEFAULT_POOL, Phase, Set, files};
use tollgate_rig::Reply;
use tollgate_rig::fixtures::create;

#[derive(Clone)]
pub struct Workload {
    pub policies: usize,
    pub pools: BTreeSet<String>,
    pub cases: Vec<Case>,
}

#[derive(Clone)]
pub struct Case {
    pub review: Bytes,
    allowed: bool,
}

impl Case {
    /// Searches instead of parsing, since the load shares its cores with the servers.
    pub fn is_answered_by(&self, reply: &Reply) -> bool {
        let (text, verdict) = (reply.text(), if self.allowed { "\"allowed\":true" } else { "\"allowed\":false" });
        let fell_back = ["timed out", "(timeout)", ": pool '", "(no_workers)", "(overloaded)"]
            .iter()
            .any(|mark| text.contains(mark));
        reply.status == 200 && text.contains(verdict) && !fell_back
    }
}

impl Workload {
    pub fn new(policies: &Path) -> Result<Self, String> {
        let set =
            files::read(&[policies.to_owned()]).and_then(Set::from_documents).map_err(|error| error.to_string())?;
        let engine = Engine::new(set, None);
        if let Some(problem) = engine.problems().first() {
            return Err(problem.to_string());
        }
        let bound = || engine.policies().iter().filter(|compiled| !compiled.policy.bindings.is_empty());
        let also: Vec<_> = bound().map(|compiled| compiled.id).collect();
        let case = |i| {
            let review = Bytes::from(create(&pod(i)).to_string());
            Case { allowed: evaluate(&engine, &also, Phase::Validate, &review).allowed(), review }
        };
        let pools =
            bound().map(|compiled| compiled.policy.spec.pool.clone()).chain([DEFAULT_POOL.to_owned()]).collect();
        Ok(Self { policies: also.len(), pools, cases: (0..64).map(case).collect() })
    }

    pub fn share_denied(&self) -> f64 {
        self.cases.iter().filter(|case| !case.allowed).count() as f64 / self.cases.len() as f64
    }
}

pub fn evaluate(engine: &Engine, policies: &[u64], phase: Phase, review: &[u8]) -> Outcome {
    let deadline = Instant::now() + Duration::from_secs(60);
    let request = Request {
        phase,
        review,
        pool: "",
        also: policies,
        skip: &[],
        reinvocation: false,
        deadline,
        cancelled: None,
        facts: None,
    };
    engine.evaluate(&request).unwrap()
}

pub fn is_careless(i: usize) -> bool {
    i.is_multiple_of(8)
}

/// A hardened pod of two containers, as a Deployment would create it, unless it is a careless one.
pub fn pod(i: usize) -> Value {
    let mut pod: Value = serde_json::from_str(include_str!("pod.json")).unwrap();
    pod["metadata"]["name"] = json!(format!("checkout-7d9c6b5f4-{i:05}"));
    pod["spec"]["containers"][0]["image"] = json!(format!("registry.example.com/shop/checkout:1.{i}.0"));
    if is_careless(i) {
        pod["metadata"]["labels"] = json!({"app": "checkout"});
        pod["spec"]["containers"][1]["securityContext"] = json!({"privileged": true});
    }
    let managed = json!({"f:metadata": field_set(&pod["metadata"]), "f:spec": field_set(&pod["spec"])});
    pod["metadata"]["managedFields"] = json!([{"manager": "kube-controller-manager", "operation": "Update", "apiVersion": "v1",
        "time": "2026-01-01T00:00:00Z", "fieldsType": "FieldsV1", "fieldsV1": managed}]);
    pod
}

/// The `managedFields` form of a value, which makes up nearly half of a real review.
fn field_set(value: &Value) -> Value {
    let members: Vec<_> = match value {
        Value::Object(fields) => fields.iter().map(|(name, value)| (format!("f:{name}"), value)).collect(),
        Value::Array(items) => {
            items.iter().filter_map(|item| Some((format!("k:{{\"name\":{}}}", item.get("name")?), item))).collect()
        }
        _ => Vec::new(),
    };
    let own = (!members.is_empty()).then(|| (".".to_owned(), json!({})));
    Value::Object(own.into_iter().chain(members.into_iter().map(|(key, value)| (key, field_set(value)))).collect())
}

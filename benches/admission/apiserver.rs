//! Dry-run pod creates through four kube-apiservers: without policies, with native ones, with the same in tollgate, and
//! with a trivial one there, which shows what calling any webhook costs.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tollgate_rig::fixtures::{namespace, rule, with};
use tollgate_rig::{Cluster, Site};

use crate::case::{Case, Expected, review};
use crate::chart::Panel;
use crate::load::Plan;
use crate::policies::Policies;
use crate::subject::{Layout, Peer, Subject};
use crate::{Results, pods, report};

const POLICY: &str = "ValidatingAdmissionPolicy";
const BINDING: &str = "ValidatingAdmissionPolicyBinding";

/// A native policy or binding as it is, and an `AdmissionPolicy` as one of each if it has nothing that they lack.
fn native(document: &Value) -> Vec<Value> {
    let (name, spec) = (&document["metadata"]["name"], &document["spec"]);
    let is_plain =
        ["mutations", "reads", "plugin", "rego", "parameters", "dialect"].iter().all(|it| spec[it].is_null());
    let object = |kind, fields: &[&str], own| {
        let fields = fields.iter().map(|field| ((*field).to_owned(), spec[field].clone())).collect();
        json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name},
            "spec": with(own, Value::Object(fields))})
    };
    match document["kind"].as_str() {
        Some(POLICY | BINDING) => vec![document.clone()],
        Some("AdmissionPolicy") if is_plain => {
            let actions = spec.get("validationActions").cloned().unwrap_or(json!(["Deny"]));
            let code = ["matchConditions", "variables", "validations", "auditAnnotations"];
            vec![
                object(POLICY, &[&code[..], &["matchConstraints", "paramKind", "failurePolicy"]].concat(), json!({})),
                object(
                    BINDING,
                    &["matchResources", "paramRef"],
                    json!({"policyName": name, "validationActions": actions}),
                ),
            ]
        }
        _ => Vec::new(),
    }
}

pub async fn start() -> Cluster {
    let cluster = Cluster::start_with(&["--unsafe-no-fsync"], &["--allow-privileged"]).await;
    cluster.create(&namespace(pods::NAMESPACE, json!({}))).await;
    cluster
}

/// Gives the policies that kube-apiserver accepts, with their params.
async fn install(cluster: &Cluster, policies: &Policies, natives: Vec<Value>) -> Policies {
    let is_read = |it: &Value| natives.iter().any(|policy| policy["spec"]["paramKind"]["kind"] == it["kind"]);
    let definitions = policies.documents.iter().filter(|it| it["kind"] == "CustomResourceDefinition");
    for definition in definitions.clone() {
        cluster.define(definition).await;
    }
    let namespaces = policies.documents.iter().filter(|it| it["kind"] == "Namespace");
    let state: Vec<_> = namespaces.chain(policies.documents.iter().filter(|it| is_read(it))).collect();
    let path = cluster.path("state.json");
    std::fs::write(&path, json!({"apiVersion": "v1", "kind": "List", "items": state}).to_string()).unwrap();
    cluster.kubectl(&["apply", "--server-side", "--validate=false", "-f", path.to_str().unwrap()]);

    let mut accepted: Vec<Value> = definitions.chain(state).cloned().collect();
    for kind in [POLICY, BINDING] {
        for object in natives.iter().filter(|it| it["kind"] == kind) {
            let is_bound = |it: &Value| it["kind"] == POLICY && it["metadata"]["name"] == object["spec"]["policyName"];
            if (kind == POLICY || accepted.iter().any(is_bound)) && cluster.try_create(object).await.status == 201 {
                accepted.push(object.clone());
            }
        }
    }
    Policies::of(&policies.name, accepted)
}

/// `stored` has the pods as admission sees them, with their defaults.
pub async fn subject(name: &str, cluster: Cluster, policies: &Policies, stored: &[(Value, Value)]) -> Subject {
    let case = |(i, (sent, stored)): (usize, &(Value, Value))| {
        Case::new(sent.to_string().into(), Expected::Created(policies.validate(&review(i, stored)).allowed()))
    };
    let cases: Vec<_> = stored.iter().enumerate().map(case).collect();
    for (case, (sent, _)) in cases.iter().zip(stored) {
        let start = Instant::now();
        while let Some(wrong) = Some(cluster.dry_run(sent).await).filter(|reply| !case.is_answered_by(reply)) {
            assert!(start.elapsed().as_secs() < 20, "the policies are not in force: {}", wrong.text());
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
    let path = format!("{}?dryRun=All", Cluster::collection(&stored[0].0));
    let subject = Subject::new(name, policies, (cluster.address, cluster.path("")), &path);
    Subject { cases, peer: Peer::Apiserver(cluster.into()), ..subject }
}

async fn calling(name: &str, site: &Site, policies: &Policies, stored: &[(Value, Value)]) -> Subject {
    let (cluster, ours) = (start().await, Subject::tollgate(site, policies, Layout::Split).await.ours);
    cluster.register("bench", &ours[0], json!([rule("", &["CREATE"], &["pods"])]), json!({})).await;
    let mutating = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/bench";
    cluster.send("DELETE", mutating, &Value::Null).await;
    Subject { ours, ..subject(name, cluster, policies, stored).await }
}

/// Gives each pod as a client sends it, and as admission sees it.
pub async fn as_stored(plain: &Cluster, manifest: impl Fn(usize) -> Value) -> Vec<(Value, Value)> {
    let mut stored = Vec::new();
    for i in 0..pods::COUNT {
        let sent = with(manifest(i), json!({"metadata": {"uid": null, "creationTimestamp": null}, "status": null}));
        let reply = plain.dry_run(&sent).await;
        assert_eq!(reply.status, 201, "{}", reply.text());
        stored.push((sent, reply.json()));
    }
    stored
}

pub async fn measure(site: &Site, policies: &Policies, plan: Plan, results: &mut Results) {
    let natives: Vec<_> = policies.documents.iter().flat_map(native).collect();
    if natives.is_empty() {
        return;
    }
    let (plain, enforcing) = (start().await, start().await);
    let policies = install(&enforcing, policies, natives).await;
    let stored = as_stored(&plain, pods::manifest).await;
    let mut subjects = [
        subject("kube-apiserver alone", plain, &Policies::of("none", Vec::new()), &stored).await,
        calling("With one trivial policy in tollgate", site, &Policies::trivial(), &stored).await,
        calling("With the policies in tollgate", site, &policies, &stored).await,
        subject("With the policies as native ones", enforcing, &policies, &stored).await,
    ];
    // One answer of the slowest can take half a second.
    let plan = Plan { slice: Duration::from_secs(1), ..plan };
    plan.find_peaks(&mut subjects).await;
    let stolen = plan.find_latencies(&mut subjects).await;
    report::table("Pod creates", &subjects, stolen);
    [(2, 3), (1, 3), (2, 1), (2, 0)]
        .iter()
        .for_each(|(one, other)| report::compare(&subjects[*one], &subjects[*other]));
    results.panels.push(Panel::new("Pod creates a second", &subjects));
    results.wrong += subjects.iter().map(Subject::wrong).sum::<usize>();
}

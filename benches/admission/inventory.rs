//! What `data.inventory` costs a Rego policy, for one object that it names and for a loop over all of a kind.

use serde_json::{Value, json};
use tollgate_rig::Site;
use tollgate_rig::fixtures::rule;

use crate::load::Plan;
use crate::policies::Policies;
use crate::subject::{Layout, Subject};
use crate::{Results, report};

const BODIES: [(&str, &str); 2] = [
    (
        "One Ingress by its name",
        r#"other := data.inventory.namespace["team-7"]["networking.k8s.io/v1"].Ingress["web-7"]"#,
    ),
    ("A loop over all Ingresses", r#"other := data.inventory.namespace[_][_].Ingress[_]"#),
];

fn ingress(number: usize) -> Value {
    json!({"apiVersion": "networking.k8s.io/v1", "kind": "Ingress",
        "metadata": {"name": format!("web-{number}"), "namespace": format!("team-{}", number % 100)},
        "spec": {"rules": [{"host": format!("web-{number}.example.com")}]}})
}

fn policy(body: &str) -> Value {
    let source = format!(
        "package hosts\nviolation[{{\"msg\": \"taken\"}}] {{\n{body}\nother.spec.rules[_].host == input.review.name\n}}"
    );
    json!({"apiVersion": "tollgate.dev/v1", "kind": "AdmissionPolicy", "metadata": {"name": "hosts"}, "spec": {
        "matchConstraints": {"resourceRules": [rule("", &["CREATE"], &["pods"])]}, "rego": {"source": source}}})
}

pub async fn measure(site: &Site, plan: Plan, results: &mut Results) {
    let mut subjects = Vec::new();
    for (name, body) in BODIES {
        for count in [1_000, 10_000] {
            let documents = (0..count).map(ingress).chain([policy(body)]).collect();
            let policies = Policies::of("inventory", documents);
            let subject = Subject::tollgate(site, &policies, Layout::Split).await;
            subjects.push((subject.named(&format!("{name}, of {count}")), policies));
        }
    }
    let (mut subjects, _files): (Vec<_>, Vec<_>) = subjects.into_iter().unzip();
    plan.find_peaks(&mut subjects).await;
    report::head("Inventory", &["Policy", "Peak (/s)", "CPU (us)", "Peak memory (MiB)", "Wrong"]);
    for it in &subjects {
        let memory = report::memory(it, |(_, peak)| peak);
        println!("| {} | {:.0} | {:.0} | {memory} | {} |", it.name, it.rate(), it.cpu(), it.wrong());
        results.wrong += it.wrong();
    }
}

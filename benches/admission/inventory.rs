//! What other objects cost a policy that reads them: one by its name in Rego, and all of a kind in each dialect that can.

use serde_json::{Value, json};
use tollgate_rig::Site;
use tollgate_rig::fixtures::rule;

use crate::load::Plan;
use crate::policies::Policies;
use crate::subject::{Layout, Subject};
use crate::{Results, report};

fn ingress(number: usize) -> Value {
    json!({"apiVersion": "networking.k8s.io/v1", "kind": "Ingress",
        "metadata": {"name": format!("web-{number}"), "namespace": format!("team-{}", number % 100)},
        "spec": {"rules": [{"host": format!("web-{number}.example.com")}]}})
}

fn rego(body: &str) -> Value {
    let source = format!(
        "package hosts\nviolation[{{\"msg\": \"taken\"}}] {{\n{body}\nother.spec.rules[_].host == input.review.name\n}}"
    );
    json!({"apiVersion": "tollgate.dev/v1", "kind": "AdmissionPolicy", "metadata": {"name": "hosts"}, "spec": {
        "matchConstraints": {"resourceRules": [rule("", &["CREATE"], &["pods"])]}, "rego": {"source": source}}})
}

fn policies() -> [(&'static str, Value); 4] {
    let call = json!({"urlPath": "/apis/networking.k8s.io/v1/ingresses", "jmesPath": "items[].spec.rules[].host"});
    let is_taken = json!({"key": "{{ request.name }}", "operator": "AnyIn", "value": "{{ hosts }}"});
    let classic = json!({"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": "hosts"}, "spec": {
        "background": false, "rules": [{"name": "hosts", "match": {"any": [{"resources": {"kinds": ["Pod"]}}]},
        "context": [{"name": "hosts", "apiCall": call}],
        "validate": {"failureAction": "Enforce", "deny": {"conditions": {"any": [is_taken]}}}}]}});
    let expression = "resource.List('networking.k8s.io/v1', 'ingresses', '').items\
        .all(it, it.spec.rules.all(rule, rule.host != request.name))";
    let cel = json!({"apiVersion": "policies.kyverno.io/v1", "kind": "ValidatingPolicy", "metadata": {"name": "hosts"}, "spec": {
        "validationActions": ["Deny"], "matchConstraints": {"resourceRules": [rule("", &["CREATE"], &["pods"])]},
        "validations": [{"expression": expression}]}});
    [
        (
            "Rego, one Ingress by its name",
            rego(r#"other := data.inventory.namespace["team-7"]["networking.k8s.io/v1"].Ingress["web-7"]"#),
        ),
        ("Rego, all Ingresses", rego("other := data.inventory.namespace[_][_].Ingress[_]")),
        ("Kyverno's `apiCall`, all Ingresses", classic),
        ("Kyverno's `resource.List`, all Ingresses", cel),
    ]
}

pub async fn measure(site: &Site, plan: Plan, results: &mut Results) {
    let mut subjects = Vec::new();
    for (name, policy) in policies() {
        for count in [1_000, 10_000] {
            let documents = (0..count).map(ingress).chain([policy.clone()]).collect();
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

//! What more policies and larger objects cost a gateway and a worker.

use serde_json::{Value, json};
use tollgate_rig::Site;
use tollgate_rig::fixtures::{rule, validating};

use crate::case::Case;
use crate::load::Plan;
use crate::policies::Policies;
use crate::subject::{Layout, Subject};
use crate::{Results, pods, report};

const UNMATCHED: usize = 1_000;

/// Nine more of each policy, binding and constraint.
fn copies(policies: &Policies) -> Vec<Value> {
    let is_policy = |it: &&Value| {
        let [api_version, kind] = ["apiVersion", "kind"].map(|field| it[field].as_str().unwrap_or_default());
        api_version.starts_with("constraints.") || kind.trim_end_matches("Binding").ends_with("Policy")
    };
    let copy = |(number, mut document): (usize, Value)| {
        for pointer in ["/metadata/name", "/spec/policyName"] {
            if let Some(Value::String(name)) = document.pointer_mut(pointer) {
                *name += &format!("-{number}");
            }
        }
        document
    };
    let originals = policies.documents.iter().filter(is_policy);
    originals.flat_map(|document| (1..10).map(|number| copy((number, document.clone())))).collect()
}

fn unmatched(constraints: impl Fn(usize) -> Value) -> Vec<Value> {
    let policy = |i| validating(&format!("unmatched-{i}"), "false", json!({"matchConstraints": constraints(i)}));
    (0..UNMATCHED).map(policy).collect()
}

fn for_other_requests(i: usize) -> Value {
    let rules = [
        rule("apps", &["CREATE", "UPDATE"], &["deployments"]),
        rule("example.com", &["*"], &[&format!("widgets{i}")]),
        rule("", &["DELETE"], &["pods"]),
        rule("", &["*"], &["pods/exec"]),
    ];
    json!({"resourceRules": [rules[i % rules.len()]]})
}

fn for_other_pods(i: usize) -> Value {
    let choices = [
        ("namespaceSelector", "kubernetes.io/metadata.name"),
        ("namespaceSelector", "team"),
        ("objectSelector", "app"),
    ];
    let (selector, label) = choices[i % choices.len()];
    json!({selector: {"matchLabels": {label: format!("other-{i}")}}})
}

pub async fn measure(site: &Site, policies: &Policies, plan: Plan, results: &mut Results) {
    let variants = [
        ("As they are", Vec::new()),
        ("Ten times the size of pod", Vec::new()),
        ("Ten times the policies", copies(policies)),
        ("1,000 more, for other resources and operations", unmatched(for_other_requests)),
        ("1,000 more, for other namespaces and labels", unmatched(for_other_pods)),
    ]
    .map(|(name, more)| (name, Policies::of(&policies.name, [policies.documents.clone(), more].concat())));
    let mut subjects = Vec::new();
    for (name, policies) in &variants {
        subjects.push(Subject::tollgate(site, policies, Layout::Split).await.named(name));
    }
    subjects[1].cases = Case::reviews(policies, pods::large_pod);
    plan.find_peaks(&mut subjects).await;
    let title = format!("Scaling: {}", policies.title());
    report::head(&title, &["Variant", "Peak (/s)", "CPU (us)", "Against the first", "Peak memory (MiB)", "Wrong"]);
    for it in &subjects {
        let ([_, cpu], memory) = (report::ratios(it, &subjects[0]), report::memory(it, |(_, peak)| peak));
        println!("| {} | {:.0} | {:.0} | {cpu:.2} | {memory} | {} |", it.name, it.rate(), it.cpu(), it.wrong());
        results.wrong += it.wrong();
    }
}

//! Gatekeeper's and Kyverno's policies. Those in `policies` are our own, in their formats.

mod conversion;
mod existing;
mod gatekeeper;
mod kyverno;
mod mutators;
mod suites;

use serde_json::{Value, json};
use tollgate_rig::Site;
use tollgate_rig::fixtures::{pod, with};

use crate::site;
use crate::tools::{ROOT, check, run};

fn fixture(name: &str) -> Vec<Value> {
    let documents = tollgate_policy::files::read(&[format!("{ROOT}/tests/e2e/foreign/policies/{name}").into()]);
    documents.unwrap().into_iter().map(|document| document.json).collect()
}

fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn image(pod: Value, image: &str) -> Value {
    with(pod, json!({"spec": {"containers": [{"name": "app", "image": image}]}}))
}

/// What is said of each object, without workloads' pods. The converted policies must say the same.
#[track_caller]
fn findings(documents: &[Value], flags: &str, objects: &[Value]) -> Vec<String> {
    let said = |site: &Site| -> Vec<String> {
        let report = check(site, format!("-o json {flags}").trim_end(), objects).json();
        let rows = report["results"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|row| !row["subject"].as_str().unwrap().starts_with("the "));
        let mut rows: Vec<_> = rows.collect();
        rows.sort_by_key(|row| row["line"].as_u64());
        let finding = |it: &Value| {
            format!("{} {}", it["level"].as_str().unwrap(), it["message"].as_str().unwrap()).trim_end().to_owned()
        };
        rows.iter()
            .map(|row| row["findings"].as_array().unwrap().iter().map(finding).collect::<Vec<_>>().join("; "))
            .collect()
    };
    let site = site(documents);
    let (original, converted) = (said(&site), run(&site, "convert policies"));
    converted.gives(0, &[]);
    let is_state = |it: &&Value| {
        !["gatekeeper.sh", "kyverno.io", "admissionregistration", "tollgate.dev"]
            .iter()
            .any(|group| it["apiVersion"].as_str().unwrap().contains(group))
    };
    site.write_documents("policies.yaml", &documents.iter().filter(is_state).cloned().collect::<Vec<_>>());
    site.write("converted.yaml", converted.out);
    assert_eq!(said(&site), original, "the converted policies differ");
    original
}

/// Asserts that the documents neither load nor convert, and what is said.
#[track_caller]
fn assert_refused(documents: &[Value], parts: &[&str]) {
    let site = site(documents);
    check(&site, "", &[pod("web")]).gives(2, parts);
    assert_eq!(run(&site, "convert policies").gives(2, parts).out, "");
}

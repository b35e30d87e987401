//! The two APIs for policy reports, which differ only in their names.

use serde_json::{Value as Json, json};
use tollgate_cluster::{Api, Error, Served};

/// Each has a group, a version, and its namespaced and its cluster-scoped kind. The first is preferred.
const FORMATS: [(&str, &str, [&str; 2]); 2] = [
    ("openreports.io", "v1alpha1", ["Report", "ClusterReport"]),
    ("wgpolicyk8s.io", "v1alpha2", ["PolicyReport", "ClusterPolicyReport"]),
];

pub(super) struct Formats {
    pub chosen: Vec<Served>,
    /// The cluster serves this format too, and may have reports from when it was the only one.
    pub other: Option<Vec<Served>>,
}

pub(super) fn is_a_report(served: &Served) -> bool {
    FORMATS.iter().any(|(group, ..)| served.api_version.split('/').next() == Some(group))
}

fn kinds((group, version, kinds): (&str, &str, [&str; 2])) -> Vec<Served> {
    let served = |(kind, namespaced): (&str, bool)| Served {
        api_version: format!("{group}/{version}"),
        kind: kind.into(),
        plural: format!("{}s", kind.to_lowercase()),
        namespaced,
    };
    kinds.into_iter().zip([true, false]).map(served).collect()
}

impl Formats {
    /// A cluster that has neither format gets definitions of the first.
    pub async fn find(api: &Api) -> Result<Self, Error> {
        let (mut served, mut missing) = (Vec::new(), Vec::new());
        for wanted in FORMATS.map(kinds) {
            let stored = api.stored_resources(&wanted[0].api_version).await?;
            let lacking = Vec::from_iter(wanted.iter().filter(|kind| !stored.contains(kind)).cloned());
            served.extend(lacking.is_empty().then_some(wanted));
            missing.push(lacking);
        }
        let mut served = served.into_iter();
        if let Some(chosen) = served.next() {
            return Ok(Self { chosen, other: served.next() });
        }
        for kind in &missing[0] {
            let path = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{}", kind.resource());
            if api.get(&path).await?.is_none() {
                tracing::info!(name = kind.resource(), "making a definition");
                api.save(&path, &definition(kind)).await?;
            }
        }
        Ok(Self { chosen: kinds(FORMATS[0]), other: None })
    }
}

/// It prunes nothing, so that other programs can write such reports too.
fn definition(kind: &Served) -> Json {
    let (group, version, _) = FORMATS[0];
    let count =
        |name: &str| json!({"name": name, "type": "integer", "jsonPath": format!(".summary.{}", name.to_lowercase())});
    let age = json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"});
    let columns: Json = ["Pass", "Fail", "Warn", "Error", "Skip"].map(count).into_iter().chain([age]).collect();
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": kind.resource()},
        "spec": {
            "group": group, "scope": if kind.namespaced { "Namespaced" } else { "Cluster" }, "names": {"kind": kind.kind, "plural": kind.plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema, "additionalPrinterColumns": columns}],
        },
    })
}

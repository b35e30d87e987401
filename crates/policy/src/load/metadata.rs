//! The labels and annotations that a converted policy takes over from its source.

use serde_json::{Map, Value as Json};

use crate::Document;

/// Keys that start like this tell which tool manages an object, or how that tool last applied it. On another object they
/// would make Helm, Argo CD, Flux or kubectl claim it and then prune it.
const OF_THE_MANAGER: [&str; 18] = [
    "app.kubernetes.io/instance",
    "app.kubernetes.io/managed-by",
    "applyset.kubernetes.io/",
    "argocd.argoproj.io/instance",
    "argocd.argoproj.io/tracking-id",
    "config.k8s.io/",
    "config.kubernetes.io/",
    "configmanagement.gke.io/",
    "configsync.gke.io/",
    "helm.sh/",
    "helm.toolkit.fluxcd.io/",
    "internal.config.kubernetes.io/",
    "kapp.k14s.io/",
    "kubectl.kubernetes.io/",
    "kustomize.toolkit.fluxcd.io/",
    "meta.helm.sh/",
    "objectset.rio.cattle.io/",
    // These become fields of the spec.
    "tollgate.dev/",
];

/// Adds what `source` has in `metadata.labels` and `metadata.annotations` to the same fields of `metadata`.
pub(super) fn inherit(metadata: &mut Map<String, Json>, source: &Document) {
    for field in ["labels", "annotations"] {
        for (key, value) in source.json["metadata"][field].as_object().into_iter().flatten() {
            if OF_THE_MANAGER.iter().any(|start| key.starts_with(start)) {
                continue;
            }
            metadata.entry(field).or_insert(Json::Null)[key] = match value {
                Json::String(_) => value.clone(),
                Json::Null => "".into(),
                other => other.to_string().into(),
            };
        }
    }
}

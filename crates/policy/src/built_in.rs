//! The kinds that kube-apiserver itself serves.

/// Each API group, with its namespaced kinds and its cluster-scoped ones.
const GROUPS: &[(&str, &str, &str)] = &[
    (
        "",
        "Binding ConfigMap Endpoints Event LimitRange PersistentVolumeClaim Pod PodTemplate ReplicationController \
         ResourceQuota Secret Service ServiceAccount",
        "ComponentStatus Namespace Node PersistentVolume",
    ),
    (
        "admissionregistration.k8s.io",
        "",
        "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding MutatingWebhookConfiguration \
         ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration",
    ),
    ("apiextensions.k8s.io", "", "CustomResourceDefinition"),
    ("apiregistration.k8s.io", "", "APIService"),
    ("apps", "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet", ""),
    ("authentication.k8s.io", "", "SelfSubjectReview TokenReview"),
    (
        "authorization.k8s.io",
        "LocalSubjectAccessReview",
        "SelfSubjectAccessReview SelfSubjectRulesReview SubjectAccessReview",
    ),
    ("autoscaling", "HorizontalPodAutoscaler", ""),
    ("batch", "CronJob Job", ""),
    ("certificates.k8s.io", "PodCertificateRequest", "CertificateSigningRequest ClusterTrustBundle"),
    ("coordination.k8s.io", "Lease LeaseCandidate", ""),
    ("discovery.k8s.io", "EndpointSlice", ""),
    ("events.k8s.io", "Event", ""),
    ("flowcontrol.apiserver.k8s.io", "", "FlowSchema PriorityLevelConfiguration"),
    ("networking.k8s.io", "Ingress NetworkPolicy", "IPAddress IngressClass ServiceCIDR"),
    ("node.k8s.io", "", "RuntimeClass"),
    ("policy", "PodDisruptionBudget", ""),
    ("rbac.authorization.k8s.io", "Role RoleBinding", "ClusterRole ClusterRoleBinding"),
    ("resource.k8s.io", "ResourceClaim ResourceClaimTemplate", "DeviceClass DeviceTaintRule ResourceSlice"),
    ("scheduling.k8s.io", "", "PriorityClass"),
    ("storage.k8s.io", "CSIStorageCapacity", "CSIDriver CSINode StorageClass VolumeAttachment VolumeAttributesClass"),
];

/// The subresources of the built-in kinds, and the wildcard for them.
pub const SUBRESOURCES: [&str; 16] = [
    "approval",
    "attach",
    "binding",
    "ephemeralcontainers",
    "eviction",
    "exec",
    "finalize",
    "log",
    "portforward",
    "proxy",
    "resize",
    "scale",
    "status",
    "token",
    "rollback",
    "*",
];

/// Whether the group is kube-apiserver's own. A custom resource's group must have a dot.
pub fn has_group(group: &str) -> bool {
    !group.contains('.') || GROUPS.iter().any(|(name, ..)| *name == group)
}

/// `None` if the kind is not built in.
pub fn is_namespaced(group: &str, kind: &str) -> Option<bool> {
    let (_, namespaced, cluster_scoped) = GROUPS.iter().find(|(name, ..)| *name == group)?;
    let has = |kinds: &str| kinds.split_whitespace().any(|listed| listed == kind);
    if has(namespaced) { Some(true) } else { has(cluster_scoped).then_some(false) }
}

/// The group and the name of every kind.
pub fn kinds() -> impl Iterator<Item = (&'static str, &'static str)> {
    GROUPS.iter().flat_map(|(group, namespaced, cluster_scoped)| {
        namespaced.split_whitespace().chain(cluster_scoped.split_whitespace()).map(|kind| (*group, kind))
    })
}

/// The resource of a built-in kind, and that which most custom kinds have.
pub fn plural(kind: &str) -> String {
    let name = kind.to_lowercase();
    match name.strip_suffix('y').filter(|stem| !stem.ends_with(['a', 'e', 'o', 'u'])) {
        Some(stem) => format!("{stem}ies"),
        None if name == "endpoints" => name,
        None if ["s", "x", "z", "ch", "sh"].iter().any(|end| name.ends_with(end)) => name + "es",
        None => name + "s",
    }
}

/// A built-in kind names the objects that a policy reads from the cluster one by one.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct BuiltInKind {
    pub api_version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
}

impl BuiltInKind {
    pub const NAMESPACE: &Self = &Self::new("v1", "Namespace", "namespaces");
    pub const POD: &Self = &Self::new("v1", "Pod", "pods");
    pub const SERVICE_ACCOUNT: &Self = &Self::new("v1", "ServiceAccount", "serviceaccounts");

    pub const fn new(api_version: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self { api_version, kind, plural }
    }
}

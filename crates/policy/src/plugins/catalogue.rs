//! Which requests each plugin wants, and what it reads.

use crate::matching::{Operation, Rule, Scope};
use crate::{ParamKind, Read};

/// A built-in kind.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Stored {
    pub api_version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
}

impl Stored {
    pub const fn new(api_version: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self { api_version, kind, plural }
    }

    pub fn as_kind(&self) -> ParamKind {
        ParamKind { api_version: self.api_version.into(), kind: self.kind.into() }
    }

    pub(super) fn as_read(&self) -> Read {
        Read { name: self.plural.into(), api_version: self.api_version.into(), kind: self.kind.into() }
    }
}

pub const INGRESS_CLASSES: &Stored = &Stored::new("networking.k8s.io/v1", "IngressClass", "ingressclasses");
pub const LIMIT_RANGES: &Stored = &Stored::new("v1", "LimitRange", "limitranges");
pub const PRIORITY_CLASSES: &Stored = &Stored::new("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses");
pub const RUNTIME_CLASSES: &Stored = &Stored::new("node.k8s.io/v1", "RuntimeClass", "runtimeclasses");
pub const SERVICE_ACCOUNTS: &Stored = &Stored::new("v1", "ServiceAccount", "serviceaccounts");
pub const STORAGE_CLASSES: &Stored = &Stored::new("storage.k8s.io/v1", "StorageClass", "storageclasses");

/// Requests are written as operations, a colon, and names of the form `resource[/subresource][.group]`, with `;` between
/// two such. `namespaced` stands for everything in a namespace.
#[derive(Debug, PartialEq)]
pub struct Entry {
    pub name: &'static str,
    pub(super) mutates: &'static str,
    pub(super) validates: &'static str,
    /// Requests that it only warns of, so that they pass while tollgate is down.
    pub(super) advises: &'static str,
    pub watches: Option<&'static Stored>,
    /// It charges the ledger.
    pub counts: bool,
}

const fn entry(name: &'static str, mutates: &'static str, validates: &'static str) -> Entry {
    Entry { name, mutates, validates, advises: "", watches: None, counts: false }
}

impl Entry {
    const fn watching(self, kind: &'static Stored) -> Self {
        Self { watches: Some(kind), ..self }
    }
}

const NEW_PODS: &str = "CREATE: pods";
const PODS: &str = "CREATE UPDATE: pods";
pub const RESOURCE_QUOTA: &str = "ResourceQuota";

/// In kube-apiserver's order. Deletions are judged in the validating phase, since nothing mutates them.
pub static CATALOGUE: [Entry; 32] = [
    entry("AlwaysAdmit", "", ""),
    entry("NamespaceAutoProvision", "CREATE: namespaced", ""),
    entry("NamespaceLifecycle", "CREATE UPDATE: namespaced", "DELETE: namespaces"),
    entry("NamespaceExists", "", "CREATE UPDATE DELETE: namespaced"),
    entry("SecurityContextDeny", "", PODS),
    entry("LimitPodHardAntiAffinityTopology", "", PODS),
    entry(
        "LimitRanger",
        "CREATE: pods; UPDATE: pods/resize",
        "CREATE: pods; UPDATE: pods/resize; CREATE UPDATE: persistentvolumeclaims",
    )
    .watching(LIMIT_RANGES),
    entry("ServiceAccount", NEW_PODS, "CREATE: pods; UPDATE: pods/ephemeralcontainers").watching(SERVICE_ACCOUNTS),
    entry(
        "NodeRestriction",
        "CREATE UPDATE: pods/* nodes nodes/status persistentvolumeclaims/* leases.coordination.k8s.io csinodes.storage.k8s.io; \
         CREATE: serviceaccounts/token resourceslices.resource.k8s.io certificatesigningrequests.certificates.k8s.io \
         podcertificaterequests.certificates.k8s.io",
        "DELETE: pods nodes persistentvolumeclaims leases.coordination.k8s.io csinodes.storage.k8s.io resourceslices.resource.k8s.io",
    ),
    entry("TaintNodesByCondition", "CREATE: nodes", ""),
    entry("AlwaysPullImages", PODS, PODS),
    entry("ImagePolicyWebhook", "", "CREATE UPDATE: pods; UPDATE: pods/ephemeralcontainers"),
    Entry {
        advises: "CREATE UPDATE: podtemplates replicationcontrollers daemonsets.apps deployments.apps replicasets.apps \
                  statefulsets.apps cronjobs.batch jobs.batch",
        ..entry("PodSecurity", "", "CREATE UPDATE: pods namespaces; UPDATE: pods/ephemeralcontainers")
    },
    entry("PodNodeSelector", NEW_PODS, NEW_PODS),
    entry("Priority", PODS, "CREATE UPDATE: priorityclasses.scheduling.k8s.io").watching(PRIORITY_CLASSES),
    entry("DefaultTolerationSeconds", PODS, ""),
    entry("PodTolerationRestriction", PODS, PODS),
    Entry { counts: true, ..entry("EventRateLimit", "", "CREATE UPDATE: events events.events.k8s.io") },
    entry("ExtendedResourceToleration", PODS, ""),
    entry("DefaultStorageClass", "CREATE: persistentvolumeclaims", "").watching(STORAGE_CLASSES),
    entry(
        "StorageObjectInUseProtection",
        "CREATE: persistentvolumes persistentvolumeclaims volumeattributesclasses.storage.k8s.io",
        "",
    ),
    entry("OwnerReferencesPermissionEnforcement", "", "CREATE UPDATE: */*.*"),
    entry("PersistentVolumeClaimResize", "", "UPDATE: persistentvolumeclaims").watching(STORAGE_CLASSES),
    entry("RuntimeClass", NEW_PODS, NEW_PODS).watching(RUNTIME_CLASSES),
    entry("CertificateApproval", "", "UPDATE: certificatesigningrequests/approval.certificates.k8s.io"),
    entry("CertificateSigning", "", "UPDATE: certificatesigningrequests/status.certificates.k8s.io"),
    entry("ClusterTrustBundleAttest", "", "CREATE UPDATE: clustertrustbundles.certificates.k8s.io"),
    entry("CertificateSubjectRestriction", "", "CREATE: certificatesigningrequests.certificates.k8s.io"),
    entry("DefaultIngressClass", "CREATE: ingresses.networking.k8s.io", "").watching(INGRESS_CLASSES),
    entry("DenyServiceExternalIPs", "", "CREATE UPDATE: services"),
    // It also wants whatever the quotas that exist count.
    Entry { counts: true, ..entry(RESOURCE_QUOTA, "", NEW_PODS) },
    entry("AlwaysDeny", "CREATE UPDATE: */*.*", "*: */*.*"),
];

pub(super) fn rules(written: &str) -> Vec<Rule> {
    let clauses = written.split(';').filter_map(|clause| clause.split_once(':'));
    let rule = |operations: &str, name: &str| {
        let (name, scope) = if name == "namespaced" { ("*/*.*", Scope::Namespaced) } else { (name, Scope::All) };
        let (resource, group) = name.split_once('.').unwrap_or((name, ""));
        Rule {
            api_groups: vec![group.into()],
            api_versions: vec!["*".into()],
            operations: operations.split_whitespace().filter_map(Operation::from_name).collect(),
            resources: vec![resource.into()],
            resource_names: Vec::new(),
            scope,
        }
    };
    clauses.flat_map(|(operations, names)| names.split_whitespace().map(move |name| rule(operations, name))).collect()
}

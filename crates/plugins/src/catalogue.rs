//! Which requests each plugin wants, and what it reads.

use tollgate_policy::built_in::BuiltInKind;
use tollgate_policy::matching::{Operation, Rule, Scope};
use tollgate_value::text::truncate;

pub(crate) const INGRESS_CLASSES: &BuiltInKind =
    &BuiltInKind::new("networking.k8s.io/v1", "IngressClass", "ingressclasses");
pub(crate) const LIMIT_RANGES: &BuiltInKind = &BuiltInKind::new("v1", "LimitRange", "limitranges");
pub(crate) const PRIORITY_CLASSES: &BuiltInKind =
    &BuiltInKind::new("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses");
pub(crate) const RUNTIME_CLASSES: &BuiltInKind = &BuiltInKind::new("node.k8s.io/v1", "RuntimeClass", "runtimeclasses");
pub(crate) const STORAGE_CLASSES: &BuiltInKind =
    &BuiltInKind::new("storage.k8s.io/v1", "StorageClass", "storageclasses");

/// An entry describes one plugin.
///
/// Requests are written as operations, a colon, and names of the form `resource[/subresource][.group]`, with `;` between
/// two such. `namespaced` stands for everything in a namespace.
#[derive(Debug, PartialEq)]
pub struct Entry {
    pub name: &'static str,
    pub(crate) mutates: &'static str,
    pub(crate) validates: &'static str,
    /// Requests that it only warns of, so that they pass while tollgate is down.
    pub(crate) advises: &'static str,
    pub watches: Option<&'static BuiltInKind>,
    /// It charges the ledger.
    pub counts: bool,
}

const fn entry(name: &'static str, mutates: &'static str, validates: &'static str) -> Entry {
    Entry { name, mutates, validates, advises: "", watches: None, counts: false }
}

impl Entry {
    const fn watching(self, kind: &'static BuiltInKind) -> Self {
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
    entry("ServiceAccount", NEW_PODS, "CREATE: pods; UPDATE: pods/ephemeralcontainers")
        .watching(BuiltInKind::SERVICE_ACCOUNT),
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

pub(crate) fn rules(written: &str) -> Vec<Rule> {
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

/// Names that kube-apiserver's flags take and that need nothing here, each with why.
const IDLE: [(&str, &str); 5] = [
    ("MutatingAdmissionPolicy", "tollgate runs the policies of --policies in any case"),
    ("ValidatingAdmissionPolicy", "tollgate runs the policies of --policies in any case"),
    ("MutatingAdmissionWebhook", "kube-apiserver calls the webhooks, tollgate among them"),
    ("ValidatingAdmissionWebhook", "kube-apiserver calls the webhooks, tollgate among them"),
    ("PodTopologyLabels", "Kubernetes 1.34 has it behind a feature gate that is off, and tollgate lacks it"),
];

/// This is what a name in kube-apiserver's flags stands for.
pub(crate) enum Named {
    Plugin(&'static Entry),
    /// The name needs nothing here, for this reason.
    Idle(&'static str),
}

/// This error says why a name is not that of a plugin that tollgate has.
#[derive(Debug, thiserror::Error)]
pub(crate) enum UnknownPlugin {
    #[error("PersistentVolumeLabel needs a cloud's API, and Kubernetes has removed it")]
    Removed,
    #[error("there is no admission plugin {name:?}; did you mean {nearest}?")]
    Misspelt { name: String, nearest: &'static str },
}

pub(crate) fn find(name: &str) -> Result<Named, UnknownPlugin> {
    if let Some(entry) = CATALOGUE.iter().find(|entry| entry.name == name) {
        return Ok(Named::Plugin(entry));
    }
    if let Some((_, why)) = IDLE.iter().find(|(idle, _)| *idle == name) {
        return Ok(Named::Idle(why));
    }
    if name == "PersistentVolumeLabel" {
        return Err(UnknownPlugin::Removed);
    }
    let name = truncate(name, 100);
    let known = CATALOGUE.iter().map(|entry| entry.name).chain(IDLE.map(|(name, _)| name));
    let nearest = known.min_by_key(|known| strsim::levenshtein(&known.to_lowercase(), &name.to_lowercase()));
    Err(UnknownPlugin::Misspelt { name: name.into(), nearest: nearest.unwrap_or_default() })
}

impl Entry {
    /// Its place in kube-apiserver's order, from 1.
    pub fn order(&self) -> u32 {
        1 + CATALOGUE.iter().take_while(|entry| entry.name != self.name).count() as u32
    }

    /// Tells whether the plugin judges an object by itself, so that an audit can run it. The others are about who writes, or
    /// when.
    pub(crate) fn judges_stored_objects(&self) -> bool {
        matches!(
            self.name,
            "AlwaysPullImages"
                | "DenyServiceExternalIPs"
                | "LimitPodHardAntiAffinityTopology"
                | "LimitRanger"
                | "PodNodeSelector"
                | "PodSecurity"
                | "PodTolerationRestriction"
                | "SecurityContextDeny"
        )
    }

    /// What whoever switches it on must know.
    pub fn caution(&self) -> Option<&'static str> {
        Some(match self.name {
            "NodeRestriction" => {
                "NodeRestriction puts tollgate in the kubelets' path: while it is down, their heartbeats fail and nodes turn NotReady"
            }
            "TaintNodesByCondition" => "with TaintNodesByCondition, no node can join while tollgate is down",
            "NamespaceAutoProvision" => {
                "NamespaceAutoProvision works only if kube-apiserver's own NamespaceLifecycle is off, since that answers 404 first"
            }
            _ => return None,
        })
    }

    pub(crate) fn rules(&self) -> Vec<Rule> {
        [self.mutates, self.validates, self.advises].into_iter().flat_map(rules).collect()
    }
}

//! The plugins, one file each. A plugin is handed a [`Call`], and is reached only by the requests that its entry in the
//! catalogue names. Its messages are kube-apiserver's.

mod always_deny;
mod always_pull_images;
mod anti_affinity_topology;

mod certificate_approval;
mod certificate_signing;
mod certificate_subject_restriction;
mod cluster_trust_bundle_attest;

mod default_ingress_class;
mod default_storage_class;
mod default_toleration_seconds;
mod deny_service_external_ips;
mod event_rate_limit;
mod extended_resource_toleration;
mod image_policy_webhook;
mod limit_ranger;
mod namespace_auto_provision;
mod namespace_exists;
mod namespace_lifecycle;
mod node_restriction;
mod owner_references;
mod persistent_volume_claim_resize;
mod pod_node_selector;
mod pod_security;
mod pod_toleration_restriction;
mod priority;
mod resource_quota;

mod runtime_class;
mod security_context_deny;
mod service_account;
mod storage_object_in_use_protection;
mod taint_nodes_by_condition;

use tollgate_policy::FieldError;

use crate::call::{Admission, Call};
use crate::config::Config;

pub(crate) trait Plugin: Send + Sync {
    /// This must be idempotent, because it runs again after other mutations.
    fn mutate(&self, _: &mut Call<'_>) -> Admission {
        Ok(())
    }

    fn validate(&self, _: &mut Call<'_>) -> Admission {
        Ok(())
    }

    fn image_backend(&self) -> Option<&std::path::Path> {
        None
    }
}

/// It wants no requests.
struct AlwaysAdmit;

impl Plugin for AlwaysAdmit {}

impl Config<'_> {
    /// Gives a plugin that takes no configuration.
    fn none(&self, plugin: impl Plugin + 'static) -> Result<Box<dyn Plugin>, FieldError> {
        let is_absent = self.json.is_null() || self.json.as_object().is_some_and(|fields| fields.is_empty());
        if is_absent {
            Ok(Box::new(plugin))
        } else {
            Err(self.error("", format!("{} takes no configuration", self.name)))
        }
    }
}

pub(crate) fn build(config: &Config<'_>) -> Result<Box<dyn Plugin>, FieldError> {
    match config.name {
        "AlwaysAdmit" => config.none(AlwaysAdmit),
        "AlwaysDeny" => config.none(always_deny::AlwaysDeny),
        "AlwaysPullImages" => config.none(always_pull_images::AlwaysPullImages),
        "CertificateApproval" => config.none(certificate_approval::CertificateApproval),
        "CertificateSigning" => config.none(certificate_signing::CertificateSigning),
        "CertificateSubjectRestriction" => config.none(certificate_subject_restriction::SubjectRestriction),
        "ClusterTrustBundleAttest" => config.none(cluster_trust_bundle_attest::Attest),
        "DefaultIngressClass" => config.none(default_ingress_class::DefaultIngressClass),
        "DefaultStorageClass" => config.none(default_storage_class::DefaultStorageClass),
        "DefaultTolerationSeconds" => default_toleration_seconds::new(config),
        "DenyServiceExternalIPs" => config.none(deny_service_external_ips::DenyExternalIps),
        "EventRateLimit" => event_rate_limit::new(config),
        "ExtendedResourceToleration" => config.none(extended_resource_toleration::ExtendedResourceToleration),
        "ImagePolicyWebhook" => image_policy_webhook::new(config),
        "LimitPodHardAntiAffinityTopology" => config.none(anti_affinity_topology::AntiAffinityTopology),
        "LimitRanger" => config.none(limit_ranger::LimitRanger),
        "NamespaceAutoProvision" => config.none(namespace_auto_provision::NamespaceAutoProvision),
        "NamespaceExists" => config.none(namespace_exists::NamespaceExists),
        "NamespaceLifecycle" => config.none(namespace_lifecycle::NamespaceLifecycle),
        "NodeRestriction" => config.none(node_restriction::NodeRestriction),
        "OwnerReferencesPermissionEnforcement" => config.none(owner_references::OwnerReferences),
        "PersistentVolumeClaimResize" => config.none(persistent_volume_claim_resize::ClaimResize),
        "PodNodeSelector" => pod_node_selector::new(config),
        "PodSecurity" => pod_security::new(config),
        "PodTolerationRestriction" => pod_toleration_restriction::new(config),
        "Priority" => config.none(priority::Priority),
        "ResourceQuota" => resource_quota::new(config),
        "RuntimeClass" => config.none(runtime_class::RuntimeClass),
        "SecurityContextDeny" => config.none(security_context_deny::SecurityContextDeny),
        "ServiceAccount" => config.none(service_account::ServiceAccount),
        "StorageObjectInUseProtection" => config.none(storage_object_in_use_protection::InUseProtection),
        "TaintNodesByCondition" => config.none(taint_nodes_by_condition::TaintNodes),
        name => Err(config.error("", format!("{name} is not built in"))),
    }
}

//! The one policy model that every accepted document kind is lowered to.

mod about;
mod expansion;
mod fields;
mod shared;
mod step;
mod task;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::matching::MatchResources;
use crate::quota::devices::{self, DeviceClasses};
use crate::quota::{Quota, writes};
use crate::{Document, Origin, Stored};

pub use self::about::About;
pub use self::expansion::{ApplyTo, Expansion, GENERATED_UID, GroupVersionKind};
pub use self::fields::*;
pub use self::shared::Shared;
pub use self::step::{CustomStep, Parts, Rate, Step};
pub use self::task::{Generation, KindName, Schedule, Targets, Task, Work};

pub const DEFAULT_POOL: &str = "default";
/// The `uid` of an audit's requests. kube-apiserver gives each of its own a UUID.
pub const AUDIT_UID: &str = "audit";

/// A phase is one of kube-apiserver's two rounds of admission.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Phase {
    Mutate,
    Validate,
}

impl Phase {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Mutate => "mutate",
            Self::Validate => "validate",
        }
    }
}

/// This is the kind of document that a policy was written as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    AdmissionPolicy,
    ClusterQuota,
    MutatingAdmissionPolicy,
    NamespacePolicy,
    RateLimit,
    UniquenessPolicy,
    ValidatingAdmissionPolicy,
    /// A dialect's crate defines this kind.
    Named(&'static str),
}

impl Kind {
    pub fn counts(self) -> bool {
        self.is_tallied() || self == Self::RateLimit
    }

    /// Whether the controller counts stored objects for it, and writes its status from the count.
    pub fn is_tallied(self) -> bool {
        matches!(self, Self::ClusterQuota | Self::UniquenessPolicy)
    }

    /// Whether its bindings are objects of their own.
    pub fn is_native(self) -> bool {
        matches!(self, Self::MutatingAdmissionPolicy | Self::ValidatingAdmissionPolicy)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => f.write_str(name),
            own => fmt::Debug::fmt(own, f),
        }
    }
}

/// A policy is the one model that every kind of policy document is loaded as.
#[derive(Clone, Debug)]
pub struct Policy {
    pub kind: Kind,
    pub name: String,
    pub origin: Origin,
    pub spec: Shared<Spec>,
    /// Sorted by name. A policy without a binding does nothing.
    pub bindings: Shared<Vec<Binding>>,
    pub exceptions: Vec<Exception>,
    /// These are quotas that this policy enforces for objects in the cluster, sorted by name, or the mutations of its task.
    pub members: Vec<Policy>,
    /// A policy with parts runs each of them in turn, and has one binding that stands for each, in the same order.
    pub parts: Vec<Policy>,
    /// The `metadata.uid` and `metadata.generation` of a policy that is an object in the cluster.
    pub stored: Option<(String, i64)>,
    /// This is the object of another engine's kind that the policy was made from, if that is in the cluster.
    pub adopted: Option<Arc<Stored>>,
    /// These are the names in an object in the cluster that no request can have.
    pub doubts: Vec<Doubt>,
    /// An annotation excuses the policy from these checks of `tollgate lint`.
    pub excused: Vec<String>,
    pub about: About,
}

/// A doubt is about something in a policy that loads, and cannot be what its author meant.
#[derive(Clone, Debug, PartialEq)]
pub struct Doubt {
    pub message: String,
    /// Because of it, the policy never acts.
    pub voids_policy: bool,
}

impl Policy {
    /// Gives `Kind/name`, for logs, metrics and routing. An adopted policy has the kind that it was written as.
    pub fn key(&self) -> String {
        let Some(object) = &self.adopted else { return format!("{}/{}", self.kind, self.name) };
        let prefix = format!("{}.", object.kind.to_lowercase());
        let name = self.name.strip_prefix(&prefix).filter(|rest| *rest == object.name);
        format!("{}/{}", object.kind, name.unwrap_or(&self.name))
    }

    /// Has a quota's limits on devices count them under their other names too.
    pub fn count_devices(&mut self, classes: &DeviceClasses) {
        if !self.spec.quota().is_some_and(devices::are_limited) {
            return;
        }
        let spec = &mut *self.spec;
        if let [Step::Quota(quota)] = &mut spec.steps[..] {
            classes.extend(quota);
            spec.constraints.resource_rules = writes::rules(quota);
        }
    }

    /// Tells the policy from every other in its set. Adopted policies may share a name with any other.
    pub fn identity(&self) -> (String, Kind, String) {
        (self.name.clone(), self.kind, self.adopted.as_ref().map(|it| it.place()).unwrap_or_default())
    }
    /// Whether a request is refused when no worker can judge it. That is an evaluation error like any other, and under
    /// `Fail` those follow the binding's actions: a policy that only warns does not start to deny when tollgate is down.
    pub fn fails_closed(&self, phase: Phase, binding: &Binding) -> bool {
        self.spec.failure_policy == FailurePolicy::Fail
            && !binding.ignores_failures
            && ((phase == Phase::Mutate && binding.phase.is_none()) || binding.actions.contains(&Action::Deny))
    }

    pub fn bindings_in(&self, phase: Phase) -> impl Iterator<Item = &Binding> {
        self.bindings.iter().filter(move |binding| binding.phase.map_or(self.spec.acts_in(phase), |own| own == phase))
    }

    /// Tells whether audits of stored objects run it.
    pub fn is_audited(&self) -> bool {
        !self.counts() && !self.spec.skips_audits && self.bindings_in(Phase::Validate).next().is_some()
    }

    /// Tells whether its author is a tenant. Its code is then confined, only its rules and its namespace reach the webhooks,
    /// and it has no metrics of its own.
    pub fn is_a_tenants(&self) -> bool {
        self.kind == Kind::NamespacePolicy
    }

    /// Whether it charges the ledger.
    pub fn counts(&self) -> bool {
        self.kind.counts() || self.spec.charges_ledger
    }

    /// The name that its author gave it, which the policies made from one document share.
    pub fn family(&self) -> &str {
        self.spec.part_of.as_deref().unwrap_or(&self.name)
    }

    /// Gives the policy's parts, or the policy itself if it has none.
    pub fn units(&self) -> &[Policy] {
        if self.parts.is_empty() { std::slice::from_ref(self) } else { &self.parts }
    }

    /// Tells whether an update that only removes finalizers passes the policy. Other engines' kinds keep their behaviour.
    pub fn spares_finalizer_removal(&self) -> bool {
        let is_own = self.kind == Kind::AdmissionPolicy && self.spec.dialect == DialectName::Kubernetes;
        self.counts() || self.is_a_tenants() || (is_own && !self.spec.judges_finalizer_removal)
    }

    /// Makes the policy that `document` stands for, with the document's name and origin. A spec that names no pool
    /// gets the default one.
    pub fn new(kind: Kind, document: &Document, mut spec: Spec, bindings: Vec<Binding>) -> Self {
        if spec.pool.is_empty() {
            spec.pool = DEFAULT_POOL.into();
        }
        let (name, origin) = (document.name().to_owned(), document.origin.clone());
        Self {
            kind,
            name,
            origin,
            spec: spec.into(),
            bindings: bindings.into(),
            exceptions: Vec::new(),
            members: Vec::new(),
            parts: Vec::new(),
            stored: None,
            adopted: None,
            doubts: Vec::new(),
            about: About::of(document),
            excused: document.excused_checks().map(str::to_owned).collect(),
        }
    }
}

/// An exception selects requests that a policy passes over.
#[derive(Clone, Debug, PartialEq)]
pub struct Exception {
    pub name: String,
    pub resources: MatchResources,
    /// If either has an entry, the requester must be one of the users or in one of the groups.
    pub users: Vec<String>,
    pub groups: Vec<String>,
    pub expires_at: Option<SystemTime>,
    /// This is an exception in another engine's terms. Only the steps of that engine's dialect apply it.
    pub foreign: Option<serde_json::Value>,
}

/// A spec says which requests a policy is about, and which steps it takes for them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spec {
    pub constraints: MatchResources,
    /// This is CEL. The policy passes over a request for which it is false, unless the request comes from an audit.
    pub admission_condition: Option<String>,
    /// With these, the conditions and steps judge each object that the last one generates, in place of the request's.
    pub expansions: Vec<Expansion>,
    pub conditions: Vec<NamedExpression>,
    pub param_kind: Option<ParamKind>,
    /// These take the place of params from the cluster.
    pub parameters: Option<serde_json::Value>,
    pub reads: Vec<Read>,
    /// With this namespace, the policy reads nothing outside it and calls no service.
    pub home: Option<String>,
    /// These are the hosts of registries that policies may ask.
    pub registries: Vec<String>,
    pub providers: Vec<Provider>,
    pub variables: Vec<NamedExpression>,
    pub steps: Vec<Step>,
    pub failure_policy: FailurePolicy,
    pub reinvocation_policy: ReinvocationPolicy,
    pub pool: String,
    /// Without a timeout, the policy has until the request's deadline.
    pub timeout: Option<Duration>,
    pub dialect: DialectName,
    pub part_of: Option<String>,
    /// This is the policy's place in kube-apiserver's own chain of admission controllers, from 1. Policies in that chain
    /// run before all others, and the chain ends at its first denial.
    pub chain_position: Option<u32>,
    /// A custom step takes from a quota or a rate limit.
    pub charges_ledger: bool,
    pub judges_finalizer_removal: bool,
    /// Audits of stored objects leave the policy out.
    pub skips_audits: bool,
    pub workloads: Workloads,
    /// With this, the policy takes no part in admission.
    pub task: Option<Arc<Task>>,
}

/// Gives the key by which mutations are ordered: kube-apiserver's own chain first, and then the pools by name. The gateway
/// calls pools in this order, and the engine runs policies in it.
pub fn mutation_order(chain_position: Option<u32>, pool: &str) -> (u32, &str) {
    (chain_position.unwrap_or(u32::MAX), pool)
}

impl Spec {
    /// The kinds of the objects that its expressions are given, besides the request's.
    pub fn kinds(&self) -> impl Iterator<Item = ParamKind> {
        let of_parts =
            self.steps.iter().flat_map(|step| if let Step::Parts(parts) = step { &parts.kinds[..] } else { &[] });
        self.param_kind.iter().chain(of_parts).cloned().chain(self.reads.iter().map(Read::as_kind))
    }

    pub fn acts_in(&self, phase: Phase) -> bool {
        self.steps.iter().any(|step| step.acts_in(phase))
    }

    pub fn quota(&self) -> Option<&Quota> {
        self.steps.iter().find_map(|step| if let Step::Quota(quota) = step { Some(quota) } else { None })
    }

    pub fn rate(&self) -> Option<&Rate> {
        self.steps.iter().find_map(|step| if let Step::Rate(rate) = step { Some(rate) } else { None })
    }

    /// Gives the first custom step that is for this evaluator.
    pub fn custom(&self, evaluator: &str) -> Option<&CustomStep> {
        self.steps.iter().find_map(|step| match step {
            Step::Custom(custom) if custom.evaluator == evaluator => Some(custom),
            _ => None,
        })
    }
}

/// A binding applies a policy to some requests, and says what follows from a violation.
#[derive(Clone, Debug, PartialEq)]
pub struct Binding {
    /// `None` for the binding that tollgate's own kinds have built in.
    pub name: Option<String>,
    /// With a phase, the binding is for that phase alone, and its actions also apply to a mutation that fails.
    pub phase: Option<Phase>,
    pub resources: MatchResources,
    pub param_ref: Option<ParamRef>,
    pub actions: Vec<Action>,
    /// The binding stands for a part with `failurePolicy: Ignore`.
    pub ignores_failures: bool,
}

impl Binding {
    /// Gives a binding that denies, and narrows nothing.
    pub fn built_in() -> Self {
        Self {
            name: None,
            phase: None,
            resources: MatchResources::default(),
            param_ref: None,
            actions: vec![Action::Deny],
            ignores_failures: false,
        }
    }
}

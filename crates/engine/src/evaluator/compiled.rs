//! A policy with its compiled code.

use std::fmt;
use std::hash::Hasher;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tollgate_cel::{Environment, Program};
use tollgate_policy::selector::NAMESPACE_NAME_LABEL;
use tollgate_policy::{Binding, FieldError, Phase, Policy};
use tollgate_value::{Document, secrets};

use twox_hash::XxHash3_64;

use super::{Conventions, Evaluator, Lookup, Uses};
use crate::findings::MessageOrigin;
use crate::outside::spelt_registry;

/// A compiled policy is ready to be evaluated, or to fail if it did not compile.
#[derive(Clone)]
pub struct Compiled {
    /// Its own `members` and `parts` are empty, because they have moved to the fields beside it.
    pub policy: Policy,
    pub members: Vec<Compiled>,
    /// Each has the `key` and the `id` of the whole.
    pub parts: Vec<Compiled>,
    /// This is `Kind/name`, for logs, metrics and routing.
    pub key: String,
    /// This is a hash of `key`, which is the same on every worker.
    pub id: u64,
    pub(crate) code: Arc<Code>,
}

/// There is one evaluator for each of the spec's steps, in the same order.
pub(crate) type Steps = Vec<Box<dyn Evaluator>>;

/// The code is the part of a compiled policy that a reload keeps while the spec stays the same.
pub(crate) struct Code {
    pub conventions: &'static Conventions,
    pub environment: Environment,
    /// These are compiled apart from the steps, so that a broken policy fails only the requests that it is about.
    pub conditions: Vec<Program>,
    pub admission_condition: Option<Program>,
    pub steps: Result<Steps, FieldError>,
    pub uses: Uses,
    pub parameters: Option<Arc<Document>>,
    /// These two are empty unless the policy is a quota.
    pub definition: String,
    pub basis: String,
    /// This is a hash of the spec.
    pub fingerprint: u64,
    /// This is a hash of the parts of the spec that select requests.
    pub selection: u64,
    /// This is a hint for scheduling, which never changes a verdict that is reached.
    pub is_slow: AtomicBool,
}

/// A problem is a policy that does not compile.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    /// This is `Kind/name`.
    pub policy: String,
    /// This is `file:line`.
    pub location: String,
    pub field: String,
    pub message: String,
    /// The last version that compiled is still in force. Otherwise the policy's `failurePolicy` is.
    pub kept_previous: bool,
}

impl Problem {
    /// Words the problem for the author of an adopted policy, who has not seen the AdmissionPolicy that it became.
    pub fn in_terms_of(&self, compiled: &Compiled) -> FieldError {
        let in_part = self.field.strip_prefix("spec.parts[").and_then(|rest| rest.split_once("]."));
        let rule = in_part
            .and_then(|(i, rest)| Some((compiled.policy.bindings.get(i.parse::<usize>().ok()?)?.name.as_ref()?, rest)));
        let field = match rule.filter(|_| compiled.policy.adopted.is_some() && !self.kept_previous) {
            Some((rule, rest)) => format!("{rest} of the rule {rule:?}"),
            None => self.field.clone(),
        };
        FieldError::new(field, &self.message)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}: {}: {}", self.location, self.policy, self.field, self.message)
    }
}

/// This says whose updates pass while a policy cannot be asked, if they only remove finalizers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spared {
    Nobody,
    /// Those of Kubernetes' own controllers pass, so that Jobs finish and deleted objects go.
    Kubernetes,
    Anyone,
}

impl Compiled {
    /// Call it on a policy without parts, or on a part. One that mentions finalizers always decides for itself.
    pub fn spared_in_outages(&self) -> Spared {
        let (uses, asks_who) = (self.uses(), ["userInfo", "authorizer"].iter().any(|it| self.uses().mentions(it)));
        match self.conventions().excuses_winding_down && !self.policy.spec.judges_finalizer_removal {
            _ if self.policy.spares_finalizer_removal() => Spared::Anyone,
            _ if uses.mentions("finalizers") => Spared::Nobody,
            true if uses.object && !asks_who => Spared::Anyone,
            _ => Spared::Kubernetes,
        }
    }

    /// Tells whether writes to a `status` subresource pass while the policy cannot be asked.
    pub fn spares_status_in_outages(&self) -> bool {
        self.conventions().gets_status_unasked && !self.uses().mentions("status")
    }
    /// Gives a hash of all that decides which requests `unit` has sent to tollgate, and which of those fail closed. `unit` is
    /// this policy or one of its parts.
    pub fn selection_of(&self, unit: &Self) -> u64 {
        let of_code = [self, unit].map(|it| (it.code.selection, it.has_its_conditions()));
        let phases = [Phase::Mutate, Phase::Validate].map(|phase| unit.policy.spec.acts_in(phase));
        let in_outages = (
            unit.policy.spec.failure_policy,
            unit.spared_in_outages(),
            unit.spares_status_in_outages(),
            unit.policy.spares_finalizer_removal(),
        );
        let text = format!("{:?}", (of_code, phases, in_outages, unit.policy.spec.dialect, &unit.policy.bindings));
        XxHash3_64::oneshot(text.as_bytes())
    }

    /// Gives a hash that changes with anything in the policy, its bindings or its exceptions that could change a verdict.
    pub fn revision(&self) -> u64 {
        let mut hasher = XxHash3_64::new();
        for Self { key, policy, code, .. } in [self].into_iter().chain(&self.parts) {
            hasher.write(format!("{key}{}{:?}{:?}", code.fingerprint, policy.bindings, policy.exceptions).as_bytes());
        }
        hasher.finish()
    }

    /// Gives the value of the label `policy` in metrics. Tenants' policies share one, since tenants choose their names.
    pub fn label(&self) -> &str {
        if self.policy.is_a_tenants() { "NamespacePolicy" } else { &self.key }
    }

    pub fn conventions(&self) -> &'static Conventions {
        self.code.conventions
    }

    pub fn uses(&self) -> &Uses {
        &self.code.uses
    }

    pub fn is_broken(&self) -> bool {
        self.code.steps.is_err() || self.parts.iter().any(Self::is_broken)
    }

    /// Tells whether its match conditions and its `admissionCondition` have compiled. One that has not is never false.
    pub fn has_its_conditions(&self) -> bool {
        let (spec, code) = (&self.policy.spec, &self.code);
        spec.conditions.len() == code.conditions.len()
            && spec.admission_condition.is_some() == code.admission_condition.is_some()
    }

    /// Gives the policy's parts, or the policy itself if it has none.
    pub fn units(&self) -> &[Self] {
        if self.parts.is_empty() { std::slice::from_ref(self) } else { &self.parts }
    }

    /// Tells whether a message, or a key that a mutation adds, may be made from values that the policy reads.
    pub(crate) fn may_quote_values(&self, phase: Phase) -> bool {
        self.units().iter().flat_map(|unit| unit.evaluators(phase)).any(Evaluator::may_quote_values)
    }

    /// Gives the evaluators of the steps that act in a phase. A broken policy has none.
    pub(crate) fn evaluators(&self, phase: Phase) -> impl Iterator<Item = &dyn Evaluator> {
        let steps = self.code.steps.iter().flatten().zip(&self.policy.spec.steps);
        steps.filter(move |(_, step)| step.acts_in(phase)).map(|(evaluator, _)| &**evaluator)
    }

    /// Names the part that a violation comes from, if the policy has parts.
    pub fn rule_of(&self, violation: &crate::Violation) -> Option<&str> {
        self.policy.bindings[violation.binding.filter(|_| !self.parts.is_empty())?].name.as_deref()
    }

    /// Tells whether the policy is given Secrets other than the object under review.
    pub fn sees_secrets(&self) -> bool {
        let mut of_task = self.policy.spec.task.iter().flat_map(|task| &task.reads);
        of_task.any(|kind| kind.covers("", "Secret", "secrets"))
            || self.policy.spec.kinds().any(|kind| secrets::is_kind(&kind.kind))
            || self.units().iter().any(|it| it.uses().secrets)
    }

    /// Gives the hosts in `spec.registries`, and those with which the code's patterns for images start. A policy for one
    /// namespace may be a tenant's, and names none.
    pub(crate) fn registries(&self) -> impl Iterator<Item = &str> {
        let is_confined =
            |it: &Binding| it.resources.namespace_selector.match_labels.contains_key(NAMESPACE_NAME_LABEL);
        let units =
            self.units().iter().filter(move |it| it.reads_registries() && !it.policy.bindings.iter().all(is_confined));
        // The key of a label has a host in front too, but neither a wildcard, a tag nor a slash at its end.
        let is_of_images = |word: &&String| {
            word.split_once('/').is_some_and(|(_, rest)| word.ends_with('/') || rest.contains(['*', ':']))
        };
        let spelt = units.flat_map(|it| &it.uses().words).filter(is_of_images).filter_map(|word| spelt_registry(word));
        self.policy.spec.registries.iter().map(String::as_str).chain(spelt)
    }

    fn reads_registries(&self) -> bool {
        let is_called = |lookup: &Lookup| {
            let name = lookup.function.name();
            self.uses().words.contains(&name[name.rfind('.').unwrap_or_default()..])
        };
        self.uses().registries || self.conventions().all_lookups().any(|it| it.reads_registries && is_called(it))
    }

    /// Tells whether a violation's message could quote a Secret. With `has_secret`, the request may have one in it.
    pub fn may_quote_secret(&self, violation: &crate::Violation, has_secret: bool) -> bool {
        violation.origin == MessageOrigin::Evaluated && (has_secret || self.sees_secrets())
    }

    /// Tells whether a mutation could copy from a Secret, or from the request's `userInfo`.
    pub fn may_copy_private_text(&self) -> bool {
        self.sees_secrets() || self.may_quote_values(Phase::Mutate)
    }

    /// Names what a quota counts, apart from how much it allows.
    pub fn definition(&self) -> &str {
        &self.code.definition
    }

    /// Names how a quota chooses and partitions objects, whatever it limits.
    pub fn basis(&self) -> &str {
        &self.code.basis
    }
}

//! Objects that are older than a policy of another engine can still be scaled down, finished, fixed and deleted.
//!
//! Such a policy usually judges the whole object on every update. Once it is enforced, it would refuse the update that
//! takes a finalizer off a running Job's pod, or that scales the old ReplicaSet of a rollout down. Those updates pass if the
//! policy objects to the stored object anyway. A policy that is about the update itself still refuses it.

mod change;

use tollgate_policy::matching::Operation;
use tollgate_policy::{Dialect, Spec};
use tollgate_value::Arena;

use self::change::Change;
use crate::compile::{NAMESPACE_OBJECT, OBJECT};
use crate::evaluation::Turn;
use crate::outcome::{Finding, Report, Verdict};
use crate::validate::validate;

/// Tells whether the refusal in `report` is only about what the object already was, so that the request should pass.
pub(crate) fn is_excused(turn: &Turn<'_>, scratch: &mut Arena, report: &Report) -> bool {
    let is_refusal =
        turn.spec().dialect != Dialect::Kubernetes && !report.allows() && report.verdict != Verdict::Timeout;
    if !is_refusal || !can_judge(turn) {
        return false;
    }
    let is_excused = match turn.review.attributes.operation {
        Operation::Delete => is_blind_to_deletions(turn),
        _ => winding_down(turn).is_some_and(|change| refuses_stored_object(turn, scratch, report, &change)),
    };
    if is_excused {
        turn.note(|| "the request only winds down an object that is older than the policy".into());
    }
    is_excused
}

/// Tells whether a mutation should pass over this update. Changing a running pod's spec would make kube-apiserver refuse
/// the update, and changing an old ReplicaSet's template would confuse its rollout.
pub(crate) fn is_left_unmutated(turn: &Turn<'_>) -> bool {
    let spec = turn.spec();
    let is_left = spec.dialect != Dialect::Kubernetes
        && winding_down(turn)
            .is_some_and(|change| !is_about(spec, &change) && (change.is_by_kubernetes || !asks_who(spec)));
    if is_left {
        turn.note(|| "the update only winds the object down".into());
    }
    is_left
}

fn winding_down(turn: &Turn<'_>) -> Option<Change> {
    let is_judged = |change: &Change| turn.spec().judges_finalizer_removal && change.fields.contains(&"finalizers");
    Change::of(turn.review).filter(|change| !is_judged(change))
}

/// A policy that is broken, or that lacks what it reads, refuses everything. That says nothing about the object.
fn can_judge(turn: &Turn<'_>) -> bool {
    turn.compiled.code.body.is_ok() && turn.spec().kinds().all(|kind| turn.review.state.check(&kind, "reads").is_ok())
}

/// A deletion has no `object`. A policy that gets deletions only through `*`, and looks at nothing that would tell it of
/// one, was not written for them.
fn is_blind_to_deletions(turn: &Turn<'_>) -> bool {
    let spec = turn.spec();
    spec.dialect == Dialect::Kyverno
        && !spec.constraints.resource_rules.iter().any(|rule| rule.operations.contains(&Operation::Delete))
        && judges_the_object(turn)
        && !["oldObject", "operation", "null"].iter().any(|word| mentions(spec, word))
        && !asks_who(spec)
}

/// Asks the policy whether the stored object could be created today. Kubernetes' own controllers only carry out what was
/// admitted earlier. Anyone else must be refused for the very same reasons, by a policy that is about neither the update
/// nor who makes it.
fn refuses_stored_object(turn: &Turn<'_>, scratch: &mut Arena, report: &Report, change: &Change) -> bool {
    let spec = turn.spec();
    let may_be_excused = match change.is_by_kubernetes {
        true => !(change.adds_pods && is_about(spec, change)),
        false => !is_about(spec, change) && !asks_who(spec) && !is_freeze(turn),
    };
    if !may_be_excused || !matches_operation(spec, Operation::Create) {
        return false;
    }
    let arena = Arena::new();
    let review = turn.review.of_stored_object(&arena);
    let mut stored = Report::new(report.policy);
    validate(&Turn { review: &review, ..*turn }, scratch, &mut stored);
    let wanted = review.take_wanted();
    let is_settled = wanted.is_empty() && stored.verdict != Verdict::Timeout;
    wanted.into_iter().for_each(|(want, patience)| turn.review.want(want, Some(patience)));
    let mut denials = report.findings.iter().filter(|finding| matches!(finding, Finding::Denial { .. }));
    is_settled && !stored.allows() && (change.is_by_kubernetes || denials.all(|it| stored.findings.contains(it)))
}

fn matches_operation(spec: &Spec, wanted: Operation) -> bool {
    let mut operations = spec.constraints.resource_rules.iter().flat_map(|rule| &rule.operations);
    operations.any(|operation| *operation == wanted || *operation == Operation::All)
}

/// Equal messages do not show that the update breaks no further rule: one message may stand for a minimum and a maximum,
/// and Kyverno gives only the first. So a policy that looks at the changed field always decides for itself.
fn is_about(spec: &Spec, change: &Change) -> bool {
    change.fields.iter().any(|field| mentions(spec, field))
}

/// A freeze refuses whatever the object holds. A policy that bans some objects by a match condition or by their namespace
/// is not one, as long as it lets them be deleted.
fn is_freeze(turn: &Turn<'_>) -> bool {
    let code = &turn.compiled.code;
    let bans = code.conditions.iter().any(|condition| condition.reads(OBJECT))
        || code.body.iter().flat_map(|body| &body.validations).any(|(test, _)| test.reads(NAMESPACE_OBJECT))
        || mentions(turn.spec(), ".namespace");
    !judges_the_object(turn) && (!bans || matches_operation(turn.spec(), Operation::Delete))
}

fn judges_the_object(turn: &Turn<'_>) -> bool {
    let mut validations = turn.compiled.code.body.iter().flat_map(|body| &body.validations);
    validations.any(|(test, _)| test.reads(OBJECT)) || (turn.spec().rego.is_some() && mentions(turn.spec(), "object"))
}

fn asks_who(spec: &Spec) -> bool {
    mentions(spec, "userInfo") || mentions(spec, "authorizer")
}

/// Tells whether a word occurs anywhere in the policy's code, other than on a line that is a comment. A word that occurs
/// only by chance leaves a request to the policy, which is what the other engine does.
fn mentions(spec: &Spec, word: &str) -> bool {
    let named = spec.conditions.iter().chain(&spec.variables).map(|it| it.expression.as_str());
    let validations = spec.validations.iter().map(|it| it.expression.as_str());
    let mutations = spec.mutations.iter().map(|it| it.assign.as_ref().map_or(it.expression(), |it| &it.location));
    let rego = spec.rego.iter().flat_map(|rego| rego.libs.iter().chain([&rego.source])).map(String::as_str);
    let mut lines = named.chain(validations).chain(mutations).chain(rego).flat_map(str::lines).map(str::trim_start);
    lines.any(|line| line.contains(word) && !line.starts_with('#') && !line.starts_with("//"))
}

//! Objects that are older than a policy of another engine can still be scaled down, finished, fixed and deleted.
//!
//! Such a policy usually judges the whole object on every update. Once it is enforced, it would refuse the update that
//! takes a finalizer off a running Job's pod, or that scales the old ReplicaSet of a rollout down. Those updates pass if the
//! policy objects to the stored object anyway. A policy that is about the update itself still refuses it.

mod change;

use tollgate_engine::{Report, Turn, Verdict};
use tollgate_policy::Spec;
use tollgate_policy::matching::Operation;
use tollgate_value::Arena;

use self::change::Change;

/// Tells whether the refusal in `report` is only about what the object already was, so that the update should pass.
pub fn excuses_update(turn: &Turn<'_>, scratch: &mut Arena, report: &Report) -> bool {
    excuses(turn, report, || {
        winding_down(turn).is_some_and(|change| refuses_stored_object(turn, scratch, report, &change))
    })
}

/// Tells whether the refusal in `report` is of a deletion that the policy was not written for. A deletion has no `object`,
/// so a policy that gets deletions only through `*`, and looks at nothing that would tell it of one, fails on each.
pub fn excuses_deletion(turn: &Turn<'_>, report: &Report) -> bool {
    excuses(turn, report, || {
        let (rules, uses) = (&turn.spec().constraints.resource_rules, turn.compiled.uses());
        turn.review.attributes.operation == Operation::Delete
            && !rules.iter().any(|rule| rule.operations.contains(&Operation::Delete))
            && uses.object
            && !["oldObject", "operation", "null"].iter().any(|word| uses.mentions(word))
            && !asks_who(turn)
    })
}

fn excuses(turn: &Turn<'_>, report: &Report, is_harmless: impl FnOnce() -> bool) -> bool {
    let is_excused = !report.allows() && report.verdict != Verdict::Timeout && can_judge(turn) && is_harmless();
    if is_excused {
        turn.note(|| "the request only winds down an object that is older than the policy".into());
    }
    is_excused
}

/// Tells whether a mutation should pass over this update. Changing a running pod's spec would make kube-apiserver refuse
/// the update, and changing an old ReplicaSet's template would confuse its rollout.
pub fn skips_mutations(turn: &Turn<'_>) -> bool {
    let is_skipped = winding_down(turn)
        .is_some_and(|change| !is_about(turn, &change) && (change.is_by_kubernetes || !asks_who(turn)));
    if is_skipped {
        turn.note(|| "the update only winds the object down".into());
    }
    is_skipped
}

fn winding_down(turn: &Turn<'_>) -> Option<Change> {
    let is_judged = |change: &Change| turn.spec().judges_finalizer_removal && change.fields.contains(&"finalizers");
    Change::of(turn.review).filter(|change| !is_judged(change))
}

/// A policy that is broken, or that lacks what it reads, refuses everything. That says nothing about the object.
fn can_judge(turn: &Turn<'_>) -> bool {
    !turn.compiled.is_broken() && turn.spec().kinds().all(|kind| turn.review.state.check(&kind, "reads").is_ok())
}

/// Asks the policy whether the stored object could be created today. Kubernetes' own controllers only carry out what was
/// admitted earlier. Anyone else must be refused for the very same reasons, by a policy that is about neither the update
/// nor who makes it.
fn refuses_stored_object(turn: &Turn<'_>, scratch: &mut Arena, report: &Report, change: &Change) -> bool {
    let may_be_excused = match change.is_by_kubernetes {
        true => !(change.adds_pods && is_about(turn, change)),
        false => !is_about(turn, change) && !asks_who(turn) && !is_freeze(turn),
    };
    let has_same_reasons =
        |stored: &Report| report.denials().all(|own| stored.denials().any(|other| own.repeats(other)));
    may_be_excused
        && matches_operation(turn.spec(), Operation::Create)
        && turn
            .validate_stored_object(scratch)
            .is_some_and(|stored| !stored.allows() && (change.is_by_kubernetes || has_same_reasons(&stored)))
}

fn matches_operation(spec: &Spec, wanted: Operation) -> bool {
    let mut operations = spec.constraints.resource_rules.iter().flat_map(|rule| &rule.operations);
    operations.any(|operation| *operation == wanted || *operation == Operation::All)
}

/// Equal messages do not show that the update breaks no further rule: one message may stand for a minimum and a maximum,
/// and Kyverno gives only the first. So a policy that looks at the changed field always decides for itself. A word that
/// occurs only by chance also leaves the request to the policy, which is what the other engine does.
fn is_about(turn: &Turn<'_>, change: &Change) -> bool {
    change.fields.iter().any(|field| turn.compiled.uses().mentions(field))
}

/// A freeze refuses whatever the object holds. A policy that bans some objects by a match condition or by their namespace
/// is not one, as long as it lets them be deleted.
fn is_freeze(turn: &Turn<'_>) -> bool {
    let uses = turn.compiled.uses();
    let bans = uses.object_in_conditions || uses.namespace || uses.mentions(".namespace");
    !uses.object && (!bans || matches_operation(turn.spec(), Operation::Delete))
}

fn asks_who(turn: &Turn<'_>) -> bool {
    ["userInfo", "authorizer"].iter().any(|word| turn.compiled.uses().mentions(word))
}

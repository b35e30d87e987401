//! Mutating policies, run one after another over a working copy of the object.

mod apply;
mod assign;
mod conformity;
mod draft;
mod patch;
mod rounds;

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::Value as Json;
use tollgate_policy::matching::Match;
use tollgate_policy::{Binding, Dialect, FailurePolicy, Kind, PatchType, Phase, Reason, Spec};
use tollgate_value::{Arena, Document, Quoted};

use self::apply::Merger;
use self::draft::COPIES;
use crate::compile::{Mutator, NAMESPACE_OBJECT};
use crate::evaluation::{BUDGET, Failure, Turn, contain, recycle};
use crate::matching::{self, Applies, Params};
use crate::outcome::{Cause, Finding, Report, Verdict};
use crate::schema::{BUILT_IN, Schemas, Shape};
use crate::{plugins, weight};

pub(crate) use self::draft::{Draft, Edit, MAX_PATCH_BYTES};
pub(crate) use self::rounds::Rounds;

/// What a mutation's expression gave.
enum Change {
    Patch(Vec<patch::Operation>),
    Configuration(Json),
}

/// A binding and a param with which a policy's match conditions held.
pub(crate) type Invocation = (usize, Option<Arc<Document>>);

/// Runs a policy, and returns what it was invoked with; `None` if it did not apply to the review. With `only`, it is a
/// second run, for those invocations alone.
pub(crate) fn mutate(
    turn: &Turn<'_>,
    arena: &mut Arena,
    draft: &mut Draft<'_>,
    report: &mut Report,
    only: Option<&[Invocation]>,
) -> Option<Vec<Invocation>> {
    let policy = &turn.compiled.policy;
    recycle(arena);
    if policy.spec.plugin.is_some() {
        let edits = plugins::run(turn, Phase::Mutate, arena, draft.view(arena), report)?;
        if report.verdict == Verdict::Excepted {
            return Some(Vec::new());
        }
        match draft.edit(edits) {
            Ok(is_changed) => report.raise(if is_changed { Verdict::Mutate } else { Verdict::Allow }),
            Err(failure) => fail(turn, None, report, Reason::Invalid, failure),
        }
        return Some(vec![(0, None)]);
    }
    if turn.is_filtered_out(arena) {
        return None;
    }
    // kube-apiserver applies native policies' selectors before it runs any of them.
    let selected = if policy.kind == Kind::AdmissionPolicy || only.is_some() { draft.view(arena) } else { draft.sent };
    let found = match matching::policy_applies(turn, selected) {
        Ok(Applies::No) => return None,
        Ok(Applies::Excepted(exception)) => {
            report.except(exception);
            return Some(Vec::new());
        }
        Ok(Applies::Yes(found)) => found,
        Err(message) => {
            fail(turn, None, report, Reason::Forbidden, message.into());
            return Some(Vec::new());
        }
    };
    let bound: Vec<Result<(Match, Params), String>> =
        policy.bindings.iter().map(|binding| matching::bind(turn, binding, selected)).collect();
    let mut invocations = None;
    for (position, (binding, params)) in policy.bindings.iter().zip(bound).enumerate() {
        let (bound, params) = params.unwrap_or_else(|message| {
            fail(turn, Some(binding), report, Reason::Forbidden, message.into());
            invocations.get_or_insert_with(Vec::new);
            (Match::No, Vec::new())
        });
        let name = |param: &Option<Arc<Document>>| param.as_ref().map(Arc::as_ptr);
        for param in params {
            if only.is_some_and(|only| !only.iter().any(|(b, p)| *b == position && name(p) == name(&param))) {
                continue;
            }
            let invocations = invocations.get_or_insert_with(Vec::new);
            let named = matching::in_named_version(found.min(bound), turn.review).map_err(Failure::from);
            let checkpoint =
                (is_dropped_on_failure(&policy.spec) && policy.spec.mutations.len() > 1).then(|| draft.checkpoint());
            match named.and_then(|()| contain(|| invoke(turn, binding, &param, arena, draft, report))) {
                Ok(true) => invocations.push((position, param)),
                Ok(false) => {}
                Err(failure) => fail(turn, Some(binding), report, Reason::Invalid, failure),
            }
            if let Some(checkpoint) = checkpoint.filter(|_| report.verdict >= Verdict::Error) {
                draft.restore(checkpoint);
            }
        }
    }
    invocations
}

/// Whether a failure admits the object without any of the policy's changes, as in Kyverno. kube-apiserver keeps the
/// mutations that worked.
fn is_dropped_on_failure(spec: &Spec) -> bool {
    spec.dialect == Dialect::Kyverno && spec.failure_policy == FailurePolicy::Ignore
}

/// Returns whether the match conditions held.
fn invoke(
    turn: &Turn<'_>,
    binding: &Binding,
    param: &Option<Arc<Document>>,
    arena: &mut Arena,
    draft: &mut Draft<'_>,
    report: &mut Report,
) -> Result<bool, Failure> {
    turn.check_clock(std::time::Instant::now())?;
    recycle(arena);
    let Some(body) = turn.enter(&mut turn.frame(arena, draft.view(arena), param))? else { return Ok(false) };
    for (mutator, mutation) in body.mutations.iter().zip(&turn.spec().mutations) {
        turn.check_clock(std::time::Instant::now())?;
        let program = match mutator {
            Mutator::Expression(program) => program,
            Mutator::Assign(plan) => {
                let is_changed = mutation
                    .assign
                    .iter()
                    .try_fold(false, |_, it| assign::apply(it, plan, &turn.review.attributes, draft))?;
                report.raise(if is_changed { Verdict::Mutate } else { Verdict::Allow });
                continue;
            }
        };
        recycle(arena);
        let mut budget = draft.budget;
        let mut frame = turn.frame(arena, draft.view(arena), param);
        if program.reads(NAMESPACE_OBJECT) {
            frame.set_input(NAMESPACE_OBJECT, turn.review.namespace()?);
        }
        frame.set_budget(BUDGET);
        let result = frame.eval(program);
        if let Ok(value) = result {
            weight::reserve(arena.allocated_bytes() + weight::as_tree(value, budget).min(2 * budget))?;
        }
        let change = match (result, mutation.patch_type) {
            (Ok(value), PatchType::JsonPatch) => {
                patch::read(value, &mut budget).map(Change::Patch).map_err(|it| turn.discreet(it))
            }
            (Ok(value), _) => {
                apply::read(value, &mut budget).map(Change::Configuration).map_err(|it| turn.discreet(it))
            }
            (Err(error), _) => Err(turn.expression_error(mutation.expression(), error)?),
        };
        let is_native = turn.compiled.policy.kind.is_native();
        // Kyverno's patch fails on a missing map of labels. That is copied only where the failure refuses nothing.
        let creates_maps = !is_native && !is_dropped_on_failure(turn.spec());
        let next = change.map_err(Failure::from).and_then(|change| match change {
            Change::Patch(operations) if operations.is_empty() => Ok(None),
            Change::Patch(operations) => {
                let added = draft.budget - budget + 2 * patch::most_copied(draft.current()?, &operations, budget);
                weight::reserve(arena.allocated_bytes() + added)?;
                patch::apply(draft.current()?.clone(), operations, creates_maps, &mut budget)
                    .map_err(|problem| format!("JSON Patch: {}", turn.discreet(problem)).into())
            }
            Change::Configuration(configuration) => Ok(Some(configure(turn, draft.current()?, configuration)?)),
        });
        match next {
            Ok(None) => {}
            Ok(Some(next)) => {
                if is_native
                    && mutation.patch_type == PatchType::JsonPatch
                    && refuse_unknown_fields(turn, draft.current()?, &next, report)
                {
                    break;
                }
                weight::reserve(COPIES * (draft.budget - budget))?;
                report.raise(if draft.replace(next, budget) { Verdict::Mutate } else { Verdict::Allow });
            }
            Err(failure) if turn.spec().dialect == Dialect::Kyverno => return Err(failure),
            Err(failure) => fail(turn, Some(binding), report, Reason::Invalid, failure),
        }
    }
    Ok(true)
}

fn configure(turn: &Turn<'_>, object: &Json, configuration: Json) -> Result<Json, String> {
    let (api_version, kind) = turn.review.kind();
    // kube-apiserver tolerates duplicate keys from 1.35 on.
    let refuses_duplicates = turn.compiled.policy.kind.is_native() && turn.review.state.minor_version() < Some(35);
    let merged = turn
        .review
        .with_schema(|schemas, shape| Merger { schemas, refuses_duplicates }.apply(shape, object, configuration));
    let merged = merged.ok_or_else(|| {
        format!("the schema of {api_version} {kind} is not known; give its CustomResourceDefinition with the policies, or wait for the cluster to publish it")
    })?;
    merged.map_err(|problem| format!("error applying patch: {}", turn.discreet(problem)))
}

/// kube-apiserver refuses a native patch that adds a field which a built-in kind lacks, whatever the `failurePolicy`. From
/// a webhook it would drop the field. Returns whether this one does.
fn refuse_unknown_fields(turn: &Turn<'_>, before: &Json, after: &Json, report: &mut Report) -> bool {
    let added = |schemas: &Schemas, shape: &Shape| {
        let mut unknown = conformity::unknown_fields(schemas, shape, after);
        if !unknown.is_empty() {
            let old: HashSet<_> =
                conformity::unknown_fields(schemas, shape, before).into_iter().map(|(path, _)| path).collect();
            unknown.retain(|(path, _)| !old.contains(path));
        }
        Some(unknown).filter(|unknown| !unknown.is_empty())
    };
    // The cluster may know more fields than the table, but is asked only if that matters.
    let (api_version, kind) = turn.review.kind();
    let suspects = BUILT_IN.of_kind(&api_version, kind).and_then(|shape| added(&BUILT_IN, shape));
    let Some(unknown) = suspects.and_then(|_| turn.review.with_schema(added).flatten()) else { return false };
    let fields: Vec<_> =
        unknown.iter().take(10).map(|(_, path)| format!("unknown field {}", Quoted(&path[1..]))).collect();
    let message = format!(
        "policy '{}': Internal error occurred: strict decoding error: {}",
        turn.compiled.policy.name,
        turn.discreet(fields.join(", "))
    );
    report.raise(Verdict::Error);
    report.add(Finding::denial(message, Reason::InternalError, 500));
    true
}

pub(crate) fn fail(turn: &Turn<'_>, binding: Option<&Binding>, report: &mut Report, reason: Reason, failure: Failure) {
    if !turn.fails_closed(report, &failure) {
        return;
    }
    let (reason, code) =
        if failure.cause == Cause::Overloaded { (Reason::ServiceUnavailable, 503) } else { (reason, 403) };
    let policy = &turn.compiled.policy;
    let subject = match (policy.kind, binding.and_then(|binding| binding.name.as_ref())) {
        (Kind::AdmissionPolicy | Kind::Plugin, _) => format!("{} '{}'", policy.kind, policy.name),
        (_, Some(binding)) => format!("policy '{}' with binding '{binding}'", policy.name),
        (_, None) => format!("policy {:?}", policy.name),
    };
    report.add(Finding::denial(format!("{subject} denied request: {}", failure.message), reason, code));
}

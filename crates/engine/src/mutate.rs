//! Mutating policies, run one after another over a working copy of the object.

use std::sync::Arc;

use serde_json::Value as Json;
use tollgate_cel::{Arena, Document, Value, json};
use tollgate_policy::matching::Match;
use tollgate_policy::{Binding, Kind, Reason};

use crate::compile::NAMESPACE_OBJECT;
use crate::evaluation::{BUDGET, Failure, Turn, contain, recycle};
use crate::matching::{self, Params};
use crate::outcome::{Cause, Finding, Report, Verdict};
use crate::patch::{self, Operation};

/// Up to three trees exist at once, and one of many small maps takes a hundred times the bytes of its JSON.
const MAX_TREE_BYTES: usize = 48 << 20;

/// The object as the policies so far have left it.
pub(crate) struct Draft<'a> {
    sent: Value<'a>,
    /// The object as it was sent and as it is now. Neither is built until a policy gives a patch.
    trees: Option<(Json, Json)>,
    /// Bytes that patches may still add.
    budget: usize,
}

impl<'a> Draft<'a> {
    pub fn new(sent: Value<'a>) -> Self {
        Self { sent, trees: None, budget: 32 << 20 }
    }

    fn view<'v>(&'v self, arena: &'v Arena) -> Value<'v> {
        self.trees.as_ref().map_or(self.sent, |(_, current)| json::borrow(arena, current))
    }

    /// Returns whether the object changed. A patch that fails changes nothing, and leaves the budget to the others.
    fn apply(&mut self, operations: Vec<Operation>, lenient: bool, mut budget: usize) -> Result<bool, String> {
        if operations.is_empty() {
            return Ok(false);
        }
        let (_, current) = match &mut self.trees {
            Some(trees) => trees,
            None => {
                let sent = json::write(self.sent, &mut { MAX_TREE_BYTES })
                    .or(Err("the object has too many parts to be patched"))?;
                self.trees.insert((sent.clone(), sent))
            }
        };
        let patched = patch::apply(current.clone(), operations, lenient, &mut budget)?;
        let Some(patched) = patched.filter(|patched| patched != current) else { return Ok(false) };
        (*current, self.budget) = (patched, budget);
        Ok(true)
    }

    pub fn is_changed(&self) -> bool {
        self.trees.as_ref().is_some_and(|(sent, current)| sent != current)
    }

    pub fn into_patch(self) -> Option<Vec<u8>> {
        let (sent, current) = self.trees?;
        Some(json_patch::diff(&sent, &current))
            .filter(|patch| !patch.is_empty())
            .map(|patch| patch.to_string().into_bytes())
    }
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
    // kube-apiserver applies native policies' selectors before it runs any of them.
    let selected = if policy.kind == Kind::AdmissionPolicy || only.is_some() { draft.view(arena) } else { draft.sent };
    let found = match matching::policy_applies(policy, turn.review, selected) {
        Ok(Match::No) => return None,
        Ok(found) => found,
        Err(message) => {
            fail(turn, None, report, Reason::Forbidden, message.into());
            return Some(Vec::new());
        }
    };
    let bound: Vec<Result<Params, String>> =
        policy.bindings.iter().map(|binding| matching::bind(&policy.spec, binding, turn.review, selected)).collect();
    let mut invocations = None;
    for (position, (binding, params)) in policy.bindings.iter().zip(bound).enumerate() {
        let params = params.unwrap_or_else(|message| {
            fail(turn, Some(binding), report, Reason::Forbidden, message.into());
            invocations.get_or_insert_with(Vec::new);
            Vec::new()
        });
        let name = |param: &Option<Arc<Document>>| param.as_ref().map(Arc::as_ptr);
        for param in params {
            if only.is_some_and(|only| !only.iter().any(|(b, p)| *b == position && name(p) == name(&param))) {
                continue;
            }
            let invocations = invocations.get_or_insert_with(Vec::new);
            let named = matching::in_named_version(found, turn.review).map_err(Failure::from);
            match named.and_then(|()| contain(|| invoke(turn, binding, &param, arena, draft, report))) {
                Ok(true) => invocations.push((position, param)),
                Ok(false) => {}
                Err(failure) => fail(turn, Some(binding), report, Reason::Invalid, failure),
            }
        }
    }
    invocations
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
    for (program, mutation) in body.mutations.iter().zip(&turn.spec().mutations) {
        turn.check_clock(std::time::Instant::now())?;
        recycle(arena);
        let mut budget = draft.budget;
        let mut frame = turn.frame(arena, draft.view(arena), param);
        if program.reads(NAMESPACE_OBJECT) {
            frame.set_input(NAMESPACE_OBJECT, turn.review.namespace()?);
        }
        frame.set_budget(BUDGET);
        let source = mutation.json_patch.as_ref().map_or("", |patch| &patch.expression);
        let operations = match frame.eval(program) {
            Ok(value) => patch::read(value, &mut budget).map_err(|problem| turn.discreet(problem)),
            Err(error) => Err(turn.expression_error(source, error)?),
        };
        let lenient = turn.compiled.policy.kind == Kind::AdmissionPolicy;
        let applied = operations.and_then(|operations| {
            draft
                .apply(operations, lenient, budget)
                .map_err(|problem| format!("JSON Patch: {}", turn.discreet(problem)))
        });
        match applied {
            Ok(true) => report.raise(Verdict::Mutate),
            Ok(false) => {}
            Err(message) => fail(turn, Some(binding), report, Reason::Invalid, message.into()),
        }
    }
    Ok(true)
}

fn fail(turn: &Turn<'_>, binding: Option<&Binding>, report: &mut Report, reason: Reason, failure: Failure) {
    if !turn.fails_closed(report, &failure) {
        return;
    }
    let (reason, code) =
        if failure.cause == Cause::Overloaded { (Reason::ServiceUnavailable, 503) } else { (reason, 403) };
    let policy = &turn.compiled.policy;
    let subject = match (policy.kind, binding.and_then(|binding| binding.name.as_ref())) {
        (Kind::AdmissionPolicy, _) => format!("{} '{}'", policy.kind, policy.name),
        (_, Some(binding)) => format!("policy '{}' with binding '{binding}'", policy.name),
        (_, None) => format!("policy {:?}", policy.name),
    };
    report.add(Finding::Denial { message: format!("{subject} denied request: {}", failure.message), reason, code });
}

//! Generating the objects that a policy with `expansions` judges in place of the request's object.

use tollgate_policy::{Expansion, GENERATED_UID};
use tollgate_value::{Arena, Value, memory};

use super::{Turn, mutate};
use crate::draft::Draft;
use crate::failure::Failure;
use crate::findings::{Report, Verdict};
use crate::review::Review;
use crate::rounds::Rounds;

/// One policy generates at most this many objects from a request, which also ends a cycle.
const MAX_GENERATED: usize = 64;

/// Gives `judge` a turn at each object that the last of the policy's expansions generates.
pub(super) fn for_each_generated(
    turn: &Turn<'_>,
    scratch: &mut Arena,
    mut judge: impl FnMut(&Turn<'_>, &mut Arena) -> Result<(), Failure>,
) -> Result<(), Failure> {
    memory::kept_during(|| {
        let (arena, review, expansions) = (&Arena::new(), turn.review, &turn.spec().expansions);
        let text = |value: Value<'_>| &*arena.alloc_str(value.as_str().unwrap_or_default());
        let kind = ["group", "version", "kind"].map(|part| text(review.request.get("kind").get(part)));
        let (mut parents, mut count) = (vec![(review.object, kind)], 0);
        parents.retain(|(object, _)| !object.is_null());
        while let Some((parent, kind)) = parents.pop() {
            for (position, expansion) in expansions.iter().enumerate().filter(|(_, it)| it.applies_to(kind)) {
                count += 1;
                if count > MAX_GENERATED {
                    return Err(Failure::error(format!("the expansions generate more than {MAX_GENERATED} objects")));
                }
                let object = generate(arena, expansion, parent, kind, review.attributes.namespace)?;
                let object = mutated(turn, arena, scratch, expansion, object)?;
                parents.push((object, expansion.generated.parts()));
                if position + 1 == expansions.len() {
                    let own = review.of_generated(arena, expansion, object, text(review.request.get("uid")));
                    in_review(turn, &own, |turn| judge(turn, scratch))?;
                }
            }
        }
        Ok(())
    })
}

fn in_review<T>(turn: &Turn<'_>, review: &Review<'_>, job: impl FnOnce(&Turn<'_>) -> T) -> T {
    let result = job(&Turn { review, ..*turn });
    review.take_wanted().into_iter().for_each(|(want, patience)| turn.review.want(want, Some(patience)));
    result
}

fn generate<'a>(
    arena: &'a Arena,
    expansion: &'a Expansion,
    parent: Value<'a>,
    parent_kind: [&'a str; 3],
    namespace: &'a str,
) -> Result<Value<'a>, Failure> {
    let (path, parent_name) =
        (&expansion.template_source, parent.get("metadata").get("name").as_str().unwrap_or_default());
    let source = path.split('.').fold(parent, |value, field| value.get(field));
    if !matches!(source, Value::Map(_)) {
        let problem = format!("could not find source field {path:?} in resource {parent_name}");
        return Err(Failure::error(format!("unable to expand object: {problem}")));
    }
    let type_of = |[group, version, kind]: [&'a str; 3]| {
        let api_version = if group.is_empty() { version } else { arena.alloc_str(&format!("{group}/{version}")) };
        [("apiVersion", Value::String(api_version)), ("kind", Value::String(kind))]
    };
    let changed = |object: Value<'a>, changes: &[(&'a str, Value<'a>)]| {
        let kept = object.fields().filter(|(name, _)| changes.iter().all(|(other, _)| other != name));
        Value::record(arena, kept.chain(changes.iter().copied()))
    };
    let name = arena.alloc_str(&format!("{parent_name}-{}", expansion.generated.kind).to_lowercase());
    let mut metadata = vec![("name", Value::String(name))];
    metadata.extend((!namespace.is_empty()).then_some(("namespace", Value::String(namespace))));
    let owners = source.get("metadata").get("ownerReferences").items();
    let owner = Value::record(arena, type_of(parent_kind).into_iter().chain([("name", Value::String(parent_name))]));
    let is_parent = |other: &Value<'_>| owner.fields().all(|(field, own)| other.get(field).same_json(&own));
    if !parent_name.is_empty() && !owners.iter().any(is_parent) {
        let owner = changed(owner, &[("uid", Value::String(""))]);
        metadata.push(("ownerReferences", Value::List(arena.alloc_slice_copy(&[owners, &[owner]].concat()))));
    }
    let [api_version, kind] = type_of(expansion.generated.parts());
    Ok(changed(source, &[api_version, kind, ("metadata", changed(source.get("metadata"), &metadata))]))
}

/// Runs the mutators on a generated object until they change nothing more.
fn mutated<'a>(
    turn: &'a Turn<'a>,
    arena: &'a Arena,
    scratch: &mut Arena,
    expansion: &'a Expansion,
    object: Value<'a>,
) -> Result<Value<'a>, Failure> {
    let Some(last) = turn.mutators.len().checked_sub(1) else { return Ok(object) };
    let review = turn.review.of_generated(arena, expansion, object, GENERATED_UID);
    let (mut draft, mut rounds) = (Draft::new(arena, object, review.is_tiny()), Rounds::new(vec![last]));
    let result = in_review(turn, &review, |turn| {
        loop {
            for compiled in turn.mutators {
                let mut report = Report::new(0);
                mutate(&Turn { compiled, ..*turn }, scratch, &mut draft, &mut report, None);
                if report.verdict == Verdict::Timeout {
                    return Err(turn.timeout());
                } else if let Some(denial) = report.denials().next() {
                    return Err(turn.discreet_failure(&denial.message));
                }
            }
            if !rounds.is_due(last, &draft)? {
                return Ok(draft.current());
            }
        }
    });
    result.map_err(|failure| failure.after("unable to expand object: failed to mutate resultant resource: "))
}

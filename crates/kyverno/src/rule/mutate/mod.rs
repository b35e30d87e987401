//! The `mutate` of a rule. Each patch gives a new object, which shares all that stays the same with the old one.

pub(super) mod json_patch;
mod merge;
mod overlay;

use tollgate_jmespath::Heap;
use tollgate_value::edit::{Fields, Node};
use tollgate_value::{Arena, Limits, MAX_DEPTH, Value, json};

use super::each::{Head, Reader};
use super::read::{Field, Read};
use super::scope::Scope;
use super::template::{Template, query_failure};
use super::{Outcome, Stop};

const PATCHES: [&str; 3] = ["patchStrategicMerge", "patchesJson6902", "foreach"];

/// A mutation is one patch, or loops of them.
#[derive(Clone, Copy)]
pub(super) enum Mutation<'a> {
    Merge(Template<'a>),
    /// This is a JSON Patch as a list.
    Operations(Value<'a>),
    /// This is the text of a JSON Patch, which is read once its variables are filled in.
    Text(Template<'a>),
    Each(&'a [Loop<'a>]),
}

#[derive(Clone, Copy)]
pub(super) struct Loop<'a> {
    head: Head<'a>,
    is_descending: bool,
    mutation: Mutation<'a>,
}

impl<'a> Mutation<'a> {
    pub fn new(reader: Reader<'a>, field: &Field<'_>) -> Read<Self> {
        if field.json["targets"].as_array().is_some_and(|all| !all.is_empty()) {
            return field.get("targets").invalid("cannot be used in an AdmissionPolicy");
        }
        // Without `targets`, Kyverno does not read `mutateExistingOnPolicyUpdate` either.
        field.allow(&[&PATCHES[..], &["targets", "mutateExistingOnPolicyUpdate"]].concat())?;
        Self::patch(reader, field)
    }

    fn patch(reader: Reader<'a>, field: &Field<'_>) -> Read<Self> {
        let (arena, (kind, field)) = (reader.arena, field.one_of(&PATCHES)?);
        let path = &["mutate", kind][usize::from(reader.loops > 0)..];
        Ok(match kind {
            "patchStrategicMerge" => Self::Merge(Template::at(arena, &field, path)?),
            "patchesJson6902" if field.json.is_array() => {
                return field.invalid("must be a string that holds the list; write `|-` after the colon");
            }
            "patchesJson6902" => match field.text().and_then(|_| Template::at(arena, &field, path))? {
                Template::Constant(Value::String(text)) => {
                    let operations = Heap::new(arena, Limits::default()).parse_yaml(text);
                    Self::Operations(operations.or_else(|error| field.invalid(error))?)
                }
                template => Self::Text(template),
            },
            _ => Self::Each(reader.loops(&field, &[&PATCHES[..], &["order"]].concat(), |reader, head, entry| {
                let mutation = Self::patch(reader, entry)?;
                let is_descending = match entry.get("order").text()? {
                    // A merge moves its item to the front of a list, so going backwards keeps the order.
                    "" => matches!(mutation, Self::Merge(_)),
                    "Ascending" => false,
                    "Descending" => true,
                    _ => return entry.get("order").invalid("must be Ascending or Descending"),
                };
                Ok(Loop { head, is_descending, mutation })
            })?),
        })
    }

    pub fn apply(&self, object: Value<'a>, scope: &mut Scope<'a>) -> Outcome<Value<'a>> {
        let mut filled = |template: &Template<'a>| {
            let value = template.value(scope).map_err(|stop| stop.after("variable substitution failed"))?;
            if matches!(template, Template::Constant(_)) { Ok(value) } else { plain(value, &mut scope.heap) }
        };
        let patched = match self {
            Self::Each(loops) => return loops.iter().try_fold(object, |object, it| it.apply(object, scope)),
            Self::Merge(template) => match overlay::resolve(filled(template)?, object, &mut scope.heap) {
                Ok(Some(patch)) => merge::object(object, patch, &mut scope.heap),
                unmet => unmet.map(|_| object),
            },
            Self::Operations(operations) => json_patch::apply(object, *operations, &mut scope.heap),
            Self::Text(template) => {
                let text = filled(template)?.as_str().unwrap_or("{}");
                let operations = scope.heap.parse_yaml(text).map_err(Stop::from);
                operations.and_then(|operations| json_patch::apply(object, operations, &mut scope.heap))
            }
        };
        patched.map_err(|stop| stop.after("failed to patch resource"))
    }
}

impl<'a> Loop<'a> {
    /// `request.object` stays the same during a loop, and has its changes afterwards.
    fn apply(&self, mut object: Value<'a>, scope: &mut Scope<'a>) -> Outcome<Value<'a>> {
        let (before, Head { list, context, preconditions }) = (object, self.head);
        let found = scope.search(list).and_then(|found| found.map_err(query_failure));
        let found = found.map_err(|stop| stop.after(format_args!("failed to evaluate list {}", list.text)))?;
        let mut elements = scope.elements(found);
        while let Some(element) = if self.is_descending { elements.next_back() } else { elements.next() } {
            let request = scope.request();
            let patched = scope.with_element(element, context, |scope| {
                match preconditions
                    .hold(scope)
                    .map_err(|stop| stop.after("failed to evaluate mutate.foreach.preconditions"))?
                {
                    true => self.mutation.apply(object, scope),
                    false => Ok(object),
                }
            });
            object = patched.map_err(|stop| stop.after("failed to mutate elements"))?;
            scope.set_request(request);
        }
        if !object.shares_memory(&before) {
            scope.set_in_request("object", object);
        }
        Ok(object)
    }
}

/// Gives a computed value with JSON's own types, once it is known to be of a size and depth that can be walked.
fn plain<'a>(value: Value<'a>, heap: &mut Heap<'a>) -> Outcome<Value<'a>> {
    let mut left = tollgate_value::patch::MAX_PATCH_BYTES;
    let value = json::normalize(heap.arena, value, &mut left).map_err(Stop::error)?;
    heap.work((tollgate_value::patch::MAX_PATCH_BYTES - left) / 16)?;
    Ok(value)
}

/// Gives the edit that makes `new` of `old`, which stands `depth` levels deep. What it adds is taken out of `budget`.
pub(super) fn edit<'k: 'n, 'n>(
    old: Value<'k>,
    new: Value<'n>,
    depth: usize,
    arena: &'n Arena,
    budget: &mut usize,
) -> Outcome<Node<'k, 'n>> {
    if old.shares_memory(&new) {
        return Ok(Node::Kept(old));
    }
    Ok(match (old, new) {
        (Value::Map(kept), Value::Map(map)) => {
            let mut fields = Fields::of(kept);
            kept.fields().filter(|(name, _)| map.field(name).is_none()).for_each(|(name, _)| drop(fields.remove(name)));
            for (name, value) in map.fields() {
                match kept.field(name) {
                    Some(old) if !matches!(old, Value::Map(_) | Value::List(_)) && old.same_json(&value) => {}
                    old => {
                        fields.insert(name, edit(old.copied().unwrap_or(Value::Null), value, depth + 1, arena, budget)?)
                    }
                }
            }
            Node::Map(fields)
        }
        (Value::List(kept), Value::List(items)) => {
            // An item is the old one at its place, or at the same distance from the end.
            let item = |(at, item): (usize, &Value<'n>)| {
                let shifted =
                    (at + kept.len()).checked_sub(items.len()).map(|at| kept[at]).filter(|it| it.shares_memory(item));
                edit(shifted.or(kept.get(at).copied()).unwrap_or(Value::Null), *item, depth + 1, arena, budget)
            };
            Node::List(items.iter().enumerate().map(item).collect::<Outcome<_>>()?)
        }
        _ => match Node::New(json::normalize(arena, new, budget).map_err(Stop::error)?) {
            node if depth + node.size().depth + 2 > MAX_DEPTH => {
                return Err(Stop::error("the result is nested too deep"));
            }
            node => node,
        },
    })
}

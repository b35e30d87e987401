//! The functions with which a task says what it wants: `generator.Apply`, and one for the targets of a mutation.

use tollgate_cel::{Eval, Frame};
use tollgate_engine::{Effect, Failure, Lookup, TargetQuery, Turn};
use tollgate_policy::KindName;
use tollgate_value::Value;

const APPLY: &str = "string, list -> bool; list -> bool";

pub(crate) const FUNCTIONS: &[Lookup] = &[
    Lookup::new("generator.Apply", APPLY, apply),
    Lookup::new("generator.apply", APPLY, apply),
    // The second operand is the subresource through which the targets are written.
    Lookup::new("tollgate.targets", "dyn, string -> bool", targets),
];

fn text<'a>(object: Value<'a>, field: &str) -> &'a str {
    object.get("metadata").get(field).as_str().unwrap_or_default()
}

/// Adds an effect for each object. A list object stands for its items.
fn for_each<'a>(
    turn: &Turn<'a>,
    frame: &mut Frame<'a>,
    objects: &[Value<'a>],
    effect: impl Fn(Value<'a>) -> Result<Effect, Failure>,
) -> Eval<'a> {
    for given in objects {
        let items = if let Value::List(items) = given.get("items") { items } else { std::slice::from_ref(given) };
        for object in items {
            frame.charge(10, usize::MAX)?;
            let added = match object {
                Value::Map(_) => effect(*object).and_then(|effect| turn.review.add_effect(effect)),
                other => Err(Failure::error(format!("expected an object, and found {}", other.type_name()))),
            };
            frame.or_error(added)?;
        }
    }
    Ok(Value::Bool(true))
}

fn apply<'a>(turn: &'a Turn<'a>, frame: &mut Frame<'a>, operands: &[Value<'a>]) -> Eval<'a> {
    let (namespace, objects) = match *operands {
        [Value::String(namespace), Value::List(objects)] => (Some(namespace), objects),
        [Value::List(objects)] => (turn.spec().home.as_deref(), objects),
        _ => return Err(tollgate_cel::Error::NO_OVERLOAD),
    };
    for_each(turn, frame, objects, |object| {
        Ok(Effect::Object {
            object: turn.review.copy_out(object)?,
            namespace: namespace.unwrap_or(text(object, "namespace")).into(),
            name: text(object, "name").into(),
            is_copy: !text(object, "resourceVersion").is_empty(),
        })
    })
}

fn targets<'a>(turn: &'a Turn<'a>, frame: &mut Frame<'a>, operands: &[Value<'a>]) -> Eval<'a> {
    for_each(turn, frame, &operands[..1], |object| {
        let [api_version, kind] = ["apiVersion", "kind"].map(|field| object.get(field).as_str().unwrap_or_default());
        let [namespace, name] = ["namespace", "name"].map(|field| text(object, field).to_owned());
        if kind.is_empty() || name.is_empty() {
            return Err(Failure::error("a target needs a kind and a name"));
        }
        let subresource = operands[1].as_str().unwrap_or_default().into();
        let kind = KindName { subresource, ..KindName::in_version(api_version, kind) };
        Ok(Effect::Targets(TargetQuery { mutation: 0, kind, namespace, name, selector: Default::default() }.into()))
    })
}

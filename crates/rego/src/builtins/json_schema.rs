//! JSON Schema, drafts 4 to 7. `boon` validates, and its findings are put into the words of OPA's validator.

use boon::{Compiler, Draft, ErrorKind, SchemaIndex, Schemas, SchemeUrlLoader, ValidationError};
use serde_json::Value as Json;
use tollgate_value::Value::{self, Bool};

use super::encodings::to_tree;
use super::{Answer, Builtin, Operands, attempt, builtin, encodings, require};
use crate::values::{Heap, Outcome, Stop, is_object};

const TYPES: [&str; 7] = ["array", "boolean", "integer", "number", "null", "object", "string"];
/// The validator cannot be interrupted, so the parts of a schema times those of a document may be this many.
const MAX_WORK: usize = 20_000_000;

pub(super) const ALL: &[Builtin] = &[
    builtin("json.match_schema", validate),
    builtin("json.verify_schema", |heap, [schema, ..]| {
        let problem = match attempt(tree(heap, schema))? {
            None if schema.as_str().is_some() => Some("invalid JSON string".to_owned()),
            None if matches!(schema, Value::List(_)) => Some("schema is invalid".to_owned()),
            None => Some("wrong type, expected string or object".to_owned()),
            Some(schema) => attempt(compile(heap, &schema)).map(|_| unknown_type(&schema))?.map(|name| {
                format!(
                    "has a primitive type that is NOT VALID -- given: /{name}/ Expected valid values are:[{}]",
                    TYPES.join(" ")
                )
            }),
        };
        let message = problem.as_ref().map(|problem| heap.string(&format!("jsonschema: {problem}"))).transpose()?;
        heap.array([Bool(problem.is_none()), message.unwrap_or(Value::Null)])
    }),
];

fn tree<'a>(heap: &mut Heap<'a>, value: &Value<'a>) -> Outcome<Json> {
    let value = match value.as_str() {
        Some(text) => encodings::from_json(heap, text)?,
        None => require(is_object(value)).map(|()| *value)?,
    };
    to_tree(heap, &value)
}

fn children(json: &Json) -> impl Iterator<Item = &Json> {
    json.as_array().into_iter().flatten().chain(json.as_object().into_iter().flat_map(|fields| fields.values()))
}

fn count(json: &Json) -> usize {
    1 + json.as_str().map_or(0, |text| text.len() / 64) + children(json).map(count).sum::<usize>()
}

/// Finds a `type` that JSON Schema does not have.
fn unknown_type(schema: &Json) -> Option<&str> {
    let own = [&schema["type"]]
        .into_iter()
        .chain(children(&schema["type"]))
        .filter_map(Json::as_str)
        .find(|it| !TYPES.contains(it));
    let lists = ["properties", "patternProperties", "definitions", "allOf", "anyOf", "oneOf"]
        .map(|name| children(&schema[name]));
    let single = ["items", "additionalProperties", "not"].into_iter().filter_map(|name| schema.get(name));
    own.or_else(|| lists.into_iter().flatten().chain(single).find_map(unknown_type))
}

/// Gives the number of parts of a schema, where a `$ref` counts for all that it refers to. One that leads back counts once.
fn expanded<'j>(heap: &mut Heap<'_>, root: &'j Json, part: &'j Json, open: &mut Vec<&'j str>) -> Outcome<usize> {
    heap.nested(4, |heap| {
        let mut total =
            children(part).try_fold(1, |total, child| expanded(heap, root, child, open).map(|size| total + size))?;
        if let Some(target) = part["$ref"].as_str().filter(|target| !open.contains(target)) {
            open.push(target);
            let found = target.strip_prefix('#').and_then(|pointer| root.pointer(pointer));
            total += found.map_or(Ok(0), |found| expanded(heap, root, found, open))?;
            open.pop();
        }
        Ok(total)
    })
}

fn compile(heap: &mut Heap<'_>, schema: &Json) -> Outcome<(Schemas, SchemaIndex)> {
    require(unknown_type(schema).is_none())?;
    heap.room(4096 * count(schema))?;
    let in_draft = |draft| {
        let (mut schemas, mut compiler) = (Schemas::new(), Compiler::new());
        // This loader knows no scheme, so a `$ref` reaches neither files nor the network.
        compiler.use_loader(Box::new(SchemeUrlLoader::new()));
        compiler.set_default_draft(draft);
        compiler.enable_format_assertions();
        compiler.add_resource("urn:schema", schema.clone()).ok()?;
        compiler.compile("urn:schema", &mut schemas).ok().map(|index| (schemas, index))
    };
    // OPA takes some schemas that no draft allows.
    in_draft(Draft::V7).or_else(|| in_draft(Draft::V4)).ok_or(Stop::Unreadable)
}

fn validate<'a>(heap: &mut Heap<'a>, [document, schema, ..]: &Operands<'a>) -> Answer<'a> {
    let document = if let Value::List(_) = document { to_tree(heap, document)? } else { tree(heap, document)? };
    let schema = tree(heap, schema)?;
    let work = expanded(heap, &schema, &schema, &mut Vec::new())?.saturating_mul(count(&document));
    heap.work(if work > MAX_WORK { return Err(Stop::Unreadable) } else { work })?;
    let ((schemas, index), mut findings) = (compile(heap, &schema)?, Vec::new());
    if let Err(error) = schemas.validate(&document, index) {
        describe(&error, &document, &mut findings);
    }
    let errors = heap.map(&findings, |heap, [kind, field, description]| {
        let texts =
            [("type", kind), ("field", field), ("desc", description), ("error", &format!("{field}: {description}"))];
        let fields = heap.map(texts, |heap, (name, text)| Ok((name, heap.string(text)?)))?;
        heap.record(fields.iter().copied())
    })?;
    heap.array([Bool(findings.is_empty()), Value::List(errors)])
}

/// Adds the type, the field and the description of each finding.
fn describe(error: &ValidationError<'_, '_>, document: &Json, findings: &mut Vec<[String; 3]>) {
    let pointer = error.instance_location.to_string();
    let steps = Vec::from_iter(pointer.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~")));
    let field = if steps.is_empty() { "(Root)".to_owned() } else { steps.join(".") };
    let mut add = |kind: &str, description: String| findings.push([kind.to_owned(), field.clone(), description]);
    match &error.kind {
        ErrorKind::Type { got, want } => {
            let wanted = Vec::from_iter(want.iter().map(|it| it.to_string()));
            let wanted = if wanted.len() == 1 { wanted.concat() } else { format!("[{}]", wanted.join(",")) };
            let is_integer = document.pointer(&pointer).and_then(Json::as_f64).is_some_and(|it| it.fract() == 0.0);
            add(
                "invalid_type",
                format!(
                    "Invalid type. Expected: {wanted}, given: {}",
                    if is_integer { "integer".into() } else { got.to_string() }
                ),
            )
        }
        ErrorKind::Required { want } => want.iter().for_each(|name| add("required", format!("{name} is required"))),
        ErrorKind::AdditionalProperties { got } => got.iter().for_each(|name| {
            add("additional_property_not_allowed", format!("Additional property {name} is not allowed"))
        }),
        ErrorKind::Enum { want } => add(
            "enum",
            format!(
                "{field} must be one of the following: {}",
                Vec::from_iter(want.iter().map(Json::to_string)).join(", ")
            ),
        ),
        ErrorKind::Const { want } => add("const", format!("{field} does not match: {want}")),
        ErrorKind::Pattern { want, .. } => add("pattern", format!("Does not match pattern '{want}'")),
        ErrorKind::Format { want, .. } => add("format", format!("Does not match format '{want}'")),
        ErrorKind::MinLength { want, .. } => {
            add("string_gte", format!("String length must be greater than or equal to {want}"))
        }
        ErrorKind::MaxLength { want, .. } => {
            add("string_lte", format!("String length must be less than or equal to {want}"))
        }
        ErrorKind::Minimum { want, .. } => add("number_gte", format!("Must be greater than or equal to {want}")),
        ErrorKind::Maximum { want, .. } => add("number_lte", format!("Must be less than or equal to {want}")),
        ErrorKind::ExclusiveMinimum { want, .. } => add("number_gt", format!("Must be greater than {want}")),
        ErrorKind::ExclusiveMaximum { want, .. } => add("number_lt", format!("Must be less than {want}")),
        ErrorKind::MultipleOf { want, .. } => add("multiple_of", format!("Must be a multiple of {want}")),
        ErrorKind::MinItems { want, .. } => add("array_min_items", format!("Array must have at least {want} items")),
        ErrorKind::MaxItems { want, .. } => add("array_max_items", format!("Array must have at most {want} items")),
        ErrorKind::UniqueItems { got: [a, b] } => add("unique", format!("array items[{a},{b}] must be unique")),
        ErrorKind::MinProperties { want, .. } => {
            add("array_min_properties", format!("Must have at least {want} properties"))
        }
        ErrorKind::MaxProperties { want, .. } => {
            add("array_max_properties", format!("Must have at most {want} properties"))
        }
        ErrorKind::Not => add("number_not", "Must not validate the schema (not)".into()),
        ErrorKind::FalseSchema => add("false", "False always fails validation".into()),
        ErrorKind::AnyOf => add("number_any_of", "Must validate at least one schema (anyOf)".into()),
        ErrorKind::OneOf(_) => add("number_one_of", "Must validate one and only one schema (oneOf)".into()),
        ErrorKind::AllOf => add("number_all_of", "Must validate all the schemas (allOf)".into()),
        _ if !error.causes.is_empty() => {}
        other => add("invalid", other.to_string()),
    }
    let is_choice = matches!(error.kind, ErrorKind::AnyOf | ErrorKind::OneOf(_));
    error
        .causes
        .iter()
        .take(if is_choice { 1 } else { usize::MAX })
        .for_each(|cause| describe(cause, document, findings));
}

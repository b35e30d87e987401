//! A mutation whose expression gives a `JSONPatch` list or an `Object` to merge.

use std::collections::HashSet;

use tollgate_cel::{Expect, Program};
use tollgate_policy::{FieldError, Mutation, PatchType, Reason};
use tollgate_value::edit::Node;
use tollgate_value::patch::{self, Operation};
use tollgate_value::{Arena, Quoted, Struct, Value, json, memory, weight};

use super::apply::{self, Merger, Unusable};
use super::{COST_BUDGET, conformity};
use crate::draft::{Draft, Edit};
use crate::evaluator::{Call, Compiler, Evaluator, REQUEST, Turn};
use crate::failure::Failure;
use crate::findings::{Source, Verdict, Violation};
use tollgate_policy::shapes::{BUILT_IN, Schemas, Shape};

/// This is one entry of `mutations` in CEL, compiled.
pub struct CelMutation {
    source: String,
    program: Program,
    is_json_patch: bool,
    /// The mutation is held to all that kube-apiserver demands of its own policies.
    is_native: bool,
    /// Adding a label or an annotation creates its map. Only native policies go without this by default.
    pub creates_maps: bool,
    /// A failure ends the policy's run. By default its later mutations still run.
    pub stops_at_failure: bool,
}

impl CelMutation {
    /// `position` is the mutation's place in `spec.mutations`.
    pub fn new(position: usize, mutation: &Mutation, compiler: &mut Compiler<'_>) -> Result<Self, FieldError> {
        let is_json_patch = mutation.patch_type == PatchType::JsonPatch;
        let (expect, form) =
            if is_json_patch { (Expect::List, "jsonPatch") } else { (Expect::Object, "applyConfiguration") };
        let (source, is_native) = (mutation.expression().to_owned(), compiler.policy.kind.is_native());
        let program = compiler.expression(&format!("spec.mutations[{position}].{form}.expression"), &source, expect)?;
        Ok(Self { source, program, is_json_patch, is_native, creates_maps: !is_native, stops_at_failure: false })
    }

    fn patch<'k: 'f, 'f>(
        &self,
        call: &mut Call<'f>,
        draft: &Draft<'k>,
        result: Value<'f>,
    ) -> Result<Option<Edit<'k, 'f>>, Failure> {
        let (turn, mut budget) = (call.turn, draft.budget());
        let operations = read_patch(call.arena, result, &mut budget).map_err(|error| turn.discreet_failure(error))?;
        if operations.is_empty() {
            return Ok(None);
        }
        let object = patch::apply(draft.edit()?.object, &operations, self.creates_maps, &mut budget).map_err(
            |error| match error {
                patch::Error::Halted(halt) => Failure::of_memory(halt),
                error => turn.discreet_failure(error).after("JSON Patch: "),
            },
        )?;
        let Some(object) = object else { return Ok(None) };
        if self.is_native
            && let Some(refusal) = unknown_fields(turn, draft.current(), object.view(call.arena))
        {
            call.raise(Verdict::Error);
            call.refuse(refusal);
            return Ok(None);
        }
        Ok(Some(Edit { object, budget }))
    }

    fn configure<'k: 'f, 'f>(
        &self,
        call: &Call<'f>,
        draft: &Draft<'k>,
        result: Value<'f>,
    ) -> Result<Edit<'k, 'f>, Failure> {
        let (turn, mut budget) = (call.turn, draft.budget());
        let configuration =
            apply::read(call.arena, result, &mut budget).map_err(|error| turn.discreet_failure(error))?;
        let mut edit = draft.edit()?;
        // kube-apiserver tolerates duplicate keys from 1.35 on.
        let refuses_duplicates = self.is_native && turn.review.state.minor_version() < Some(35);
        let merged = turn.review.with_schema(|schemas, shape| -> Result<Node<'k, 'f>, Unusable> {
            apply::check(schemas, shape, configuration)?;
            if refuses_duplicates {
                conformity::check_keys(schemas, shape, draft.current(), draft.without_duplicates.get())
                    .map_err(Unusable::Object)?;
                draft.without_duplicates.set(draft.current());
            }
            Ok(Merger { schemas }.merge(shape, draft.current(), configuration))
        });
        let merged = merged.ok_or_else(|| {
            let (api_version, kind) = turn.review.kind();
            Failure::error(format!(
                "the schema of {api_version} {kind} is not known; give its CustomResourceDefinition with the policies, or wait \
                 for the cluster to publish it"
            ))
        })?;
        edit.object = merged.map_err(|error| turn.discreet_failure(error).after("error applying patch: "))?;
        edit.budget = budget;
        Ok(edit)
    }
}

impl Evaluator for CelMutation {
    fn mutate<'k: 'f, 'f>(&'f self, call: &mut Call<'f>, draft: &Draft<'k>) -> Result<Option<Edit<'k, 'f>>, Failure> {
        call.load_namespace_for(&self.program)?;
        call.frame.set_budget(COST_BUDGET);
        let edit = match call.frame.eval(&self.program) {
            Ok(result) => {
                let copy = weight::as_tree(result, draft.budget()).min(2 * draft.budget());
                memory::reserve(call.arena.allocated_bytes() + copy).map_err(Failure::of_memory)?;
                if self.is_json_patch {
                    self.patch(call, draft, result)
                } else {
                    self.configure(call, draft, result).map(Some)
                }
            }
            Err(error) => Err(call.turn.expression_failure(&self.source, error)?),
        };
        match edit {
            Err(failure) if !self.stops_at_failure => {
                call.fail_mutation(failure);
                Ok(None)
            }
            edit => edit,
        }
    }

    fn may_quote_values(&self) -> bool {
        self.program.reads(REQUEST)
    }
}

/// Reads the list that an expression gave. The size of its values is taken out of `budget`.
fn read_patch<'f>(arena: &'f Arena, result: Value<'f>, budget: &mut usize) -> Result<Vec<Operation<'f>>, Unusable> {
    let Value::List(items) = result else { return Err(Unusable::NotAList) };
    let read_one = |item: &Value<'f>| {
        if !matches!(item, Value::Struct(patch) if patch.name == "JSONPatch") {
            return Err(Unusable::NotAPatch(item.type_name().into()));
        }
        let mut text = |field| match json::normalize(arena, item.get(field), budget)? {
            Value::Null => Ok(""),
            Value::String(text) => Ok(text),
            _ => Err(Unusable::NotAString(field)),
        };
        let (op, path, from) = (text("op")?, text("path")?, text("from")?);
        let value = json::normalize(arena, item.get("value"), budget)?;
        if let object @ Value::Struct(Struct { name, .. }) = item.get("value") {
            apply::check_type_names(object, name)?;
        }
        Ok(Operation::new(arena, op, path, from, value)?)
    };
    items.iter().map(read_one).collect()
}

/// kube-apiserver refuses a native patch that adds a field which a built-in kind lacks, whatever the `failurePolicy`. From
/// a webhook it would drop the field, so the refusal is made here.
fn unknown_fields(turn: &Turn<'_>, before: Value<'_>, after: Value<'_>) -> Option<Violation> {
    let added = |schemas: &Schemas, shape: &Shape| {
        let mut unknown = conformity::unknown_fields(schemas, shape, after, before);
        if !unknown.is_empty() {
            let old = conformity::unknown_fields(schemas, shape, before, Value::Null);
            let old: HashSet<_> = old.into_iter().map(|(path, _)| path).collect();
            unknown.retain(|(path, _)| !old.contains(path));
        }
        Some(unknown).filter(|unknown| !unknown.is_empty())
    };
    // The cluster may know more fields than the table, but is asked only if that matters.
    let (api_version, kind) = turn.review.kind();
    added(&BUILT_IN, BUILT_IN.of_kind(&api_version, kind)?)?;
    let unknown = turn.review.with_schema(added)??;
    let fields: Vec<_> =
        unknown.iter().take(10).map(|(_, path)| format!("unknown field {}", Quoted(&path[1..]))).collect();
    let failure = turn.discreet_failure(fields.join(", ")).after("Internal error occurred: strict decoding error: ");
    Some(Violation { source: Source::Decoding, ..Violation::of_failure(Reason::InternalError, failure) })
}

//! A policy's Rego, and the input that Gatekeeper would give it.

use parking_lot::Mutex;
use tollgate_policy::matching::Operation;
use tollgate_policy::{Dialect, Spec};
use tollgate_rego::{Error, Program, Value, convert, converted_size, object, with_field};
use tollgate_value::{Document, memory};

use crate::compile::Broken;
use crate::evaluation::{Failure, Turn};
use crate::review::Review;
use crate::state::Inventory;
use crate::weight;

pub(crate) struct Rego {
    program: Program,
    parameters: Value,
    inventory: Mutex<Inventory>,
}

/// `input.review`, which all policies share.
fn review(review: &Review<'_>) -> Result<Value, Failure> {
    if let Some(request) = review.for_rego.get() {
        return Ok(request.clone());
    }
    if !review.is_tiny() {
        let bytes = converted_size(review.request);
        weight::reserve(bytes)?;
        memory::keep(bytes);
    }
    let request = convert(review.request);
    let is_deletion = review.attributes.operation == Operation::Delete;
    let request = if is_deletion { with_field(&request, "object", request["oldObject"].clone()) } else { request };
    Ok(review.for_rego.get_or_init(|| request).clone())
}

impl Rego {
    pub fn new(spec: &Spec) -> Result<Option<Self>, Broken> {
        let Some(rego) = &spec.rego else { return Ok(None) };
        let sources: Vec<_> = [&rego.source].into_iter().chain(&rego.libs).map(String::as_str).collect();
        let parameters =
            spec.parameters.as_ref().map_or_else(|| object([]), |it| convert(Document::from_json(it).value()));
        let fixed = spec.param_kind.is_none().then_some(&parameters);
        let program = tollgate_value::with_parser_stack(|| Program::new(&sources, fixed)).map_err(|error| Broken {
            field: error.module.checked_sub(1).map_or("spec.rego.source".into(), |i| format!("spec.rego.libs[{i}]")),
            message: error.to_string(),
        })?;
        Ok(Some(Self {
            program,
            parameters,
            inventory: Mutex::new(Inventory::new(rego.inventory_excluded_namespaces.clone())),
        }))
    }

    pub fn reads_inventory(&self) -> bool {
        self.program.reads_inventory()
    }

    /// The messages of the violations. `param` is one of the policy's `paramKind`.
    pub fn violations(&self, turn: &Turn<'_>, param: Option<&Document>) -> Result<Vec<String>, Failure> {
        let mut request = review(turn.review)?;
        // kube-apiserver gives a Namespace's name as the request's `namespace`, and Gatekeeper removes it.
        if turn.spec().dialect == Dialect::Gatekeeper && turn.review.attributes.is_namespace() {
            request = with_field(&request, "namespace", Value::Undefined);
        }
        if self.program.reads_namespace() {
            request = with_field(&request, "namespaceObject", convert(turn.review.namespace()?));
        }
        let parameters = param.map_or_else(|| self.parameters.clone(), |param| convert(param.value()));
        let inventory = match self.program.reads_inventory() {
            true => self.inventory.lock().current(turn.review.state, &turn.spec().reads, || self.program.forget())?,
            false => Value::Undefined,
        };
        let input = object([("parameters", parameters), ("review", request)]);
        let messages = self.program.messages(input, inventory, turn.deadline);
        if !turn.review.is_tiny() {
            self.program.forget();
        }
        messages.map_err(|error| match error {
            Error::Deadline => turn.timeout(),
            Error::Memory | Error::Unreadable(_) => format!("rego resulted in error: {error}").into(),
            Error::Failed(cause) => format!("rego resulted in error: {}", turn.discreet(cause)).into(),
        })
    }
}

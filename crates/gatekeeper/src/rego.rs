//! A policy's Rego, and the input that Gatekeeper would give it.

use std::rc::Rc;

use parking_lot::Mutex;
use tollgate_engine::native::MAX_MESSAGE_BYTES;
use tollgate_engine::{Call, Compiler, Evaluator, Failure, Review, Violation};
use tollgate_policy::matching::Operation;
use tollgate_policy::{DialectName, FieldError, Reason, Step};
use tollgate_rego::{Error, Program, Value, convert, converted_size, object, syntax, with_field};
use tollgate_value::text::truncate;
use tollgate_value::{Document, memory, with_parser_stack};

use crate::inventory::Inventory;

/// This evaluator reports each member of the set `violation`.
pub(crate) struct Rego {
    program: Program,
    parameters: Value,
    inventory: Mutex<Inventory>,
    /// The audit log numbers the Rego after the policy's validations.
    rule: usize,
}

/// This is `input.review`, which all policies share.
struct Request(Value);

fn request(review: &Review<'_>) -> Result<Rc<Request>, Failure> {
    review.shared(|| {
        if !review.is_tiny() {
            let bytes = converted_size(review.request);
            memory::reserve(bytes).map_err(Failure::of_memory)?;
            memory::keep(bytes);
        }
        let request = convert(review.request);
        let is_deletion = review.attributes.operation == Operation::Delete;
        Ok(Request(if is_deletion { with_field(&request, "object", request["oldObject"].clone()) } else { request }))
    })
}

impl Rego {
    pub fn new(rego: tollgate_policy::Rego, compiler: &mut Compiler<'_>) -> Result<Self, FieldError> {
        let spec = &compiler.policy.spec;
        let sources: Vec<_> = [&rego.source].into_iter().chain(&rego.libs).map(String::as_str).collect();
        let parameters =
            spec.parameters.as_ref().map_or_else(|| object([]), |it| convert(Document::from_json(it).value()));
        let fixed = spec.param_kind.is_none().then_some(&parameters);
        let program = with_parser_stack(|| Program::new(&sources, fixed)).map_err(|error| {
            let field =
                error.module.checked_sub(1).map_or("spec.rego.source".into(), |i| format!("spec.rego.libs[{i}]"));
            FieldError::new(field, error)
        })?;
        let uses = &mut compiler.uses;
        uses.words.extend(sources.iter().flat_map(|source| syntax::words(source)).map(str::to_owned));
        uses.object |= uses.mentions("object");
        uses.all_objects |= program.reads_inventory();
        let rule = spec.steps.iter().map(|step| if let Step::Validations(all) = step { all.len() } else { 0 }).sum();
        Ok(Self {
            program,
            parameters,
            inventory: Mutex::new(Inventory::new(rego.inventory_excluded_namespaces)),
            rule,
        })
    }

    fn input(&self, call: &Call<'_>) -> Result<Value, Failure> {
        let review = call.turn.review;
        let mut request = request(review)?.0.clone();
        // kube-apiserver gives a Namespace's name as the request's `namespace`, and Gatekeeper removes it.
        if call.turn.spec().dialect == DialectName::Gatekeeper && review.attributes.is_namespace() {
            request = with_field(&request, "namespace", Value::Undefined);
        }
        if self.program.reads_namespace() {
            request = with_field(&request, "namespaceObject", convert(review.namespace()?));
        }
        let parameters = call.param.map_or_else(|| self.parameters.clone(), |param| convert(param.value()));
        Ok(object([("parameters", parameters), ("review", request)]))
    }
}

impl Evaluator for Rego {
    fn validate<'f>(&'f self, call: &mut Call<'f>) -> Result<(), Failure> {
        let (turn, input) = (call.turn, self.input(call)?);
        let inventory = match self.program.reads_inventory() {
            true => self.inventory.lock().current(turn.review.state, &turn.spec().reads, || self.program.forget())?,
            false => Value::Undefined,
        };
        let messages = self.program.messages(input, inventory, turn.deadline);
        if !turn.review.is_tiny() {
            self.program.forget();
        }
        let messages = messages.map_err(|error| match error {
            Error::Deadline => turn.timeout(),
            Error::Memory | Error::Unreadable(_) => Failure::error(format!("rego resulted in error: {error}")),
            Error::Failed(cause) => turn.discreet_failure(cause).after("rego resulted in error: "),
        })?;
        for message in messages {
            call.violate(Violation {
                rule: self.rule,
                ..Violation::new(Reason::Forbidden, truncate(&message, MAX_MESSAGE_BYTES))
            });
        }
        Ok(())
    }
}

//! What a template's code is about, read from its syntax tree, so that comments and messages change nothing.
//!
//! `rego` and `cel` reduce the code to the terms of `flow`, which finds the operations that lead to a violation.

mod cel;
mod flow;
mod rego;

use serde_json::Value as Json;
use tollgate_policy::matching::Operation;
use tollgate_value::with_parser_stack;

use self::flow::Contents;

/// This is what was learnt from a template's code. Code that does not parse tells nothing, and is refused when it is
/// compiled.
#[derive(Default)]
pub(super) struct Reading {
    /// What the request's operation is compared with, where being equal can lead to a violation.
    compared: Contents,
    /// The steps of each reference into `data.inventory`. A step that is not a constant is empty.
    pub inventory: Vec<Vec<String>>,
}

impl Reading {
    /// `code` has the fields of an AdmissionPolicy's spec that hold the code.
    pub fn of(code: &Json) -> Self {
        with_parser_stack(|| code.get("rego").map_or_else(|| cel::read(code), rego::read))
    }

    /// Whether the code singles out this operation to report a violation, by its name or through the parameters.
    pub fn is_about(&self, operation: Operation, parameters: &Json) -> bool {
        let mut compared = self.compared;
        if compared.has(Contents::PARAMETERS) {
            compared = compared.with(Contents::of_json(parameters));
        }
        compared.has(Contents::of_text(operation.as_str()))
    }
}

//! What a step is compiled with.

use std::collections::BTreeSet;
use std::path::PathBuf;

use tollgate_cel::{Environment, Expect, Program};
use tollgate_policy::{FieldError, Policy};

/// These are CEL's top-level names, in the order of their slots. Only a policy that has params declares the last.
const INPUTS: [&str; 5] = ["object", "oldObject", "request", "namespaceObject", "params"];
pub(crate) const OBJECT: usize = 0;
pub(crate) const OLD_OBJECT: usize = 1;
pub(crate) const REQUEST: usize = 2;
pub(crate) const NAMESPACE_OBJECT: usize = 3;
pub(crate) const PARAMS: usize = 4;

/// A compiler holds what the steps of one policy share while they are compiled.
pub struct Compiler<'a> {
    pub policy: &'a Policy,
    /// A step that is not in CEL adds here what it looks at.
    pub uses: Uses,
    pub(crate) environment: Environment,
}

/// The uses say what a policy's code looks at, as far as that can be told without running it.
#[derive(Default)]
pub struct Uses {
    /// These are the names and strings in the code that decides, without those that only make messages.
    pub words: BTreeSet<String>,
    /// A match condition reads the object.
    pub object_in_conditions: bool,
    /// A validation reads the object.
    pub object: bool,
    /// A validation reads the request's Namespace.
    pub namespace: bool,
    /// The policy is given every object in the files, and not only the kinds that it declares.
    pub all_objects: bool,
    /// The policy may read Secrets by asking kube-apiserver.
    pub secrets: bool,
    /// A step that is not in CEL reads from registries.
    pub registries: bool,
    /// The policy asks the service that this kubeconfig describes.
    pub backend: Option<PathBuf>,
    /// A validation, its message or an annotation reads the Namespace, which is then fetched before any of them runs.
    pub(crate) loads_namespace: bool,
}

impl Uses {
    /// Tells whether `text` occurs in any of the words.
    pub fn mentions(&self, text: &str) -> bool {
        self.words.iter().any(|word| word.contains(text))
    }
}

impl<'a> Compiler<'a> {
    pub(crate) fn new(policy: &'a Policy) -> Self {
        let has_params = policy.spec.param_kind.is_some() || policy.spec.parameters.is_some();
        let mut environment = Environment::new(&INPUTS[..if has_params { 5 } else { 4 }]);
        if policy.is_a_tenants() {
            environment.confine();
        }
        policy.spec.reads.iter().for_each(|read| environment.add_collection(&read.name));
        Self { policy, uses: Uses::default(), environment }
    }

    /// Compiles CEL that takes part in the policy's decision. `field` is where it stands in the policy.
    pub fn expression(&mut self, field: &str, source: &str, expect: Expect) -> Result<Program, FieldError> {
        let program = self.side_expression(field, source, expect)?;
        self.uses.words.extend(program.words().iter().cloned());
        Ok(program)
    }

    /// Compiles CEL whose words say nothing of what the policy is about, such as a message.
    pub fn side_expression(&mut self, field: &str, source: &str, expect: Expect) -> Result<Program, FieldError> {
        self.environment.compile(source, expect).map_err(|error| FieldError::new(field, error))
    }

    pub(crate) fn variables(&mut self) -> Result<(), FieldError> {
        for (i, variable) in self.policy.spec.variables.iter().enumerate() {
            let words = self.environment.add_variable(&variable.name, &variable.expression);
            self.uses
                .words
                .extend(words.map_err(|error| FieldError::new(format!("spec.variables[{i}].expression"), error))?);
        }
        Ok(())
    }

    pub(crate) fn conditions(&mut self) -> Result<Vec<Program>, FieldError> {
        let mut programs = Vec::new();
        for (i, condition) in self.policy.spec.conditions.iter().enumerate() {
            let field = format!("spec.matchConditions[{i}].expression");
            let program = self.expression(&field, &condition.expression, Expect::Bool)?;
            self.uses.object_in_conditions |= program.reads(OBJECT);
            programs.push(program);
        }
        Ok(programs)
    }
}

//! Compiles one policy's expressions.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tollgate_cel::{CompileError, Environment, Expect, Program};
use tollgate_policy::assign::Plan;
use tollgate_policy::{Counter, Dialect, NamedExpression, PatchType, Policy, Spec};
use tollgate_value::{Document, secrets};
use twox_hash::XxHash3_64;

use crate::plugins::{self, Plugin};
use crate::rego::Rego;

/// The top-level names, in slot order. `params` is declared only for a policy that has some.
const INPUTS: [&str; 5] = ["object", "oldObject", "request", "namespaceObject", "params"];
pub(crate) const OBJECT: usize = 0;
const OLD_OBJECT: usize = 1;
const REQUEST: usize = 2;
pub(crate) const NAMESPACE_OBJECT: usize = 3;

pub struct Compiled {
    pub policy: Policy,
    /// `Kind/name`, for logs, metrics and routing.
    pub key: String,
    /// A hash of `key`, the same on every worker.
    pub id: u64,
    pub(crate) code: Arc<Code>,
}

pub(crate) struct Code {
    pub environment: Environment,
    /// Compiled apart from the body, so that a broken policy fails only the requests that it is about.
    pub conditions: Vec<Program>,
    pub admission_condition: Option<Program>,
    pub body: Result<Body, Broken>,
    pub parameters: Option<Arc<Document>>,
    /// Empty unless the policy is a quota.
    pub definition: String,
    /// A hint for scheduling, which never changes a verdict that is reached.
    pub is_slow: AtomicBool,
}

#[derive(Default)]
pub(crate) struct Body {
    pub validations: Vec<(Program, Option<Program>)>,
    pub audit_annotations: Vec<Program>,
    pub mutations: Vec<Mutator>,
    pub rego: Option<Rego>,
    /// A quota's `partitionBy`, or a rate limit's `key`.
    pub key: Option<Program>,
    pub plugin: Option<Box<dyn Plugin>>,
    /// A validation or an annotation has `namespaceObject`.
    pub validates_namespace: bool,
}

pub(crate) enum Mutator {
    Expression(Program),
    Assign(Plan),
}

pub(crate) struct Broken {
    pub field: String,
    pub message: String,
}

/// A policy that does not compile.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    /// `Kind/name`.
    pub policy: String,
    /// `file:line`.
    pub location: String,
    pub field: String,
    pub message: String,
    /// The last version that compiled is still in force. Otherwise the policy's `failurePolicy` is.
    pub kept_previous: bool,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}: {}: {}", self.location, self.policy, self.field, self.message)
    }
}

impl Compiled {
    /// Compiles `policy`, or reuses `previous` if it is the same or if `policy` is broken.
    pub(crate) fn new(mut policy: Policy, previous: Option<&Compiled>) -> (Self, Option<Problem>) {
        let key = format!("{}/{}", policy.kind, policy.name);
        let mut code = match previous {
            Some(previous) if previous.policy.spec == policy.spec => previous.code.clone(),
            _ => Arc::new(Code::new(&policy.spec)),
        };
        let last_good = previous.filter(|previous| previous.code.body.is_ok());
        let problem = code.body.as_ref().err().map(|Broken { field, message }| Problem {
            policy: key.clone(),
            location: policy.origin.locate(field),
            field: field.clone(),
            message: message.clone(),
            kept_previous: last_good.is_some(),
        });
        if let (Some(_), Some(previous)) = (&problem, last_good) {
            (policy.spec, code) = (previous.policy.spec.clone(), previous.code.clone());
            // A native policy's bindings are objects of their own, and stay current.
            if !policy.kind.is_native() {
                policy.bindings = previous.policy.bindings.clone();
            }
        }
        (Self { id: XxHash3_64::oneshot(key.as_bytes()), key, policy, code }, problem)
    }

    /// Whether its expressions are given Secrets other than the object under review.
    pub fn sees_secrets(&self) -> bool {
        self.policy.spec.kinds().any(|kind| secrets::is_kind(&kind.kind))
    }

    /// Whether a mutation could copy from a Secret, or from the request's `userInfo`.
    pub fn may_copy_private_text(&self) -> bool {
        let mut mutations = self.code.body.iter().flat_map(|body| &body.mutations);
        self.sees_secrets() || mutations.any(|it| matches!(it, Mutator::Expression(program) if program.reads(REQUEST)))
    }

    /// Whether its Rego looks at other objects.
    pub fn reads_inventory(&self) -> bool {
        self.code.body.iter().flat_map(|body| &body.rego).any(Rego::reads_inventory)
    }

    /// The kubeconfig of the backend that it asks about images.
    pub fn image_backend(&self) -> Option<&std::path::Path> {
        self.code.body.as_ref().ok()?.plugin.as_ref()?.image_backend()
    }

    /// Names what a quota counts, apart from how much it allows.
    pub fn definition(&self) -> &str {
        &self.code.definition
    }
}

fn at(list: &str, index: usize, field: &str) -> impl FnOnce(CompileError) -> Broken {
    let field = format!("spec.{list}[{index}].{field}");
    |error| Broken { field, message: error.to_string() }
}

impl Code {
    fn new(spec: &Spec) -> Self {
        let has_params = spec.param_kind.is_some() || spec.parameters.is_some();
        let mut environment = Environment::new(&INPUTS[..if has_params { 5 } else { 4 }]);
        if spec.dialect.is_kyverno() {
            environment.use_kyverno();
        }
        spec.reads.iter().for_each(|read| environment.add_collection(&read.name));
        let (admission_condition, unfit) =
            match spec.admission_condition.as_ref().map(|source| environment.compile(source, Expect::Bool)).transpose()
            {
                Ok(program) => (program, None),
                Err(error) => {
                    (None, Some(Broken { field: "spec.admissionCondition".into(), message: error.to_string() }))
                }
            };
        let mut conditions = Vec::new();
        let variables_come_first =
            spec.dialect == Dialect::Kyverno && spec.conditions.iter().any(|it| it.expression.contains("variables"));
        let mut broken = variables_come_first.then(|| add_variables(spec, &mut environment).err()).flatten();
        for (i, NamedExpression { expression, .. }) in spec.conditions.iter().enumerate() {
            match environment.compile(expression, Expect::Bool) {
                Ok(program) => conditions.push(program),
                Err(error) => broken = broken.or(Some(at("matchConditions", i, "expression")(error))),
            }
        }
        if broken.is_some() {
            conditions.clear();
        }
        let invalid = spec.invalid.as_ref().map(|error| {
            let (field, message) = error.split_once(": ").unwrap_or(("spec", error));
            Broken { field: field.to_owned(), message: message.to_owned() }
        });
        let broken = invalid
            .or(unfit)
            .or(broken)
            .or_else(|| (!variables_come_first).then(|| add_variables(spec, &mut environment).err()).flatten());
        let body = broken.map_or_else(|| Body::new(spec, &mut environment), Err);
        let parameters = spec.parameters.as_ref().map(|json| Document::from_json(json).into());
        Self {
            environment,
            conditions,
            admission_condition,
            body,
            parameters,
            definition: crate::counting::definition(spec),
            is_slow: false.into(),
        }
    }
}

fn add_variables(spec: &Spec, environment: &mut Environment) -> Result<(), Broken> {
    spec.variables.iter().enumerate().try_for_each(|(i, NamedExpression { name, expression })| {
        environment.add_variable(name, expression).map_err(at("variables", i, "expression"))
    })
}

fn key(spec: &Spec, environment: &mut Environment) -> Result<Option<Program>, Broken> {
    let (field, source, is_quota) = match &spec.counter {
        Some(Counter::Quota(quota)) => ("spec.partitionBy", &quota.partition_by, true),
        Some(Counter::Rate(rate)) => ("spec.key", &rate.key, false),
        None => return Ok(None),
    };
    let broken = |message: String| Broken { field: field.to_owned(), message };
    let program = source.as_ref().map(|source| environment.compile(source, Expect::Any)).transpose();
    match program.map_err(|error| broken(error.to_string()))? {
        Some(program) if is_quota && (program.reads(OLD_OBJECT) || program.reads(REQUEST)) => {
            Err(broken("can use only `object` and `namespaceObject`, since a recount has no request".into()))
        }
        program => Ok(program),
    }
}

impl Body {
    fn new(spec: &Spec, environment: &mut Environment) -> Result<Self, Broken> {
        let plugin = spec.plugin.as_ref().map(plugins::build).transpose()?;
        let mut body = Self { key: key(spec, environment)?, plugin, rego: Rego::new(spec)?, ..Self::default() };
        for (i, validation) in spec.validations.iter().enumerate() {
            let test = environment.compile(&validation.expression, Expect::Bool).map_err(at(
                "validations",
                i,
                "expression",
            ))?;
            let message = Some(&validation.message_expression).filter(|source| !source.is_empty());
            let message = message.map(|source| environment.compile(source, Expect::String)).transpose();
            body.validations.push((test, message.map_err(at("validations", i, "messageExpression"))?));
        }
        for (i, annotation) in spec.audit_annotations.iter().enumerate() {
            let program = environment.compile(&annotation.value_expression, Expect::StringOrNull);
            body.audit_annotations.push(program.map_err(at("auditAnnotations", i, "valueExpression"))?);
        }
        for (i, mutation) in spec.mutations.iter().enumerate() {
            let (expect, field) = match (mutation.patch_type, &mutation.assign) {
                (_, Some(assign)) => {
                    let broken = |(field, message): (&str, &str)| Broken {
                        field: format!("spec.mutations[{i}].assign.{field}"),
                        message: message.into(),
                    };
                    body.mutations.push(Mutator::Assign(assign.plan().map_err(broken)?));
                    continue;
                }
                (PatchType::JsonPatch, _) => (Expect::List, "jsonPatch.expression"),
                _ => (Expect::Object, "applyConfiguration.expression"),
            };
            let program = environment.compile(mutation.expression(), expect).map_err(at("mutations", i, field))?;
            body.mutations.push(Mutator::Expression(program));
        }
        Ok(Self { validates_namespace: body.reads_namespace(), ..body })
    }

    fn reads_namespace(&self) -> bool {
        let validations = self.validations.iter().flat_map(|(test, message)| [Some(test), message.as_ref()]).flatten();
        validations.chain(&self.audit_annotations).any(|program| program.reads(NAMESPACE_OBJECT))
    }
}

//! Dialects, and compiling a policy with them.

use std::collections::HashMap;
use std::sync::Arc;

use tollgate_cel::Expect;
use tollgate_policy::load::{DialectLoader, Loader};
use tollgate_policy::matching::MatchResources;
use tollgate_policy::{DialectName, FieldError, Policy, Spec, Step};
use tollgate_value::Document;
use twox_hash::XxHash3_64;

use crate::counting::{self, KeyCharger, QuotaCharger, RateCharger};
use crate::evaluator::{Code, Compiled, Compiler, Conventions, Evaluator, Problem, Steps};
use crate::native::{AuditAnnotations, CelMutation, Validations};

/// A dialect is a family of policies that has a crate of its own, with its documents, its semantics and its wording.
pub trait Dialect: DialectLoader {
    /// Gives the conventions of the policies that have this `dialect`, if the name is one of this dialect's.
    fn conventions(&self, _name: DialectName) -> Option<&'static Conventions> {
        None
    }

    /// Compiles a step, or gives `None` to leave it to another dialect or to the engine.
    fn compile(&self, step: &Step, compiler: &mut Compiler<'_>) -> Result<Option<Box<dyn Evaluator>>, FieldError>;
}

/// These are the dialects that a program has. With none, it runs only CEL policies, quotas and rate limits.
#[derive(Clone, Copy, Default)]
pub struct Dialects(pub &'static [&'static dyn Dialect]);

impl Dialects {
    pub fn loader(self) -> Loader {
        Loader::new(self.0.iter().map(|dialect| *dialect as &dyn DialectLoader))
    }

    /// Compiles `policy`. It reuses the code of `previous` if the spec is the same, and the whole of it if `policy` is
    /// broken.
    pub(crate) fn compile(self, mut policy: Policy, previous: Option<&Compiled>) -> (Compiled, Option<Problem>) {
        let key = policy.key();
        let (id, members) = (XxHash3_64::oneshot(key.as_bytes()), std::mem::take(&mut policy.members));
        let earlier: HashMap<_, _> = previous.iter().flat_map(|it| &it.parts).map(|it| (&it.policy.name, it)).collect();
        let part = |policy: Policy| {
            let code = self.code(&policy, earlier.get(&policy.name).copied());
            Compiled { policy, members: Vec::new(), parts: Vec::new(), key: key.clone(), id, code }
        };
        let (parts, code) =
            (Vec::from_iter(std::mem::take(&mut policy.parts).into_iter().map(part)), self.code(&policy, previous));
        let of_parts = parts.iter().enumerate().filter_map(|(i, part)| {
            let FieldError { field, message } = part.code.steps.as_ref().err()?;
            Some(FieldError::new(field.replacen("spec", &format!("spec.parts[{i}]"), 1), message))
        });
        let last_good = previous.filter(|previous| !previous.is_broken());
        let problem = code.steps.as_ref().err().cloned().into_iter().chain(of_parts).next().map(
            |FieldError { field, message }| Problem {
                policy: key.clone(),
                location: policy.origin.locate(&field),
                field,
                message,
                kept_previous: last_good.is_some(),
            },
        );
        let Some(kept) = last_good.filter(|_| problem.is_some()) else {
            let members = self.compile_members(members, previous.map_or(&[], |previous| &previous.members));
            return (Compiled { policy, members, parts, key, id, code }, problem);
        };
        (policy.name, policy.spec) = (kept.policy.name.clone(), kept.policy.spec.clone());
        // A native policy's bindings are objects of their own, and stay current. So do exceptions.
        if !policy.kind.is_native() {
            policy.bindings = kept.policy.bindings.clone();
        }
        let (key, id, mut kept_parts) = (kept.key.clone(), kept.id, kept.parts.clone());
        let problem = problem.map(|problem| Problem { policy: key.clone(), ..problem });
        for Compiled { policy: part, .. } in &mut kept_parts {
            part.exceptions =
                parts.iter().map(|it| &it.policy).find(|it| it.name == part.name).unwrap_or(&policy).exceptions.clone();
        }
        (
            Compiled { policy, members: kept.members.clone(), parts: kept_parts, key, id, code: kept.code.clone() },
            problem,
        )
    }

    fn code(self, policy: &Policy, previous: Option<&Compiled>) -> Arc<Code> {
        match previous {
            Some(previous) if previous.policy.spec == policy.spec => previous.code.clone(),
            _ => Arc::new(self.compile_code(policy)),
        }
    }

    fn compile_members(self, members: Vec<Policy>, earlier: &[Compiled]) -> Vec<Compiled> {
        let earlier: HashMap<_, _> = earlier.iter().map(|member| (&member.policy.name, member)).collect();
        let compile = |member: Policy| {
            let previous = earlier.get(&member.name).copied();
            self.compile(member, previous).0
        };
        members.into_iter().map(compile).collect()
    }

    fn conventions(self, name: DialectName) -> Result<&'static Conventions, FieldError> {
        match self.0.iter().find_map(|dialect| dialect.conventions(name)) {
            Some(conventions) => Ok(conventions),
            None if name == DialectName::Kubernetes => Ok(&Conventions::KUBERNETES),
            None => Err(FieldError::new("spec.dialect", "this program does not have the dialect")),
        }
    }

    fn compile_code(self, policy: &Policy) -> Code {
        let (spec, mut compiler) = (&policy.spec, Compiler::new(policy));
        // The error of an object that is no valid policy comes before any that follows from it.
        let mut error =
            spec.steps.iter().find_map(|step| if let Step::Invalid(error) = step { Some(error.clone()) } else { None });
        let conventions = keep_first(self.conventions(spec.dialect), &mut error).unwrap_or(&Conventions::KUBERNETES);
        (conventions.extend_cel)(&mut compiler.environment);
        for lookup in conventions.all_lookups().filter(|_| !policy.kind.is_native() && !policy.is_a_tenants()) {
            compiler.environment.add_functions(std::slice::from_ref(&lookup.function));
        }
        let admission_condition = spec.admission_condition.as_ref().and_then(|source| {
            keep_first(compiler.side_expression("spec.admissionCondition", source, Expect::Bool), &mut error)
        });
        if conventions.conditions_see_variables {
            keep_first(compiler.variables(), &mut error);
        }
        let conditions = keep_first(compiler.conditions(), &mut error).unwrap_or_default();
        if !conventions.conditions_see_variables {
            keep_first(compiler.variables(), &mut error);
        }
        let steps: Result<Steps, _> = match error {
            Some(error) => Err(error),
            None => spec
                .steps
                .iter()
                .filter(|step| !matches!(step, Step::Parts(_)))
                .map(|step| self.compile_step(step, &mut compiler))
                .collect(),
        };
        Code {
            conventions,
            environment: compiler.environment,
            conditions,
            admission_condition,
            steps,
            uses: compiler.uses,
            parameters: spec.parameters.as_ref().map(|json| Document::from_json(json).into()),
            definition: counting::definition(spec),
            basis: counting::basis(spec),
            fingerprint: XxHash3_64::oneshot(format!("{spec:?}").as_bytes()),
            selection: XxHash3_64::oneshot(selection(policy).as_bytes()),
            is_slow: false.into(),
        }
    }

    fn compile_step(self, step: &Step, compiler: &mut Compiler<'_>) -> Result<Box<dyn Evaluator>, FieldError> {
        for dialect in self.0 {
            if let Some(evaluator) = dialect.compile(step, compiler)? {
                return Ok(evaluator);
            }
        }
        Ok(match step {
            Step::Validations(validations) => Box::new(Validations::new(validations, compiler)?),
            Step::AuditAnnotations(annotations) => Box::new(AuditAnnotations::new(annotations, compiler)?),
            Step::Mutation(position, mutation) => Box::new(CelMutation::new(*position, mutation, compiler)?),
            Step::Quota(quota) => match &quota.keys {
                Some(keys) => Box::new(KeyCharger::new(quota, &keys.expression, compiler)?),
                None => Box::new(QuotaCharger::new(quota, compiler)?),
            },
            Step::Rate(rate) => Box::new(RateCharger::new(rate, compiler)?),
            Step::Custom(custom) => return Err(FieldError::new(&custom.field, "this program cannot evaluate it")),
            Step::Parts(_) => return Err(FieldError::new("spec.parts", "cannot be used in a part")),
            Step::Invalid(error) => return Err(error.clone()),
        })
    }
}

/// Gives the value of a result, or keeps its error unless there is an earlier one.
fn keep_first<T>(result: Result<T, FieldError>, first: &mut Option<FieldError>) -> Option<T> {
    result.map_err(|error| _ = first.get_or_insert(error)).ok()
}

/// Writes out the parts of a spec from which the controller works out which requests to have sent.
fn selection(policy: &Policy) -> String {
    let Spec { constraints, conditions, admission_condition, param_kind, expansions, .. } = &*policy.spec;
    match policy.is_a_tenants() {
        true => format!("{:?}", MatchResources { object_selector: Default::default(), ..constraints.clone() }),
        false => format!("{:?}", (constraints, conditions, admission_condition, param_kind, expansions.len())),
    }
}

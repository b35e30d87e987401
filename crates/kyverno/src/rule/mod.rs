//! One rule of a ClusterPolicy, in patterns and JMESPath: the `kyverno` step of an AdmissionPolicy.
//!
//! `code` parses a rule at load. For a request, a `scope` has its variables, and the rule goes through its preconditions,
//! its exceptions, and then `validate`, `mutate`, `verify` or `generate`.

mod anchor;
mod calls;
mod code;
mod conditions;
mod context;
mod each;
mod exception;
mod generate;
mod images;
mod mutate;
mod operator;
mod pattern;
mod read;
mod references;
mod scalar;
mod scope;
mod stop;
mod template;
mod validate;
mod verify;

use serde_json::Value as Json;
use tollgate_cel::{Expect, Program};
use tollgate_engine::native::MAX_MESSAGE_BYTES;
use tollgate_engine::{Call, Compiler, Draft, Edit, Evaluator, Failure, Verdict, Violation};
use tollgate_jmespath::Heap;
use tollgate_policy::matching::Operation;
use tollgate_policy::{CustomStep, FieldError, Reason};
use tollgate_value::text::truncate;
use tollgate_value::{Arena, Value};

pub(crate) use self::calls::check_api_call;
use self::code::{Body, Code, Owned};
use self::exception::Exception;
use self::mutate::Mutation;
pub(crate) use self::read::{Field, Read, Refusal};
use self::scope::Scope;
pub(crate) use self::scope::names;
use self::stop::{Outcome, Stop};
use self::validate::Finding;

/// A text with variables or references may have this many bytes.
const MAX_TEXT_BYTES: usize = 256 << 10;

/// This evaluator runs one rule.
pub(crate) struct Rule {
    code: Owned,
    /// These say which requests each of the code's exceptions is for.
    exception_matches: Vec<Program>,
    /// These give further fields of `request`, such as the user's roles.
    request: Vec<(String, Program)>,
    may_quote_values: bool,
}

/// Finds the first mistake in a rule.
pub(crate) fn check(rule: &Field<'_>) -> Result<(), Refusal> {
    code::parse(rule).map(drop)
}

/// Finds the first mistake in an exception's `conditions` and `podSecurity`.
pub(crate) fn check_exception(exception: &Field<'_>) -> Result<(), Refusal> {
    Exception::new(&Arena::new(), exception).map(drop)
}

/// Lists the keys and the strings of a rule, without its messages.
fn words<'j>(json: &'j Json, found: &mut Vec<&'j str>) {
    match json {
        Json::String(text) => found.push(text),
        Json::Array(items) => items.iter().for_each(|item| words(item, found)),
        Json::Object(fields) => {
            for (name, value) in fields.iter().filter(|(name, _)| *name != "message") {
                found.push(name);
                words(value, found);
            }
        }
        _ => {}
    }
}

impl Rule {
    pub fn new(step: &CustomStep, compiler: &mut Compiler<'_>) -> Result<Self, FieldError> {
        let config = step.config.json();
        let field = Field { json: &config, name: step.field.clone() };
        let code = code::parse(&field)?;
        if let Some(name) =
            code::OF_TASKS.iter().find(|name| compiler.policy.spec.task.is_none() && !config[name].is_null())
        {
            return Err(FieldError::new(field.get(name).name, "cannot be used in an AdmissionPolicy"));
        }
        let exceptions = code.borrow_dependent().exceptions.iter();
        let exception_matches = exceptions.map(|it| it.compile(compiler)).collect::<Result<_, _>>()?;
        let mut request = Vec::new();
        for name in config["request"].as_object().into_iter().flat_map(|fields| fields.keys()) {
            let source = field.get("request").get(name);
            request.push((name.clone(), compiler.expression(&source.name, source.text()?, Expect::Any)?));
        }
        let (uses, mut found) = (&mut compiler.uses, Vec::new());
        ["context", "preconditions", "validate", "mutate", "generate", "globalContext"]
            .iter()
            .for_each(|part| words(&config[part], &mut found));
        uses.words.extend(found.into_iter().map(str::to_owned));
        let verifies = !config["verifyImages"].is_null();
        uses.words.extend(verifies.then(|| "images".to_owned()));
        uses.registries |= verifies || uses.words.contains("imageRegistry");
        uses.secrets |=
            ["urlPath", "kubernetesResource"].iter().any(|word| uses.words.contains(*word)) && uses.mentions("secrets");
        uses.object |= ["attern", "podSecurity", "request.object", "images"].iter().any(|word| uses.mentions(word));
        uses.words.extend(uses.mentions("serviceAccountName").then(|| "userInfo".to_owned()));
        let may_quote_values =
            verifies || step.config.text().contains("{{") || uses.mentions("attern") || uses.mentions("podSecurity");
        Ok(Self { code, exception_matches, request, may_quote_values })
    }

    /// Gives the scope and the exceptions with Pod Security controls, unless the rule passes the request over.
    fn begin<'f>(&'f self, call: &mut Call<'f>) -> Outcome<Option<(Scope<'f>, Vec<&'f Exception<'f>>)>> {
        let (code, turn): (&'f Code<'f>, _) = (self.code.borrow_dependent(), call.turn);
        let mut scope = Scope::new(turn, Heap::new(call.arena, turn.limits()));
        if !call.object.is_null() && !call.object.shares_memory(&turn.review.object) {
            scope.set_in_request("object", call.object);
        }
        for (name, program) in &self.request {
            let failure = |error| Stop::Failed(turn.expression_failure(name, error).unwrap_or_else(|it| it));
            scope.set_in_request(name, call.frame.eval(program).map_err(failure)?);
        }
        if code.sees_target {
            scope.set_target(call.object);
        }
        scope.declare(code.context);
        if !code.preconditions.hold(&mut scope).map_err(|stop| stop.after("failed to evaluate preconditions"))? {
            call.pass_over(|| format!("the preconditions of the rule {} are not met", code.name));
            return Ok(None);
        }
        let exceptions = Exception::applying(code.exceptions, &self.exception_matches, call, &mut scope)?;
        match exceptions.iter().find(|it| it.exclusions.is_empty() || !matches!(code.body, Body::PodSecurity(_))) {
            Some(exception) => call.except(exception.name),
            None => return Ok(Some((scope, exceptions))),
        }
        Ok(None)
    }

    fn judge<'f>(&'f self, call: &mut Call<'f>) -> Outcome<Finding> {
        let code: &'f Code<'f> = self.code.borrow_dependent();
        let Some((mut scope, exceptions)) = self.begin(call)? else { return Ok(Finding::Pass) };
        match &code.body {
            Body::Validation(validation) => validation.judge(call.object, &mut scope),
            Body::PodSecurity(_) if call.object.is_null() => Ok(Finding::Skip("a deletion has no pod to judge")),
            Body::PodSecurity(standard) => {
                let mut breaches = standard.judge(call.object, &mut scope.heap)?;
                for exception in if breaches.is_empty() { &[] } else { &exceptions[..] } {
                    breaches.exclude(exception.exclusions, &mut scope.heap)?;
                    if breaches.is_empty() {
                        call.except(exception.name);
                        break;
                    }
                }
                Ok(if breaches.is_empty() {
                    Finding::Pass
                } else {
                    Finding::Fail(breaches.message(code.name, &mut scope.heap)?)
                })
            }
            Body::Images(verification) => verification.judge(call.object, &mut scope),
            Body::Generation(all) => all.iter().try_for_each(|it| it.run(&mut scope)).map(|()| Finding::Pass),
            Body::Targets(all) => {
                all.iter().enumerate().try_for_each(|(i, it)| it.run(i, &mut scope)).map(|()| Finding::Pass)
            }
            Body::Mutation(_) | Body::None => Ok(Finding::Pass),
        }
    }

    /// Tells whether an update that is refused is of an object which broke the rule before.
    fn was_broken(&self, call: &Call<'_>) -> bool {
        self.code.borrow_dependent().allows_existing_violations
            && call.turn.review.attributes.operation == Operation::Update
            && call
                .turn
                .validate_stored_object(&mut Arena::new())
                .is_some_and(|stored| (Verdict::Audit..=Verdict::Deny).contains(&stored.verdict))
    }

    fn patched<'f>(&'f self, mutation: &Mutation<'f>, call: &mut Call<'f>) -> Outcome<Value<'f>> {
        let code: &'f Code<'f> = self.code.borrow_dependent();
        let Some((mut scope, _)) = self.begin(call)? else { return Ok(call.object) };
        if !matches!(mutation, Mutation::Each(_)) {
            for template in
                code.preconditions.templates().chain(code.context.iter().flat_map(|entry| entry.templates()))
            {
                template.value(&mut scope).map_err(|stop| stop.after("variable substitution failed"))?;
            }
        }
        mutation.apply(call.object, &mut scope)
    }
}

impl Evaluator for Rule {
    fn validate<'f>(&'f self, call: &mut Call<'f>) -> Result<(), Failure> {
        let name = self.code.borrow_dependent().name;
        match self.judge(call) {
            Ok(Finding::Pass) => {}
            Ok(Finding::Skip(reason)) => call.pass_over(|| format!("the rule {name} is skipped, since {reason}")),
            Ok(Finding::Fail(_)) if self.was_broken(call) => {
                call.pass_over(|| format!("the rule {name} is skipped, since it allows violations that existed before"))
            }
            Ok(Finding::Fail(message)) => {
                call.violate(Violation::new(Reason::Invalid, truncate(&message, MAX_MESSAGE_BYTES)))
            }
            Err(stop) => call.give_up(stop.into_failure(call.turn)),
        }
        Ok(())
    }

    fn mutate<'k: 'f, 'f>(&'f self, call: &mut Call<'f>, draft: &Draft<'k>) -> Result<Option<Edit<'k, 'f>>, Failure> {
        let (code, turn): (&'f Code<'f>, _) = (self.code.borrow_dependent(), call.turn);
        let patched = match &code.body {
            Body::Mutation(mutation) => self.patched(mutation, call),
            Body::Images(verification) => self.begin(call).and_then(|begun| match begun {
                Some((mut scope, _)) => verification.pinned(call.object, &mut scope),
                None => Ok(call.object),
            }),
            _ => return Ok(None),
        };
        let patched = patched.map_err(|stop| stop.into_failure(turn))?;
        if patched.shares_memory(&call.object) {
            return Ok(None);
        }
        let mut budget = draft.edit()?.budget;
        let object =
            mutate::edit(draft.current(), patched, 0, call.arena, &mut budget).map_err(|it| it.into_failure(turn))?;
        Ok(Some(Edit { object, budget }))
    }

    fn may_quote_values(&self) -> bool {
        self.may_quote_values
    }
}

//! One policy's validations and audit annotations, in kube-apiserver's wording.

use std::fmt;
use std::time::Instant;

use tollgate_cel::Frame;
use tollgate_policy::matching::Match;
use tollgate_policy::{Action, Binding, Dialect, Phase, Policy, Reason, Validation};
use tollgate_value::text::truncate;
use tollgate_value::{Arena, Document, Halt, Value};

use crate::charge::charge;
use crate::compile::{Body, NAMESPACE_OBJECT};
use crate::evaluation::{BUDGET, Failure, Turn, contain, recycle};
use crate::matching::{self, Applies};
use crate::outcome::{Cause, Finding, Report, Verdict};
use crate::plugins;

const MAX_MESSAGE: usize = 5 << 10;
const MAX_ANNOTATION: usize = 10 << 10;

/// Returns whether the policy applied to the review.
pub(crate) fn validate(turn: &Turn<'_>, arena: &mut Arena, report: &mut Report) -> bool {
    let (spec, review) = (turn.spec(), turn.review);
    if spec.plugin.is_some() {
        recycle(arena);
        return plugins::run(turn, Phase::Validate, arena, review.object, report).is_some();
    }
    let mut judge = Judge { turn, binding: None, report, enforces_errors: false };
    let found = match matching::policy_applies(turn, review.object) {
        Ok(Applies::No) => return false,
        _ if turn.is_filtered_out(arena) => return false,
        Ok(Applies::Excepted(exception)) => {
            judge.report.except(exception);
            return true;
        }
        Ok(Applies::Yes(found)) => found,
        Err(message) => {
            judge.misconfigured(message.into());
            return true;
        }
    };
    let mut applied = false;
    for binding in &turn.compiled.policy.bindings {
        judge.binding = Some(binding);
        let (bound, params) = matching::bind(turn, binding, review.object).unwrap_or_else(|message| {
            judge.misconfigured(message.into());
            applied = true;
            (Match::No, Vec::new())
        });
        for param in &params {
            let now = if std::mem::replace(&mut applied, true) { Instant::now() } else { turn.start };
            if let Err(failure) =
                turn.check_clock(now).and_then(|()| Ok(matching::in_named_version(found.min(bound), review)?))
            {
                judge.failed(0, failure);
                break;
            }
            recycle(arena);
            if let Err(failure) =
                contain(|| judge.evaluate(arena, &mut turn.frame(arena, review.object, param), param.as_deref()))
            {
                judge.failed(0, failure);
            }
            judge.enforces_errors = false;
        }
    }
    applied
}

struct Judge<'a, 'r> {
    turn: &'r Turn<'a>,
    binding: Option<&'a Binding>,
    report: &'r mut Report,
    /// Set while an error counts as a violation whatever the `failurePolicy`. In Kyverno, that field is mostly about a
    /// webhook that does not answer.
    enforces_errors: bool,
}

/// The subject of a message: `ValidatingAdmissionPolicy 'p' with binding 'b'`.
impl fmt::Display for Judge<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let policy = &self.turn.compiled.policy;
        write!(f, "{} '{}'", policy.kind, policy.name)?;
        self.binding
            .and_then(|binding| binding.name.as_ref())
            .map_or(Ok(()), |name| write!(f, " with binding '{name}'"))
    }
}

impl<'a> Judge<'a, '_> {
    fn evaluate<'f>(&mut self, arena: &'f Arena, frame: &mut Frame<'f>, param: Option<&Document>) -> Result<(), Failure>
    where
        'a: 'f,
    {
        let (turn, dialect) = (self.turn, self.turn.spec().dialect);
        let entered = turn.enter(frame).inspect_err(|_| self.enforces_errors = enforces_condition_errors(turn));
        let Some(body) = entered? else { return Ok(()) };
        if body.validates_namespace {
            frame.set_input(NAMESPACE_OBJECT, turn.review.namespace()?);
        }
        self.enforces_errors = dialect.is_kyverno();
        frame.set_budget(BUDGET);
        let mut is_violated = false;
        for (i, ((test, message), validation)) in body.validations.iter().zip(&turn.spec().validations).enumerate() {
            match frame.test(test) {
                Ok(true) => continue,
                Ok(false) => {
                    let computed = message.as_ref().map(|program| frame.eval(program));
                    // The denial stands, and gets its message if there is time for another turn.
                    if matches!(computed, Some(Err(error)) if error.halt() == Some(Halt::Deadline)) {
                        self.report.raise(Verdict::Timeout);
                    }
                    let computed = computed.and_then(|result| result.ok()?.as_str());
                    self.act(i, validation.reason, &describe(i, validation, computed, dialect));
                    is_violated = true;
                }
                Err(error) => self.failed(i, turn.expression_error(&validation.expression, error)?.into()),
            }
            // Kyverno stops at the first validation that does not pass.
            if dialect.is_kyverno() {
                break;
            }
        }
        for message in body.rego.as_ref().map(|rego| rego.violations(turn, param)).transpose()?.unwrap_or_default() {
            self.act(body.validations.len(), Reason::Forbidden, truncate(&message, MAX_MESSAGE));
        }
        if let Some(finding) = charge(turn, arena, frame, body)? {
            self.report.raise(if matches!(finding, Finding::Denial { .. }) { Verdict::Deny } else { Verdict::Allow });
            self.report.add(finding);
        }
        // A ValidatingPolicy's annotations describe a violation.
        if dialect == Dialect::Kyverno && !is_violated { Ok(()) } else { self.annotate(frame, body) }
    }

    fn annotate<'f>(&mut self, frame: &mut Frame<'f>, body: &'f Body) -> Result<(), Failure> {
        frame.set_budget(BUDGET);
        for (program, annotation) in body.audit_annotations.iter().zip(&self.turn.spec().audit_annotations) {
            let source = &annotation.value_expression;
            let problem = match frame.eval(program) {
                Ok(Value::Null) => continue,
                Ok(Value::String(value)) => {
                    let value = truncate(value.trim(), MAX_ANNOTATION);
                    if !value.is_empty() {
                        self.report.add(Finding::Annotation { key: annotation.key.clone(), value: value.to_owned() });
                    }
                    continue;
                }
                Ok(other) => format!(
                    "valueExpression '{source}' resulted in unsupported return type: {}. \
                     Return type must be either string or null.",
                    other.type_name()
                ),
                Err(error) => self.turn.expression_error(source, error)?,
            };
            match self.turn.spec().dialect {
                Dialect::Kubernetes | Dialect::Gatekeeper => self.misconfigured(problem.into()),
                // The violation has been acted on already.
                Dialect::Kyverno => self.report.raise(Verdict::Error),
                Dialect::KyvernoClusterPolicy => {}
            }
        }
        Ok(())
    }

    /// Applies the binding's actions to a validation that did not pass.
    fn act(&mut self, expression_index: usize, reason: Reason, message: &str) {
        let Some(binding) = self.binding else { return self.deny(reason, message) };
        for action in &binding.actions {
            match action {
                Action::Deny => self.deny(reason, message),
                Action::Warn => {
                    self.report.raise(Verdict::Warn);
                    self.report.add(Finding::Warning(
                        self.in_dialect(message).unwrap_or_else(|| format!("Validation failed for {self}: {message}")),
                    ));
                }
                Action::Audit => {
                    let (binding, actions) = (binding.name.clone(), binding.actions.clone());
                    self.report.raise(Verdict::Audit);
                    self.report.add(Finding::Audit { message: message.to_owned(), binding, expression_index, actions });
                }
            }
        }
    }

    /// The message as another engine words it.
    fn in_dialect(&self, message: &str) -> Option<String> {
        let policy = &self.turn.compiled.policy;
        let of_error = (self.report.verdict == Verdict::Error).then(|| error_prefix(policy)).flatten();
        of_error.or_else(|| prefix(policy)).map(|prefix| prefix + message)
    }

    fn deny(&mut self, reason: Reason, message: &str) {
        self.report.raise(Verdict::Deny);
        let Some(message) = self.in_dialect(message) else {
            return self.report.add(Finding::denial(
                format!("{self} denied request: {message}"),
                reason,
                reason.code(),
            ));
        };
        let is_gatekeepers = self.turn.spec().dialect == Dialect::Gatekeeper && reason == Reason::Invalid;
        let reason = if is_gatekeepers { Reason::Forbidden } else { reason };
        // Gatekeeper counts violations, whether or not their messages differ.
        self.report.add_again(Finding::Denial { message, reason, code: reason.code(), is_whole: true, cause: None });
    }

    /// An evaluation error follows the binding's actions.
    fn failed(&mut self, expression_index: usize, failure: Failure) {
        self.report.raise(failure.cause.into());
        if (self.enforces_errors && !failure.is_timeout()) || self.turn.fails_closed(self.report, &failure) {
            let reason = if failure.cause == Cause::Overloaded { Reason::ServiceUnavailable } else { Reason::Invalid };
            self.act(expression_index, reason, &failure.message);
        }
    }

    /// A configuration error of a native policy denies whatever the binding's actions, as on kube-apiserver. That of any
    /// other policy follows the actions, so that a policy in Audit never denies.
    fn misconfigured(&mut self, failure: Failure) {
        let policy = &self.turn.compiled.policy;
        if !policy.kind.is_native() {
            self.binding = self.binding.or(policy.bindings.first());
            self.failed(0, failure);
        } else if self.turn.fails_closed(self.report, &failure) {
            self.deny(Reason::Invalid, &failure.message);
        }
    }
}

/// Whether a failure to enter the policy is the error of a ClusterPolicy's precondition, which Kyverno takes for a violation.
fn enforces_condition_errors(turn: &Turn<'_>) -> bool {
    let code = &turn.compiled.code;
    let lacks_namespace =
        || code.conditions.iter().any(|it| it.reads(NAMESPACE_OBJECT)) && turn.review.namespace().is_err();
    turn.spec().dialect == Dialect::KyvernoClusterPolicy && code.body.is_ok() && !lacks_namespace()
}

/// What Kyverno puts before the message of a ValidatingPolicy that could not be evaluated.
pub(crate) fn error_prefix(policy: &Policy) -> Option<String> {
    (policy.spec.dialect == Dialect::Kyverno).then(|| format!("Policy {} error: ", policy.family()))
}

/// What another engine puts before a policy's message.
pub(crate) fn prefix(policy: &Policy) -> Option<String> {
    match policy.spec.dialect {
        Dialect::Kubernetes => None,
        Dialect::Gatekeeper => Some(format!("[{}] ", policy.family())),
        Dialect::Kyverno => Some(format!("Policy {} failed: ", policy.family())),
        Dialect::KyvernoClusterPolicy => Some(format!("Policy {} failed: ", policy.name)),
    }
}

fn describe(index: usize, validation: &Validation, computed: Option<&str>, dialect: Dialect) -> String {
    let usable = |text: &&str| {
        !text.is_empty() && text.len() <= MAX_MESSAGE && (dialect == Dialect::Kyverno || !text.contains('\n'))
    };
    match (computed.map(str::trim).filter(usable), validation.message.trim()) {
        (Some(text), _) => text.to_owned(),
        (None, "") if dialect == Dialect::Kyverno => format!("CEL expression validation failed at index {index}"),
        (None, "") => format!("failed expression: {}", validation.expression.trim()),
        (None, text) => text.to_owned(),
    }
}

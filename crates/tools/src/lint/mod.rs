//! `tollgate lint`: mistakes in policies that need no request to be seen.

mod fields;
mod idempotence;
mod resources;
mod subresources;

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::SystemTime;

use tollgate_cel::{Selection, Tracer};
use tollgate_engine::Engine;
use tollgate_policy::{Counter, Document, Policy, Set, foreign};

use self::resources::Catalogue;
use crate::report::{Note, Report, Row};
use crate::suite::Suite;
use crate::{Error, Format, Grade, input};

/// Its value lists the checks that a policy is excused from, with commas between them.
const IGNORE: &str = "lint.tollgate.dev/ignore";

pub struct Lint {
    pub paths: Vec<PathBuf>,
    pub format: Format,
}

/// A warning about one policy.
struct Flaw {
    check: &'static str,
    field: String,
    message: String,
}

/// An expression's field in the policy, and what it selects.
type Traced = (String, Vec<Selection>);

fn row(level: &'static str, check: &str, location: String, subject: String, message: String) -> Row {
    Row {
        location,
        subject,
        verdict: level,
        grade: Grade::Fail,
        notes: vec![Note::new(level, check, message)],
        ..Row::default()
    }
}

impl Lint {
    pub async fn run(self) -> Result<Grade, Error> {
        let (mut documents, mut rows, mut samples) = (Vec::new(), Vec::new(), Vec::new());
        for mut input in input::find(&self.paths)? {
            let read = input.read(|_| true, &mut |document| {
                documents.push(document);
                Ok(())
            });
            rows.extend(read.err().map(Row::broken));
        }
        let invalid = |error: tollgate_policy::Error| Row {
            grade: Grade::Error,
            ..row("error", "invalid", error.location, String::new(), error.message)
        };
        documents.retain(|document| document.is_test() || !document.is_for_a_tool());
        let foreign::Translation { mut documents, warnings, refusals } = foreign::translate(documents);
        rows.extend(refusals.into_iter().map(invalid));
        // Each document is loaded alone first, so that one mistake does not hide the next.
        documents.retain(|document| {
            let suite = if document.is_test() { Suite::read(document) } else { Ok(None) };
            let result =
                suite.map(|suite| samples.extend(suite.into_iter().flat_map(|it| it.cases).map(|case| case.object)));
            result
                .and_then(|()| Set::from_documents(vec![document.clone()]))
                .map_err(|error| rows.push(invalid(error)))
                .is_ok()
        });
        match Set::from_documents(documents.clone())
            .map(|set| Set { warnings: [warnings, set.warnings].concat(), ..set })
        {
            Ok(set) if set.policies.is_empty() && set.warnings.is_empty() && rows.is_empty() => {
                return Err(Error::Usage("there is no policy in these files".into()));
            }
            Ok(set) => rows.extend(examine(set, &documents, &samples, !rows.is_empty()).await),
            Err(error) => rows.push(invalid(error)),
        }
        let mut report = Report::new(self.format, "lint", "problem", true);
        rows.iter().try_for_each(|row| report.add(row))?;
        Ok(report.finish()?)
    }
}

/// If `is_partial`, some documents were left out, and what refers to them is not to blame.
async fn examine(set: Set, documents: &[Document], samples: &[Document], is_partial: bool) -> Vec<Row> {
    let engine = Engine::new(set.clone(), None);
    let mut rows = Vec::new();
    for problem in engine.problems() {
        let message = format!("{}: {}", problem.field, problem.message);
        rows.push(row("error", "compile", problem.location.clone(), problem.policy.clone(), message));
    }
    for warning in set.warnings.iter().filter(|_| !is_partial) {
        let origin = documents
            .iter()
            .map(|it| it.origin.source())
            .filter(|it| warning.starts_with(it))
            .max_by_key(|it| it.len());
        let (line, message) = warning[origin.map_or(0, str::len)..].split_once(": ").unwrap_or(("", warning));
        rows.push(row(
            "warning",
            if message.ends_with(tollgate_policy::scope::IGNORED) { "ignored-namespace" } else { "unbound" },
            format!("{}{line}", origin.unwrap_or_default()),
            String::new(),
            message.into(),
        ));
    }
    let exceptions = documents.iter().filter(|document| document.kind() == "PolicyException");
    let ends: HashMap<_, _> =
        set.policies.iter().flat_map(|policy| &policy.exceptions).map(|it| (&*it.name, it.expires_at)).collect();
    for document in
        exceptions.filter(|it| ends.get(it.name()).copied().flatten().is_some_and(|end| end <= SystemTime::now()))
    {
        let (location, subject) =
            (document.origin.locate("spec.expiresAt"), format!("PolicyException/{}", document.name()));
        rows.push(row("warning", "expired", location, subject, "the exception has ended, and does nothing".into()));
    }
    let catalogue = Catalogue::new(&set.objects);
    for compiled in engine.policies().iter().filter(|it| it.policy.plugin().is_none()) {
        let policy = &compiled.policy;
        let mut flaws = resources::unknown(policy, &catalogue);
        if engine.problems().iter().all(|problem| problem.policy != compiled.key) {
            let traced = trace(policy);
            flaws.extend(fields::misspelt(policy, &traced, &catalogue, &engine));
            flaws.extend(subresources::bypasses(policy, &traced, &set.policies));
            flaws.extend(idempotence::repeats(policy, &traced, &set.objects, &catalogue, samples).await);
        }
        let document = documents.iter().find(|it| it.kind() == policy.kind.to_string() && it.name() == policy.name);
        let excused = document.and_then(|it| it.json["metadata"]["annotations"][IGNORE].as_str()).unwrap_or_default();
        for Flaw { check, field, message } in flaws {
            if excused.split(',').all(|name| name.trim() != check) {
                rows.push(row(
                    "warning",
                    check,
                    policy.origin.locate(&field),
                    compiled.key.clone(),
                    format!("{field}: {message}"),
                ));
            }
        }
    }
    rows
}

fn trace(policy: &Policy) -> Vec<Traced> {
    let (spec, mut tracer, mut traced) = (&policy.spec, Tracer::default(), Vec::new());
    let mut add = |field: String, source: &str, variable| {
        if !source.is_empty() {
            traced.push((format!("spec.{field}"), tracer.trace(source, variable)));
        }
    };
    for (i, condition) in spec.conditions.iter().enumerate() {
        add(format!("matchConditions[{i}].expression"), &condition.expression, None);
    }
    for (i, variable) in spec.variables.iter().enumerate() {
        add(format!("variables[{i}].expression"), &variable.expression, Some(&variable.name));
    }
    for (i, validation) in spec.validations.iter().enumerate() {
        add(format!("validations[{i}].expression"), &validation.expression, None);
        add(format!("validations[{i}].messageExpression"), &validation.message_expression, None);
    }
    for (i, annotation) in spec.audit_annotations.iter().enumerate() {
        add(format!("auditAnnotations[{i}].valueExpression"), &annotation.value_expression, None);
    }
    for (i, mutation) in spec.mutations.iter().enumerate() {
        let form = if mutation.json_patch.is_some() { "jsonPatch" } else { "applyConfiguration" };
        add(format!("mutations[{i}].{form}.expression"), mutation.expression(), None);
    }
    match &spec.counter {
        Some(Counter::Quota(quota)) => {
            add("partitionBy".into(), quota.partition_by.as_deref().unwrap_or_default(), None)
        }
        Some(Counter::Rate(rate)) => add("key".into(), rate.key.as_deref().unwrap_or_default(), None),
        None => {}
    }
    traced
}

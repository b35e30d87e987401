//! The `Suite` of Gatekeeper's `gator verify`.

use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value as Json, json};
use tollgate_cel::GoRegex;
use tollgate_engine::{Engine, Finding, MAX_FINDINGS, Report, Verdict};
use tollgate_policy::foreign::UNSUPPORTED;
use tollgate_policy::{Document, Error, Phase, Set};

use super::{compile, outcome, verbatim};
use crate::report::Row;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Suite {
    #[serde(rename = "apiVersion")]
    _api_version: IgnoredAny,
    #[serde(rename = "kind")]
    _kind: IgnoredAny,
    #[serde(default, rename = "metadata")]
    _metadata: IgnoredAny,
    #[serde(default)]
    skip: bool,
    tests: Vec<Test>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Test {
    name: String,
    template: String,
    constraint: String,
    expansion: Option<String>,
    cases: Vec<Case>,
    /// The constraint must be refused.
    invalid: bool,
    skip: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Case {
    name: String,
    object: String,
    inventory: Vec<String>,
    assertions: Vec<Assertion>,
    skip: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Assertion {
    #[serde(default)]
    violations: Json,
    message: Option<String>,
}

impl Assertion {
    /// How the messages differ from it.
    fn difference(&self, messages: &[&str]) -> Result<Option<String>, String> {
        let pattern = self.message.as_deref().map(GoRegex::new).transpose()?;
        let count =
            messages.iter().filter(|message| pattern.as_ref().is_none_or(|it| it.is_match(message))).count() as u64;
        let (holds, wanted) = match (&self.violations, self.violations.as_str()) {
            (Json::Null | Json::Bool(true), _) | (_, Some("yes")) => (count > 0, "some".into()),
            (Json::Bool(false), _) | (_, Some("no")) => (count == 0, "none".into()),
            (other, _) => other
                .as_u64()
                .map(|it| (count == it, it.to_string()))
                .ok_or("violations must be yes, no or a number")?,
        };
        if messages.len() >= MAX_FINDINGS && (wanted != "some" || !holds) {
            return Err(format!("cannot be checked, since a policy reports {MAX_FINDINGS} violations at most"));
        }
        let which = self.message.as_ref().map(|pattern| format!(" that match {pattern:?}")).unwrap_or_default();
        Ok((!holds).then(|| format!("there are {count} violations{which}, not {wanted}")))
    }
}

/// gator counts violations whatever their action and the operation, unless a constraint is scoped to leave it out.
fn for_gator(document: &mut Document) {
    if document.kind() == "ConstraintTemplate" {
        document
            .json
            .pointer_mut("/spec/targets/0")
            .filter(|it| it.is_object())
            .into_iter()
            .for_each(|it| it["operations"] = json!(["*"]));
    } else if let Some(spec) = document.json.get_mut("spec").filter(|it| it.is_object()) {
        let points = spec["scopedEnforcementActions"].to_string();
        match spec["enforcementAction"].as_str() {
            Some("scoped") if !points.contains("gator.gatekeeper.sh") && !points.contains("\"*\"") => {
                spec["enforcementAction"] = json!("dryrun")
            }
            Some("scoped" | "warn" | "dryrun") => spec["enforcementAction"] = json!("deny"),
            _ => {}
        }
    }
}

pub(super) async fn run(document: &Document, budget: Duration) -> Result<Vec<Row>, Error> {
    let (suite, mut rows) = (document.decode::<Suite>()?, Vec::new());
    for (i, test) in suite.tests.iter().enumerate() {
        let place = |field: &str, name: &str| {
            (document.origin.locate(field), format!("{}: {}{name}", document.name(), test.name))
        };
        let (field, skipped) = (format!("tests[{i}]"), |(location, subject)| Row {
            location,
            subject,
            verdict: "skipped",
            ..Row::default()
        });
        if suite.skip || test.skip {
            rows.push(skipped(place(&field, "")));
            continue;
        }
        if test.template.is_empty() || test.constraint.is_empty() || (test.cases.is_empty() && !test.invalid) {
            return Err(document.error(&field, "needs a template, a constraint and cases"));
        }
        let mut policies = verbatim::read(
            document,
            &field,
            &[&test.template, &test.constraint].into_iter().chain(&test.expansion).collect::<Vec<_>>(),
        )?;
        policies.iter_mut().for_each(for_gator);
        if test.invalid {
            compile(Set::from_documents(
                policies.iter().filter(|it| it.kind() == "ConstraintTemplate").cloned().collect(),
            )?)?;
            let ((location, subject), is_valid) = match Set::from_documents(policies) {
                Err(error) if error.message.contains(UNSUPPORTED) => return Err(error),
                loaded => (place(&field, ""), loaded.is_ok()),
            };
            rows.push(outcome(
                location,
                subject,
                Vec::from_iter(is_valid.then(|| "the constraint is valid".into())),
                [],
            ));
            continue;
        }
        let set = Set::from_documents(policies)?;
        if set.policies.is_empty() {
            return Err(document.error(&format!("{field}.constraint"), "the file has no constraint"));
        }
        let compiled = compile(set.clone())?;
        for (j, case) in test.cases.iter().enumerate() {
            let field = format!("{field}.cases[{j}]");
            let place = place(&field, &format!(": {}", case.name));
            let engine = Engine::new(set.clone(), Some(&compiled));
            rows.push(if case.skip {
                skipped(place)
            } else {
                judge(document, &field, case, engine, budget, place).await.unwrap_or_else(Row::broken)
            });
        }
    }
    Ok(rows)
}

async fn judge(
    suite: &Document,
    field: &str,
    case: &Case,
    mut engine: Engine,
    budget: Duration,
    (location, subject): (String, String),
) -> Result<Row, Error> {
    if case.object.is_empty() || case.assertions.is_empty() {
        return Err(suite.error(field, "needs an object and assertions"));
    }
    let [object] = &verbatim::read(suite, field, &[&case.object])?[..] else {
        return Err(suite.error(&format!("{field}.object"), "the file must have one object"));
    };
    verbatim::read(suite, field, &case.inventory)?.into_iter().for_each(|it| engine.store(it.json));
    let (write, ids) = (
        verbatim::request(object, "CREATE", &json!({}))?,
        engine.policies().iter().map(|it| it.id).collect::<Vec<_>>(),
    );
    let (inspected, notes) = verbatim::judge(&engine, &write, Phase::Validate, &ids, budget).await?;
    let denials = inspected
        .outcome
        .findings()
        .filter_map(|it| if let Finding::Denial { message, .. } = it { message.split_once("] ") } else { None });
    let messages: Vec<_> = denials.map(|(_, message)| message).collect();
    let differences =
        case.assertions.iter().filter_map(|it| it.difference(&messages).transpose()).collect::<Result<Vec<_>, _>>();
    let mut differences = differences.map_err(|problem| suite.error(&format!("{field}.assertions"), problem))?;
    // In Gatekeeper an error of CEL is a violation too. One of Rego, or a lack of time or state, is no verdict at all.
    let has_failed = |it: &Report| match it.verdict {
        Verdict::Error => engine.policies()[it.policy].policy.spec.rego.is_some(),
        verdict => verdict == Verdict::Timeout,
    };
    if !inspected.outcome.wanted.is_empty() || inspected.outcome.reports.iter().any(has_failed) {
        differences.push("the constraint could not judge".into());
    }
    Ok(outcome(location, subject, differences, notes))
}

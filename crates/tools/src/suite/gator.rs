//! The `Suite` of Gatekeeper's `gator verify`.
//!
//! gator has no webhook rules. It applies a constraint's `match` to the objects alone, and then runs the template on the
//! review as it is written, whatever its resource and operation. So each test is loaded twice: once to match, and once to run.

use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value as Json, json};
use tollgate_cel::{GoRegex, InvalidPattern};
use tollgate_engine::{Engine, MAX_FINDINGS, Report, Verdict};
use tollgate_policy::load::Set;
use tollgate_policy::matching::{Attributes, Operation, Resource, Rule};
use tollgate_policy::{CustomStep, Document, Error, Phase};
use tollgate_sources::DIALECTS;

use super::{compile, outcome, verbatim};
use crate::report::{Note, Row};
use tollgate_manifest::Write;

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

#[derive(Debug, thiserror::Error)]
enum InvalidAssertion {
    #[error(transparent)]
    Pattern(#[from] InvalidPattern),
    #[error("violations must be yes, no or a number")]
    Count,
    #[error("cannot be checked, since a policy reports {MAX_FINDINGS} violations at most")]
    TooMany,
}

impl Assertion {
    /// Says how the messages differ from what is asserted, if they do.
    fn difference(&self, messages: &[&str]) -> Result<Option<String>, InvalidAssertion> {
        let pattern = self.message.as_deref().map(GoRegex::literal).transpose()?;
        let count =
            messages.iter().filter(|message| pattern.as_ref().is_none_or(|it| it.count(message) > 0)).count() as u64;
        let (holds, wanted) = match (&self.violations, self.violations.as_str()) {
            (Json::Null | Json::Bool(true), _) | (_, Some("yes")) => (count > 0, "some".into()),
            (Json::Bool(false), _) | (_, Some("no")) => (count == 0, "none".into()),
            (other, _) => other.as_u64().map(|it| (count == it, it.to_string())).ok_or(InvalidAssertion::Count)?,
        };
        if messages.len() >= MAX_FINDINGS && (wanted != "some" || !holds) {
            return Err(InvalidAssertion::TooMany);
        }
        let which = self.message.as_ref().map(|pattern| format!(" that match {pattern:?}")).unwrap_or_default();
        Ok((!holds).then(|| format!("there are {count} violations{which}, not {wanted}")))
    }
}

/// This is a policy that is sent every request, ready to be given the inventory of each case.
struct Loaded {
    set: Set,
    compiled: Engine,
}

/// This is what a policy made of one request.
#[derive(Default)]
struct Violations {
    messages: Vec<String>,
    /// The policy gave no verdict.
    has_failed: bool,
    notes: Vec<Note>,
}

impl Violations {
    fn extend(&mut self, other: Self) {
        self.messages.extend(other.messages);
        self.has_failed |= other.has_failed;
        self.notes.extend(other.notes);
    }
}

impl Loaded {
    /// Keeps the policies for generated objects if it `expands`, and otherwise the others.
    fn new(documents: Vec<Document>, expands: bool) -> Result<Self, Error> {
        let mut set = DIALECTS.loader().load(documents)?;
        set.policies.retain(|policy| policy.spec.expansions.is_empty() != expands);
        for policy in &mut set.policies {
            let (rules, any) = (&mut policy.spec.constraints.resource_rules, || vec!["*".to_owned()]);
            *rules = vec![Rule {
                api_groups: any(),
                api_versions: any(),
                operations: vec![Operation::Create],
                resources: vec!["*/*".into()],
                resource_names: Vec::new(),
                scope: rules.first().map(|rule| rule.scope).unwrap_or_default(),
            }];
            policy.spec.judges_finalizer_removal = true;
        }
        Ok(Self { compiled: compile(set.clone())?, set })
    }

    async fn judge(&self, mut write: Write, inventory: &[Document], budget: Duration) -> Result<Violations, Error> {
        // A policy that also takes creations would excuse an update that winds a violating object down. gator does not.
        let (mut set, operation) = (self.set.clone(), Operation::from_name(write.field("operation")));
        let rules = set.policies.iter_mut().flat_map(|policy| &mut policy.spec.constraints.resource_rules);
        rules.for_each(|rule| rule.operations = Vec::from_iter(operation));
        let mut engine = Engine::new(DIALECTS, set, Some(&self.compiled));
        inventory.iter().for_each(|it| engine.store(it.json.clone()));
        // Policies pass over some resources, such as token reviews, and gator does not.
        if is_exempt(&write.request["resource"]) {
            write.request["resource"]["resource"] = json!(write.kind.kind);
        }
        let ids: Vec<_> = engine.policies().iter().map(|it| it.id).collect();
        let (inspected, notes) = verbatim::judge(&engine, &write, Phase::Validate, &ids, budget).await?;
        let denials = inspected.outcome.reports.iter().flat_map(Report::denials);
        let messages = denials.map(|violation| violation.message.clone()).collect();
        // In Gatekeeper an error of CEL is a violation too. One of Rego, or a lack of time or state, is no verdict at all.
        let has_failed = |it: &Report| match it.verdict {
            Verdict::Error => engine.policies()[it.policy].policy.spec.custom(CustomStep::REGO).is_some(),
            verdict => verdict == Verdict::Timeout,
        };
        let has_failed = !inspected.outcome.wanted.is_empty() || inspected.outcome.reports.iter().any(has_failed);
        Ok(Violations { messages, has_failed, notes })
    }
}

fn is_exempt(resource: &Json) -> bool {
    let [group, resource] = ["group", "resource"].map(|field| resource[field].as_str().unwrap_or_default());
    let resource = Resource { group, version: "", resource };
    let operation = Operation::Create;
    Attributes { operation, resource, requested: resource, subresource: "", name: "", namespace: "" }.is_exempt()
}

/// This is the constraint of one test, with its template.
struct Constraint {
    /// It has one violation for each object that the constraint's `match` selects.
    matcher: Loaded,
    /// It has the template's code, and no `match`.
    code: Loaded,
    /// It judges the objects that the test's ExpansionTemplates generate.
    expanded: Loaded,
    /// The constraint's scoped actions leave gator out, so it is never run.
    is_left_out: bool,
}

fn is_template(document: &Document) -> bool {
    document.kind() == "ConstraintTemplate"
}

fn is_constraint(document: &Document) -> bool {
    document.group() == "constraints.gatekeeper.sh"
}

impl Constraint {
    fn new(mut documents: Vec<Document>) -> Result<Self, Error> {
        DIALECTS.loader().load(documents.clone())?;
        let mut is_left_out = false;
        for document in documents.iter_mut().filter(|it| is_constraint(it)) {
            let Some(spec) = document.json["spec"].as_object_mut() else { continue };
            // gator counts violations whatever their action.
            let [action, scoped] = ["enforcementAction", "scopedEnforcementActions"].map(|field| spec.remove(field));
            let actions = scoped.iter().filter_map(Json::as_array).flatten();
            let mut points = actions.filter_map(|it| it["enforcementPoints"].as_array()).flatten();
            is_left_out = action.is_some_and(|it| it == "scoped")
                && !points.any(|point| point["name"] == "gator.gatekeeper.sh" || point["name"] == "*");
        }
        let expansions = documents.iter_mut().filter(|it| it.kind() == "ExpansionTemplate");
        expansions.filter_map(|it| it.json["spec"].as_object_mut()).for_each(|it| drop(it.remove("enforcementAction")));
        let (expanded, mut matcher) = (Loaded::new(documents.clone(), true)?, documents.clone());
        for template in matcher.iter_mut().filter(|it| is_template(it)) {
            let rego = "package matcher\nviolation[{\"msg\": \"matched\"}] { true }";
            template.json["spec"]["targets"] = json!([{"target": "admission.k8s.gatekeeper.sh", "rego": rego}]);
        }
        let specs =
            documents.iter_mut().filter(|it| is_constraint(it)).filter_map(|it| it.json["spec"].as_object_mut());
        specs.for_each(|spec| drop(spec.remove("match")));
        Ok(Self { code: Loaded::new(documents, false)?, matcher: Loaded::new(matcher, false)?, expanded, is_left_out })
    }

    /// It is `None` if the constraint matches neither the object nor the old one.
    async fn judge(&self, write: Write, inventory: &[Document], budget: Duration) -> Result<Option<Violations>, Error> {
        let new = Some(&write.object).filter(|_| write.field("operation") != "DELETE");
        let objects: Vec<_> = new.into_iter().chain([&write.old_object]).filter(|it| !it.is_null()).cloned().collect();
        if objects.is_empty() || objects.iter().any(|it| !it["kind"].is_string()) {
            let problem = "the review needs an object or an oldObject, each with a kind; a DELETE needs the oldObject";
            return Err(Error::new(&write.origin, problem));
        }
        for object in objects {
            let json = json!({"request": {"operation": "CREATE", "object": object}});
            let alone = Write::from_review(Document { json, origin: write.origin.clone() })?;
            match self.matcher.judge(alone, inventory, budget).await? {
                found if found.has_failed => return Ok(Some(found)),
                found if found.messages.is_empty() => {}
                _ => return self.code.judge(write, inventory, budget).await.map(Some),
            }
        }
        Ok(None)
    }
}

/// This is where a test or a case is in its suite.
struct Place<'a> {
    suite: &'a Document,
    field: String,
    subject: String,
}

impl Place<'_> {
    fn row(&self, differences: Vec<String>, notes: Vec<Note>) -> Row {
        outcome(self.suite.origin.locate(&self.field), self.subject.clone(), differences, notes)
    }

    fn skipped(&self) -> Row {
        Row { verdict: "skipped", ..self.row(Vec::new(), Vec::new()) }
    }

    fn broken(&self, error: Error) -> Row {
        Row { subject: self.subject.clone(), ..Row::broken(error) }
    }

    fn error(&self, inner: &str, problem: impl std::fmt::Display) -> Error {
        self.suite.error(&format!("{}{inner}", self.field), problem)
    }
}

/// A test that cannot be run is reported, and the others still run.
pub(super) async fn run(document: &Document, budget: Duration) -> Result<Vec<Row>, Error> {
    let (suite, mut rows) = (document.decode::<Suite>()?, Vec::new());
    for (i, test) in suite.tests.iter().enumerate() {
        let subject = format!("{}: {}", document.name(), test.name);
        let place = Place { suite: document, field: format!("tests[{i}]"), subject };
        if suite.skip || test.skip {
            rows.push(place.skipped());
        } else {
            rows.extend(run_test(&place, test, budget).await.unwrap_or_else(|error| vec![place.broken(error)]));
        }
    }
    Ok(rows)
}

async fn run_test(place: &Place<'_>, test: &Test, budget: Duration) -> Result<Vec<Row>, Error> {
    if test.template.is_empty() || test.constraint.is_empty() || (test.cases.is_empty() && !test.invalid) {
        return Err(place.error("", "needs a template, a constraint and cases"));
    }
    let mut paths = vec![&test.template, &test.constraint];
    paths.dedup();
    paths.extend(test.expansion.iter().filter(|path| !path.is_empty()));
    let documents = verbatim::read(place.suite, &place.field, &paths)?;
    let templates: Vec<_> = documents.iter().filter(|it| is_template(it)).cloned().collect();
    let has_template = |kind: &str| templates.iter().any(|it| it.json["spec"]["crd"]["spec"]["names"]["kind"] == kind);
    if !documents.iter().any(|it| is_constraint(it) && has_template(it.kind())) {
        return Err(place.error(".constraint", "the file has no constraint of the template's kind"));
    }
    if test.invalid {
        compile(DIALECTS.loader().load(templates)?)?;
        return match DIALECTS.loader().load(documents) {
            Err(error) if error.is_unsupported => Err(error),
            loaded => {
                Ok(vec![place.row(Vec::from_iter(loaded.ok().map(|_| "the constraint is valid".into())), Vec::new())])
            }
        };
    }
    let (constraint, mut rows) = (Constraint::new(documents)?, Vec::new());
    for (j, case) in test.cases.iter().enumerate() {
        let (field, subject) = (format!("{}.cases[{j}]", place.field), format!("{}: {}", place.subject, case.name));
        let place = Place { suite: place.suite, field, subject };
        rows.push(if case.skip {
            place.skipped()
        } else {
            run_case(&place, case, &constraint, budget).await.unwrap_or_else(|error| place.broken(error))
        });
    }
    Ok(rows)
}

async fn run_case(place: &Place<'_>, case: &Case, constraint: &Constraint, budget: Duration) -> Result<Row, Error> {
    if case.object.is_empty() || case.assertions.is_empty() {
        return Err(place.error("", "needs an object and assertions"));
    }
    let [object] = &verbatim::read(place.suite, &place.field, &[&case.object])?[..] else {
        return Err(place.error(".object", "the file must have one object"));
    };
    let inventory = verbatim::read(place.suite, &place.field, &case.inventory)?;
    let write = verbatim::request(object, "CREATE", &json!({}))?;
    let mut found = if constraint.is_left_out { None } else { constraint.judge(write, &inventory, budget).await? };
    // gator expands plain objects only.
    if !constraint.is_left_out && !constraint.expanded.set.policies.is_empty() && object.kind() != "AdmissionReview" {
        let write = verbatim::request(object, "CREATE", &json!({}))?;
        found.get_or_insert_default().extend(constraint.expanded.judge(write, &inventory, budget).await?);
    }
    let why_not_run = match found {
        Some(_) => None,
        None if constraint.is_left_out => {
            Some("the constraint's scopedEnforcementActions leave out gator.gatekeeper.sh")
        }
        None => Some("the constraint does not match the object"),
    };
    let Violations { messages, has_failed, mut notes } = found.unwrap_or_default();
    notes.extend(why_not_run.map(|reason| Note::new("warning", "expect", reason.into())));
    let messages: Vec<_> = messages.iter().map(String::as_str).collect();
    let differences =
        case.assertions.iter().filter_map(|it| it.difference(&messages).transpose()).collect::<Result<Vec<_>, _>>();
    let mut differences = differences.map_err(|problem| place.error(".assertions", problem))?;
    differences.extend(has_failed.then(|| "the constraint could not judge".into()));
    if constraint.is_left_out && differences.is_empty() {
        return Ok(Row { notes, ..place.skipped() });
    }
    Ok(place.row(differences, notes))
}

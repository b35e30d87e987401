//! `tollgate test`: runs each case of each suite in a cluster of its own imagining. The suites of `gator` and `kyverno`
//! have their objects judged `verbatim`, as those tools do.

mod answers;
mod expectation;
mod format;
mod gator;
mod kyverno;
mod verbatim;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tollgate_engine::Engine;
use tollgate_policy::load::Set;
use tollgate_policy::quota::devices;
use tollgate_policy::{Document, files};
use tollgate_sources::DIALECTS;

use self::answers::Answers;
use self::format::Case;
use crate::judge::{Judge, Judgement, Settings};
use crate::report::{Note, Report, Row};
use crate::{Error, Format, Grade, input, notice};
use tollgate_manifest::{UnknownField, with_defaults};

pub(crate) use self::format::Suite;

/// This is a run of `tollgate test`.
pub struct Test {
    pub paths: Vec<PathBuf>,
    /// For the suites that name none. Without these, such a suite takes its own folder.
    pub policies: Vec<PathBuf>,
    pub budget: Duration,
    pub format: Format,
}

type Broken = tollgate_policy::Error;

impl Test {
    pub async fn run(self) -> Result<Grade, Error> {
        let mut report = Report::new(self.format, "test", "case", true);
        for mut input in input::find(&self.paths, files::Search::Suites)? {
            let (mut documents, mut errors) = (Vec::new(), Vec::new());
            input.collect(may_hold_a_suite, &mut documents, &mut errors);
            for document in documents {
                let rows = self.run_document(&document).await.unwrap_or_else(|error| vec![Row::broken(error)]);
                rows.iter().try_for_each(|row| report.add(row))?;
            }
            errors.into_iter().try_for_each(|error| report.add(&Row::broken(error)))?;
        }
        if report.has_only("skipped") {
            let problem = "no case ran: there is no document of the kind PolicyTest, Suite or Test, or all are skipped";
            return Err(Error::Usage(problem.into()));
        }
        Ok(report.finish()?)
    }

    async fn run_document(&self, document: &Document) -> Result<Vec<Row>, Broken> {
        let has = |field: &str| document.json.get(field).is_some();
        match (document.group(), document.kind()) {
            ("test.gatekeeper.sh", _) => gator::run(document, self.budget).await,
            ("cli.kyverno.io" | "kyverno.io", "Test") => kyverno::run(document, self.budget).await,
            // Kyverno's older suites have no type.
            (_, "") if has("policies") && has("results") => kyverno::run(document, self.budget).await,
            _ => match Suite::read(document)? {
                Some(suite) => self.run_suite(&suite).await,
                None => Ok(Vec::new()),
            },
        }
    }

    async fn run_suite(&self, suite: &Suite) -> Result<Vec<Row>, Broken> {
        let usual = if self.policies.is_empty() { std::slice::from_ref(&suite.folder) } else { &self.policies };
        let mut warnings = Vec::new();
        let mut documents = files::read_noting(suite.policies.as_deref().unwrap_or(usual), &mut warnings)?;
        // They decide what a quota counts, so they are needed when it loads.
        documents.extend(suite.given.iter().filter(|it| devices::is_class(it)).cloned());
        let set = with_defaults(DIALECTS.loader().load(documents)?);
        set.check_targets()?;
        warnings.extend(set.unknown_targets.iter().map(|it| it.error.to_string()));
        set.warnings.iter().map(ToString::to_string).chain(warnings).for_each(|warning| notice(&warning));
        let compiled = compile(set.clone())?;
        compiled.task_errors().next().map_or(Ok(()), Err)?;
        if set.tasks.is_empty() && set.policies.iter().all(|policy| policy.bindings.is_empty()) {
            return Err(Broken::new(&suite.cases[0].location, "the suite has no policy in force; see `policies`"));
        }
        let mut rows = Vec::new();
        for case in &suite.cases {
            let settings = Settings {
                budget: self.budget,
                explains: false,
                takes_tokens: true,
                namespace_labels: Some(Vec::new()),
            };
            let engine = Engine::new(DIALECTS, set.clone(), Some(&compiled))
                .with_outside(Arc::new(Answers(case.answers.clone())));
            let judge = Judge::new(engine, set.objects.clone(), settings).await?;
            let row = match submit(judge, suite, case).await {
                Ok(judgements) => assess(case, judgements),
                Err(error) => Row::broken(error),
            };
            rows.push(Row { subject: format!("{}: {}", suite.name, case.name), ..row });
        }
        Ok(rows)
    }
}

/// Whether a text is worth parsing in search of suites.
fn may_hold_a_suite(text: &str) -> bool {
    let marks = ["PolicyTest", "cases:", "\"cases\"", "test.gatekeeper.sh", "cli.kyverno.io", "\nresults:"];
    marks.iter().any(|mark| text.contains(mark))
}

fn compile(set: Set) -> Result<Engine, Broken> {
    let engine = Engine::new(DIALECTS, set, None);
    engine.tasks().iter().find_map(|it| Some(it.error(it.mistake()?))).map_or(Ok(()), Err)?;
    match engine.problems().first() {
        Some(it) => Err(Broken::new(&it.location, format!("{}: {}: {}", it.policy, it.field, it.message))),
        None => Ok(engine),
    }
}

/// The folder that a suite's paths start from.
fn folder(suite: &Document) -> &Path {
    Path::new(suite.origin.source()).parent().filter(|it| *it != "").unwrap_or(".".as_ref())
}

/// The row of a case that differs from what was expected in these ways.
fn outcome(location: String, subject: String, differences: Vec<String>, notes: impl IntoIterator<Item = Note>) -> Row {
    if differences.is_empty() {
        return Row { location, subject, verdict: "passed", ..Row::default() };
    }
    let notes =
        differences.into_iter().map(|difference| Note::new("error", "expect", difference)).chain(notes).collect();
    Row { location, subject, verdict: "failed", grade: Grade::Fail, notes, ..Row::default() }
}

/// Gives the judgements of the last time.
async fn submit(mut judge: Judge, suite: &Suite, case: &Case) -> Result<Vec<Judgement>, Broken> {
    let mut given: Vec<_> = suite.given.iter().chain(&case.given).chain(&case.old_object).collect();
    given.sort_by_key(|document| !matches!(document.kind(), "Namespace" | "CustomResourceDefinition"));
    for document in given {
        judge.assume(document.clone(), &case.intent).await?;
    }
    let write = judge.write(case.object.clone(), case.old_object.clone(), &case.intent).await?;
    // A fixture with a misspelt field would test something else.
    if let Some(UnknownField { error, .. }) = write.unknown_fields.iter().find(|it| it.is_misspelt) {
        return Err(case.object.error(&error.field, &error.message));
    }
    for _ in 1..case.times {
        judge.submit(write.clone()).await?;
    }
    judge.submit(write).await
}

fn assess(case: &Case, judgements: Vec<Judgement>) -> Row {
    let differences = case.expectation.differences(&judgements);
    outcome(
        case.location.clone(),
        String::new(),
        differences,
        judgements.into_iter().flat_map(|judgement| judgement.notes),
    )
}

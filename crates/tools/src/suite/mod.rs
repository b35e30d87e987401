//! `tollgate test`: runs each case of each suite in a cluster of its own imagining.

mod expectation;
mod format;

use std::path::PathBuf;
use std::time::Duration;

use tollgate_engine::Engine;
use tollgate_policy::{Set, files};

use self::format::Case;
pub(crate) use self::format::Suite;
use crate::judge::{Judge, Manner, Ruling};
use crate::report::{Note, Report, Row};
use crate::{Error, Format, Grade, input, notice};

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
        for mut input in input::find(&self.paths)? {
            let mut suites = Vec::new();
            let read =
                input.read(format::may_hold_one, &mut |document| Suite::read(&document).map(|it| suites.extend(it)));
            for suite in suites {
                let rows = self.run_suite(&suite).await.unwrap_or_else(|error| vec![Row::broken(error)]);
                rows.iter().try_for_each(|row| report.add(row))?;
            }
            read.or_else(|error| report.add(&Row::broken(error)))?;
        }
        if report.is_empty() {
            return Err(Error::Usage("there is no document of the kind PolicyTest in these files".into()));
        }
        Ok(report.finish()?)
    }

    async fn run_suite(&self, suite: &Suite) -> Result<Vec<Row>, Broken> {
        let usual = if self.policies.is_empty() { std::slice::from_ref(&suite.folder) } else { &self.policies };
        let set = Set::from_documents(files::read(suite.policies.as_deref().unwrap_or(usual))?)?;
        set.warnings.iter().for_each(|warning| notice(warning));
        let compiled = Engine::new(set.clone(), None);
        if let Some(problem) = compiled.problems().first() {
            return Err(Broken::new(
                &problem.location,
                format!("{}: {}: {}", problem.policy, problem.field, problem.message),
            ));
        }
        if set.policies.iter().all(|policy| policy.bindings.is_empty()) {
            return Err(Broken::new(&suite.cases[0].location, "the suite has no policy in force; see `policies`"));
        }
        let mut rows = Vec::new();
        for case in &suite.cases {
            let manner =
                Manner { budget: self.budget, explains: false, takes_tokens: true, namespace_labels: Some(Vec::new()) };
            let judge = Judge::new(Engine::new(set.clone(), Some(&compiled)), set.objects.clone(), manner).await?;
            let row = match submit(judge, suite, case).await {
                Ok(rulings) => assess(case, rulings),
                Err(error) => Row::broken(error),
            };
            rows.push(Row { subject: format!("{}: {}", suite.name, case.name), ..row });
        }
        Ok(rows)
    }
}

/// Gives the rulings of the last time.
async fn submit(mut judge: Judge, suite: &Suite, case: &Case) -> Result<Vec<Ruling>, Broken> {
    let mut given: Vec<_> = suite.given.iter().chain(&case.given).chain(&case.old_object).collect();
    given.sort_by_key(|document| !matches!(document.kind(), "Namespace" | "CustomResourceDefinition"));
    for document in given {
        judge.assume(document.clone(), &case.intent).await?;
    }
    let write = judge.write(case.object.clone(), case.old_object.clone(), &case.intent).await?;
    // A fixture with a misspelt field would test something else.
    if let Some((field, problem)) = write.unknown_fields.first().filter(|(_, problem)| problem.contains("did you mean"))
    {
        return Err(case.object.error(field, problem));
    }
    for _ in 1..case.times {
        judge.submit(write.clone()).await?;
    }
    judge.submit(write).await
}

fn assess(case: &Case, rulings: Vec<Ruling>) -> Row {
    let (location, differences) = (case.location.clone(), case.expectation.differences(&rulings));
    if differences.is_empty() {
        return Row { location, verdict: "passed", ..Row::default() };
    }
    let differences = differences.into_iter().map(|difference| Note::new("error", "expect", difference));
    let notes = differences.chain(rulings.into_iter().flat_map(|ruling| ruling.notes)).collect();
    Row { location, verdict: "failed", grade: Grade::Fail, notes, ..Row::default() }
}

//! `tollgate lint`: mistakes in policies that need no request to be seen.

mod idempotence;
mod subresources;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::time::SystemTime;

use tollgate_engine::Engine;
use tollgate_lint::resources::{self, Catalogue};
use tollgate_lint::{Flaw, Traced, fields, trace};
use tollgate_manifest::with_defaults;
use tollgate_policy::load::{Additions, Set, Translation, Warning, targets};
use tollgate_policy::{CustomStep, Document};
use tollgate_sources::DIALECTS;

use crate::report::{Note, Report, Row};
use crate::suite::Suite;
use crate::{Error, Format, Grade, input};

/// This is a run of `tollgate lint`.
pub struct Lint {
    pub paths: Vec<PathBuf>,
    pub format: Format,
}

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
        let input::PolicyFiles { mut documents, unreadable, empty } = input::read_policies(&self.paths)?;
        let mut samples = Vec::new();
        let mut rows: Vec<_> = unreadable.into_iter().map(Row::broken).collect();
        let invalid = |error: tollgate_policy::Error| Row {
            grade: Grade::Error,
            ..row("error", "invalid", error.location, String::new(), error.message)
        };
        documents.retain(|document| document.is_test() || !document.is_for_a_tool());
        let loader = DIALECTS.loader();
        let unknown: Vec<_> = documents
            .iter()
            .map(|document| (format!("{}/{}", document.kind(), document.name()), loader.unknown_targets(document)))
            .filter(|(_, unknown)| !unknown.is_empty())
            .collect();
        let Translation { mut documents, policies, warnings, refusals } = loader.translate(documents);
        rows.extend(refusals.into_iter().map(invalid));
        // Each document is loaded alone first, so that one mistake does not hide the next.
        documents.retain(|document| {
            let suite = if document.is_test() { Suite::read(document) } else { Ok(None) };
            let result =
                suite.map(|suite| samples.extend(suite.into_iter().flat_map(|it| it.cases).map(|case| case.object)));
            result.and_then(|()| loader.load(vec![document.clone()])).map_err(|error| rows.push(invalid(error))).is_ok()
        });
        match loader
            .merge(documents.clone(), &Additions { built: &policies, ..Additions::default() })
            .map(|set| Set { warnings: [warnings, set.warnings.clone()].concat(), ..with_defaults(set) })
        {
            Ok(set)
                if set.policies.is_empty() && set.tasks.is_empty() && set.warnings.is_empty() && rows.is_empty() =>
            {
                return Err(Error::Usage("there is no policy in these files".into()));
            }
            Ok(set) => {
                let with_unknown_kinds = unknown.iter().filter(|(_, found)| found.iter().any(|it| it.is_kind));
                let with_unknown_kinds = with_unknown_kinds.map(|(subject, _)| &**subject).collect();
                rows.extend(examine(set, &documents, &samples, &with_unknown_kinds, !rows.is_empty()).await);
                add_unknown_targets(&mut rows, unknown);
            }
            Err(error) => rows.push(invalid(error)),
        }
        let message = "the file has no documents, which keeps the chart's servers from starting; delete it";
        rows.extend(empty.into_iter().map(|name| row("warning", "empty-file", name, String::new(), message.into())));
        let mut report = Report::new(self.format, "lint", "problem", true);
        rows.iter().try_for_each(|row| report.add(row))?;
        Ok(report.finish()?)
    }
}

/// Adds what loading warns of, for each document by its kind and name. Rules that were examined already are left out.
fn add_unknown_targets(rows: &mut Vec<Row>, unknown: Vec<(String, Vec<targets::Unknown>)>) {
    let is_about_a_rule = |row: &Row| row.notes.iter().any(|note| note.rule == targets::CHECK);
    let examined: HashSet<_> = rows.iter().filter(|row| is_about_a_rule(row)).map(|row| row.location.clone()).collect();
    for (subject, found) in unknown {
        let new = found.into_iter().filter(|it| it.is_kind || !examined.contains(&it.error.location));
        rows.extend(new.map(|it| row("warning", targets::CHECK, it.error.location, subject.clone(), it.error.message)));
    }
}

/// If `is_partial`, some documents were left out, and what refers to them is not to blame.
async fn examine(
    set: Set,
    documents: &[Document],
    samples: &[Document],
    with_unknown_kinds: &HashSet<&str>,
    is_partial: bool,
) -> Vec<Row> {
    let engine = Engine::new(DIALECTS, set.clone(), None);
    let mut rows = Vec::new();
    for problem in engine.problems() {
        let message = format!("{}: {}", problem.field, problem.message);
        rows.push(row("error", "compile", problem.location.clone(), problem.policy.clone(), message));
    }
    rows.extend(
        engine
            .task_errors()
            .map(|it| Row { grade: Grade::Error, ..row("error", "invalid", it.location, String::new(), it.message) }),
    );
    for Warning { check, location, message } in set.warnings.iter().filter(|_| !is_partial).cloned() {
        rows.push(row("warning", check, location, String::new(), message));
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
    let (catalogue, state) = (Catalogue::new(&set.objects), idempotence::State::new(&set.objects));
    let scale_guarded = subresources::with_scale_policy(&set.policies);
    let broken: HashSet<_> = engine.problems().iter().map(|problem| &problem.policy).collect();
    let by_name: HashMap<_, _> = documents.iter().map(|it| ((it.kind().to_owned(), it.name()), it)).collect();
    let examined = engine.policies().iter().filter(|it| it.policy.spec.custom(CustomStep::PLUGIN).is_none());
    for (compiled, policy) in examined.flat_map(|whole| whole.units().iter().map(move |unit| (whole, &unit.policy))) {
        let document = by_name.get(&(policy.kind.to_string(), &*compiled.policy.name));
        let source = document.and_then(|it| it.json["metadata"]["annotations"]["tollgate.dev/converted-from"].as_str());
        // Rules that were made from a misspelt kind would repeat that mistake in other words.
        let is_told = source.is_some_and(|source| with_unknown_kinds.contains(source));
        let mut flaws = if is_told { Vec::new() } else { resources::unknown(policy, &catalogue) };
        if !broken.contains(&compiled.key) {
            let traced = trace(policy);
            flaws.extend(fields::misspelt(policy, &traced, &catalogue, &engine));
            flaws.extend(subresources::bypasses(policy, &traced, &scale_guarded));
            flaws.extend(idempotence::repeats(policy, &state, &catalogue, samples).await);
        }
        for Flaw { check, field, message } in flaws {
            if !compiled.policy.excused.iter().any(|it| it == check) {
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

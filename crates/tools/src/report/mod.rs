//! Results, written as they come in one of five formats.

mod changes;
mod html;
mod json;
mod junit;
mod sarif;
mod text;

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Stdout, Write};

use serde::Serialize;
use tollgate_engine::{Engine, Outcome, Remark};
use tollgate_policy::{About, Phase};

pub(crate) use self::changes::{Changes, shown_path};
pub(crate) use self::text::Paint;
pub use self::text::printable;
use crate::Grade;

/// This is the form in which a tool writes its results.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Text,
    Json,
    Junit,
    Sarif,
    Html,
}

/// One object, test case or problem.
#[derive(Default, Serialize)]
pub(crate) struct Row {
    #[serde(flatten, serialize_with = "json::location")]
    pub location: String,
    /// What it is about, in words.
    pub subject: String,
    #[serde(flatten)]
    pub identity: Option<Identity>,
    /// A word for the grade.
    pub verdict: &'static str,
    #[serde(skip)]
    pub grade: Grade,
    #[serde(rename = "findings")]
    pub notes: Vec<Note>,
    #[serde(rename = "patch", skip_serializing_if = "Option::is_none")]
    pub changes: Option<Changes>,
    #[serde(rename = "explanation", skip_serializing_if = "Vec::is_empty")]
    pub explanations: Vec<Explanation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<serde_json::Value>,
    /// Tasks would generate these. One that may have a Secret's contents is left out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub generated: Vec<serde_json::Value>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Identity {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

#[derive(Serialize)]
pub(crate) struct Note {
    /// A policy's verdict, or else `warning` or `error`.
    pub level: &'static str,
    /// A policy as `Kind/name`, or what else it comes from.
    pub rule: String,
    /// This names the part of the policy, such as the rule of a ClusterPolicy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub part: Option<String>,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub severity: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub category: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct Explanation {
    phase: &'static str,
    policy: String,
    /// Its verdict, or `skipped`.
    result: &'static str,
    reasons: Vec<String>,
    micros: Option<u64>,
}

trait Writer {
    fn row(&mut self, out: &mut dyn Write, row: &Row) -> io::Result<()>;
    fn finish(&mut self, out: &mut dyn Write, summary: &Summary) -> io::Result<()>;
}

pub(crate) struct Report {
    out: BufWriter<Stdout>,
    writer: Box<dyn Writer>,
    summary: Summary,
}

#[derive(Default)]
struct Summary {
    /// By grade and verdict.
    counts: BTreeMap<(Grade, &'static str), u64>,
    /// For each policy, its figures by name.
    policies: Vec<(String, Vec<(&'static str, u64)>)>,
}

impl Summary {
    fn total(&self, grades: impl std::ops::RangeBounds<Grade>) -> u64 {
        self.counts.iter().filter(|((grade, _), _)| grades.contains(grade)).map(|(_, count)| count).sum()
    }
}

impl Identity {
    pub fn subject(&self) -> String {
        format!("{} {}{}{}", self.kind, self.namespace, if self.namespace.is_empty() { "" } else { "/" }, self.name)
    }
}

impl Note {
    pub fn new(level: &'static str, rule: &str, message: String) -> Self {
        Self { level, rule: rule.to_owned(), part: None, message, severity: None, category: None }
    }

    pub fn of(Remark { policy, rule, verdict, message }: Remark, engine: &Engine) -> Self {
        let compiled = &engine.policies()[policy];
        let About { severity, category, .. } = compiled.policy.about.clone();
        Self { part: rule, severity, category, ..Self::new(verdict.as_str(), &compiled.key, message) }
    }

    /// Other notes only say what is done.
    fn is_finding(&self) -> bool {
        !matches!(self.level, "mutate" | "excepted" | "generate" | "change" | "delete")
    }

    fn line(&self) -> String {
        let tags = Vec::from_iter(self.severity.into_iter().chain(self.category.as_deref()));
        if self.is_finding() && !tags.is_empty() {
            format!("{} [{}]", self.sentence(), tags.join(", "))
        } else {
            self.sentence()
        }
    }

    fn sentence(&self) -> String {
        match (self.level, &*self.message) {
            (_, "") => self.rule.clone(),
            ("excepted", name) => format!("{}: by the PolicyException {name}", self.rule),
            (_, message) if let Some(part) = &self.part => format!("{} ({part}): {message}", self.rule),
            (_, message) => format!("{}: {message}", self.rule),
        }
    }
}

impl Explanation {
    pub fn all(
        engine: &Engine,
        phase: Phase,
        outcome: &Outcome,
        passes: Vec<(usize, tollgate_engine::Note)>,
    ) -> Vec<Self> {
        let mut all = BTreeMap::new();
        let new = |position: usize| {
            let policy = engine.policies()[position].key.clone();
            Self { phase: phase.as_str(), policy, result: "skipped", reasons: Vec::new(), micros: None }
        };
        for (position, reason) in passes {
            let own = all.entry(position).or_insert_with(|| new(position));
            if matches!(reason, tollgate_engine::Note::Part(_, tollgate_engine::Verdict::Allow)) {
                own.result = tollgate_engine::Verdict::Allow.as_str();
            }
            own.reasons.push(reason.to_string());
        }
        for report in &outcome.reports {
            let own = all.entry(report.policy).or_insert_with(|| new(report.policy));
            *own.micros.get_or_insert(0) += report.elapsed.as_micros() as u64;
            // A policy has a report too if its only binding ended at a match condition, or none of its parts judged.
            let compiled = &engine.policies()[report.policy];
            let reasons_tell_all = compiled.policy.bindings_in(phase).count() == 1 || !compiled.parts.is_empty();
            let is_silent = report.verdict == tollgate_engine::Verdict::Allow;
            if !(is_silent && (own.result != "skipped" || (reasons_tell_all && !own.reasons.is_empty()))) {
                own.result = report.verdict.as_str();
            }
            own.reasons.extend(report.exception().map(|name| format!("the PolicyException {name} lets it past")));
        }
        all.into_values().collect()
    }
}

impl Row {
    /// For input that cannot be read.
    pub fn broken(error: tollgate_policy::Error) -> Self {
        let notes = vec![Note::new("error", "input", error.message)];
        Self { location: error.location, verdict: "unreadable", grade: Grade::Error, notes, ..Self::default() }
    }
}

impl Report {
    /// `noun` is what a row stands for. As text, a row that has nothing to tell is left out unless `lists_all`.
    pub fn new(format: Format, tool: &'static str, noun: &'static str, lists_all: bool) -> Self {
        let writer: Box<dyn Writer> = match format {
            Format::Text => Box::new(text::Text { noun, lists_all, paint: Paint::for_stdout() }),
            Format::Json => Box::new(json::Json::default()),
            Format::Junit => Box::new(junit::Junit::new(tool)),
            Format::Sarif => Box::new(sarif::Sarif::default()),
            Format::Html => Box::new(html::Html::new(noun)),
        };
        Self { out: BufWriter::with_capacity(64 << 10, io::stdout()), writer, summary: Summary::default() }
    }

    pub fn add(&mut self, row: &Row) -> io::Result<()> {
        self.count(row.grade, row.verdict);
        self.writer.row(&mut self.out, row)
    }

    /// For a row that is not to be listed.
    pub fn count(&mut self, grade: Grade, verdict: &'static str) {
        *self.summary.counts.entry((grade, verdict)).or_default() += 1;
    }

    pub fn add_policy(&mut self, policy: &str, figures: Vec<(&'static str, u64)>) {
        self.summary.policies.push((policy.to_owned(), figures));
    }

    pub fn is_empty(&self) -> bool {
        self.summary.counts.is_empty()
    }

    /// It holds of an empty report too.
    pub fn has_only(&self, verdict: &str) -> bool {
        self.summary.counts.keys().all(|(_, own)| *own == verdict)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    pub fn finish(mut self) -> io::Result<Grade> {
        self.writer.finish(&mut self.out, &self.summary)?;
        self.out.flush()?;
        Ok(self.summary.counts.keys().map(|(grade, _)| *grade).max().unwrap_or_default())
    }
}

/// The file and the line of `file:line`.
fn split(location: &str) -> (&str, Option<u64>) {
    let parts = location.rsplit_once(':').and_then(|(file, line)| Some((file, Some(line.parse().ok()?))));
    parts.unwrap_or((location, None))
}

//! The `PolicyTest` document. `docs/authoring.md` describes it.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value as Json;
use tollgate_policy::matching::Operation;
use tollgate_policy::{Document, Error, files};

use super::answers::Entry;
use super::expectation::{Expectation, ExpectationSpec};
use crate::User;
use tollgate_manifest::Intent;

const MAX_TIMES: u32 = 100_000;

pub(crate) struct Suite {
    pub name: String,
    pub policies: Option<Vec<PathBuf>>,
    pub folder: PathBuf,
    pub given: Vec<Document>,
    pub cases: Vec<Case>,
}

pub(crate) struct Case {
    pub name: String,
    pub location: String,
    pub given: Vec<Document>,
    /// These are the case's own, and then the suite's.
    pub(super) answers: Vec<Entry>,
    pub object: Document,
    pub old_object: Option<Document>,
    pub intent: Intent,
    pub times: u32,
    pub expectation: Expectation,
}

/// Objects are taken from the document itself, for their lines and their nulls.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct WrittenSuite {
    api_version: String,
    #[serde(rename = "kind")]
    _kind: IgnoredAny,
    metadata: Metadata,
    policies: Option<Vec<PathBuf>>,
    #[serde(default)]
    given: Vec<IgnoredAny>,
    #[serde(default)]
    answers: Vec<Entry>,
    #[serde(default, rename = "base")]
    _base: serde_json::Map<String, Json>,
    cases: Vec<WrittenCase>,
}

#[derive(Deserialize)]
struct Metadata {
    name: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct WrittenCase {
    name: String,
    #[serde(default)]
    given: Vec<IgnoredAny>,
    #[serde(default)]
    answers: Vec<Entry>,
    #[serde(rename = "object")]
    _object: IgnoredAny,
    old_object: Option<IgnoredAny>,
    operation: Option<Operation>,
    #[serde(default)]
    subresource: String,
    user: Option<String>,
    #[serde(default)]
    groups: Vec<String>,
    times: Option<u32>,
    expect: ExpectationSpec,
}

impl Suite {
    /// `None` if the document is something else. What only looks like a suite is an error, since it would never run.
    pub fn read(document: &Document) -> Result<Option<Self>, Error> {
        if !document.is_test() {
            let has_cases = document.json.get("cases").is_some() && matches!(document.group(), "" | "tollgate.dev");
            if has_cases || document.kind().eq_ignore_ascii_case("PolicyTest") {
                return Err(
                    document.error("kind", "a suite has the apiVersion tollgate.dev/v1 and the kind PolicyTest")
                );
            }
            return Ok(None);
        }
        let written: WrittenSuite = document.decode()?;
        if written.api_version != "tollgate.dev/v1" {
            return Err(document.error("apiVersion", "must be tollgate.dev/v1"));
        }
        if written.cases.is_empty() {
            return Err(document.error("cases", "must have at least one case"));
        }
        let folder = super::folder(document);
        let reader = Reader { document, folder, answers: &written.answers };
        reader.check_answers("answers", &written.answers)?;
        Ok(Some(Self {
            name: written.metadata.name,
            policies: written.policies.map(|paths| paths.iter().map(|path| folder.join(path)).collect()),
            folder: folder.to_owned(),
            given: reader.given("given", &document.json["given"], written.given.len())?,
            cases: written
                .cases
                .into_iter()
                .enumerate()
                .map(|(i, case)| reader.case(i, case))
                .collect::<Result<_, _>>()?,
        }))
    }
}

struct Reader<'a> {
    document: &'a Document,
    folder: &'a Path,
    answers: &'a [Entry],
}

impl Reader<'_> {
    fn check_answers(&self, field: &str, answers: &[Entry]) -> Result<(), Error> {
        let check = |(i, entry): (usize, &Entry)| {
            entry.check().map_err(|problem| self.document.error(&format!("{field}[{i}]"), problem))
        };
        answers.iter().enumerate().try_for_each(check)
    }
    fn case(&self, position: usize, written: WrittenCase) -> Result<Case, Error> {
        let (raw, at) = (&self.document.json["cases"][position], |field: &str| format!("cases[{position}].{field}"));
        let times = written.times.unwrap_or(1);
        if !(1..=MAX_TIMES).contains(&times) {
            return Err(self.document.error(&at("times"), format!("must be from 1 to {MAX_TIMES}")));
        }
        if written.operation == Some(Operation::All) {
            return Err(self.document.error(&at("operation"), "must be CREATE, UPDATE, DELETE or CONNECT"));
        }
        self.check_answers(&at("answers"), &written.answers)?;
        let user = User::new(&written.user.unwrap_or(User::default().name), &written.groups);
        Ok(Case {
            name: written.name,
            location: self.document.origin.locate(&at("name")),
            given: self.given(&at("given"), &raw["given"], written.given.len())?,
            answers: [&written.answers, self.answers].concat(),
            object: self.one(&at("object"), &raw["object"])?,
            old_object: written.old_object.map(|_| self.one(&at("oldObject"), &raw["oldObject"])).transpose()?,
            intent: Intent {
                operation: written.operation,
                subresource: written.subresource,
                user,
                ..Intent::default()
            },
            times,
            expectation: Expectation::new(written.expect, &raw["expect"]),
        })
    }

    fn given(&self, field: &str, list: &Json, length: usize) -> Result<Vec<Document>, Error> {
        let all = (0..length).map(|i| self.objects(&format!("{field}[{i}]"), &list[i]));
        Ok(all.collect::<Result<Vec<_>, _>>()?.concat())
    }

    fn one(&self, field: &str, written: &Json) -> Result<Document, Error> {
        let found: Result<[Document; 1], _> = self.objects(field, written)?.try_into();
        found
            .map(|[only]| only)
            .map_err(|all| self.document.error(field, format!("the file has {} objects, not one", all.len())))
    }

    /// A text names a file. A map without a `kind` is a merge patch of the suite's `base`.
    fn objects(&self, field: &str, written: &Json) -> Result<Vec<Document>, Error> {
        let json = match written {
            Json::String(path) => {
                return files::read_manifests(&[self.folder.join(path)])
                    .map_err(|error| self.document.error(field, error));
            }
            Json::Object(fields) if fields.contains_key("kind") => written.clone(),
            Json::Object(_) => {
                let mut base = self.document.json["base"].clone();
                json_patch::merge(&mut base, written);
                base
            }
            _ => return Err(self.document.error(field, "must be an object, or the name of a file")),
        };
        Ok(vec![Document { json, origin: self.document.origin.under(field) }])
    }
}

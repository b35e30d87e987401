//! `tollgate check`: what admission would make of manifests.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

use tollgate_policy::Document;
use tollgate_policy::files::{self, Found, Search};
use tollgate_policy::matching::Operation;
use tollgate_sources::Sources;
use tollgate_value::secrets;

use crate::input::{self, Input};
use crate::judge::{Judge, Judgement, Settings};
use crate::report::{Changes, Identity, Report, Row};
use crate::{Error, Format, Grade, User, load, notice};
use tollgate_manifest::{Intent, Kind};

/// Documents that have been parsed and wait to be judged.
const READ_AHEAD: usize = 8;
const STACK_BYTES: usize = 16 << 20;

/// This is a run of `tollgate check`.
pub struct Check {
    pub sources: Sources,
    pub paths: Vec<PathBuf>,
    /// Where the objects are that the manifests replace.
    pub old: Vec<PathBuf>,
    pub operation: Option<Operation>,
    pub subresource: String,
    pub user: User,
    pub namespace: String,
    pub namespace_labels: Option<Vec<(String, String)>>,
    pub budget: Duration,
    pub explains: bool,
    pub format: Format,
}

impl Check {
    pub async fn run(self) -> Result<Grade, Error> {
        let Self { operation, subresource, user, namespace, namespace_labels, budget, explains, .. } = self;
        let intent = Intent { operation, subresource, user, namespace };
        let (inputs, loaded) = (input::find(&self.paths, Search::Manifests)?, load(self.sources).await?);
        let (sender, documents) = sync_channel(READ_AHEAD);
        let reader = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || read(inputs, &sender))?;
        let settings = Settings { budget, explains, takes_tokens: false, namespace_labels };
        let mut judge = Judge::new(loaded.engine, loaded.objects, settings).await?;
        let mut old = HashMap::new();
        for document in files::read_manifests(&self.old)?.into_iter().filter(|document| !document.is_for_a_tool()) {
            judge.assume(document.clone(), &intent).await?;
            old.insert(key(&document, &intent), document);
        }
        let (mut report, mut has_used_old) = (Report::new(self.format, "check", "object", explains), false);
        for found in documents {
            let document = match found {
                Found::Document(document) => Ok(document),
                Found::Unreadable(error) => Err(error),
                Found::Warning(warning) => {
                    report.flush()?;
                    notice(&warning.to_string());
                    continue;
                }
            };
            let judgements = async {
                let document = document?;
                let old = if old.is_empty() { None } else { old.get(&key(&document, &intent)).cloned() };
                if old.is_none() && operation == Some(Operation::Update) && !self.old.is_empty() {
                    return Err(document.error("metadata.name", "--old has no object of this kind, namespace and name"));
                }
                has_used_old |= old.is_some();
                let write = judge.write(document, old, &intent).await?;
                judge.submit(write).await
            };
            let rows = judgements.await.map_or_else(|error| vec![Row::broken(error)], |it| rows(it, explains));
            for row in rows {
                // Where the report goes to a file, the cause of the exit code is still seen.
                if row.identity.is_none() {
                    report.flush()?;
                    row.notes.iter().for_each(|note| notice(&format!("{}: {}", row.location, note.message)));
                }
                if row.identity.is_none() && self.format == Format::Text {
                    report.count(row.grade, row.verdict);
                } else {
                    report.add(&row)?;
                }
            }
        }
        _ = reader.join().map_err(|_| Error::Usage("reading the files failed".into()))?;
        if report.is_empty() {
            return Err(Error::Usage("there is no object to judge".into()));
        }
        if !self.old.is_empty() && !has_used_old {
            notice(
                "no object of --old has the kind, namespace and name of a manifest, so none was judged as an update",
            );
        }
        Ok(report.finish()?)
    }
}

fn key(document: &Document, intent: &Intent) -> [String; 4] {
    let namespace = match document.namespace() {
        _ if !Kind::usual(document.api_version(), document.kind()).is_namespaced => "",
        "" => &intent.namespace,
        own => own,
    };
    [document.group(), document.kind(), namespace, document.name()].map(str::to_owned)
}

/// Namespaces and definitions come first, as when Helm installs. It breaks off once nobody is listening.
fn read(inputs: Vec<Input>, sender: &SyncSender<Found>) -> ControlFlow<()> {
    let send = |found| if sender.send(found).is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) };
    let comes_first = |document: &Document| {
        matches!(
            (document.group(), document.kind()),
            ("", "Namespace") | ("apiextensions.k8s.io", "CustomResourceDefinition")
        )
    };
    let may_come_first = |text: &str| {
        let is_a_word = |(at, _)| !text[..at].ends_with(char::is_alphanumeric);
        text.match_indices("Namespace").any(is_a_word) || text.contains("CustomResourceDefinition")
    };
    let mut rest = Vec::new();
    for mut input in inputs {
        let (mut sent, mut flow) = (HashMap::<_, usize>::new(), ControlFlow::Continue(()));
        // Mistakes are reported by the second reading, which meets all of them.
        let result = input.read(may_come_first, &mut |found| {
            if let Found::Document(document) = found
                && comes_first(&document)
            {
                *sent.entry(place(&document)).or_default() += 1;
                flow = send(Found::Document(document));
            }
            flow
        });
        flow?;
        rest.push((input, sent, result.err()));
    }
    for (mut input, mut sent, first_failure) in rest {
        let result = input.read(|_| true, &mut |found| match &found {
            Found::Document(document) if document.is_for_a_tool() => ControlFlow::Continue(()),
            // One whose kind is spelt with escapes has not been sent yet.
            Found::Document(document)
                if comes_first(document)
                    && let Some(count @ 1..) = sent.get_mut(&place(document)) =>
            {
                *count -= 1;
                ControlFlow::Continue(())
            }
            _ => send(found),
        });
        first_failure.or(result.err()).map(Found::Unreadable).into_iter().try_for_each(send)?;
    }
    ControlFlow::Continue(())
}

/// Tells a document from the others of its file.
fn place(document: &Document) -> [String; 2] {
    [document.origin.to_string(), document.name().to_owned()]
}

fn rows(judgements: Vec<Judgement>, explains: bool) -> Vec<Row> {
    let mut owner = None;
    let row = |judgement: Judgement| {
        let Judgement { write, grade, notes, patch, explanations, generated } = judgement;
        let generated = generated.into_iter().filter(|it| !it.is_private).map(|it| it.object).collect();
        let namespace = if write.kind.is("", "Namespace") { "" } else { write.field("namespace") };
        let identity = Identity {
            api_version: write.kind.api_version(),
            kind: write.kind.kind.clone(),
            namespace: namespace.to_owned(),
            name: write.field("name").to_owned(),
        };
        let subject = match &owner {
            Some(owner) => format!("the {} of {owner}", identity.kind),
            None => owner.insert(identity.subject()).clone(),
        };
        let is_private = write.has_private_parts();
        let changes = patch
            .map(|(patch, before)| if is_private { Changes::withheld(&patch) } else { Changes::new(patch, before) });
        let (location, is_secret) = (write.origin.to_string(), write.is_secret());
        // A mutation can copy a Secret's contents to any field, even to one that is otherwise safe.
        let may_have_copy = write.has_copied_secret || (is_private && changes.is_some());
        let mut object = Some(write.object).filter(|_| explains && !may_have_copy);
        object.iter_mut().for_each(if is_secret { secrets::blank } else { secrets::blank_within });
        let verdict = ["allowed", "denied", "undecided"][grade as usize];
        Row {
            location,
            subject,
            identity: Some(identity),
            verdict,
            grade,
            notes,
            changes,
            explanations,
            object,
            generated,
        }
    };
    judgements.into_iter().map(row).collect()
}

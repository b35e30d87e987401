//! Gatekeeper's and Kyverno's documents, rewritten as AdmissionPolicies. Loading and `tollgate convert` share this, so a
//! converted policy is the very one that its original runs as. What cannot be rewritten is refused.

mod cel;
mod draft;
mod gatekeeper;
mod kyverno;
mod metadata;
pub mod native;
mod resources;

use std::collections::{HashMap, HashSet};

use self::draft::Draft;
pub use self::draft::rule_name;
use crate::{Document, Error};

/// What a refusal says of a document that its own engine accepts.
pub const UNSUPPORTED: &str = "tollgate does not support";

#[derive(Default)]
pub struct Translation {
    /// The AdmissionPolicies that were made, after the documents that are no other engine's.
    pub documents: Vec<Document>,
    pub warnings: Vec<String>,
    pub refusals: Vec<Error>,
}

fn is_under(document: &Document, domain: &str) -> bool {
    document.group().strip_suffix(domain).is_some_and(|prefix| prefix.is_empty() || prefix.ends_with('.'))
}

pub(crate) fn is_foreign(document: &Document) -> bool {
    (is_under(document, "gatekeeper.sh") || is_under(document, "kyverno.io")) && !document.is_for_a_tool()
}

fn unsupported(document: &Document, field: &str, what: &str) -> Error {
    document.error(field, format!("{UNSUPPORTED} {what}"))
}

/// What the two engines' documents are made into.
#[derive(Default)]
struct Output {
    drafts: Vec<Draft>,
    warnings: Vec<String>,
    refusals: Vec<Error>,
}

impl Output {
    fn keep<T>(&mut self, result: Result<T, Error>) -> Option<T> {
        result.map_err(|refusal| self.refusals.push(refusal)).ok()
    }
}

/// The documents that tell something of custom kinds: every definition, and one object of each kind. Kyverno's
/// ConfigMap is kept too.
fn kinds_among(documents: &[Document]) -> Vec<Document> {
    let mut seen = HashSet::new();
    let tells = |it: &&Document| {
        it.kind() == "CustomResourceDefinition"
            || it.json["data"]["resourceFilters"].is_string()
            || seen.insert([it.api_version(), it.kind()].map(str::to_owned))
    };
    documents.iter().filter(tells).cloned().collect()
}

/// A policy whose type is misspelt is refused here too.
pub fn translate(documents: Vec<Document>) -> Translation {
    let (documents, refusals) = crate::misspelling::sift(documents);
    let (foreign, mut documents): (Vec<_>, Vec<_>) = documents.into_iter().partition(is_foreign);
    let kinds = if foreign.is_empty() { Vec::new() } else { kinds_among(&documents) };
    let (mut output, resources) = (Output { refusals, ..Output::default() }, resources::Resources(&kinds));
    let foreign = output.keep(crate::set::distinct(foreign)).unwrap_or_default();
    output.warnings.extend(foreign.iter().filter_map(crate::scope::warning));
    let (gatekeeper, kyverno): (Vec<_>, Vec<_>) = foreign.iter().partition(|it| is_under(it, "gatekeeper.sh"));
    gatekeeper::translate(&gatekeeper, resources, &mut output);
    kyverno::translate(&kyverno, resources, &mut output);
    // Objects of different kinds may share a name.
    let mut uses = HashMap::<String, usize>::new();
    let own = documents.iter().filter(|it| it.kind() == "AdmissionPolicy").map(Document::name);
    own.chain(output.drafts.iter().map(|it| &*it.name)).for_each(|name| *uses.entry(name.to_owned()).or_default() += 1);
    documents.extend(output.drafts.into_iter().map(|draft| {
        let is_ambiguous = uses[&draft.name] > 1;
        draft.finish(is_ambiguous)
    }));
    Translation { documents, warnings: output.warnings, refusals: output.refusals }
}

//! Documents that are meant to be policies and have a mistake in their type. Any other document stands in for cluster
//! state, so such a policy would load without a word and never act.

use std::collections::{HashMap, HashSet};

use super::{ApiGroup, Loader};
use crate::{Document, Error, built_in};

/// Whether `written` differs from `meant` by at most `typos` mistakes, apart from case.
pub fn is_near(written: &str, meant: &str, typos: usize) -> bool {
    written.len().abs_diff(meant.len()) <= typos
        && strsim::osa_distance(&written.to_lowercase(), &meant.to_lowercase()) <= typos
}

impl Loader {
    /// Takes out the documents whose type is that of a policy with a mistake in it, and gives an error for each.
    pub(super) fn split_off_misspelt(&self, documents: Vec<Document>) -> (Vec<Document>, Vec<Error>) {
        let definitions = documents.iter().filter(|it| it.kind() == "CustomResourceDefinition");
        let defined: HashSet<_> =
            definitions.map(|it| it.json["spec"]["group"].as_str().unwrap_or_default().to_owned()).collect();
        let lookalikes: HashMap<_, _> =
            self.dialects.iter().flat_map(|dialect| dialect.lookalikes(&documents)).collect();
        let (mut kept, mut errors) = (Vec::new(), Vec::new());
        for (position, document) in documents.into_iter().enumerate() {
            let is_known = document.is_for_a_tool()
                || document.api_version().is_empty()
                || self.is_in_a_policy_group(&document)
                || defined.contains(document.group())
                || built_in::is_namespaced(document.group(), document.kind()).is_some();
            let error = match self.owner(&document) {
                Some(owner) => unknown_version(&document, self.dialects[owner].versions()),
                None if is_known => None,
                None => {
                    let meant = lookalikes.get(&position).copied().or_else(|| self.nearest_group(&document));
                    meant.map(|group| wrong_group(&document, group))
                }
            };
            match error {
                Some(error) => errors.push(error),
                None => kept.push(document),
            }
        }
        (kept, errors)
    }

    fn nearest_group(&self, document: &Document) -> Option<&'static ApiGroup> {
        // The version may have been left out.
        let written = document.api_version().split('/').next().unwrap_or_default().trim();
        let has_kind = |group: &&ApiGroup| {
            group.distinctive_kinds.iter().any(|meant| is_near(document.kind(), meant, meant.len() / 10))
        };
        let has_name =
            |group: &&ApiGroup| is_near(written, group.name, 2) || written.starts_with(&format!("{}.v", group.name));
        self.api_groups().find(has_kind).or_else(|| self.api_groups().find(has_name))
    }
}

fn unknown_version(document: &Document, versions: &[&str]) -> Option<Error> {
    let (group, version) = document.api_version().split_once('/')?;
    (!versions.contains(&version)).then(|| document.error("apiVersion", format!("{group} has no version {version:?}")))
}

fn wrong_group(document: &Document, ApiGroup { name, version, .. }: &ApiGroup) -> Error {
    let problem = format!(
        "must be {name}/{version}, if this is a policy; if it is not, add its CustomResourceDefinition to the files"
    );
    document.error("apiVersion", problem)
}

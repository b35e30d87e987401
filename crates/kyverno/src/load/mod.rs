//! Kyverno's kinds. A `cel_policy` or a `cluster_policy` becomes one policy, whose `parts` are its rules and those for pod
//! `controllers`. The filters of Kyverno's `configuration` apply to all of them. What acts on stored objects becomes
//! `tasks`.

mod actions;
mod autogen;
mod calls;
mod cel_exception;
mod cel_policy;
mod cluster_policy;
mod configuration;
mod controllers;
mod exception;
mod filters;
mod global_entries;
mod image_policy;
mod operations;
mod parts;
mod registries;
mod selections;
mod targets;
mod tasks;

use serde_json::{Value as Json, json};
use tollgate_foreign::resources::{Resources, kinds_among};
use tollgate_policy::load::targets::Target;
use tollgate_policy::load::{Additions, ApiGroup, DialectLoader, Draft, Output, Set, is_near};
use tollgate_policy::selector::NAMESPACE_NAME_LABEL;
use tollgate_policy::{Document, Error, Exception};
use tollgate_value::with_parser_stack;

use self::configuration::Configuration;
use self::global_entries::GlobalEntries;

pub(crate) use self::tasks::MAY_BE_A_TASK;
use self::tasks::Maker;
use crate::Kyverno;
use crate::rule::Refusal;

const CLUSTER_POLICIES: ApiGroup =
    ApiGroup { name: "kyverno.io", version: "v1", distinctive_kinds: &["ClusterCleanupPolicy"] };
const CEL_POLICIES: ApiGroup = ApiGroup {
    name: "policies.kyverno.io",
    version: "v1",
    distinctive_kinds: &[
        "DeletingPolicy",
        "GeneratingPolicy",
        "ImageValidatingPolicy",
        "MutatingPolicy",
        "NamespacedMutatingPolicy",
        "NamespacedValidatingPolicy",
        "ValidatingPolicy",
    ],
};

impl DialectLoader for Kyverno {
    fn api_groups(&self) -> &'static [ApiGroup] {
        &[CLUSTER_POLICIES, CEL_POLICIES]
    }

    fn owns(&self, document: &Document) -> bool {
        document.is_under("kyverno.io")
    }

    fn versions(&self) -> &'static [&'static str] {
        tollgate_foreign::VERSIONS
    }

    fn is_cluster_scoped(&self, document: &Document) -> bool {
        match (document.group(), document.kind()) {
            ("kyverno.io", kind) => kind.starts_with("Cluster") || kind == "GlobalContextEntry",
            ("policies.kyverno.io", kind) => kind != "PolicyException" && !kind.starts_with("Namespaced"),
            _ => false,
        }
    }

    /// Other projects have the kinds `Policy` and `ClusterPolicy` too, so only one with Kyverno's rules counts.
    fn lookalikes(&self, documents: &[Document]) -> Vec<(usize, &'static ApiGroup)> {
        let is_rule =
            |rule: &Json| ["validate", "mutate", "generate", "verifyImages"].iter().any(|it| rule.get(it).is_some());
        let is_policy = |document: &Document| {
            document.json["spec"]["rules"].as_array().is_some_and(|rules| rules.iter().any(is_rule))
                && ["ClusterPolicy", "Policy"].iter().any(|meant| is_near(document.kind(), meant, 1))
        };
        let policies = documents.iter().enumerate().filter(|(_, document)| is_policy(document));
        policies.map(|(position, _)| (position, &CLUSTER_POLICIES)).collect()
    }

    fn targets<'a>(&self, spec: &'a Json) -> Vec<Target<'a>> {
        targets::of_rules(spec)
    }

    fn translate(&self, own: &[&Document], others: &[Document], output: &mut Output) {
        with_parser_stack(|| translate(own, others, output));
    }

    fn check_exception(&self, document: &Document, exception: &Exception) -> Result<(), Error> {
        exception.foreign.iter().try_for_each(|written| with_parser_stack(|| exception::check(document, written)))
    }

    fn finish(&self, set: &mut Set, _: &Additions<'_>) -> Result<(), Error> {
        set.policies.iter_mut().for_each(exception::hand_to_rules);
        Ok(())
    }
}

fn translate(documents: &[&Document], others: &[Document], output: &mut Output) {
    let (exceptions, policies): (Vec<&Document>, Vec<_>) =
        documents.iter().partition(|it| it.kind() == "PolicyException");
    let (for_rules, for_cel): (Vec<_>, Vec<_>) = exceptions.into_iter().partition(|it| it.group() == "kyverno.io");
    let exceptions = Vec::from_iter(for_rules.into_iter().filter_map(|it| output.keep(exception::translate(it))));
    output.documents.extend(exceptions);
    let cel_exceptions =
        Vec::from_iter(for_cel.into_iter().filter_map(|it| output.keep(cel_exception::Exception::new(it))));
    let (entries, policies): (Vec<_>, Vec<_>) = policies.into_iter().partition(|it| it.kind() == "GlobalContextEntry");
    let mut global_entries = GlobalEntries::default();
    entries.into_iter().for_each(|it| _ = output.keep(global_entries.add(it)));
    if policies.is_empty() {
        return;
    }
    let Some(configuration) = output.keep(Configuration::among(others)) else { return };
    let kinds = kinds_among(others);
    let resources = Resources(&kinds);
    for document in policies {
        let draft = match (document.group(), document.kind().trim_start_matches("Namespaced")) {
            ("policies.kyverno.io", "ValidatingPolicy" | "ImageValidatingPolicy" | "MutatingPolicy") => {
                cel_policy::translate(document, &cel_exceptions, &global_entries, resources).map(parts::of_variants)
            }
            ("kyverno.io", "ClusterPolicy" | "Policy") => {
                cluster_policy::translate(document, &global_entries, resources)
            }
            ("policies.kyverno.io", "GeneratingPolicy" | "DeletingPolicy")
            | ("kyverno.io", "CleanupPolicy" | "ClusterCleanupPolicy") => Ok(None),
            _ => Err(document.unsupported("kind", "this kind")),
        };
        let made = draft.and_then(|draft| {
            let (home, exceptions, global_entries) = (home(document)?, &cel_exceptions, &global_entries);
            Ok((draft, Maker { document, home, exceptions, global_entries, resources }.tasks()?, home))
        });
        let Some((mut draft, mut tasks, home)) = output.keep(made) else { continue };
        for draft in tasks.iter_mut().map(|it| &mut it.draft).chain(&mut draft).filter(|_| home.is_none()) {
            draft.spec["registries"] = json!(registries::of(&document.json["spec"]));
        }
        tasks.iter_mut().for_each(|it| configuration.spare(&mut it.draft));
        output.tasks.extend(tasks);
        let Some(mut draft) = draft else { continue };
        output.warnings.extend(configuration.warning(document, &draft));
        output.warnings.extend(filters::unknown_kind(document, resources));
        configuration.apply(&mut draft);
        output.drafts.push(draft);
    }
}

fn refused(document: &Document, refusal: Refusal) -> Error {
    match refusal {
        Refusal::Invalid(error) => document.error(&error.field, error.message),
        Refusal::Unsupported(field, what) => document.unsupported(&field, what),
    }
}

/// The namespace of a namespaced policy. Without one it would apply everywhere.
fn home(document: &Document) -> Result<Option<&str>, Error> {
    match (
        matches!(document.kind(), "Policy" | "CleanupPolicy") || document.kind().starts_with("Namespaced"),
        document.namespace(),
    ) {
        (true, "") => Err(document.error("metadata.namespace", "is missing, and says where the policy applies")),
        // The engine lets these lists through, since the requester's roles are found in them.
        (true, _) if document.json["spec"].to_string().contains("rolebindings_rbac") => {
            Err(document.error("spec", "a namespaced policy can read only in its own namespace"))
        }
        (is_namespaced, name) => Ok(is_namespaced.then_some(name)),
    }
}

/// Carries over the switches that say whether a policy runs at admission, and on stored objects. Both are on by default.
fn schedule(draft: &mut Draft, admission: Option<bool>, background: Option<bool>) {
    if admission == Some(false) {
        draft.spec["admissionCondition"] = json!("false");
    }
    if background == Some(false) {
        draft.spec["background"] = json!(false);
    }
}

/// The condition, but false where it errs.
fn holds(condition: &str) -> String {
    format!("tollgate.holds({condition}\n)")
}

fn ignores_failures(draft: &Draft) -> bool {
    draft.spec["failurePolicy"] == "Ignore"
}

/// Keeps a namespaced policy to its namespace.
fn confine(draft: &mut Draft, namespace: &str) {
    draft.name = format!("{namespace}.{}", draft.name);
    let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": ["*/*"], "scope": "Namespaced"});
    let selector = json!({"matchLabels": {NAMESPACE_NAME_LABEL: namespace}});
    draft.spec["matchResources"] = json!({"resourceRules": [rule], "namespaceSelector": selector});
    draft.spec["readsOnlyIn"] = json!(namespace);
}

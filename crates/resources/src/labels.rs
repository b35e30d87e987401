//! The labels that say which task has generated an object, and for which trigger. They are Kyverno's, so that either
//! program can take over from the other.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};
use tollgate_engine::Engine;
use tollgate_policy::Task;
use tollgate_value::Value;
use twox_hash::XxHash3_64;

use crate::place::metadata;

const PREFIX: &str = "generate.kyverno.io/";
const POLICY: &str = "generate.kyverno.io/policy-name";
const NAMESPACE: &str = "generate.kyverno.io/policy-namespace";
const RULE: &str = "generate.kyverno.io/rule-name";
const TRIGGER: &str = "generate.kyverno.io/trigger-uid";
const SOURCE: &str = "generate.kyverno.io/source-uid";
/// Kyverno puts this on a source, and its copies inherit it.
const IS_A_SOURCE: &str = "generate.kyverno.io/clone-source";

pub(crate) const OWN_MANAGER: &str = "tollgate";

/// The field managers of tollgate and of Kyverno's releases.
const AUTHORS: [&str; 4] = [OWN_MANAGER, "background-controller", "kyverno", "kyverno-generate"];

/// An owner is a task as the labels of its objects name it.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Owner {
    policy: String,
    pub namespace: String,
    rule: String,
    /// Kyverno leaves the namespace out for a namespaced policy that has no rules. Such labels are taken for this
    /// owner's, unless a cluster-wide policy has the same name.
    may_lack_namespace: bool,
}

/// A text that cannot be the value of a label is shortened, and gets a hash.
fn as_value(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let has_plain_ends = text.trim_matches(|c: char| !c.is_ascii_alphanumeric()) == text;
    if text.len() <= 63 && has_plain_ends && text.chars().all(is_plain) {
        return text.into();
    }
    let start = String::from_iter(text.chars().filter(char::is_ascii_alphanumeric).take(46));
    format!("{start}{:016x}", XxHash3_64::oneshot(text.as_bytes()))
}

fn label<'a>(object: Value<'a>, key: &str) -> &'a str {
    object.get("metadata").get("labels").get(key).as_str().unwrap_or_default()
}

pub fn is_generated(object: Value<'_>) -> bool {
    !label(object, POLICY).is_empty()
}

pub(crate) fn trigger_of(object: Value<'_>) -> &str {
    label(object, TRIGGER)
}

pub(crate) fn is_copy(object: Value<'_>) -> bool {
    !label(object, SOURCE).is_empty()
}

/// Says who has made an object that is in a task's way.
pub(crate) fn maker(object: Value<'_>) -> String {
    match [POLICY, RULE].map(|key| label(object, key)) {
        ["", _] => "somebody else has made it".into(),
        [policy, ""] => format!("the policy {policy} has made it"),
        [policy, rule] => format!("the policy {policy} has made it, by its rule {rule}"),
    }
}

/// Labels are copied along when people copy an object. Its `managedFields` tell who has really set them.
pub(crate) fn has_own_labels(object: Value<'_>) -> bool {
    let sets_them = |entry: &&Value<'_>| {
        !entry.get("fieldsV1").get("f:metadata").get("f:labels").get(&format!("f:{POLICY}")).is_null()
    };
    let mut managers = object.get("metadata").get("managedFields").items().iter().filter(sets_them);
    managers.any(|entry| entry.get("manager").as_str().is_some_and(|name| AUTHORS.contains(&name)))
}

impl Owner {
    pub fn new(task: &Task, engine: &Engine) -> Self {
        let is_namesake = |other: &Task| other.name == task.name && other.rule.is_empty() && other.home().is_none();
        Self {
            policy: as_value(&task.name),
            namespace: task.namespace.clone(),
            rule: as_value(&task.rule),
            may_lack_namespace: task.rule.is_empty() && !engine.tasks().iter().any(|it| is_namesake(&it.task)),
        }
    }

    pub fn owns(&self, object: Value<'_>) -> bool {
        let is_at_home = self.namespace.is_empty() || metadata(object, "namespace") == self.namespace;
        let names_home = label(object, NAMESPACE) == self.namespace
            || (self.may_lack_namespace && label(object, NAMESPACE).is_empty());
        label(object, POLICY) == self.policy && label(object, RULE) == self.rule && is_at_home && names_home
    }

    /// Tells whether a task that generates takes an object for no trigger, because it was generated itself.
    pub fn passes_over(&self, task: &Task, object: Value<'_>) -> bool {
        let is_anothers = task.includes_existing && !self.owns(object);
        task.generation().is_some() && task.ignores_own_writes && is_generated(object) && !is_anothers
    }

    /// This selects all of its objects, and perhaps some others.
    pub(crate) fn selector(&self) -> String {
        format!("{POLICY}={}", self.policy)
    }

    /// Labels an object that is generated for a trigger, and perhaps copied from a source.
    pub(crate) fn mark(&self, labels: &mut Map<String, Json>, trigger: Value<'_>, source: Option<Value<'_>>) {
        labels.retain(|key, _| !key.starts_with(PREFIX) || key == IS_A_SOURCE);
        let has_rule = !self.rule.is_empty();
        let mut own = vec![(POLICY.to_owned(), &*self.policy), ("app.kubernetes.io/managed-by".into(), "kyverno")];
        own.extend((has_rule || !self.namespace.is_empty()).then(|| (NAMESPACE.into(), &*self.namespace)));
        own.push(if has_rule {
            (RULE.into(), &self.rule)
        } else {
            (format!("{PREFIX}trigger-name"), metadata(trigger, "name"))
        });
        own.extend(source.map(|source| (SOURCE.into(), metadata(source, "uid"))));
        labels.extend(own.into_iter().map(|(key, value)| (key, as_value(value).into())));
        let mut name = |role: &str, object: Value<'_>| {
            let [api_version, kind] =
                ["apiVersion", "kind"].map(|field| object.get(field).as_str().unwrap_or_default());
            let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
            let parts = [("group", group), ("version", version), ("kind", kind)];
            let parts = parts.into_iter().chain(["namespace", "uid"].map(|field| (field, metadata(object, field))));
            labels.extend(parts.map(|(part, value)| (format!("{PREFIX}{role}-{part}"), as_value(value).into())));
        };
        name("trigger", trigger);
        source.filter(|_| has_rule).into_iter().for_each(|source| name("source", source));
    }
}

#[cfg(test)]
mod tests {
    use super::as_value;

    #[test]
    fn any_text_gives_a_label_value_of_its_own() {
        assert_eq!(["", "a-b.c"].map(as_value), ["", "a-b.c"]);
        let odd = ["a b", "a:b", "-a", "ü", &"x".repeat(64), &"x".repeat(65)].map(as_value);
        assert!(odd.iter().all(|it| it.len() <= 63 && it.chars().all(|c| c.is_ascii_alphanumeric())), "{odd:?}");
        assert_eq!(std::collections::HashSet::<_>::from_iter(&odd).len(), odd.len());
    }
}

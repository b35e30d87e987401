//! Label selectors.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::FieldError;

/// The label that kube-apiserver sets on every Namespace to its name.
pub const NAMESPACE_NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// A selector matches objects by their labels. An empty selector matches everything.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Selector {
    /// Labels that must have these values.
    pub match_labels: BTreeMap<String, String>,
    /// Requirements that must all hold.
    pub match_expressions: Vec<Requirement>,
}

/// A requirement is a test of one label.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Requirement {
    /// The label's name.
    pub key: String,
    /// How the label relates to `values`.
    pub operator: Operator,
    /// For In and NotIn only.
    #[serde(default)]
    pub values: Vec<String>,
}

/// An operator says how a label is compared with the values.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl Requirement {
    pub fn admits(&self, label: Option<&str>) -> bool {
        self.operator.admits(&self.values, label)
    }
}

impl Operator {
    pub(crate) fn check(self, values: &[String]) -> Result<(), &'static str> {
        match (self, values.is_empty()) {
            (Self::In | Self::NotIn, true) => Err("must be given when the operator is In or NotIn"),
            (Self::Exists | Self::DoesNotExist, false) => {
                Err("must be left out when the operator is Exists or DoesNotExist")
            }
            _ => Ok(()),
        }
    }

    pub fn admits(self, values: &[String], label: Option<&str>) -> bool {
        let listed = || label.is_some_and(|label| values.iter().any(|value| value == label));
        match self {
            Operator::In => listed(),
            Operator::NotIn => !listed(),
            Operator::Exists => label.is_some(),
            Operator::DoesNotExist => label.is_none(),
        }
    }
}

impl Selector {
    pub fn is_empty(&self) -> bool {
        self.match_labels.is_empty() && self.match_expressions.is_empty()
    }

    pub fn matches<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.match_labels.iter().all(|(key, value)| label(key) == Some(value))
            && self.match_expressions.iter().all(|requirement| requirement.admits(label(&requirement.key)))
    }

    /// A label that whatever it selects has, with one of these values.
    pub fn required(&self) -> Option<(&str, &[String])> {
        let exact = self.match_labels.iter().map(|(name, value)| (&**name, std::slice::from_ref(value)));
        let listed = self.match_expressions.iter().filter(|it| it.operator == Operator::In);
        exact.chain(listed.map(|it| (&*it.key, &*it.values))).next()
    }

    /// The verdict on a namespace of which only the name is known, or `None` if it takes other labels.
    pub fn matches_namespace_name(&self, name: &str) -> Option<bool> {
        let labels = self.match_labels.iter().map(|(key, value)| (key, value == name));
        let expressions = self.match_expressions.iter().map(|r| (&r.key, r.admits(Some(name))));
        let mut verdict = Some(true);
        for (key, holds) in labels.chain(expressions) {
            match (key == NAMESPACE_NAME_LABEL, holds) {
                (true, true) => {}
                (true, false) => return Some(false),
                (false, _) => verdict = None,
            }
        }
        verdict
    }

    /// Names of which a selected namespace must have one, if there are any; and names that it cannot have.
    pub fn namespace_names(&self) -> (Vec<String>, Vec<String>) {
        let names = |operator| {
            let by_name = self
                .match_expressions
                .iter()
                .filter(move |it| it.key == NAMESPACE_NAME_LABEL && it.operator == operator);
            by_name.flat_map(|requirement| &requirement.values)
        };
        (
            names(Operator::In).chain(self.match_labels.get(NAMESPACE_NAME_LABEL)).cloned().collect(),
            names(Operator::NotIn).cloned().collect(),
        )
    }

    /// Finds the first malformed requirement.
    pub fn check(&self) -> Result<(), FieldError> {
        for (i, requirement) in self.match_expressions.iter().enumerate() {
            requirement
                .operator
                .check(&requirement.values)
                .map_err(|problem| FieldError::new(format!("matchExpressions[{i}].values"), problem))?;
        }
        Ok(())
    }
}

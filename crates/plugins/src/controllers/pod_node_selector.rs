//! PodNodeSelector: a namespace's pods go to that namespace's nodes.

use std::collections::BTreeMap;

use serde::Deserialize;
use tollgate_policy::{FieldError, Reason};

use super::Plugin;
use crate::call::{Admission, Call, Rejection};
use crate::config::Config;
use crate::objects::Fields;

const KEY: &str = "podNodeSelectorPluginConfig";

type Labels = BTreeMap<String, String>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct NodeSelectorConfiguration {
    #[serde(default)]
    pod_node_selector_plugin_config: BTreeMap<String, Option<String>>,
}

/// Under `clusterDefaultNodeSelector` what pods get by default, and under a namespace's name what its pods may have.
struct PodNodeSelector(BTreeMap<String, Labels>);

pub(super) fn new(config: &Config<'_>) -> Result<Box<dyn Plugin>, FieldError> {
    let entries = config.decode::<NodeSelectorConfiguration>("", &[])?.pod_node_selector_plugin_config.into_iter().map(
        |(name, text)| {
            let labels =
                parse(&text.unwrap_or_default()).map_err(|problem| config.error(&format!("{KEY}.{name}"), problem))?;
            Ok((name, labels))
        },
    );
    Ok(Box::new(PodNodeSelector(entries.collect::<Result<_, _>>()?)))
}

fn parse(text: &str) -> Result<Labels, String> {
    let pair = |term: &str| match term.split('=').collect::<Vec<_>>()[..] {
        [key, value] => Ok((key.trim().to_owned(), value.trim().to_owned())),
        ref parts => Err(format!("invalid selector: [{}]", parts.join(" "))),
    };
    text.split(',').filter(|_| !text.is_empty()).map(pair).collect()
}

impl PodNodeSelector {
    /// Gives the labels that the pod must have and lacks. They count as its own if it is `about_to_get` them.
    fn check(&self, call: &Call<'_>, about_to_get: bool) -> Admission<Labels> {
        let namespace = call.namespace()?.ok_or_else(|| {
            let text = format!("Internal error occurred: namespace {} does not exist", call.request.namespace);
            Rejection::refused(Reason::InternalError, text)
        })?;
        let mut required = match namespace.annotation("scheduler.alpha.kubernetes.io/node-selector") {
            Some(text) => parse(text).map_err(|problem| Rejection::refused(Reason::InternalError, problem))?,
            None => self.0.get("clusterDefaultNodeSelector").cloned().unwrap_or_default(),
        };
        let own: Vec<_> = call
            .spec()
            .get("nodeSelector")
            .fields()
            .map(|(key, value)| (key, value.as_str().unwrap_or_default()))
            .collect();
        if own.iter().any(|(key, value)| required.remove(*key).is_some_and(|required| required != *value)) {
            return call.forbid_as_named("pod node label selector conflicts with its namespace node label selector");
        }
        let mut all =
            own.into_iter().chain(required.iter().filter(|_| about_to_get).map(|(key, value)| (&**key, &**value)));
        let allowed = self.0.get(call.request.namespace).filter(|allowed| !allowed.is_empty());
        if allowed
            .is_some_and(|allowed| all.any(|(key, value)| allowed.get(key).is_none_or(|allowed| allowed != value)))
        {
            return call.forbid_as_named("pod node label selector labels conflict with its namespace whitelist");
        }
        Ok(required)
    }
}

impl Plugin for PodNodeSelector {
    fn mutate(&self, call: &mut Call<'_>) -> Admission {
        self.check(call, true)?
            .into_iter()
            .try_for_each(|(key, value)| call.set(&["spec", "nodeSelector", &key], value))
    }

    fn validate(&self, call: &mut Call<'_>) -> Admission {
        self.check(call, false).map(drop)
    }
}

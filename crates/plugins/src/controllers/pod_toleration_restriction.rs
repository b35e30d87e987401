//! PodTolerationRestriction: the tolerations that a namespace's pods get, and those that they may have.

use serde::Deserialize;
use tollgate_engine::usage::asks_for_nothing;
use tollgate_policy::{FieldError, Reason};

use super::Plugin;
use crate::call::{Admission, Call, Rejection};
use crate::config::Config;
use crate::objects::Fields;
use crate::objects::tolerations::{Toleration, merge};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Restriction {
    default: Vec<Toleration>,
    whitelist: Vec<Toleration>,
}

pub(super) fn new(config: &Config<'_>) -> Result<Box<dyn Plugin>, FieldError> {
    let plugin: Restriction = config.decode("podtolerationrestriction.admission.k8s.io", &["Configuration"])?;
    for (list, tolerations) in [("default", &plugin.default), ("whitelist", &plugin.whitelist)] {
        for (i, Toleration { key, operator, value, effect, toleration_seconds }) in tolerations.iter().enumerate() {
            let known = ["key", "operator", "value", "effect", "tolerationSeconds"];
            let unknown = config.json[list][i]
                .as_object()
                .and_then(|it| it.keys().find(|field| !known.contains(&field.as_str())));
            let (field, problem) = match (&**operator, &**effect) {
                _ if let Some(field) = unknown => (&**field, "unknown field"),
                ("" | "Equal", _) if key.is_empty() => ("operator", "must be Exists when the key is empty"),
                ("Exists", _) if !value.is_empty() => ("value", "must be empty when the operator is Exists"),
                _ if toleration_seconds.is_some() && effect != "NoExecute" => {
                    ("effect", "must be NoExecute when tolerationSeconds is set")
                }
                ("" | "Equal" | "Exists", "" | "NoSchedule" | "PreferNoSchedule" | "NoExecute") => continue,
                ("" | "Equal" | "Exists", _) => ("effect", "must be NoSchedule, PreferNoSchedule or NoExecute"),
                _ => ("operator", "must be Equal or Exists"),
            };
            return Err(config.error(&format!("{list}[{i}].{field}"), problem));
        }
    }
    Ok(Box::new(plugin))
}

/// `None` leaves it to the configuration.
fn of_namespace(call: &Call<'_>, key: &str) -> Admission<Option<Vec<Toleration>>> {
    match call.existing_namespace()?.annotation(key) {
        None => Ok(None),
        Some("") => Ok(Some(Vec::new())),
        Some("null") => Ok(None),
        Some(text) => Toleration::parse_all(text).map(Some).map_err(|error| {
            Rejection::refused(
                Reason::InternalError,
                format_args!("the namespace's annotation {key} is no list of tolerations: {error}"),
            )
        }),
    }
}

impl Restriction {
    fn check(&self, call: &Call<'_>, tolerations: &[Toleration]) -> Admission {
        if tolerations.is_empty() {
            return Ok(());
        }
        let own = of_namespace(call, "scheduler.alpha.kubernetes.io/tolerationsWhitelist")?;
        let (allowed, scope) = own.as_ref().map_or((&self.whitelist, "cluster"), |own| (own, "namespace"));
        for toleration in tolerations.iter().filter(|_| !allowed.is_empty()) {
            call.check_clock()?;
            if !allowed.iter().any(|allowed| allowed.covers(toleration)) {
                let text = format!(
                    "pod tolerations (possibly merged with namespace default tolerations) conflict with its {scope} whitelist"
                );
                return Err(Rejection::refused(Reason::InternalError, text));
            }
        }
        Ok(())
    }
}

impl Plugin for Restriction {
    fn mutate(&self, call: &mut Call<'_>) -> Admission {
        let mut more = Vec::new();
        if call.is_create() {
            more = of_namespace(call, "scheduler.alpha.kubernetes.io/defaultTolerations")?
                .unwrap_or_else(|| self.default.clone());
        }
        if !asks_for_nothing(call.spec()) {
            more.push(Toleration::exists("node.kubernetes.io/memory-pressure", "NoSchedule"));
        }
        let all = if more.is_empty() { Toleration::all_of(call.spec()) } else { merge(call, more)? };
        self.check(call, &all)
    }

    fn validate(&self, call: &mut Call<'_>) -> Admission {
        self.check(call, &Toleration::all_of(call.spec()))
    }
}

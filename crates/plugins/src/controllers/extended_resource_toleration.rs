//! ExtendedResourceToleration: a pod tolerates the taint of each extended resource that it requests.

use std::collections::BTreeSet;

use serde_json::json;

use super::Plugin;
use crate::call::{Admission, Call};
use crate::objects::Fields;
use crate::objects::pods::containers;
use crate::objects::tolerations::Toleration;

pub(super) struct ExtendedResourceToleration;

impl Plugin for ExtendedResourceToleration {
    fn mutate(&self, call: &mut Call<'_>) -> Admission {
        // The API copies a limit to a request that is missing.
        let lists = containers(call.spec())
            .flat_map(|container| ["resources.requests", "resources.limits"].map(|path| container.at(path)));
        let is_extended =
            |name: &&str| name.contains('/') && !name.contains("kubernetes.io/") && !name.starts_with("requests.");
        let names: BTreeSet<_> =
            lists.flat_map(|list| list.fields()).map(|(name, _)| name).filter(is_extended).collect();
        let own = if names.is_empty() { Vec::new() } else { Toleration::all_of(call.spec()) };
        for wanted in names.into_iter().map(|name| Toleration::exists(name, "NoSchedule")) {
            call.check_clock()?;
            let is_like = |it: &Toleration| Toleration { toleration_seconds: None, ..it.clone() } == wanted;
            match own.iter().position(|it| it.key == wanted.key && is_like(it)) {
                Some(i) if own[i] == wanted => {}
                Some(i) => call.set(&["spec", "tolerations", &i.to_string()], json!(wanted))?,
                None => call.append(&["spec", "tolerations"], json!(wanted))?,
            }
        }
        Ok(())
    }
}

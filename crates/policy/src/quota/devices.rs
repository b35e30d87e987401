//! The names under which one device is counted.
//!
//! A ResourceClaim asks for the devices of a DeviceClass. A pod can ask for the same devices as an extended resource, under
//! a name that every class has, or under the `extendedResourceName` of the class. A limit on either name covers all three.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value as Json;

use super::{Limit, PODS, Quota, RESOURCE_CLAIMS, is_extended};
use crate::Document;

pub const DEVICE_CLASS_KIND: &str = "DeviceClass";

/// The name of a class follows this, in the name that every class has.
pub const BY_CLASS: &str = "requests.deviceclass.resource.kubernetes.io/";

/// This has the `extendedResourceName` of each DeviceClass that has one.
pub struct DeviceClasses {
    /// They have `requests.` in front, as in a quota.
    names: BTreeMap<String, String>,
    are_unknown: bool,
}

fn is_of_devices(name: &str) -> bool {
    name.starts_with(BY_CLASS) || name.strip_prefix("requests.").is_some_and(is_extended)
}

pub fn is_class(document: &Document) -> bool {
    (document.group(), document.kind()) == ("resource.k8s.io", DEVICE_CLASS_KIND)
}

/// Tells whether a document is a quota whose meaning depends on the cluster's DeviceClasses.
pub fn needs_classes(document: &Document) -> bool {
    let hard = document.json["spec"].get("hard").and_then(Json::as_object);
    document.kind().ends_with("Quota") && hard.is_some_and(|hard| hard.keys().any(|name| is_of_devices(name)))
}

impl DeviceClasses {
    /// If they `are_unknown`, there is a cluster whose classes could not be read.
    pub fn among<'a>(documents: impl Iterator<Item = &'a Document>, are_unknown: bool) -> Self {
        let named = documents.filter(|it| is_class(it)).filter_map(|class| {
            let name = class.json["spec"]["extendedResourceName"].as_str()?;
            Some((class.name().to_owned(), format!("requests.{name}")))
        });
        Self { names: named.collect(), are_unknown }
    }

    fn other_names(&self, Limit { name, .. }: &Limit) -> BTreeSet<(&'static str, String)> {
        if let Some(class) = name.strip_prefix(BY_CLASS) {
            let of_pods = self.names.get(class).map(|extended| (PODS, extended.clone()));
            return of_pods.into_iter().chain([(RESOURCE_CLAIMS, name.clone())]).collect();
        }
        let classes = self.names.iter().filter(|(_, extended)| *extended == name).map(|(class, _)| class);
        classes
            .flat_map(|class| [PODS, RESOURCE_CLAIMS].map(|resource| (resource, format!("{BY_CLASS}{class}"))))
            .collect()
    }

    pub(crate) fn extend(&self, quota: &mut Quota) {
        // Scopes select pods, so no claim is in one.
        let counts_claims = quota.scopes.is_empty();
        for limit in quota.limits.iter_mut().filter(|limit| is_of_devices(&limit.name)) {
            limit.also = self.other_names(limit);
            limit.also.retain(|(resource, _)| counts_claims || *resource == PODS);
        }
        quota.refuses_claims = self.are_unknown && counts_claims;
    }
}

pub(crate) fn are_limited(quota: &Quota) -> bool {
    quota.limits.iter().any(|limit| is_of_devices(&limit.name))
}

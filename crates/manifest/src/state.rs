//! The objects among the policy files, as a cluster would give them to a policy.

use std::collections::HashMap;

use tollgate_policy::FieldError;
use tollgate_policy::load::{Set, Warning};

use super::Kind;
use super::decode::decode;

/// Reads the objects of a set as kube-apiserver would, and warns of what it would drop or refuse. Nothing is made up, such
/// as a uid or an address, so every process that reads the same files has the same objects.
pub fn with_defaults(mut set: Set) -> Set {
    let definitions =
        set.objects.iter().filter(|it| (it.group(), it.kind()) == ("apiextensions.k8s.io", "CustomResourceDefinition"));
    let mut kinds: HashMap<_, _> = definitions
        .flat_map(|definition| Kind::defined_by(&definition.json))
        .map(|kind| ([kind.api_version(), kind.kind.clone()], kind))
        .collect();
    for object in &mut set.objects {
        let key = [object.api_version(), object.kind()].map(str::to_owned);
        let kind = kinds.entry(key).or_insert_with_key(|[api_version, kind]| Kind::usual(api_version, kind));
        let mut decoded = object.json.clone();
        let problems = match decode(&mut decoded, kind) {
            Ok(unknown) => {
                object.json = decoded;
                unknown.into_iter().map(|it| it.error).collect()
            }
            Err(FieldError { field, message }) => {
                let outcome = "a cluster would refuse this object, so it is used as written, without defaults";
                vec![FieldError::new(field, format!("{message}; {outcome}"))]
            }
        };
        set.warnings.extend(problems.into_iter().map(|it| Warning::unused(object.error(&it.field, it.message))));
    }
    set
}

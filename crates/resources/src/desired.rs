//! A generated object as it should be stored, and how that compares with a stored one.

use serde_json::{Map, Value as Json, json};
use tollgate_engine::Effect;
use tollgate_policy::KindName;
use tollgate_value::{Arena, Value};

use crate::labels::Owner;

/// This is an object that a task wants, with its labels and without what only kube-apiserver may set.
pub struct Desired {
    pub object: Json,
}

/// Kubernetes' own controllers keep their notes in these annotations, and would put them back at once.
fn is_of_kubernetes(key: &str) -> bool {
    key.split_once('/')
        .is_some_and(|(domain, _)| domain.ends_with("kubernetes.io") && domain != "kubectl.kubernetes.io")
}

/// Gives the parts of an object that a task decides.
fn content(object: &Json) -> Json {
    let is_given = |value: &&Json| !value.is_null() && **value != json!({}) && **value != json!([]);
    let metadata = ["labels", "annotations", "ownerReferences", "finalizers"]
        .into_iter()
        .filter_map(|field| Some((field, object["metadata"].get(field).filter(is_given)?.clone())));
    let others =
        object.as_object().into_iter().flatten().filter(|(name, _)| !matches!(&***name, "metadata" | "status"));
    others.map(|(name, value)| (&**name, value.clone())).chain([("metadata", metadata.collect())]).collect()
}

pub(crate) fn has_same_content(a: &Json, b: &Json) -> bool {
    content(a) == content(b)
}

/// Tells whether `whole` has all that `part` has.
pub(crate) fn has_all_of(whole: &Json, part: &Json) -> bool {
    match (whole, part) {
        (_, Json::Object(fields)) => fields.iter().all(|(name, value)| has_all_of(&whole[name], value)),
        (Json::Array(all), Json::Array(items)) => {
            all.len() >= items.len() && all.iter().zip(items).all(|(a, b)| has_all_of(a, b))
        }
        _ => part.is_null() || whole == part,
    }
}

impl Desired {
    /// Gives `None` for an effect that is no object.
    pub fn new(effect: &Effect, owner: &Owner, trigger: Value<'_>) -> Option<Result<Self, String>> {
        let Effect::Object { object: given, namespace, name, is_copy } = effect else { return None };
        let (old, arena) = (&given["metadata"], Arena::new());
        let maps = [old, &old["labels"], &old["annotations"]];
        if !given["apiVersion"].is_string() || !given["kind"].is_string() || name.is_empty() {
            return Some(Err("a generated object needs an apiVersion, a kind and a name".into()));
        } else if !maps.iter().all(|it| it.is_object() || it.is_null()) {
            return Some(Err("the metadata, labels and annotations of a generated object must be maps".into()));
        }
        let mut labels = old["labels"].as_object().cloned().unwrap_or_default();
        owner.mark(&mut labels, trigger, is_copy.then(|| tollgate_value::json::borrow(&arena, given)));
        // An owner in another namespace counts as deleted, so the garbage collector would take the object.
        let has_moved = old["namespace"].as_str().is_some_and(|own| !own.is_empty() && own != namespace);
        let metadata = [
            ("name", json!(name)),
            ("namespace", json!(Some(namespace).filter(|it| !it.is_empty()))),
            ("labels", labels.into()),
            ("annotations", old["annotations"].clone()),
            ("ownerReferences", if has_moved { Json::Null } else { old["ownerReferences"].clone() }),
            ("finalizers", if *is_copy { Json::Null } else { old["finalizers"].clone() }),
        ];
        let mut object = given.clone();
        object["metadata"] = metadata.into_iter().filter(|(_, value)| !value.is_null()).collect();
        object.as_object_mut().map(|fields| fields.remove("status"));
        Some(Ok(Self { object }))
    }

    pub fn kind(&self) -> KindName {
        let [api_version, kind] = ["apiVersion", "kind"].map(|field| self.object[field].as_str().unwrap_or_default());
        KindName::in_version(api_version, kind)
    }

    /// Gives its namespace and its name.
    pub fn names(&self) -> [&str; 2] {
        ["namespace", "name"].map(|field| self.object["metadata"][field].as_str().unwrap_or_default())
    }

    pub fn leave_namespace(&mut self) {
        self.object["metadata"].as_object_mut().map(|fields| fields.remove("namespace"));
    }

    /// Gives the object that replaces `stored`. It keeps only what other controllers need for their own work.
    pub(crate) fn in_place_of(&self, stored: &Json) -> Json {
        let (mut next, old) = (self.object.clone(), &stored["metadata"]);
        let metadata = &mut next["metadata"];
        let notes = old["annotations"].as_object().into_iter().flatten().filter(|(key, _)| is_of_kubernetes(key));
        // Such an annotation can also grant something, as on a Service. One that a person has added goes.
        let mut annotations = Map::from_iter(
            notes.filter(|(key, _)| is_set_by_kubernetes(old, key)).map(|(k, v)| (k.clone(), v.clone())),
        );
        annotations.extend(metadata["annotations"].as_object().cloned().unwrap_or_default());
        metadata["annotations"] = annotations.into();
        let mut finalizers = old["finalizers"].as_array().cloned().unwrap_or_default();
        let added = Vec::from_iter(
            metadata["finalizers"].as_array().into_iter().flatten().filter(|it| !finalizers.contains(it)).cloned(),
        );
        finalizers.extend(added);
        (metadata["finalizers"], metadata["resourceVersion"]) = (finalizers.into(), old["resourceVersion"].clone());
        next
    }
}

fn is_set_by_kubernetes(metadata: &Json, key: &str) -> bool {
    let sets_it = |entry: &&Json| !entry["fieldsV1"]["f:metadata"]["f:annotations"][format!("f:{key}")].is_null();
    let mut managers = metadata["managedFields"].as_array().into_iter().flatten().filter(sets_it);
    managers.any(|entry| entry["manager"].as_str().is_some_and(|name| name.starts_with("kube-")))
}

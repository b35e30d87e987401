//! Recognising an update that does nothing but wind an object down.

use tollgate_engine::Review;
use tollgate_policy::matching::Operation;
use tollgate_value::Value;

/// The service accounts in `kube-system` with which kube-controller-manager runs workloads and finishes deletions.
const CONTROLLERS: [&str; 13] = [
    "cronjob-controller",
    "daemon-set-controller",
    "deployment-controller",
    "generic-garbage-collector",
    "job-controller",
    "namespace-controller",
    "pod-garbage-collector",
    "pv-protection-controller",
    "pvc-protection-controller",
    "replicaset-controller",
    "replication-controller",
    "service-controller",
    "statefulset-controller",
];
/// kube-apiserver changes these by itself.
const BOOKKEEPING: [&str; 3] = ["managedFields", "resourceVersion", "generation"];
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// The Deployment controller keeps its counts on ReplicaSets in annotations that start like this.
const ROLLOUT_PREFIX: &str = "deployment.kubernetes.io/";

/// A change is an update that removes finalizers or owners, lowers a number of pods, or suspends, and does nothing else.
pub(super) struct Change {
    /// The names of the fields that it changes.
    pub fields: Vec<&'static str>,
    /// One of Kubernetes' own controllers, or a node, makes it.
    pub is_by_kubernetes: bool,
    /// It raises the number of replicas, which only a controller's change can.
    pub adds_pods: bool,
}

impl Change {
    pub fn of(review: &Review<'_>) -> Option<Self> {
        if review.attributes.operation != Operation::Update {
            return None;
        }
        let user = review.request.get("userInfo").get("username").as_str().unwrap_or_default();
        let is_controller = user == "system:kube-controller-manager"
            || user.strip_prefix("system:serviceaccount:kube-system:").is_some_and(|name| CONTROLLERS.contains(&name));
        match review.attributes.subresource {
            "" | "scale" => {
                let fields = wound_down(review, is_controller).filter(|fields| !fields.is_empty())?;
                let [new, old] = [review.object, review.old_object].map(|it| it.get("spec").get("replicas"));
                let adds_pods = matches!((new, old), (Value::Int(new), Value::Int(old)) if new > old);
                Some(Self { fields, is_by_kubernetes: is_controller, adds_pods })
            }
            // A workload cannot finish, nor a namespace go, unless Kubernetes can record that.
            "status" | "finalize" if is_controller || (user.starts_with("system:node:") && is_pod(review)) => {
                Some(Self { fields: vec!["status"], is_by_kubernetes: true, adds_pods: false })
            }
            _ => None,
        }
    }
}

fn is_pod(review: &Review<'_>) -> bool {
    (review.attributes.resource.group, review.attributes.resource.resource) == ("", "pods")
}

/// Gives the fields that the update winds down, or `None` if it changes anything else.
fn wound_down(review: &Review<'_>, is_controller: bool) -> Option<Vec<&'static str>> {
    let (new, old) = (review.object, review.old_object);
    let mut fields = Vec::new();
    let (new_spec, old_spec) = (new.get("spec"), old.get("spec"));
    for field in ["replicas", "parallelism"] {
        let is_lower = match (new_spec.get(field), old_spec.get(field)) {
            // In a rollout, the Deployment controller also adds pods to an old ReplicaSet. Each is judged by itself.
            (Value::Int(new), Value::Int(old)) => new < old || (is_controller && new != old),
            // A Scale of zero has no such field.
            (Value::Null, Value::Int(old)) => old > 0 && review.attributes.subresource == "scale",
            _ => false,
        };
        fields.extend(is_lower.then_some(field));
    }
    let is_suspended = |spec: Value<'_>| matches!(spec.get("suspend"), Value::Bool(true));
    fields.extend((is_suspended(new_spec) && !is_suspended(old_spec)).then_some("suspend"));
    let (new_metadata, old_metadata) = (new.get("metadata"), old.get("metadata"));
    for field in ["finalizers", "ownerReferences"] {
        let (new, old) = (new_metadata.get(field), old_metadata.get(field));
        let is_adoption = is_controller && field == "ownerReferences" && !is_same(new, old);
        fields.extend((is_adoption || is_shortened(new.items(), old.items())).then_some(field));
    }
    let (new_notes, old_notes) = (new_metadata.get("annotations"), old_metadata.get("annotations"));
    // The Deployment controller also copies a Deployment's annotations and `minReadySeconds` to its ReplicaSet.
    let is_rollout = review.attributes.resource.resource == "replicasets";
    if is_rollout && is_controller && !is_same(new_spec.get("minReadySeconds"), old_spec.get("minReadySeconds")) {
        fields.push("minReadySeconds");
    }
    let is_free = |key: &str| key == LAST_APPLIED || (is_rollout && (is_controller || key.starts_with(ROLLOUT_PREFIX)));
    if is_rollout && !is_same_except(new_notes, old_notes, |key| key == LAST_APPLIED) {
        fields.push(ROLLOUT_PREFIX);
    }
    let is_rest_same = !fields.is_empty()
        && is_same_except(new_notes, old_notes, is_free)
        && is_same_except(new_spec, old_spec, |key| fields.contains(&key))
        && is_same_except(new_metadata, old_metadata, |key| {
            key == "annotations" || BOOKKEEPING.contains(&key) || (is_list_of_metadata(key) && fields.contains(&key))
        })
        && is_same_except(new, old, |key| matches!(key, "metadata" | "spec"));
    is_rest_same.then_some(fields)
}

fn is_list_of_metadata(key: &str) -> bool {
    matches!(key, "finalizers" | "ownerReferences")
}

/// Tells whether `new` is `old` with some items taken out. Finalizers may come back in another order.
fn is_shortened(new: &[Value<'_>], old: &[Value<'_>]) -> bool {
    // No real object has more, and comparing them takes quadratic time.
    const MAX_ITEMS: usize = 256;
    new.len() < old.len() && old.len() <= MAX_ITEMS && new.iter().all(|kept| old.iter().any(|had| is_same(*kept, *had)))
}

/// Compares two maps, either of which may be absent, without the keys that `is_ignored`.
fn is_same_except(new: Value<'_>, old: Value<'_>, is_ignored: impl Fn(&str) -> bool) -> bool {
    if !matches!((new, old), (Value::Map(_) | Value::Null, Value::Map(_) | Value::Null)) {
        return is_same(new, old);
    }
    let compared = |map: Value<'_>| map.fields().filter(|(key, _)| !is_ignored(key)).count();
    let is_kept = |key, value| matches!(old, Value::Map(old) if old.field(key).is_some_and(|had| is_same(value, *had)));
    compared(new) == compared(old) && new.fields().all(|(key, value)| is_ignored(key) || is_kept(key, value))
}

fn is_same(new: Value<'_>, old: Value<'_>) -> bool {
    new.same_json(&old)
}

//! Kyverno's helpers for images, users and time. Its `resource.Get` and `resource.List` arrive as methods of a collection.

use std::time::{SystemTime, UNIX_EPOCH};

use tollgate_value::Opaque as Kind;
use tollgate_value::Value::{self, *};

use super::collection::objects;
use super::{Function, Native, global, method, overloads};
use crate::Frame;
use crate::error::{Eval, fixed};

const IMAGE: Native = overloads! { frame =>
    [String(text)] => {
        frame.scan(text.len())?;
        let [registry, repository, tag, digest] = frame.or_error(image(text).ok_or("could not parse the image reference"))?;
        let is_official = registry == DOCKER_HUB && !repository.contains('/');
        let repository = if is_official { frame.print(format_args!("library/{repository}")) } else { repository };
        // Two images are equal only if they are written alike.
        Ok(frame.opaque(Kind::Image, &[text, registry, repository, tag, digest].map(String)))
    },
};
const SERVICE_ACCOUNT: Native = overloads! { frame =>
    [String(user)] => {
        let (namespace, name) = user.strip_prefix("system:serviceaccount:").and_then(|it| it.split_once(':')).unwrap_or_default();
        let fields = frame.arena.alloc([("Name", name), ("Namespace", namespace)].map(|(key, it)| (String(key), String(it))));
        let fields = tollgate_value::Map::new(fields);
        Ok(Struct(frame.arena.alloc(tollgate_value::Struct { name: SERVICE_ACCOUNT_TYPE, fields })))
    },
};
const SERVICE_ACCOUNT_TYPE: &str = "user.ServiceAccount";
const DOCKER_HUB: &str = "index.docker.io";

pub(crate) const FUNCTIONS: &[Function] = &[
    global("image", "string -> Image", IMAGE),
    global("parseImageReference", "string -> Image", IMAGE),
    global(
        "isImage",
        "string -> bool",
        overloads! { frame => [String(text)] => frame.scan(text.len()).map(|()| Bool(image(text).is_some())) },
    ),
    method("registry", "Image -> string", overloads! { _ => [Opaque(Kind::Image, parts)] => Ok(parts[1]) }),
    method("repository", "Image -> string", overloads! { _ => [Opaque(Kind::Image, parts)] => Ok(parts[2]) }),
    method("tag", "Image -> string", overloads! { _ => [Opaque(Kind::Image, parts)] => Ok(parts[3]) }),
    method("digest", "Image -> string", overloads! { _ => [Opaque(Kind::Image, parts)] => Ok(parts[4]) }),
    method(
        "containsDigest",
        "Image -> bool",
        overloads! { _ => [Opaque(Kind::Image, [.., String(digest)])] => Ok(Bool(!digest.is_empty())) },
    ),
    method(
        "identifier",
        "Image -> string",
        overloads! { _ => [Opaque(Kind::Image, [.., name, String("")] | [.., name])] => Ok(*name) },
    ),
    global("tollgate.pod", "dyn -> dyn", overloads! { frame => [workload] => pod(frame, workload) }),
    global("parseServiceAccount", "string -> dyn", SERVICE_ACCOUNT),
    global("user.parseServiceAccount", "string -> dyn", SERVICE_ACCOUNT),
    Function::unpredictable(
        "time.now",
        "-> Timestamp",
        overloads! { _ =>
            [] => {
                let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
                Ok(Timestamp(tollgate_value::Timestamp { seconds: now.as_secs() as i64, nanos: now.subsec_nanos(), offset: 0 }))
            },
        },
    ),
    method(
        "Get",
        "Collection, string, string -> dyn",
        overloads! { frame =>
            [of, String(namespace), String(name)] => {
                objects(frame, of, Some(namespace), Some(name)).and_then(|found| {
                    let missing = || frame.error(format_args!("failed to get resource: \"{name:.253}\" not found"));
                    found.items().first().copied().ok_or_else(missing)
                })
            },
        },
    ),
    method(
        "List",
        "Collection, string -> dyn; Collection, string, map -> dyn",
        overloads! { frame =>
            [of, String(namespace)] => list(frame, of, namespace, Null),
            [of, String(namespace), labels @ Map(_)] => list(frame, of, namespace, labels),
        },
    ),
];

/// A service account is a Go struct in Kyverno, and `has` is false for an empty field of one.
pub(crate) fn is_unset(value: &Value<'_>, field: &Value<'_>) -> bool {
    matches!((value, field), (Struct(value), String("")) if value.name == SERVICE_ACCOUNT_TYPE)
}

fn map<'a, const N: usize>(frame: &Frame<'a>, fields: [(&'a str, Value<'a>); N]) -> Value<'a> {
    Map(tollgate_value::Map::new(frame.arena.alloc(fields.map(|(name, value)| (String(name), value)))))
}

/// The entries of `base` under the `own` ones. An own entry that is null is left out.
fn overlaid<'a>(frame: &mut Frame<'a>, base: Value<'a>, own: &[(&'a str, Value<'a>)]) -> Eval<'a> {
    let kept = base.fields().filter(|(name, _)| own.iter().all(|(other, _)| other != name));
    let mut entries = frame.buffer(base.fields().count() + own.len())?;
    let all = kept.chain(own.iter().copied().filter(|(_, value)| !value.is_null()));
    entries.extend(all.map(|(name, value)| (String(name), value)));
    frame.charge(entries.len(), 0)?;
    Ok(Map(tollgate_value::Map::new(entries.into_bump_slice_mut())))
}

/// A workload as a policy on pods is to see it: with its template's spec, labels and annotations, and with an owner. It
/// keeps its kind, name and templates, so that a policy which tells workloads from pods itself still can.
fn pod<'a>(frame: &mut Frame<'a>, workload: Value<'a>) -> Eval<'a> {
    let (own, spec) = (workload.get("metadata"), workload.get("spec"));
    let (job, kind) = (spec.get("jobTemplate"), workload.get("kind"));
    let template = if job.is_null() { spec } else { job.get("spec") }.get("template");
    if template.is_null() {
        return Ok(workload);
    }
    let owner_kind = match kind.as_str() {
        Some("Deployment") => String("ReplicaSet"),
        Some("CronJob") => String("Job"),
        _ => kind,
    };
    let name = own.get("name").as_str().unwrap_or_default();
    let owner = [
        ("apiVersion", workload.get("apiVersion")),
        ("kind", owner_kind),
        ("name", String(name)),
        ("uid", own.get("uid")),
        ("controller", Bool(true)),
        ("blockOwnerDeletion", Bool(true)),
    ];
    let owner = overlaid(frame, Null, &owner)?;
    let from_template = |field| (field, template.get("metadata").get(field));
    let metadata = [
        from_template("labels"),
        from_template("annotations"),
        from_template("finalizers"),
        ("generateName", String(frame.print(format_args!("{name:.253}-")))),
        ("ownerReferences", frame.list([owner])?),
    ];
    let metadata = overlaid(frame, own, &metadata)?;
    let spec = overlaid(frame, template.get("spec"), &[("template", spec.get("template")), ("jobTemplate", job)])?;
    overlaid(frame, workload, &[("metadata", metadata), ("spec", spec)])
}

/// No namespace stands for all.
fn list<'a>(frame: &mut Frame<'a>, of: Value<'a>, namespace: &str, labels: Value<'a>) -> Eval<'a> {
    if labels.fields().any(|(_, value)| value.as_str().is_none()) {
        return Err(fixed!("failed to list resource: the value of a label must be a string"));
    }
    let all = objects(frame, of, Some(namespace).filter(|it| !it.is_empty()), None)?;
    let has_labels = |object: &Value<'_>| {
        labels.fields().all(|(key, value)| object.get("metadata").get("labels").get(key).as_str() == value.as_str())
    };
    let items = match labels.fields().next() {
        None => all,
        Some(_) => frame.list(all.items().iter().copied().filter(has_labels))?,
    };
    Ok(map(frame, [("items", items)]))
}

/// The registry, repository, tag and digest. With a digest there is no tag, and without either it is `latest`.
fn image(text: &str) -> Option<[&str; 4]> {
    let (name, digest) = text.split_once('@').map_or((text, None), |(name, digest)| (name, Some(digest)));
    let (name, tag) = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((name, "latest"));
    let is_registry = |(first, _): &(&str, &str)| first.contains(['.', ':']);
    let (registry, repository) = name.split_once('/').filter(is_registry).unwrap_or((DOCKER_HUB, name));
    let has_only = |text: &str, is_letter: fn(&char) -> bool, signs: &str| {
        text.chars().all(|c| is_letter(&c) || c.is_ascii_digit() || signs.contains(c))
    };
    let is_valid = (2..=255).contains(&repository.len())
        && has_only(repository, char::is_ascii_lowercase, "_-./")
        && has_only(registry, char::is_ascii_alphabetic, "_-.:[]")
        && registry.rsplit_once(':').is_none_or(|(_, port)| port.ends_with(']') || has_only(port, |_| false, ""))
        && (1..=128).contains(&tag.len())
        && has_only(tag, char::is_ascii_alphabetic, "_-.")
        && digest.is_none_or(|it| {
            it.strip_prefix("sha256:").is_some_and(|hex| hex.len() == 64 && has_only(hex, |_| false, "abcdef"))
        });
    let registry = if registry == "docker.io" { DOCKER_HUB } else { registry };
    is_valid.then_some([registry, repository, if digest.is_some() { "" } else { tag }, digest.unwrap_or_default()])
}

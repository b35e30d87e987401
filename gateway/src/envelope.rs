//! What a review is about. The objects in it are skipped, not parsed.

use std::borrow::Cow;
use std::ops::Range;

use serde::Deserialize;
use serde_json::value::RawValue;
use tollgate_policy::MAX_DEPTH;
use tollgate_policy::matching::{Attributes, Operation, Resource};
use tollgate_policy::text::truncate;
use twox_hash::XxHash3_64;

/// Of each text that an answer repeats. No allowance covers an answer that the client does not read.
const MAX_ECHOED: usize = 1024;

pub struct Envelope<'a> {
    pub(crate) api_version: &'static str,
    pub(crate) request: Request<'a>,
    text: &'a str,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Review<'a> {
    #[serde(borrow)]
    api_version: Cow<'a, str>,
    #[serde(borrow)]
    kind: Cow<'a, str>,
    #[serde(borrow)]
    request: Request<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Request<'a> {
    #[serde(borrow)]
    pub uid: Cow<'a, str>,
    operation: Operation,
    pub dry_run: Option<bool>,
    #[serde(borrow)]
    resource: GroupVersionResource<'a>,
    #[serde(borrow)]
    request_resource: Option<GroupVersionResource<'a>>,
    #[serde(borrow, default)]
    sub_resource: Text<'a>,
    #[serde(borrow, default)]
    name: Text<'a>,
    #[serde(borrow, default)]
    namespace: Text<'a>,
    #[serde(borrow)]
    user_info: Option<UserInfo<'a>>,
    #[serde(borrow)]
    object: Option<&'a RawValue>,
    #[serde(borrow)]
    old_object: Option<&'a RawValue>,
}

/// A string that may be absent or null.
#[derive(Default, Deserialize)]
struct Text<'a>(#[serde(borrow)] Option<Borrowed<'a>>);

#[derive(Deserialize)]
struct Borrowed<'a>(#[serde(borrow)] Cow<'a, str>);

impl Text<'_> {
    fn get(&self) -> &str {
        self.0.as_ref().map_or("", |text| &text.0)
    }
}

#[derive(Deserialize)]
struct GroupVersionResource<'a> {
    #[serde(borrow, default)]
    group: Text<'a>,
    #[serde(borrow)]
    version: Cow<'a, str>,
    #[serde(borrow)]
    resource: Cow<'a, str>,
}

impl GroupVersionResource<'_> {
    fn get(&self) -> Resource<'_> {
        Resource { group: self.group.get(), version: &self.version, resource: &self.resource }
    }
}

#[derive(Deserialize)]
struct UserInfo<'a> {
    #[serde(borrow, default)]
    username: Text<'a>,
}

impl<'a> Envelope<'a> {
    /// The error may quote the body, so it is for the caller and not for a log.
    pub fn parse(body: &'a [u8]) -> Result<Self, String> {
        let text = str::from_utf8(body).map_err(|error| format!("the body is not UTF-8: {error}"))?;
        if nests_too_deep(body) {
            return Err(format!("the body is nested more than {MAX_DEPTH} levels deep"));
        }
        let invalid = |problem: &dyn std::fmt::Display| format!("not an AdmissionReview: {:.300}", problem.to_string());
        // serde would also take an array for a struct.
        if !text.trim_start().starts_with('{') {
            return Err(invalid(&"the body is not a JSON object"));
        }
        let Review { api_version, kind, request } = serde_json::from_str(text).map_err(|error| invalid(&error))?;
        let known = ["admission.k8s.io/v1", "admission.k8s.io/v1beta1"].into_iter().find(|known| *known == api_version);
        let api_version = known.ok_or_else(|| invalid(&"apiVersion must be admission.k8s.io/v1 or v1beta1"))?;
        let is_object = |raw: Option<&RawValue>| raw.is_none_or(|raw| raw.get().starts_with('{'));
        let resources = [&request.resource].into_iter().chain(&request.request_resource);
        let longest =
            resources.flat_map(|it| [it.group.get(), &it.resource]).chain([&*request.uid]).map(str::len).max();
        let problem = if kind != "AdmissionReview" {
            "kind must be AdmissionReview"
        } else if request.uid.is_empty() {
            "request.uid is empty"
        } else if request.resource.resource.is_empty() {
            "request.resource is empty"
        } else if longest > Some(MAX_ECHOED) {
            "request.uid or request.resource is too long"
        } else if request.operation == Operation::All {
            "request.operation must be CREATE, UPDATE, DELETE or CONNECT"
        } else if !is_object(request.object) || !is_object(request.old_object) {
            "request.object and request.oldObject must be objects or null"
        } else {
            return Ok(Self { api_version, request, text });
        };
        Err(invalid(&problem))
    }

    pub fn attributes(&self) -> Attributes<'_> {
        let request = &self.request;
        let requested = request.request_resource.as_ref().filter(|requested| !requested.resource.is_empty());
        Attributes {
            operation: request.operation,
            resource: request.resource.get(),
            requested: requested.unwrap_or(&request.resource).get(),
            subresource: request.sub_resource.get(),
            name: request.name.get(),
            namespace: request.namespace.get(),
        }
    }

    pub(crate) fn user(&self) -> &str {
        self.request.user_info.as_ref().map_or("", |user| user.username.get())
    }

    /// Hashes of the user and the namespace. Objects outside namespaces are not one tenant's.
    pub(crate) fn tenant(&self) -> [u64; 2] {
        let (user, namespace) = (self.user(), self.request.namespace.get());
        [user, if namespace.is_empty() { user } else { namespace }].map(|text| XxHash3_64::oneshot(text.as_bytes()))
    }

    /// The bytes of the body that are `request.object`, if the request has one that can be patched.
    pub(crate) fn object_range(&self) -> Option<Range<usize>> {
        let object = self.request.object.filter(|_| self.request.operation != Operation::Delete)?.get();
        let start = object.as_ptr().addr() - self.text.as_ptr().addr();
        Some(start..start + object.len())
    }

    /// The name to show. A request has none before `generateName` is applied, or when a collection is deleted.
    pub(crate) fn display_name(&self) -> Cow<'_, str> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Metadata,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Metadata {
            name: Option<String>,
            generate_name: Option<String>,
        }
        if !self.request.name.get().is_empty() {
            return truncate(self.request.name.get(), MAX_ECHOED).into();
        }
        let object = self.request.object.or(self.request.old_object);
        let metadata =
            object.and_then(|raw| serde_json::from_str::<Object>(raw.get()).ok()).map(|object| object.metadata);
        let name =
            metadata.and_then(|metadata| metadata.name.filter(|name| !name.is_empty()).or(metadata.generate_name));
        name.map_or("Unknown".into(), |name| truncate(&name, MAX_ECHOED).to_owned().into())
    }
}

pub(crate) fn nests_too_deep(json: &[u8]) -> bool {
    // Most bodies have too few brackets to be too deep, and counting is much faster than following strings.
    let opening = |chunk: &[u8]| usize::from(chunk.iter().map(|byte| u8::from(byte | 0x20 == b'{')).sum::<u8>());
    if json.chunks(128).map(opening).sum::<usize>() <= MAX_DEPTH {
        return false;
    }
    let (mut depth, mut at) = (0usize, 0);
    while let Some(byte) = json.get(at) {
        at += 1;
        match byte {
            b'{' | b'[' if depth == MAX_DEPTH => return true,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            b'"' => loop {
                let Some(found) = json.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) else {
                    return false;
                };
                at += found + 1;
                if json[at - 1] == b'"' {
                    break;
                }
                at += 1;
            },
            _ => {}
        }
    }
    false
}

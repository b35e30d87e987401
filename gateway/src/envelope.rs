//! What a review is about. The objects in it are skipped, not parsed.

use std::borrow::Cow;
use std::ops::Range;

use serde::Deserialize;
use tollgate_policy::matching::{Attributes, Operation, Resource};
use tollgate_value::scan::{self, Scanner};
use tollgate_value::text::truncate;
use twox_hash::XxHash3_64;

/// Of each text that an answer repeats. No allowance covers an answer that the client does not read.
const MAX_ECHOED: usize = 1024;

/// An envelope is what the gateway reads of a review: what it is about, without the objects.
pub struct Envelope<'a> {
    pub(crate) api_version: &'static str,
    pub(crate) request: Request<'a>,
    text: &'a str,
}

pub(crate) struct Request<'a> {
    pub uid: Cow<'a, str>,
    operation: Operation,
    pub dry_run: Option<bool>,
    resource: GroupVersionResource<'a>,
    request_resource: Option<GroupVersionResource<'a>>,
    sub_resource: Text<'a>,
    name: Text<'a>,
    namespace: Text<'a>,
    user_info: Option<UserInfo<'a>>,
    object: Option<&'a str>,
    old_object: Option<&'a str>,
}

/// A name, and the JSON text of its value.
type Member<'a> = (&'static str, Option<&'a str>);

const OF_REQUEST: [&str; 11] = [
    "uid",
    "operation",
    "dryRun",
    "resource",
    "requestResource",
    "subResource",
    "name",
    "namespace",
    "userInfo",
    "object",
    "oldObject",
];

/// Finds the members of an object whose brace has been taken. `pass` passes each value, given its name and its first byte.
fn find<'a>(
    scanner: &mut Scanner<'a>,
    members: &mut [Member<'a>],
    mut pass: impl FnMut(&mut Scanner<'a>, &str, u8) -> Option<()>,
) -> Option<()> {
    scanner.members(b'}', |scanner, first| {
        let name = match (first == b'"').then(|| scanner.string())?? {
            scan::Text::Plain(name) => Cow::Borrowed(name),
            scan::Text::Escaped(quoted) => Cow::Owned(serde_json::from_str::<String>(quoted).ok()?),
        };
        let first = scanner.colon()?;
        let value = scanner.span(|scanner| pass(scanner, &name, first))?;
        let wanted = members.iter_mut().find(|(own, _)| *own == name);
        wanted.is_none_or(|(_, found)| found.replace(value).is_none()).then_some(())
    })
}

/// This error says why a body is not a review. It may quote the body, so it is for the caller and not for a log.
#[derive(Debug, thiserror::Error)]
pub enum InvalidEnvelope {
    #[error("the body is not UTF-8: {0}")]
    NotText(std::str::Utf8Error),
    #[error("not an AdmissionReview: {0}")]
    Malformed(String),
}

fn invalid(problem: impl ToString) -> InvalidEnvelope {
    InvalidEnvelope::Malformed(problem.to_string())
}

fn read<'a, T: Deserialize<'a>>((name, json): Member<'a>) -> Result<T, InvalidEnvelope> {
    serde_json::from_str(json.unwrap_or("null")).map_err(|error| match json {
        Some(_) => invalid(format_args!("{name}: {:.300}", error.to_string())),
        None => invalid(format_args!("missing field `{name}`")),
    })
}

impl<'a> Request<'a> {
    fn read(members: [Member<'a>; OF_REQUEST.len()]) -> Result<Self, InvalidEnvelope> {
        let [uid, operation, dry_run, resource, requested, subresource, name, namespace, user, object, old] = members;
        Ok(Self {
            uid: read::<Borrowed<'_>>(uid)?.0,
            operation: read(operation)?,
            dry_run: read(dry_run)?,
            resource: read(resource)?,
            request_resource: read(requested)?,
            sub_resource: read(subresource)?,
            name: read(name)?,
            namespace: read(namespace)?,
            user_info: read(user)?,
            object: object.1.filter(|json| *json != "null"),
            old_object: old.1.filter(|json| *json != "null"),
        })
    }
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
    pub fn parse(body: &'a [u8]) -> Result<Self, InvalidEnvelope> {
        let text = str::from_utf8(body).map_err(InvalidEnvelope::NotText)?;
        let (mut review, mut request) =
            (["apiVersion", "kind", "request"].map(|name| (name, None)), OF_REQUEST.map(|name| (name, None)));
        let mut scanner = Scanner::new(text);
        if scanner.take() != Some(b'{') {
            return Err(invalid("the body is not a JSON object"));
        }
        let found = find(&mut scanner, &mut review, |scanner, name, first| match (name, first) {
            ("request", b'{') => find(scanner, &mut request, |scanner, _, first| scanner.pass(first, 2)),
            _ => scanner.pass(first, 1),
        });
        if found.is_none() || !scanner.is_at_end() {
            return Err(
                scan::explain(text).map_or_else(|| invalid("a field is given twice, or its name is no text"), invalid)
            );
        }
        let [api_version, kind] = [0, 1].map(|i| read::<Borrowed<'_>>(review[i]));
        let (api_version, kind) = (api_version?.0, kind?.0);
        review[2].1.filter(|json| json.starts_with('{')).ok_or_else(|| invalid("missing field `request`"))?;
        let request = Request::read(request)?;
        let known = ["admission.k8s.io/v1", "admission.k8s.io/v1beta1"].into_iter().find(|known| *known == api_version);
        let api_version = known.ok_or_else(|| invalid("apiVersion must be admission.k8s.io/v1 or v1beta1"))?;
        let is_object = |json: Option<&str>| json.is_none_or(|json| json.starts_with('{'));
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
        Err(invalid(problem))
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
        let object = self.request.object.filter(|_| self.request.operation != Operation::Delete)?;
        let start = object.as_ptr().addr() - self.text.as_ptr().addr();
        Some(start..start + object.len())
    }

    /// Gives the JSON of the object, or of the old one if there is no new one.
    pub(crate) fn object_text(&self) -> Option<&str> {
        self.request.object.or(self.request.old_object)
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
        let metadata =
            self.object_text().and_then(|json| serde_json::from_str::<Object>(json).ok()).map(|object| object.metadata);
        let name =
            metadata.and_then(|metadata| metadata.name.filter(|name| !name.is_empty()).or(metadata.generate_name));
        name.map_or("Unknown".into(), |name| truncate(&name, MAX_ECHOED).to_owned().into())
    }
}

//! One request as a plugin sees it, and all that the plugin can ask or answer.

use std::fmt::Display;
use std::time::Instant;

use serde_json::Value as Json;
use tollgate_cel::{Access, Decision, Target};
use tollgate_engine::{Failure, Finding, Found, StatusCause, Turn, Want};
use tollgate_policy::Reason;
use tollgate_policy::built_in::BuiltInKind;
use tollgate_policy::matching::{Attributes, Operation};
use tollgate_value::patch::MAX_PATCH_BYTES;
use tollgate_value::text::truncate;
use tollgate_value::{Arena, Quoted, Value};

use crate::edit::Change;
use crate::objects::Fields;

/// This is `Ok` if the plugin lets the request pass.
pub(crate) type Admission<T = ()> = Result<T, Rejection>;

pub(crate) enum Rejection {
    Refused(Box<Refusal>),
    /// It could not judge, so its `failurePolicy` decides.
    Failed(Failure),
}

pub(crate) struct Refusal {
    /// What a denial has before the text, and a warning does not.
    pub prefix: String,
    pub text: String,
    pub reason: Reason,
    pub cause: Option<Box<StatusCause>>,
}

impl From<Failure> for Rejection {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl Rejection {
    pub fn refused(reason: Reason, text: impl Display) -> Self {
        Self::Refused(Box::new(Refusal { prefix: String::new(), text: text.to_string(), reason, cause: None }))
    }

    pub fn not_found(resource: &str, name: &str) -> Self {
        Self::refused(Reason::NotFound, format_args!("{resource} {} not found", Quoted(name)))
    }
}

pub(crate) struct Call<'a> {
    pub turn: &'a Turn<'a>,
    pub arena: &'a Arena,
    pub request: &'a Attributes<'a>,
    /// With the changes of the plugins before this one, and none of its own.
    pub object: Value<'a>,
    pub old: Value<'a>,
    pub findings: Vec<Finding>,
    pub edits: Vec<Change<'a>>,
    edit_bytes: usize,
}

impl<'a> Call<'a> {
    pub fn new(turn: &'a Turn<'a>, arena: &'a Arena, object: Value<'a>) -> Self {
        Self {
            turn,
            arena,
            request: &turn.review.attributes,
            object,
            old: turn.review.old_object,
            findings: Vec::new(),
            edits: Vec::new(),
            edit_bytes: 0,
        }
    }

    pub fn spec(&self) -> Value<'a> {
        self.object.get("spec")
    }

    pub fn is_create(&self) -> bool {
        self.request.operation == Operation::Create
    }

    pub fn is_dry_run(&self) -> bool {
        self.turn.review.request.is_true("dryRun")
    }

    pub fn user(&self) -> Value<'a> {
        self.turn.review.request.get("userInfo")
    }

    /// For loops that are more than linear in the object.
    pub fn check_clock(&self) -> Admission {
        self.turn.check_clock(Instant::now()).map_err(Rejection::Failed)
    }

    pub fn set(&mut self, path: &[&str], value: impl Into<Json>) -> Admission {
        self.edit(path, value.into(), false)
    }

    pub fn append(&mut self, path: &[&str], value: impl Into<Json>) -> Admission {
        self.edit(path, value.into(), true)
    }

    fn edit(&mut self, path: &[&str], value: Json, appends: bool) -> Admission {
        let edit = Change::new(self.arena, path, &value, appends);
        self.edit_bytes += edit.footprint();
        if self.edit_bytes > MAX_PATCH_BYTES {
            return Err(Failure::error("its changes to the object are too large").into());
        }
        self.edits.push(edit);
        Ok(())
    }

    pub fn warn(&mut self, text: &str) {
        self.findings.push(Finding::Warning(truncate(text, 16 << 10).to_owned()));
    }

    pub fn annotate(&mut self, key: &str, value: &str) {
        self.findings.push(Finding::Annotation {
            key: truncate(key, 256).to_owned(),
            value: truncate(value, 10 << 10).to_owned(),
        });
    }

    /// Names the object by its `generateName` until it has a name.
    pub fn forbid<T>(&self, text: impl Display) -> Admission<T> {
        let names = [self.request.name, self.object.name(), self.object.get("metadata").text("generateName")];
        Err(self.forbidden(names.into_iter().find(|name| !name.is_empty()).unwrap_or("Unknown"), text))
    }

    /// For the plugins that name the object only if it has a name.
    pub fn forbid_as_named<T>(&self, text: impl Display) -> Admission<T> {
        Err(self.forbidden(self.object.name(), text))
    }

    pub fn forbidden(&self, name: &str, text: impl Display) -> Rejection {
        let prefix = match truncate(name, 1024) {
            "" => format!("{} is forbidden: ", self.request.requested),
            name => format!("{} {} is forbidden: ", self.request.requested, Quoted(name)),
        };
        Rejection::Refused(Box::new(Refusal { prefix, text: text.to_string(), reason: Reason::Forbidden, cause: None }))
    }

    pub fn has_cluster(&self) -> bool {
        self.turn.review.state.live.is_some()
    }

    /// What was read for this review. If nothing has been, the worker reads it and calls the plugin again.
    pub fn read(&self, want: Want, what: impl Display) -> Result<&'a Found, Failure> {
        match self.turn.review.facts.and_then(|facts| facts.objects(&want)) {
            Some(found) => found.as_ref().map_err(|cause| cause.clone().after(format_args!("{what}: "))),
            None => {
                self.turn.review.want(want, self.turn.spec().timeout);
                Err(Failure::error(format!("{what}: there was no answer in time")))
            }
        }
    }

    /// `None` if it is known not to exist.
    pub fn namespace(&self) -> Result<Option<Value<'a>>, Failure> {
        match self.turn.review.namespace() {
            Ok(namespace) => Ok(Some(namespace)),
            Err(_) if !self.has_cluster() => Ok(None),
            Err(_) => {
                self.read(Want::Namespace(self.request.namespace.to_owned()), "cannot read the namespace").map(|_| None)
            }
        }
    }

    pub fn existing_namespace(&self) -> Admission<Value<'a>> {
        self.namespace()?.ok_or_else(|| Rejection::not_found("namespaces", self.request.namespace))
    }

    /// Of a kind that the plugin watches: those in the request's namespace, and those in none.
    pub fn list(&self, kind: &BuiltInKind) -> Admission<Vec<Value<'a>>> {
        let mut found = Vec::new();
        for namespace in [self.request.namespace].into_iter().filter(|name| !name.is_empty()).chain([""]) {
            found.extend(self.turn.review.objects(kind.into(), Some(namespace), None)?);
        }
        Ok(found)
    }

    /// What no watch or file has is read from the cluster, so `None` means that it does not exist.
    pub fn find(&self, kind: &'static BuiltInKind, namespace: &str, name: &str) -> Admission<Option<Value<'a>>> {
        let known = self.turn.review.objects(kind.into(), Some(namespace), Some(name));
        let found = match known {
            Ok(found) if !found.is_empty() || !self.has_cluster() => found,
            _ => {
                let want = Want::Object { kind, namespace: namespace.to_owned(), name: name.to_owned() };
                self.read(want, format_args!("cannot read the {} {}", kind.kind, Quoted(name)))?.objects.values()
            }
        };
        Ok(found.first().copied())
    }

    /// Whether the requester may do this. A refusal is never taken from the cache, so a new grant counts at once.
    pub fn may(
        &self,
        verb: &str,
        [group, resource, subresource]: [&str; 3],
        namespace: &str,
        name: &str,
    ) -> Admission<Decision> {
        let target =
            Target::Resource { group, resource, subresource, namespace, name, field_selector: "", label_selector: "" };
        Ok(self.turn.decide(&Access { service_account: None, verb, target }, |decision| decision.allowed)?)
    }
}

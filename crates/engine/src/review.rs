//! An AdmissionReview, parsed once for all policies.

use std::cell::OnceCell;
use std::sync::Arc;

use tollgate_cel::{Arena, Document, Value, json};
use tollgate_policy::finalizers;
use tollgate_policy::matching::{Attributes, Operation, Resource};

use crate::state::State;
use crate::usage::Usage;

/// It gives a position at most, and never the review's text.
#[derive(Debug, thiserror::Error)]
#[error("not an AdmissionReview: {0}")]
pub struct InvalidReview(String);

pub(crate) struct Review<'a> {
    pub request: Value<'a>,
    pub object: Value<'a>,
    pub old_object: Value<'a>,
    pub attributes: Attributes<'a>,
    /// The versions in which the resource is served, if its definition is known.
    pub served_versions: Option<&'a [String]>,
    pub state: &'a State,
    pub usage: OnceCell<[Usage; 2]>,
    bytes: &'a [u8],
    namespace: OnceCell<Option<Arc<Document>>>,
    only_removes_finalizers: OnceCell<bool>,
}

impl<'a> Review<'a> {
    pub fn parse(
        arena: &'a Arena,
        bytes: &'a [u8],
        state: &'a State,
        namespace: Option<&Arc<Document>>,
    ) -> Result<Self, InvalidReview> {
        let text = str::from_utf8(bytes).map_err(|error| InvalidReview(error.to_string()))?;
        let request = json::parse(arena, text).map_err(|error| InvalidReview(error.to_string()))?.get("request");
        let field = |value: Value<'a>, name| value.get(name).as_str().unwrap_or_default();
        let resource = |name| {
            let value = request.get(name);
            let [group, version, resource] = ["group", "version", "resource"].map(|name| field(value, name));
            Some(Resource { group, version, resource }).filter(|_| !resource.is_empty())
        };
        let missing = |name| InvalidReview(format!("request.{name} is missing"));
        let sent = resource("resource").ok_or_else(|| missing("resource"))?;
        let attributes = Attributes {
            operation: Operation::from_name(field(request, "operation")).ok_or_else(|| missing("operation"))?,
            resource: sent,
            requested: resource("requestResource").unwrap_or(sent),
            subresource: field(request, "subResource"),
            name: field(request, "name"),
            namespace: field(request, "namespace"),
        };
        let (object, old_object) = (request.get("object"), request.get("oldObject"));
        Ok(Self {
            request,
            object,
            old_object,
            attributes,
            served_versions: state.served_versions(&sent),
            state,
            bytes,
            usage: OnceCell::new(),
            namespace: namespace.map_or_else(OnceCell::new, |given| Some(given.clone()).into()),
            only_removes_finalizers: OnceCell::new(),
        })
    }

    /// The request's Namespace, null if it has none, or why it cannot be had.
    pub fn namespace(&self) -> Result<Value<'_>, String> {
        if !self.attributes.is_namespaced() {
            return Ok(Value::Null);
        }
        let name = self.attributes.namespace;
        match self.namespace.get_or_init(|| self.state.namespace(name)) {
            Some(namespace) => Ok(namespace.value()),
            None => Err(format!("namespaces {name:?} not found")),
        }
    }

    /// The name of the request's Namespace, if a policy asked for it in vain.
    pub fn missing_namespace(&self) -> Option<String> {
        self.namespace.get().is_some_and(Option::is_none).then(|| self.attributes.namespace.to_owned())
    }

    pub fn only_removes_finalizers(&self) -> bool {
        let count = |object: Value<'_>| object.get("metadata").get("finalizers").items().len();
        self.attributes.operation == Operation::Update
            && count(self.object) < count(self.old_object)
            && *self.only_removes_finalizers.get_or_init(|| finalizers::are_only_removed(self.bytes))
    }

    pub fn is_secret(&self) -> bool {
        self.attributes.resource.group.is_empty() && self.attributes.resource.resource == "secrets"
    }
}

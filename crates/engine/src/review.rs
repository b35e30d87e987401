//! An AdmissionReview, parsed once for all policies.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use elsa::FrozenMap;
use tollgate_policy::matching::{Attributes, Operation, Resource};
use tollgate_policy::{ParamKind, finalizers};
use tollgate_value::{Arena, Document, Map, Value, json, memory};

use crate::schema::{BUILT_IN, Schemas, Shape};
use crate::state::{Facts, State, Want};
use crate::usage::Usage;
use crate::weight::{LIGHT_REVIEW_BYTES, Weight, make_room};

/// The most that one evaluation asks for.
const MAX_WANTED: usize = 64;
/// A copy takes up to a hundred times the bytes of the JSON.
const TINY_BYTES: usize = 32 << 10;

pub(crate) type Notes = BTreeSet<(u64, String)>;

/// A kind, a namespace and a name.
type Lookup = (ParamKind, Option<String>, Option<String>);

/// This error says why a review was not read. It gives a position at most, and never the review's text.
#[derive(Debug, thiserror::Error)]
pub enum InvalidReview {
    #[error("not an AdmissionReview: {0}")]
    Malformed(String),
    #[error("the review has too many keys and values to fit in memory")]
    TooLarge,
    #[error("other reviews held the memory that this one needs")]
    NoRoom,
}

pub(crate) struct Review<'a> {
    pub request: Value<'a>,
    pub object: Value<'a>,
    pub old_object: Value<'a>,
    pub attributes: Attributes<'a>,
    /// The versions in which the resource is served, if its definition is known.
    pub served_versions: Option<&'a [String]>,
    pub state: &'a State,
    pub usage: OnceCell<[Usage; 2]>,
    pub for_rego: OnceCell<tollgate_rego::Value>,
    pub facts: Option<&'a Facts>,
    /// Why policies passed it over, by their ids. It is `None` unless that is to be explained.
    pub notes: Option<RefCell<Notes>>,
    /// What policies have looked up, which stays as it was found until the review ends.
    lookups: FrozenMap<Lookup, Vec<Arc<Document>>>,
    wanted: RefCell<Vec<(Want, Duration)>>,
    bytes: &'a [u8],
    namespace: OnceCell<Option<Arc<Document>>>,
    only_removes_finalizers: OnceCell<bool>,
}

impl<'a> Review<'a> {
    pub fn parse(
        arena: &'a Arena,
        bytes: &'a [u8],
        state: &'a State,
        facts: Option<&'a Facts>,
    ) -> Result<Self, InvalidReview> {
        let text = str::from_utf8(bytes).map_err(|error| InvalidReview::Malformed(error.to_string()))?;
        let weight = (bytes.len() > LIGHT_REVIEW_BYTES).then(|| Weight::of(text)).transpose()?;
        weight.iter().try_for_each(|weight| make_room(weight.parsing()))?;
        let request =
            json::parse(arena, text).map_err(|error| InvalidReview::Malformed(error.to_string()))?.get("request");
        memory::keep(weight.map_or(arena.allocated_bytes(), |weight| weight.parsed()));
        let field = |value: Value<'a>, name| value.get(name).as_str().unwrap_or_default();
        let resource = |name| {
            let value = request.get(name);
            let [group, version, resource] = ["group", "version", "resource"].map(|name| field(value, name));
            Some(Resource { group, version, resource }).filter(|_| !resource.is_empty())
        };
        let missing = |name| InvalidReview::Malformed(format!("request.{name} is missing"));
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
            for_rego: OnceCell::new(),
            facts,
            notes: None,
            lookups: FrozenMap::new(),
            wanted: RefCell::default(),
            namespace: facts
                .and_then(|facts| facts.namespace.clone())
                .map_or_else(OnceCell::new, |given| Some(given).into()),
            only_removes_finalizers: OnceCell::new(),
        })
    }

    /// Gives the review that the same user would cause by creating the stored object as it is. A subresource cannot be
    /// created, so for one this is an update that changes nothing.
    pub fn of_stored_object<'b>(&'b self, arena: &'b Arena) -> Review<'b> {
        let (operation, old_object) = match self.attributes.subresource {
            "" => (Operation::Create, Value::Null),
            _ => (Operation::Update, self.old_object),
        };
        let mut fields: Vec<_> = self.request.fields().map(|(name, value)| (Value::String(name), value)).collect();
        for (name, value) in &mut fields {
            match name.as_str() {
                Some("operation") => *value = Value::String(operation.as_str()),
                Some("object") => *value = self.old_object,
                Some("oldObject") => *value = old_object,
                _ => {}
            }
        }
        Review {
            request: Value::Map(Map::new(arena.alloc_slice_copy(&fields))),
            object: self.old_object,
            old_object,
            attributes: Attributes { operation, ..self.attributes },
            served_versions: self.served_versions,
            state: self.state,
            usage: OnceCell::new(),
            for_rego: OnceCell::new(),
            facts: self.facts,
            notes: None,
            lookups: FrozenMap::new(),
            wanted: RefCell::default(),
            bytes: self.bytes,
            namespace: self.namespace.clone(),
            only_removes_finalizers: false.into(),
        }
    }

    /// The request's Namespace, null if it has none, or why it cannot be had.
    pub fn namespace(&self) -> Result<Value<'_>, String> {
        if !self.attributes.is_namespaced() {
            return Ok(Value::Null);
        }
        self.known_namespace().ok_or_else(|| {
            let name = self.attributes.namespace;
            self.want(Want::Namespace(name.to_owned()), None);
            format!("namespaces {name:?} not found")
        })
    }

    /// The request's Namespace, if it has one and that is at hand.
    pub fn known_namespace(&self) -> Option<Value<'_>> {
        let find = || self.namespace.get_or_init(|| self.state.namespace(self.attributes.namespace)).as_deref();
        self.attributes.is_namespaced().then(find)?.map(Document::value)
    }

    /// `None` stands for any namespace or name.
    pub fn objects(
        &self,
        kind: ParamKind,
        namespace: Option<&str>,
        name: Option<&str>,
    ) -> Result<&[Arc<Document>], String> {
        let key = (kind, namespace.map(str::to_owned), name.map(str::to_owned));
        if let Some(found) = self.lookups.get(&key) {
            return Ok(found);
        }
        let found = self.state.objects(&key.0, namespace, name)?;
        Ok(if found.is_empty() { &[] } else { self.lookups.insert(key, found) })
    }

    /// Notes what is missing, and how long the policy that misses it would wait.
    pub fn want(&self, want: Want, patience: Option<Duration>) {
        let (mut wanted, patience) = (self.wanted.borrow_mut(), patience.unwrap_or(Duration::MAX));
        match wanted.iter().position(|(known, _)| *known == want) {
            Some(i) => wanted[i].1 = wanted[i].1.max(patience),
            None if wanted.len() < MAX_WANTED => wanted.push((want, patience)),
            None => {}
        }
    }

    pub fn take_wanted(&self) -> Vec<(Want, Duration)> {
        self.wanted.take()
    }

    /// The `apiVersion` and `kind` of the object.
    pub fn kind(&self) -> (String, &'a str) {
        let [group, version, kind] =
            ["group", "version", "kind"].map(|name| self.request.get("kind").get(name).as_str().unwrap_or_default());
        let own = |name| self.object.get(name).as_str().unwrap_or_default();
        match (group, kind) {
            (_, "") => (own("apiVersion").to_owned(), own("kind")),
            ("", _) => (version.to_owned(), kind),
            _ => (format!("{group}/{version}"), kind),
        }
    }

    /// Runs `job` on the schema of the object's kind: the cluster's, or else that in the files, or else the built-in one.
    pub fn with_schema<T>(&self, job: impl FnOnce(&Schemas, &Shape) -> T) -> Option<T> {
        let (api_version, kind) = self.kind();
        let published = self.state.live.as_ref().and_then(|live| {
            live.schemas.read().get(&api_version).cloned().or_else(|| {
                self.want(Want::Schemas(api_version.clone()), None);
                None
            })
        });
        let mut sources =
            published.as_deref().into_iter().chain([&self.state.schemas]).chain(std::iter::once_with(|| &*BUILT_IN));
        let (schemas, shape) = sources.find_map(|schemas| Some((schemas, schemas.of_kind(&api_version, kind)?)))?;
        Some(job(schemas, shape))
    }

    /// The versions in which the cluster serves the resource, if that is known.
    pub fn versions_in_cluster(&self) -> Option<Arc<[String]>> {
        let name = format!("{}.{}", self.attributes.resource.resource, self.attributes.resource.group);
        let known = self.state.live.as_ref()?.versions.read().get(&name).cloned();
        known.unwrap_or_else(|| {
            self.want(Want::Versions(name), None);
            None
        })
    }

    pub fn only_removes_finalizers(&self) -> bool {
        let count = |object: Value<'_>| object.get("metadata").get("finalizers").items().len();
        self.attributes.operation == Operation::Update
            && count(self.object) < count(self.old_object)
            && *self.only_removes_finalizers.get_or_init(|| finalizers::are_only_removed(self.bytes))
    }

    /// Whether every copy of the review is too small to be worth counting.
    pub fn is_tiny(&self) -> bool {
        self.bytes.len() <= TINY_BYTES
    }

    pub fn is_secret(&self) -> bool {
        self.attributes.is_secret()
    }
}

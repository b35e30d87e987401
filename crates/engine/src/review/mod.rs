//! A request as policies see it, with what they have worked out and looked up for it.

mod effects;
mod text;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use elsa::FrozenMap;
use tollgate_policy::matching::{Attributes, Operation, Resource};
use tollgate_policy::{Expansion, ParamKind, finalizers};
use tollgate_value::{Arena, Document, Listing, Map, Value};

use crate::failure::Failure;
use crate::findings::Verdict;
use crate::outside::{Lack, NoAnswer, Question};
use crate::state::{Facts, State, Want};
use crate::usage::Usage;
use tollgate_policy::shapes::{BUILT_IN, Schemas, Shape};

use self::effects::Background;
pub use self::effects::{Effect, TargetQuery};
pub(crate) use self::text::KEPT_ARENA_BYTES;
pub use self::text::{AdmissionReview, InvalidReview, LIGHT_REVIEW_BYTES, with_room_for_trees};

/// One evaluation asks for at most this many things.
const MAX_WANTED: usize = 256;
/// A copy takes up to a hundred times the bytes of the JSON.
const TINY_BYTES: usize = 32 << 10;

/// A note explains why a policy or one of its bindings gave no verdict on a request, or what one of its parts gave.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Note {
    /// The policy failed with this message, and its `failurePolicy` is `Ignore`.
    FailedOpen(String),
    /// The policy passed the request over for this reason.
    Skipped(String),
    /// The part of this name came to this verdict.
    Part(String, Verdict),
}

impl std::fmt::Display for Note {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        const FAILED_OPEN: &str = "it failed, and its failurePolicy is Ignore";
        match self {
            Self::FailedOpen(message) if message.is_empty() => f.write_str(FAILED_OPEN),
            Self::FailedOpen(message) => write!(f, "{FAILED_OPEN}: {message}"),
            Self::Skipped(reason) => f.write_str(reason),
            Self::Part(name, verdict) => write!(f, "{name}: {}", verdict.as_str()),
        }
    }
}

/// This says in how many calls kube-apiserver sends a request. If policies name different API versions of a resource, it
/// sends one for each, and each policy judges in exactly one of them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sending {
    /// There is no other call, so a policy that needs another version fails.
    Once,
    /// This call has the version that the client used.
    Original,
    /// This call is for the policies that do not name the client's version.
    Converted,
}

/// Each note has the id of its policy.
pub(crate) type Notes = BTreeSet<(u64, Note)>;

/// A kind, a namespace and a name.
type Lookup = (ParamKind, Option<String>, Option<String>);

/// A review is one request during one evaluation. All policies share it.
pub struct Review<'a> {
    pub request: Value<'a>,
    pub object: Value<'a>,
    pub old_object: Value<'a>,
    pub attributes: Attributes<'a>,
    /// The versions in which the resource is served, if its definition is known.
    pub served_versions: Option<&'a [String]>,
    pub state: &'a State,
    pub(crate) sending: Sending,
    usage: OnceCell<[Usage; 2]>,
    pub facts: Option<&'a Facts>,
    /// Why policies passed it over, by their ids. It is `None` unless that is to be explained.
    pub(crate) notes: Option<RefCell<Notes>>,
    /// What policies have looked up, which stays as it was found until the review ends.
    lookups: FrozenMap<Lookup, Arc<Listing>>,
    /// These keep the answers that policies have borrowed, by their addresses.
    answers: FrozenMap<usize, Arc<Document>>,
    wanted: RefCell<Vec<(Want, Duration)>>,
    bytes: &'a [u8],
    namespace: OnceCell<Option<Arc<Document>>>,
    only_removes_finalizers: OnceCell<bool>,
    /// This has the identity of the last `admissionCondition` that needed nothing but the request, and its value.
    pub(crate) last_filter: Cell<Option<(usize, bool)>>,
    pub(crate) background: Option<Background>,
    is_secret: bool,
}

impl<'a> Review<'a> {
    /// `whole` is the parsed form of `bytes`.
    pub(crate) fn new(
        whole: Value<'a>,
        bytes: &'a [u8],
        state: &'a State,
        facts: Option<&'a Facts>,
    ) -> Result<Self, InvalidReview> {
        let request = whole.get("request");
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
            sending: Sending::Once,
            bytes,
            usage: OnceCell::new(),
            last_filter: Cell::new(None),
            facts,
            notes: None,
            background: None,
            lookups: FrozenMap::new(),
            answers: FrozenMap::new(),
            wanted: RefCell::default(),
            namespace: facts
                .and_then(|facts| facts.namespace.clone())
                .map_or_else(OnceCell::new, |given| Some(given).into()),
            only_removes_finalizers: OnceCell::new(),
            is_secret: attributes.is_secret(),
        })
    }

    /// Gives the review that the same user would cause by creating the stored object as it is. A subresource cannot be
    /// created, so for one this is an update that changes nothing.
    pub(crate) fn of_stored_object<'b>(&'b self, arena: &'b Arena) -> Review<'b> {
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
        self.derived(Value::Map(Map::new(arena.alloc_slice_copy(&fields))), Attributes { operation, ..self.attributes })
    }

    /// Gives the review of an object that `expansion` has generated. Rules take it for a creation, while its request has
    /// no operation, no user and no old object.
    pub(crate) fn of_generated<'b>(
        &'b self,
        arena: &'b Arena,
        expansion: &'b Expansion,
        object: Value<'b>,
        uid: &'b str,
    ) -> Review<'b> {
        let [group, version, kind] = expansion.generated.parts();
        let resource = Resource { group, version, resource: &expansion.generated_resource };
        let [name, namespace] =
            ["name", "namespace"].map(|it| object.get("metadata").get(it).as_str().unwrap_or_default());
        let typed = |last| {
            Value::record(arena, [("group", group), ("version", version), last].map(|(k, v)| (k, Value::String(v))))
        };
        let fields = [
            ("uid", Value::String(uid)),
            ("kind", typed(("kind", kind))),
            ("resource", typed(("resource", resource.resource))),
            ("name", Value::String(name)),
            ("operation", Value::String("")),
            ("userInfo", Value::record(arena, [])),
            ("object", object),
            ("oldObject", Value::Null),
            ("options", Value::Null),
        ];
        let place = (!namespace.is_empty()).then_some(("namespace", Value::String(namespace)));
        let attributes = Attributes {
            operation: Operation::Create,
            resource,
            requested: resource,
            subresource: "",
            name,
            namespace,
        };
        let review = self.derived(Value::record(arena, fields.into_iter().chain(place)), attributes);
        let namespace = if namespace == self.attributes.namespace { review.namespace } else { OnceCell::new() };
        Review { served_versions: self.state.served_versions(&resource), namespace, ..review }
    }

    fn derived<'b>(&'b self, request: Value<'b>, attributes: Attributes<'b>) -> Review<'b> {
        Review {
            request,
            object: request.get("object"),
            old_object: request.get("oldObject"),
            attributes,
            is_secret: self.is_secret,
            served_versions: self.served_versions,
            state: self.state,
            sending: Sending::Once,
            usage: OnceCell::new(),
            last_filter: Cell::new(None),
            facts: self.facts,
            notes: None,
            background: None,
            lookups: FrozenMap::new(),
            answers: FrozenMap::new(),
            wanted: RefCell::default(),
            bytes: self.bytes,
            namespace: self.namespace.clone(),
            only_removes_finalizers: false.into(),
        }
    }

    /// The request's Namespace, null if it has none, or why it cannot be had.
    pub fn namespace(&self) -> Result<Value<'_>, Failure> {
        if !self.attributes.is_namespaced() {
            return Ok(Value::Null);
        }
        self.known_namespace().ok_or_else(|| {
            let name = self.attributes.namespace;
            self.want(Want::Namespace(name.to_owned()), None);
            Failure::error(format!("namespaces {name:?} not found"))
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
    ) -> Result<&[Value<'_>], Failure> {
        self.note_spared();
        let key = (kind, namespace.map(str::to_owned), name.map(str::to_owned));
        if let Some(found) = self.lookups.get(&key) {
            return Ok(found.values());
        }
        let found = match self.background.is_some() && self.state.live.is_some() {
            true => self.objects_on_demand(&key)?,
            false => self.state.objects(&key.0, namespace, name)?,
        };
        Ok(if found.values().is_empty() { &[] } else { self.lookups.insert(key, found).values() })
    }

    fn objects_on_demand(&self, (kind, namespace, name): &Lookup) -> Result<Arc<Listing>, Failure> {
        let want = Want::Objects { kind: kind.clone(), namespace: namespace.clone(), name: name.clone() };
        match self.facts.and_then(|facts| facts.objects(&want)) {
            Some(found) => found.clone().map(|found| found.objects).inspect_err(|_| self.note_failed_lookup()),
            None => {
                self.want(want, None);
                Err(Failure::error(format!("kube-apiserver gave no {} in time", kind.kind)))
            }
        }
    }

    /// Gives the answer to a question if it is at hand, and asks nobody.
    pub(crate) fn known(&self, question: &Question) -> Option<Result<Value<'_>, NoAnswer>> {
        self.note_spared();
        let fetched = self.facts.and_then(|facts| facts.answers.get(question)).cloned();
        let answer = fetched.or_else(|| self.state.outside.as_ref()?.known(question))?;
        if answer.as_ref().is_err_and(|error| error.lack != Lack::Refused) {
            self.note_failed_lookup();
        }
        Some(answer.map(|document| self.answers.insert(Arc::as_ptr(&document).addr(), document).value()))
    }

    /// Gives the answer to a question, or notes that it is missing.
    pub(crate) fn ask(&self, question: Question, patience: Option<Duration>) -> Result<Value<'_>, NoAnswer> {
        self.known(&question).unwrap_or_else(|| {
            let subject = match &question {
                Question::Digest(image) | Question::Metadata(image) | Question::Signatures(image, _) => {
                    format!("the registry {}", image.registry)
                }
                Question::Service(_) => "the service".into(),
                Question::Api(_) => "kube-apiserver".into(),
            };
            self.want(Want::Outside(question), patience);
            Err(match self.state.outside {
                Some(_) => Lack::Pending.because(format_args!("{subject} gave no answer in time")),
                None => Lack::Pending.because(format_args!("this command does not ask {subject}")),
            })
        })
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

    pub(crate) fn take_wanted(&self) -> Vec<(Want, Duration)> {
        self.wanted.take()
    }

    /// The `apiVersion` and `kind` of the object.
    pub fn kind(&self) -> (String, &'a str) {
        let [group, version, kind] =
            ["group", "version", "kind"].map(|name| self.request.get("kind").get(name).as_str().unwrap_or_default());
        let own = |name| self.object.get(name).as_str().unwrap_or_default();
        match (group, kind) {
            _ if self.background.as_ref().is_some_and(|it| it.has_target) => {
                (own("apiVersion").to_owned(), own("kind"))
            }
            (_, "") => (own("apiVersion").to_owned(), own("kind")),
            ("", _) => (version.to_owned(), kind),
            _ => (format!("{group}/{version}"), kind),
        }
    }

    /// Runs `job` on the schema of the object's kind: the cluster's, or else that in the files, or else the built-in one.
    pub(crate) fn with_schema<T>(&self, job: impl FnOnce(&Schemas, &Shape) -> T) -> Option<T> {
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

    /// Gives the usage of the object and of the old object, which is worked out once for all quotas.
    pub fn usage(&self, resource: &str) -> &[Usage; 2] {
        self.usage.get_or_init(|| {
            let now = jiff::Timestamp::now().as_second();
            [self.object, self.old_object]
                .map(|object| if object.is_null() { Usage::default() } else { Usage::of(resource, object, now) })
        })
    }

    /// Tells whether the object is a Secret, or was generated from one.
    pub fn is_secret(&self) -> bool {
        self.is_secret
    }
}

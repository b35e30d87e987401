//! One request, as kube-apiserver would put it to admission.

use serde_json::{Value as Json, json};
use tollgate_policy::matching::Operation;
use tollgate_policy::{Document, Error, FieldError, Origin, load};
use tollgate_value::secrets;

use super::creation::{reset, store};
use super::decode::{UnknownField, decode};
use super::{Kind, fill, services, text};

const SUBRESOURCES: &str = "scale, status, ephemeralcontainers, resize, exec, attach, portforward or eviction";

/// This is the user in whose name a manifest is judged.
#[derive(Clone)]
pub struct User {
    pub name: String,
    pub groups: Vec<String>,
}

/// What is to be done with a manifest.
#[derive(Clone)]
pub struct Intent {
    /// By default it follows from the subresource, and from whether there is an old object.
    pub operation: Option<Operation>,
    pub subresource: String,
    pub user: User,
    /// For an object that names none.
    pub namespace: String,
}

/// A write is one request to kube-apiserver, with its objects as admission sees them.
#[derive(Clone)]
pub struct Write {
    /// That of the manifest, whatever the subresource.
    pub kind: Kind,
    pub origin: Origin,
    /// The AdmissionRequest, without its objects.
    pub request: Json,
    pub object: Json,
    pub old_object: Json,
    /// The fields of the manifest that its kind lacks.
    pub unknown_fields: Vec<UnknownField>,
    /// The objects are as they were sent to a webhook, and get no defaults.
    pub is_verbatim: bool,
    /// A mutation that reads Secrets has changed the object, or the workload that the object is made from.
    pub has_copied_secret: bool,
}

impl User {
    /// With the groups that authentication adds.
    pub fn new(name: &str, groups: &[String]) -> Self {
        let mut groups = groups.to_vec();
        let account = name.strip_prefix("system:serviceaccount:").and_then(|rest| rest.split_once(':'));
        let own = account
            .into_iter()
            .flat_map(|(it, _)| ["system:serviceaccounts".into(), format!("system:serviceaccounts:{it}")]);
        let all = if name == "system:anonymous" { "system:unauthenticated" } else { "system:authenticated" };
        let added: Vec<_> = own.chain([all.into()]).filter(|group| !groups.contains(group)).collect();
        groups.extend(added);
        Self { name: name.to_owned(), groups }
    }
}

impl Default for User {
    fn default() -> Self {
        Self::new("tollgate-user", &[])
    }
}

impl Default for Intent {
    fn default() -> Self {
        Self { operation: None, subresource: String::new(), user: User::default(), namespace: "default".into() }
    }
}

fn read(document: &mut Document, kind: &Kind, namespace: &str) -> Result<Vec<UnknownField>, Error> {
    load::refuse_namespace(document)?;
    let unknown = decode(&mut document.json, kind).map_err(|error| document.error(&error.field, error.message))?;
    if document.name().is_empty() && document.json["metadata"].get("generateName").is_none() {
        return Err(document.error("metadata.name", "is missing"));
    }
    match (kind.is_namespaced, &mut document.json["metadata"]) {
        (true, metadata) => fill(&mut metadata["namespace"], &namespace.into()),
        (false, metadata) => drop(metadata.as_object_mut().and_then(|fields| fields.remove("namespace"))),
    }
    Ok(unknown)
}

impl Write {
    pub fn new(mut document: Document, old: Option<Document>, kind: Kind, intent: &Intent) -> Result<Self, Error> {
        let unknown_fields = read(&mut document, &kind, &intent.namespace)?;
        let subresource = intent.subresource.as_str();
        let usual = match subresource {
            "" if old.is_none() => Operation::Create,
            "" | "scale" | "status" | "ephemeralcontainers" | "resize" => Operation::Update,
            "exec" | "attach" | "portforward" => Operation::Connect,
            "eviction" => Operation::Create,
            _ => return Err(Error::new(&document.origin, format!("the subresource must be {SUBRESOURCES}"))),
        };
        let operation = intent.operation.unwrap_or(usual);
        if operation != usual && (!subresource.is_empty() || operation == Operation::Connect) {
            return Err(Error::new(
                &document.origin,
                format!("the subresource {subresource:?} takes no {}", operation.as_str()),
            ));
        }
        if !matches!(subresource, "" | "scale" | "status") && !kind.is("", "Pod") {
            return Err(document.error("kind", format!("only a Pod has the subresource {subresource}")));
        }
        let mut stored = match old {
            Some(mut old) => read(&mut old, &kind, &intent.namespace).map(|_| old.json)?,
            None if operation == Operation::Create => Json::Null,
            None => document.json.clone(),
        };
        if !stored.is_null() {
            store(&mut stored, &kind);
            fill(&mut stored["metadata"]["resourceVersion"], &"1".into());
        }
        let (name, namespace) = (document.name().to_owned(), document.namespace().to_owned());
        let Document { json: mut object, origin } = document;
        if operation == Operation::Update {
            carry_over(&mut object, &stored, kind.has_status && subresource != "status");
        }
        let (object, old_object) = match (operation, subresource) {
            (Operation::Delete, _) => (Json::Null, stored),
            (_, "scale") => (scale(&object), scale(&stored)),
            (Operation::Update, _) => (object, stored),
            (_, "") => (object, Json::Null),
            _ => (options(&object, subresource), Json::Null),
        };
        let sent = if object.is_null() { &old_object } else { &object };
        let sent = Kind::usual(text(&sent["apiVersion"]), text(&sent["kind"]));
        let as_kind = json!({"group": sent.group, "version": sent.version, "kind": sent.kind});
        let resource = json!({"group": kind.group, "version": kind.version, "resource": kind.resource});
        let mut request = json!({"uid": "00000000-0000-4000-8000-000000000000", "operation": operation.as_str(),
            "kind": as_kind, "requestKind": as_kind, "resource": resource, "requestResource": resource, "dryRun": false,
            "userInfo": {"username": intent.user.name, "groups": intent.user.groups}});
        let namespace = if kind.is("", "Namespace") { &name } else { &namespace };
        let texts = [
            ("name", &*name),
            ("namespace", namespace),
            ("subResource", subresource),
            ("requestSubResource", subresource),
        ];
        texts.into_iter().filter(|(_, text)| !text.is_empty()).for_each(|(field, text)| request[field] = text.into());
        let verb = [(Operation::Create, "Create"), (Operation::Update, "Update"), (Operation::Delete, "Delete")];
        let verb = verb.into_iter().find(|(own, _)| *own == operation);
        request["options"] =
            json!(verb.map(|(_, verb)| json!({"apiVersion": "meta.k8s.io/v1", "kind": format!("{verb}Options")})));
        Ok(Self {
            kind,
            origin,
            request,
            object,
            old_object,
            unknown_fields,
            is_verbatim: false,
            has_copied_secret: false,
        })
    }

    pub fn from_review(mut document: Document) -> Result<Self, Error> {
        if !document.json["request"].is_object() {
            return Err(document.error("request", "is missing"));
        }
        let mut request = document.json["request"].take();
        let [object, old_object] = ["object", "oldObject"]
            .map(|field| request.as_object_mut().and_then(|it| it.remove(field)).unwrap_or_default());
        if request["operation"].as_str().and_then(Operation::from_name).is_none_or(|it| it == Operation::All) {
            return Err(document.error("request.operation", "must be CREATE, UPDATE, DELETE or CONNECT"));
        }
        let sent = if object.is_null() { &old_object } else { &object };
        let kind = Kind::usual(text(&sent["apiVersion"]), text(&sent["kind"]));
        // One that is written by hand may leave out what its object tells.
        let told = json!({"uid": "", "name": text(&sent["metadata"]["name"]), "namespace": text(&sent["metadata"]["namespace"]), "userInfo": {},
            "kind": {"group": kind.group, "version": kind.version, "kind": kind.kind},
            "resource": {"group": kind.group, "version": kind.version, "resource": kind.resource}});
        fill(&mut request, &told);
        request
            .as_object_mut()
            .into_iter()
            .for_each(|fields| fields.retain(|name, value| name == "uid" || *value != ""));
        Ok(Self {
            kind,
            origin: document.origin,
            request,
            object,
            old_object,
            unknown_fields: Vec::new(),
            is_verbatim: true,
            has_copied_secret: false,
        })
    }

    pub fn field(&self, name: &str) -> &str {
        text(&self.request[name])
    }

    /// Whether it leaves its object in the cluster.
    pub fn stores(&self) -> bool {
        self.object.is_object() && self.field("subResource").is_empty()
    }

    /// Whether the request is about a Secret, by any of the names that it has for its type.
    pub fn is_secret(&self) -> bool {
        let request = &self.request;
        let names = [&request["resource"]["resource"], &request["kind"]["kind"], &self.old_object["kind"]];
        names.map(text).into_iter().chain([&*self.kind.kind]).any(secrets::is_kind)
    }

    /// Whether its objects are Secrets, have one inside, or may have a copy of one's contents.
    pub fn has_private_parts(&self) -> bool {
        self.has_copied_secret || self.is_secret() || secrets::is_in(&self.object) || secrets::is_in(&self.old_object)
    }

    pub fn review(&self) -> Vec<u8> {
        #[derive(serde::Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Request<'a> {
            #[serde(flatten)]
            rest: &'a Json,
            object: &'a Json,
            old_object: &'a Json,
        }
        let mut review = Vec::with_capacity(8 << 10);
        review.extend(br#"{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","request":"#);
        // Writing JSON values to memory cannot fail.
        let _ = serde_json::to_writer(
            &mut review,
            &Request { rest: &self.request, object: &self.object, old_object: &self.old_object },
        );
        review.push(b'}');
        review
    }

    /// Applies a patch, and reads the object again as kube-apiserver does.
    pub fn patch(&mut self, patch: &json_patch::Patch) -> Result<(), PatchError> {
        json_patch::patch(&mut self.object, patch).or(Err(PatchError::DoesNotApply))?;
        if self.is_verbatim || self.object["kind"] != self.kind.kind {
            return Ok(());
        }
        let result = decode(&mut self.object, &self.kind);
        result.map(drop).map_err(|FieldError { field, message }| PatchError::Invalid {
            field: if self.has_private_parts() { "a field".into() } else { field },
            message,
        })
    }

    /// What happens between mutation and validation.
    pub fn prepare(&mut self) {
        if self.is_verbatim || !self.stores() {
            return;
        }
        let is_new = self.field("operation") == "CREATE";
        if is_new {
            reset(&mut self.object, &self.kind);
        }
        // An update keeps what was added to the stored object.
        store(&mut self.object, &self.kind);
        if is_new {
            self.request["name"] = self.object["metadata"]["name"].clone();
        } else if let Some(generation) = self.old_object["metadata"]["generation"].as_i64() {
            let step = i64::from(self.object["spec"] != self.old_object["spec"]);
            self.object["metadata"]["generation"] = generation.saturating_add(step).into();
        }
    }
}

/// An update keeps the stored object's identity and, with `keeps_status`, its status.
fn carry_over(object: &mut Json, stored: &Json, keeps_status: bool) {
    for field in
        ["uid", "creationTimestamp", "resourceVersion", "generation", "deletionTimestamp", "deletionGracePeriodSeconds"]
    {
        if let Some(value) = stored["metadata"].get(field) {
            object["metadata"][field] = value.clone();
        }
    }
    if let Some(status) = stored.get("status").filter(|_| keeps_status) {
        object["status"] = status.clone();
    }
    if object["apiVersion"] == "v1" && object["kind"] == "Service" {
        services::keep_allocated(&mut object["spec"], &stored["spec"]);
    }
    if object["apiVersion"] == "batch/v1" && object["kind"] == "Job" {
        let labels = &stored["spec"]["template"]["metadata"]["labels"];
        let generated = json!({"selector": stored["spec"]["selector"], "template": {"metadata": {"labels": labels}}});
        fill(&mut object["spec"], &generated);
    }
}

/// A Scale of 0 has no `replicas`.
fn scale(object: &Json) -> Json {
    let metadata = ["name", "namespace", "uid", "resourceVersion", "creationTimestamp"];
    let metadata: Json =
        metadata.into_iter().filter_map(|field| Some((field, object["metadata"].get(field)?.clone()))).collect();
    let spec = object["spec"]
        .get("replicas")
        .filter(|replicas| **replicas != 0)
        .map_or(json!({}), |it| json!({"replicas": it}));
    json!({"apiVersion": "autoscaling/v1", "kind": "Scale", "metadata": metadata, "spec": spec,
        "status": {"replicas": object["status"]["replicas"].as_i64().unwrap_or(0)}})
}

/// What is sent in place of the pod.
fn options(pod: &Json, subresource: &str) -> Json {
    let (container, metadata) = (&pod["spec"]["containers"][0]["name"], &pod["metadata"]);
    match subresource {
        "exec" => {
            json!({"apiVersion": "v1", "kind": "PodExecOptions", "container": container, "command": ["sh"], "stdout": true, "stderr": true})
        }
        "attach" => {
            json!({"apiVersion": "v1", "kind": "PodAttachOptions", "container": container, "stdout": true, "stderr": true})
        }
        "portforward" => json!({"apiVersion": "v1", "kind": "PodPortForwardOptions"}),
        _ => {
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": metadata["name"], "namespace": metadata["namespace"]}})
        }
    }
}

/// This error says why kube-apiserver would refuse what the mutations made of an object.
#[derive(Debug, thiserror::Error)]
pub enum PatchError {
    #[error("the mutations' patch does not apply")]
    DoesNotApply,
    #[error("after the mutations, {field} {message}")]
    Invalid { field: String, message: String },
}

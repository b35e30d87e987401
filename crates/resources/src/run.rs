//! A task's visit to one trigger.

use std::collections::HashSet;
use std::ops::BitOr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use tollgate_cluster::rights::is_forbidden;
use tollgate_cluster::{Api, Error, Served};
use tollgate_engine::outside::Outside;
use tollgate_engine::{Acted, CompiledTask, Engine};
use tollgate_policy::matching::Operation;
use tollgate_policy::{Task, Work};
use tollgate_value::{Document, Value};

use crate::inventory::{Inventory, Owned};
use crate::kinds::Kinds;
use crate::mark::Mark;
use crate::place::{Place, metadata};
use crate::reads::Reads;
use crate::write::{Refusal, Writer};

/// A site is a cluster as tasks see it.
pub struct Site {
    /// Tasks have the rights of this client, and no others.
    pub api: Api,
    pub kinds: Kinds,
    /// This answers a task's calls to kube-apiserver. Without it, the engine does.
    pub outside: Option<Arc<dyn Outside>>,
    /// This is for one evaluation.
    pub budget: Duration,
    /// Nothing in these is a trigger.
    pub exempt_namespaces: Vec<String>,
}

/// A source is one resource whose objects are a task's triggers.
#[derive(Clone)]
pub struct Source {
    pub served: Arc<Served>,
    /// The task is about writes to the status.
    pub is_of_status: bool,
}

/// These say as which requests a trigger is shown to a task. The first that it matches counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Operations(u8);

/// A trigger is a stored object that a task is to look at.
pub struct Trigger<'a> {
    pub source: &'a Source,
    pub object: &'a Document,
    pub operations: Operations,
    /// Somebody has just written it, so it may take over an object that it shares with another trigger.
    pub is_changed: bool,
    /// It is no trigger if only tasks have changed it since this mark.
    pub needs_write_after: Option<Mark>,
    /// Tells whether the trigger with a uid may still exist.
    pub exists: &'a (dyn Fn(&str) -> bool + Sync),
    /// An earlier try has changed these targets.
    pub done: &'a HashSet<Place>,
}

/// A run has what a task needs for its visits.
pub struct Run<'a> {
    pub site: &'a Arc<Site>,
    pub engine: &'a Engine,
    pub task: &'a CompiledTask,
    /// It is empty unless the task synchronizes.
    pub inventory: &'a Inventory,
    pub reads: &'a Reads,
    pub writer: &'a dyn Writer,
}

/// This is what came of a visit.
#[derive(Default)]
pub struct Visit {
    pub has_matched: bool,
    /// A change in one of these places could change the result.
    pub interests: HashSet<Place>,
    /// The inventory lacks these kinds, so nothing of them was written.
    pub unlisted: Vec<Arc<Served>>,
    /// These are changes to the inventory.
    pub owned: Vec<(Place, Option<Owned>)>,
    /// These targets need no second try.
    pub done: Vec<Place>,
    pub writes: usize,
    /// None of them quotes a Secret.
    pub troubles: Vec<String>,
    /// Something is left to do, and another try may succeed.
    pub is_unfinished: bool,
}

impl Operations {
    pub const NONE: Self = Self(0);
    pub const CREATE: Self = Self(1);
    pub const UPDATE: Self = Self(2);
    pub const BOTH: Self = Self(3);

    fn each(self) -> impl Iterator<Item = Operation> {
        [(Self::CREATE, Operation::Create), (Self::UPDATE, Operation::Update)]
            .into_iter()
            .filter(move |it| it.0 | self == self)
            .map(|it| it.1)
    }
}

impl BitOr for Operations {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Visit {
    /// Takes note of a write that was not made. `has_secret` says that its object may have come from a Secret.
    pub(crate) fn note_refusal(&mut self, place: &Place, refusal: Refusal, has_secret: bool) {
        let is_private = has_secret || place.served.resource() == "secrets";
        match refusal {
            Refusal::Declined(reason) => self.troubles.push(format!("{place} is left as it is: {reason}")),
            Refusal::Api(Error::Status { code: 409, .. }) => self.is_unfinished = true,
            Refusal::Api(Error::Status { code: 403, message }) if message.contains("because it is being terminated") => {}
            Refusal::Api(Error::Status { code: 403, message }) if is_forbidden(&message) && message.contains(" cannot ") => {
                self.fail(format!("cannot write {place}: {}", crate::rights::advice(&place.served)));
            }
            Refusal::Api(Error::Status { code: 404, .. }) => self.fail(format!("cannot write {place}: it or its namespace does not exist")),
            Refusal::Api(Error::Status { code, .. }) if is_private => self.fail(format!(
                "cannot write {place}: kube-apiserver answered {code}, and the cause is withheld, since it may quote a Secret"
            )),
            Refusal::Api(error) => self.fail(format!("cannot write {place}: {error}")),
        }
    }

    pub fn fail(&mut self, trouble: String) {
        self.troubles.push(trouble);
        self.is_unfinished = true;
    }
}

impl Site {
    pub async fn sources(&self, task: &Task) -> Result<Vec<Source>, String> {
        let mut sources = Vec::<Source>::new();
        for name in &task.triggers {
            for served in self.kinds.all(name).await?.into_iter().filter(|it| it.namespaced || task.home().is_none()) {
                let is_of_status = !name.subresource.is_empty();
                if !sources
                    .iter()
                    .any(|it| it.served.resource() == served.resource() && it.is_of_status == is_of_status)
                {
                    sources.push(Source { served, is_of_status });
                }
            }
        }
        if sources.is_empty() {
            return Err("a namespaced policy cannot act on objects outside namespaces".into());
        }
        Ok(sources)
    }
}

/// Makes up the request that would have written a stored object.
pub(crate) fn request(served: &Served, object: Value<'_>, operation: Operation, subresource: &str) -> Json {
    let (group, version) = served.group_version();
    let kind = json!({"group": group, "version": version, "kind": served.kind});
    let resource = json!({"group": group, "version": version, "resource": served.plural});
    let (name, whole) =
        (metadata(object, "name"), tollgate_value::json::write(object, &mut { usize::MAX }).unwrap_or_default());
    let mut request = json!({"uid": "stored", "operation": operation.as_str(), "name": name, "dryRun": false, "kind": kind,
        "requestKind": kind, "resource": resource, "requestResource": resource, "userInfo": {"username": "", "groups": []}});
    let namespace = if served.resource() == "namespaces" { name } else { metadata(object, "namespace") };
    for (field, text) in
        [("namespace", namespace), ("subResource", subresource)].into_iter().filter(|it| !it.1.is_empty())
    {
        request[field] = text.into();
    }
    request["oldObject"] = if operation == Operation::Update { whole.clone() } else { Json::Null };
    request["object"] = whole;
    request
}

/// Of an object that nests too deep, a watch gives only a few fields. No decision may rest on those.
pub(crate) fn is_whole(object: Value<'_>) -> bool {
    !metadata(object, "creationTimestamp").is_empty()
}

impl Run<'_> {
    /// Does for a trigger what the task wants done.
    pub async fn visit(&self, trigger: &Trigger<'_>) -> Visit {
        let (mut visit, object) = (Visit::default(), trigger.object.value());
        let place = Place::of(&trigger.source.served, object);
        if !metadata(object, "deletionTimestamp").is_empty()
            || self.site.exempt_namespaces.iter().any(|it| it == place.scope())
        {
            return visit;
        }
        let (acted, request, missing) = self.judge(trigger, &mut visit).await;
        if let (Acted::Wants(_), Some(since)) = (&acted, trigger.needs_write_after) {
            match self.site.api.get(&place.path()).await {
                Ok(Some(stored)) if !since.precedes_only_own_writes(&stored) => {}
                Ok(_) => return Visit::default(),
                Err(error) => {
                    visit.fail(format!("cannot read {place}: {error}"));
                    return visit;
                }
            }
        }
        visit.has_matched = matches!(acted, Acted::Wants(_));
        if let Acted::Failed(cause) = &acted {
            visit.fail(format!("for {place}: {cause}"));
        }
        match (&self.task.task.work, acted) {
            (Work::Generate(_), acted) => self.generate(trigger, acted, missing, &mut visit).await,
            (Work::Mutate { targets, .. }, Acted::Wants(effects)) => {
                self.mutate(trigger, *targets, &request, effects, &mut visit).await
            }
            (Work::Delete { propagation, .. }, Acted::Wants(_)) => {
                self.delete(&place, object, propagation.as_deref(), &mut visit).await
            }
            _ => {}
        }
        visit
    }

    /// Also gives the request that the task has judged, and the objects that it asked for by name and did not find.
    pub(crate) async fn judge(&self, trigger: &Trigger<'_>, visit: &mut Visit) -> (Acted, Json, Vec<Place>) {
        let (Source { served, is_of_status }, object) = (trigger.source, trigger.object.value());
        let mut result = (Acted::Spared, Json::Null, Vec::new());
        if !is_whole(object) {
            return (Acted::Failed("the object nests too deep".into()), Json::Null, Vec::new());
        }
        let mut is_spared = false;
        for operation in trigger.operations.each().filter(|it| !is_of_status || *it == Operation::Update) {
            let mut review =
                json!({"request": request(served, object, operation, if *is_of_status { "status" } else { "" })});
            let (acted, missing) = self.evaluate(&self.task.compiled, &review, visit).await;
            is_spared |= matches!(acted, Acted::Spared);
            match acted {
                Acted::NoMatch if !is_spared => result.0 = Acted::NoMatch,
                Acted::NoMatch | Acted::Spared => result.0 = Acted::Spared,
                acted => return (acted, review["request"].take(), missing),
            }
        }
        result
    }

    /// Tells whether what the task writes for a trigger may have come from a Secret.
    pub(crate) fn has_secret(&self, trigger: &Trigger<'_>) -> bool {
        self.task.compiled.sees_secrets() || trigger.source.served.resource() == "secrets"
    }

    /// Fails unless the task may write in this place, whatever its code has come up with.
    pub(crate) fn check_reach(&self, place: &Place) -> Result<(), String> {
        let (task, served) = (&self.task.task, &place.served);
        if task.home().is_some_and(|home| home != place.namespace) {
            Err(format!("cannot write {place}: a namespaced policy acts only in its own namespace"))
        } else if !task.writes.iter().any(|kind| kind.covers(served.group_version().0, &served.kind, &served.plural)) {
            Err(format!(
                "cannot write {place}: the policy does not spell out that kind, so its author's rights were not checked for it"
            ))
        } else if !served.can_have(&place.namespace, &place.name) {
            Err(format!("cannot write {place}: its name or its namespace is missing or malformed"))
        } else {
            Ok(())
        }
    }
}

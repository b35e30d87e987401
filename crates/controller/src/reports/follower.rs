//! Judging the stored objects: each when a watch delivers it, and again when something else could change its verdicts.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, AbortHandle, BoxStream, SelectAll};
use metrics::{Counter, counter, describe_counter};
use parking_lot::Mutex;
use tokio::time::{Instant, MissedTickBehavior};
use tollgate_audit::{Audit, Judged, Target};
use tollgate_cluster::rights::{Need, is_forbidden};
use tollgate_cluster::{Error, Event, Wanted};
use tollgate_engine::counting::identity;
use tollgate_engine::{Compiled, Engine, Verdict};
use tollgate_serve::logging::Throttle;
use tollgate_value::text::truncate;
use tollgate_value::{Document, json};

use super::book::{Book, Entry, Finding, Name, Title, Type};
use super::changes::{Changes, Reach};
use super::{Context, formats};
use crate::job::Troubles;

const TICK: Duration = Duration::from_secs(1);
/// The cluster may gain or lose a resource while the policies stay the same.
const PLANNING_INTERVAL: Duration = Duration::from_secs(30);
/// The first reports wait this long for a resource that fails for another reason than a missing right.
const PATIENCE: Duration = Duration::from_secs(60);
/// An object that a policy could not judge for lack of time or of an answer is tried again after this long.
const RETRY_INTERVAL: Duration = Duration::from_secs(60);
/// A list for changed params follows the last list no sooner than this, or than this many times as long as that took.
const LEAST_REST: Duration = Duration::from_secs(3);
const REST_FACTOR: u32 = 10;
const MAX_LISTS: usize = 4;
const MAX_MESSAGE_BYTES: usize = 2048;

/// This is a resource, with the namespace to list it in.
type Scope = (Type, Option<String>);
/// These are the ids of some policies. `None` stands for all.
type Policies = Option<Arc<HashSet<u64>>>;

enum Item {
    Watched(Event),
    Listed(Policies, Document),
    ListFailed(Option<String>, Policies, Error),
    ListEnded(Instant),
}

struct Watched {
    target: Target,
    abort: AbortHandle,
    /// It has been listed once, or it never will be.
    is_settled: bool,
    trouble: Option<String>,
    rests_until: Instant,
}

pub(super) struct Follower<'a> {
    context: &'a Context,
    book: &'a Mutex<Book>,
    engine: Arc<Engine>,
    changes: Changes,
    watched: BTreeMap<Type, Watched>,
    /// These could not be discovered, by the keys of the policies that may be about them.
    undiscovered: Troubles,
    feeds: SelectAll<BoxStream<'static, (Type, Item)>>,
    /// These are the lists to make, each with its earliest time.
    due: HashMap<Scope, (Instant, Policies)>,
    lists: usize,
    /// These count the objects that came from a watch, and from a further list.
    judged: [Counter; 2],
    started_at: Instant,
    planned_at: Option<Instant>,
    resync_at: Instant,
}

impl<'a> Follower<'a> {
    pub async fn run(context: &'a Context, book: &'a Mutex<Book>) {
        let mut engines = context.engines.clone();
        let Some(engine) = engines.wait_for(Option::is_some).await.ok().and_then(|it| it.clone()) else { return };
        let (started_at, (changes, watched, undiscovered, feeds, due)) = (Instant::now(), Default::default());
        describe_counter!(
            "tollgate_report_judged_objects_total",
            "Objects that were judged for the reports, by source."
        );
        let judged = ["watch", "list"].map(|it| counter!("tollgate_report_judged_objects_total", "source" => it));
        let resync_at = started_at + context.settings.interval;
        let mut follower = Self {
            context,
            book,
            engine,
            changes,
            watched,
            undiscovered,
            feeds,
            due,
            lists: 0,
            judged,
            started_at,
            planned_at: None,
            resync_at,
        };
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                _ = ticks.tick() => follower.tick().await,
                Some((kind, item)) = follower.feeds.next() => follower.take(kind, item).await,
            }
            // The keeper and the book have their turns on this thread too.
            tokio::task::yield_now().await;
        }
    }

    fn audit<'s>(&'s self, engine: &'s Engine) -> Audit<'s> {
        let Context { api, exempt_namespaces, settings, .. } = self.context;
        Audit { api, engine, policies: &[], namespace: None, exempt_namespaces, budget: settings.budget }
    }

    async fn tick(&mut self) {
        static THROTTLE: Throttle = Throttle::new();
        let latest = self.context.engines.borrow().clone().unwrap_or_else(|| self.engine.clone());
        if (!Arc::ptr_eq(&latest, &self.engine) || self.planned_at.is_none_or(|at| at.elapsed() >= PLANNING_INTERVAL))
            && let Err(error) = self.plan(latest).await
            && THROTTLE.allows()
        {
            tracing::warn!(%error, "cannot find the resources to report on; trying again");
        }
        let (ended, reading) = (self.changes.of_exceptions(), self.changes.of_sources(&self.engine));
        self.judge_again(&ended, false);
        self.judge_again(&reading, true);
        let refills = std::mem::take(&mut self.book.lock().refills);
        for namespace in self.changes.of_namespaces(&self.engine).into_iter().chain(refills) {
            for kind in
                Vec::from_iter(self.watched.keys().filter(|kind| self.book.lock().has(&namespace, kind)).cloned())
            {
                self.queue((kind, Some(namespace.clone()).filter(|it| !it.is_empty())), None, Instant::now());
            }
        }
        if Instant::now() >= self.resync_at {
            self.resync_at = Instant::now() + self.context.settings.interval;
            Vec::from_iter(self.watched.keys().cloned())
                .into_iter()
                .for_each(|kind| self.queue((kind, None), None, Instant::now()));
        }
        self.start_lists();
        self.tell();
    }

    fn tell(&self) {
        let has_waited = self.started_at.elapsed() >= PATIENCE;
        let is_settled = |it: &Watched| it.is_settled || (has_waited && it.trouble.is_some());
        self.book.lock().is_whole |= self.planned_at.is_some() && self.watched.values().all(is_settled);
        let mut troubles = self.undiscovered.clone();
        for Watched { target, trouble, .. } in self.watched.values() {
            let keys = target.policies.iter().map(|(position, _)| &self.engine.policies()[*position].key);
            troubles.extend(keys.filter_map(|key| Some((key.clone(), trouble.clone()?))));
        }
        self.context.troubles.send_if_modified(|told| std::mem::replace(told, troubles.clone()) != troubles);
    }

    async fn plan(&mut self, engine: Arc<Engine>) -> Result<(), Error> {
        let plan = self.audit(&engine).plan().await?;
        // Events and reports change with each finding, so judging them would never end.
        let targets =
            plan.targets.into_iter().filter(|it| it.served.plural != "events" && !formats::is_a_report(&it.served));
        let mut targets = BTreeMap::from_iter(
            targets.map(|it| (Arc::new((it.served.api_version.clone(), it.served.kind.clone())), it)),
        );
        let ids = |engine: &Engine, target: &Target| {
            HashSet::<_>::from_iter(target.policies.iter().map(|it| engine.policies()[it.0].id))
        };
        let (positions, book) =
            (HashMap::<_, _>::from_iter(engine.policies().iter().map(|it| it.id).zip(0..)), &mut *self.book.lock());
        book.set_titles(
            engine.policies().iter().filter(|it| it.policy.is_audited()).map(|it| (it.id, title(it))).collect(),
        );

        let mut added = Vec::new();
        self.watched.retain(|kind, Watched { target, abort, .. }| {
            // A resource whose API does not answer for a while keeps its findings.
            let is_undiscovered = plan.undiscovered.iter().any(|(api_version, ..)| *api_version == kind.0);
            let kept = target
                .policies
                .iter()
                .filter_map(|(old, it)| Some((*positions.get(&self.engine.policies()[*old].id)?, *it)));
            let Some(next) = targets.remove(kind).or_else(|| {
                is_undiscovered.then(|| Target { served: target.served.clone(), policies: kept.collect() })
            }) else {
                abort.abort();
                book.begin_list(kind);
                book.end_list(kind);
                return false;
            };
            let (before, now) = (ids(&self.engine, target), ids(&engine, &next));
            if !before.is_subset(&now) {
                book.forget(kind, &(&before - &now));
            }
            added.extend((&now - &before).into_iter().map(|id| (kind.clone(), id)));
            *target = next;
            true
        });
        self.undiscovered.clear();
        for (api_version, policies, error) in &plan.undiscovered {
            self.undiscovered.extend(
                policies.iter().map(|it| (engine.policies()[*it].key.clone(), format!("{api_version}: {error}"))),
            );
        }
        let changed = self.changes.of_policies(&engine);
        (self.engine, self.planned_at) = (engine, Some(Instant::now()));
        self.judge_again(&changed, false);
        for (kind, id) in added.into_iter().filter(|(_, id)| !changed.contains_key(id)) {
            self.queue((kind, None), Some(Arc::new([id].into())), Instant::now());
        }
        targets.into_iter().for_each(|(kind, target)| self.watch(kind, target));
        Ok(())
    }

    fn watch(&mut self, kind: Type, target: Target) {
        let wanted = Wanted::Kind { api_version: kind.0.clone(), kind: kind.1.clone() };
        let ((events, abort), tag) = (stream::abortable(self.context.api.watch(wanted, true)), kind.clone());
        self.feeds.push(events.map(move |event| (tag.clone(), Item::Watched(event))).boxed());
        self.watched
            .insert(kind, Watched { target, abort, is_settled: false, trouble: None, rests_until: Instant::now() });
    }

    /// Queues lists of only the resources and the namespaces that these policies are about.
    fn judge_again(&mut self, policies: &HashMap<u64, Reach>, can_wait: bool) {
        let mut lists = HashMap::<_, (Instant, HashSet<_>)>::new();
        for (kind, Watched { target, rests_until, .. }) in self.watched.iter().filter(|_| !policies.is_empty()) {
            let time = if can_wait { *rests_until } else { Instant::now() };
            for (id, reach) in
                target.policies.iter().filter_map(|it| policies.get_key_value(&self.engine.policies()[it.0].id))
            {
                let named = reach.as_ref().filter(|_| target.served.namespaced);
                for namespace in named.map_or(vec![None], |names| names.iter().cloned().map(Some).collect()) {
                    lists.entry((kind.clone(), namespace)).or_insert((time, HashSet::new())).1.insert(*id);
                }
            }
        }
        lists.into_iter().for_each(|(scope, (time, ids))| self.queue(scope, Some(ids.into()), time));
    }

    fn queue(&mut self, scope: Scope, policies: Policies, time: Instant) {
        let merged = match self.due.remove(&scope) {
            Some((known_time, known)) => (time.min(known_time), known.zip(policies).map(|(a, b)| Arc::new(&*a | &*b))),
            None => (time, policies),
        };
        self.due.insert(scope, merged);
    }

    fn start_lists(&mut self) {
        while self.lists < MAX_LISTS {
            let ripe =
                self.due.iter().filter(|(_, (time, _))| *time <= Instant::now()).min_by_key(|(_, (time, _))| *time);
            let Some(((kind, namespace), (_, policies))) =
                ripe.map(|(scope, _)| scope.clone()).and_then(|it| self.due.remove_entry(&it))
            else {
                return;
            };
            let Some(Watched { target, .. }) = self.watched.get(&kind) else { continue };
            let objects =
                self.context.api.list(target.served.clone(), namespace.as_deref()).map(move |object| match object {
                    Ok(object) => Item::Listed(policies.clone(), object),
                    Err(error) => Item::ListFailed(namespace.clone(), policies.clone(), error),
                });
            self.feeds.push(
                objects
                    .chain(stream::iter([Item::ListEnded(Instant::now())]))
                    .map(move |it| (kind.clone(), it))
                    .boxed(),
            );
            self.lists += 1;
        }
    }

    async fn take(&mut self, kind: Type, item: Item) {
        if let Item::ListEnded(_) = item {
            self.lists -= 1;
            self.start_lists();
        }
        let Some(watched) = self.watched.get_mut(&kind) else { return };
        match item {
            Item::Watched(Event::Object(object)) => self.judge(kind, &object, None).await,
            Item::Listed(policies, object) => self.judge(kind, &object, Some(policies)).await,
            Item::Watched(Event::Deleted(object)) => {
                let (namespace, name) = place(kind, &object);
                self.book.lock().remove(namespace, &name);
            }
            Item::Watched(Event::Listing { .. }) => self.book.lock().begin_list(&kind),
            Item::Watched(event @ (Event::Listed | Event::NotServed)) => {
                let book = &mut *self.book.lock();
                if matches!(event, Event::NotServed) {
                    book.begin_list(&kind);
                }
                book.end_list(&kind);
                watched.is_settled = true;
            }
            Item::Watched(Event::Failed(cause)) => {
                let resource = watched.target.served.resource();
                watched.is_settled |= is_forbidden(&cause);
                watched.trouble = Some(if is_forbidden(&cause) {
                    Need::Report.unmet(&resource)
                } else {
                    format!("{resource}: {cause}")
                });
            }
            Item::Watched(Event::Alive) => watched.trouble = None,
            Item::Watched(Event::Rewound) => {}
            // The watch tells of a missing right, and lists everything once it has that.
            Item::ListFailed(_, _, error) if error.has_code(403) => {}
            Item::ListFailed(namespace, policies, _) => {
                self.queue((kind, namespace), policies, Instant::now() + LEAST_REST)
            }
            Item::ListEnded(start) => {
                watched.rests_until =
                    watched.rests_until.max(Instant::now() + LEAST_REST.max(REST_FACTOR * start.elapsed()))
            }
        }
    }

    /// `listed_for` is there unless the object comes from the watch.
    async fn judge(&mut self, kind: Type, object: &Document, listed_for: Option<Policies>) {
        let Some(Watched { target, .. }) = self.watched.get(&kind) else { return };
        let only = listed_for.clone().flatten();
        let is_meant = |id: u64| only.as_ref().is_none_or(|ids| ids.contains(&id));
        let policies = target.policies.iter().copied().filter(|it| is_meant(self.engine.policies()[it.0].id)).collect();
        let Ok(text) = json::write(object.value(), &mut { usize::MAX }).map(|it| it.to_string()) else { return };
        let target = Target { served: target.served.clone(), policies };
        let Ok(Some(judged)) = self.audit(&self.engine).judge(&target, &text).await else { return };
        let (namespace, name) = place(kind.clone(), object);
        self.judged[usize::from(listed_for.is_some())].increment(1);
        if judged.is_unsettled {
            let unsettled =
                judged.verdicts.iter().filter(|it| it.1 >= Verdict::Deny).map(|it| self.engine.policies()[it.0].id);
            let (scope, ids) =
                ((kind, Some(namespace.to_owned()).filter(|it| !it.is_empty())), Arc::new(unsettled.collect()));
            self.queue(scope, Some(ids), Instant::now() + RETRY_INTERVAL);
        }
        let (entry, book) = (entry(&self.engine, object, judged), &mut *self.book.lock());
        if listed_for.is_some() {
            book.amend(namespace, &name, entry, is_meant)
        } else {
            book.put(namespace, name, entry)
        }
    }
}

fn place(kind: Type, object: &Document) -> (&str, Name) {
    let [namespace, name] =
        ["namespace", "name"].map(|it| object.value().get("metadata").get(it).as_str().unwrap_or_default());
    (namespace, (kind, name.into()))
}

fn title(compiled: &Compiled) -> Title {
    let (kind, name) = compiled.key.split_once('/').unwrap_or_default();
    Title { kind: kind.into(), name: name.into(), label: compiled.label().into(), about: compiled.policy.about.clone() }
}

fn entry(engine: &Engine, object: &Document, Judged { verdicts, remarks, .. }: Judged) -> Entry {
    let (id, (uid, version)) = (|position: usize| engine.policies()[position].id, identity(object.value()));
    let has_failed = |position| verdicts.iter().any(|(own, verdict)| *own == position && *verdict >= Verdict::Error);
    let findings = remarks.into_iter().map(|remark| {
        let (verdict, message) = match remark.verdict {
            Verdict::Excepted => (Verdict::Excepted, format!("the exception {} applies", remark.message)),
            _ if has_failed(remark.policy) => (Verdict::Error, remark.message),
            verdict => (verdict, remark.message),
        };
        Finding {
            policy: id(remark.policy),
            verdict,
            rule: remark.rule,
            message: Some(truncate(&message, MAX_MESSAGE_BYTES).to_owned()),
        }
    });
    let passed =
        verdicts.iter().filter(|(_, verdict)| *verdict == Verdict::Allow).map(|(position, _)| id(*position)).collect();
    Entry { uid: uid.into(), version, passed, findings: findings.collect() }
}

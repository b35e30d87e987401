//! One history: writers, controllers and accidents, then calm, then a comparison with the truth.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tollgate_controller::quota::Reconciler;
use tollgate_engine::{AdmissionReview, Engine, Fact, Facts, Finding, Request, Want, Wanted};
use tollgate_ledger::{Amount, Charge, Claim, Ledger, Standing};
use tollgate_policy::Phase;
use tollgate_rig::fixtures::review;

use crate::faults::Distant;
use crate::world::{Object, View, World};
use crate::{HORIZON, QUOTAS};

const STEPS: u64 = 90;
const LABELS: [&str; 2] = ["a", "b"];
const COUNTERS: [&str; 2] = ["persistentvolumeclaims", "requests.storage"];

#[derive(Debug, Default, PartialEq)]
pub struct Summary {
    pub overshoot: Option<String>,
    pub drift: Option<String>,
    pub stored: u64,
    pub refused: u64,
    pub lost: u64,
    pub losses: u64,
    pub leaders: u64,
}

struct History {
    world: Arc<World>,
    ledger: Arc<Distant>,
    engine: Arc<Engine>,
    /// Namespaces change teams, which can rightly overdraw the quota `teams`.
    relabels: bool,
    summary: Mutex<Summary>,
}

pub async fn run(engine: Arc<Engine>, seed: u64, believed: Duration) -> Summary {
    let world = Arc::new(World::new(seed));
    let ledger = Arc::new(Distant { world: world.clone(), ledger: Arc::default() });
    let history = Arc::new(History {
        world: world.clone(),
        ledger,
        engine,
        relabels: seed.is_multiple_of(4),
        summary: Mutex::default(),
    });
    let label_namespace = |i: u64, label| {
        world.store(
            Object {
                namespace: String::new(),
                name: format!("ns{i}"),
                uid: format!("ns{i}"),
                version: 0,
                label,
                size: 0,
            },
            false,
        )
    };
    (0..3).for_each(|i| label_namespace(i, LABELS[i as usize % 2]));
    let mut controller = history.lead(believed);
    for step in 0..STEPS {
        world.up_to(Duration::from_millis(600)).await;
        match world.below(90) {
            0 => {
                history.ledger.ledger.clear();
                history.summary.lock().losses += 1;
            }
            1 | 2 => {
                let (old, world) = (std::mem::replace(&mut controller, history.lead(believed)), world.clone());
                history.summary.lock().leaders += 1;
                // The old leader dies at once, or goes on until it notices.
                tokio::spawn(async move {
                    world.lag(2).await;
                    old.abort();
                });
            }
            3..6 if history.relabels => label_namespace(world.below(3), LABELS[world.below(2) as usize]),
            _ => drop(tokio::spawn(history.clone().write(format!("uid-{step}")))),
        }
    }
    world.state.lock().calm = true;
    sleep(12 * HORIZON).await;
    let drift = history.drift().await;
    Summary { drift, ..std::mem::take(&mut *history.summary.lock()) }
}

impl History {
    fn lead(&self, horizon: Duration) -> JoinHandle<Infallible> {
        self.world.state.lock().lease_holder += 1;
        let cluster = Arc::new(View { world: self.world.clone(), controller: self.world.state.lock().lease_holder });
        let (engines, settled) = (watch::channel(Some(self.engine.clone())).1, watch::Sender::new(false));
        tokio::spawn(Reconciler { cluster, ledger: Some(self.ledger.clone()), engines, horizon, settled }.run())
    }

    async fn write(self: Arc<Self>, uid: String) {
        let world = &self.world;
        let (namespace, name) = (format!("ns{}", world.below(3)), format!("claim{}", world.below(3)));
        let mut new = Object {
            namespace,
            name,
            uid,
            version: 0,
            label: LABELS[world.below(2) as usize],
            size: 1 + world.below(6),
        };
        let old = world.get(&new.key());
        if let Some(old) = old.as_ref().filter(|_| world.below(4) == 0) {
            return world.store(old.clone(), true);
        }
        // A name that exists is sometimes created again.
        let old = old.filter(|_| world.below(8) > 0);
        if let Some(old) = &old {
            (new.uid, new.version) = (old.uid.clone(), old.version);
        }
        let charge = self.evaluate(&new, old.as_ref());
        if !charge.claims.is_empty() {
            let Ok(receipt) = self.ledger.charge(&charge).await else { return };
            if receipt.standings.iter().any(|standing| *standing != Standing::Fits) {
                self.summary.lock().refused += u64::from(!receipt.standings.contains(&Standing::Closed));
                return;
            }
        }
        world.up_to(if world.below(3) == 0 { HORIZON } else { Duration::from_millis(50) }).await;
        if world.below(6) == 0 || world.get(&new.key()) != old {
            self.summary.lock().lost += 1;
            return;
        }
        world.store(new, false);
        let summary = &mut *self.summary.lock();
        summary.stored += 1;
        for (i, (quota, _, claims, storage)) in
            QUOTAS.into_iter().enumerate().filter(|(_, quota)| !self.relabels || quota.0 != "teams")
        {
            let excess = self.truth(i).into_iter().find(|(_, used)| used[0] > claims || used[1] > storage);
            summary.overshoot = summary.overshoot.take().or(excess.map(|excess| format!("{quota}: {excess:?}")));
        }
    }

    /// What a worker and a gateway make of a write.
    fn evaluate(&self, new: &Object, old: Option<&Object>) -> Charge {
        let review = review(
            if old.is_some() { "UPDATE" } else { "CREATE" },
            &new.json(),
            &old.map_or(Value::Null, Object::json),
        )
        .to_string();
        let namespace = Arc::new(self.world.get(&(String::new(), new.namespace.clone())).unwrap().document());
        let mut facts = Facts::default();
        facts.add(Want::Namespace(new.namespace.clone()), Fact::Namespace(namespace));
        let deadline = std::time::Instant::now() + Duration::from_secs(60);
        let review = AdmissionReview::new(review);
        let request =
            Request { pool: "default", facts: Some(&facts), ..Request::new(Phase::Validate, &review, deadline) };
        let reports = self.engine.evaluate(&request).unwrap().reports.into_iter();
        let claims = reports
            .flat_map(|report| report.findings.into_iter().map(move |finding| (report.policy, finding)))
            .map(|(i, finding)| {
                let Finding::Reservation(wanted) = finding else { panic!("{finding:?}") };
                let amount = |Wanted { limit: j, amount, grows }| Amount {
                    name: COUNTERS[j].into(),
                    amount,
                    limit: grows.then_some([QUOTAS[i].2, QUOTAS[i].3][j]),
                };
                let amounts = wanted.amounts.into_iter().map(amount).collect();
                Claim {
                    object: wanted.object,
                    uid: wanted.uid,
                    base_version: wanted.base_version,
                    partition: wanted.partition,
                    amounts,
                    ..self.claim(i)
                }
            });
        Charge { claims: claims.collect(), ..Charge::default() }
    }

    fn claim(&self, quota: usize) -> Claim {
        Claim {
            quota: QUOTAS[quota].0.into(),
            definition: self.engine.policies()[quota].definition().into(),
            ..Claim::default()
        }
    }

    /// Claims and storage by partition, worked out apart from the code under test.
    fn truth(&self, quota: usize) -> BTreeMap<&'static str, [u64; 2]> {
        let objects = &self.world.state.lock().objects;
        let mut totals: BTreeMap<_, _> =
            if quota == 0 { &[""][..] } else { &LABELS }.iter().map(|key| (*key, [0, 0])).collect();
        for object in objects.values().filter(|object| !object.namespace.is_empty()) {
            let total = totals
                .get_mut(["", objects[&(String::new(), object.namespace.clone())].label, object.label][quota])
                .unwrap();
            *total = [total[0] + 1, total[1] + object.size];
        }
        totals
    }

    async fn drift(&self) -> Option<String> {
        for (i, (quota, ..)) in QUOTAS.into_iter().enumerate() {
            let truth = self.truth(i);
            for (partition, expected) in &truth {
                let amounts = COUNTERS.map(|name| Amount { name: name.into(), amount: 1, limit: Some(0) }).into();
                let probe = Claim { partition: (*partition).into(), amounts, ..self.claim(i) };
                let standing = self
                    .ledger
                    .charge(&Charge { claims: vec![probe], dry_run: true, ..Charge::default() })
                    .await
                    .unwrap()
                    .standings
                    .remove(0);
                if !matches!(&standing, Standing::Exceeds(found) if found.iter().map(|excess| excess.used as u64).eq(*expected))
                {
                    return Some(format!("{quota}/{partition} is {standing:?}, not {expected:?}"));
                }
            }
            let status = self.world.state.lock().statuses[quota].clone();
            let highest = truth.values().map(|used| used[1]).max().unwrap().to_string();
            if status.conditions[0].status != "True" || status.used[COUNTERS[1]] != highest {
                return Some(format!("{quota} reports {status:?}, not {highest}"));
            }
        }
        None
    }
}

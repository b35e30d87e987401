//! Writing a QuotaUsage in each namespace for each ClusterQuota that binds it.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value as Json, json};
use tollgate_cluster::Served;
use tollgate_engine::Engines;
use tollgate_policy::Kind;
use tollgate_policy::definitions::{API_VERSION, QUOTA_USAGE};
use tollgate_serve::logging::Throttle;
use twox_hash::XxHash3_64;

use crate::job::Leadership;
use crate::keeper::{Keeper, Place, Wish};
use crate::quota::Views;

const MAX_VIEWS: usize = 20_000;
const BURST_BYTES: usize = 16 << 20;
/// A change in another namespace is shown after this long for each namespace that the quota binds. So one pod under a quota
/// that a thousand namespaces share leads to five writes a second.
const DELAY_PER_NAMESPACE: Duration = Duration::from_millis(200);

pub(crate) struct QuotaViews {
    keeper: Keeper,
    engines: Engines,
    exempt_namespaces: Vec<String>,
    /// These are by quota and by namespace.
    views: Mutex<HashMap<String, HashMap<String, View>>>,
}

#[derive(PartialEq)]
struct View {
    /// This is a hash of the limits, and of what the namespace itself uses.
    own_part: u64,
    status: String,
}

impl QuotaViews {
    pub fn new(leadership: &Leadership) -> Self {
        let (kind, plural) = (QUOTA_USAGE.0.into(), QUOTA_USAGE.1.into());
        let served = Served { api_version: API_VERSION.into(), kind, plural, namespaced: true };
        Self {
            keeper: Keeper::new(leadership.api.clone(), &leadership.instance, vec![served]),
            engines: leadership.engines.clone(),
            exempt_namespaces: leadership.exempt_namespaces.clone(),
            views: Mutex::default(),
        }
    }

    pub fn show(&self, quota: &str, mut views: Views) {
        static THROTTLE: Throttle = Throttle::new();
        views.retain(|namespace, _| !self.exempt_namespaces.contains(namespace));
        let all = &mut *self.views.lock();
        let (is_first, mut earlier) = (!all.contains_key(quota), all.remove(quota).unwrap_or_default());
        if views.len() + all.values().map(HashMap::len).sum::<usize>() > MAX_VIEWS {
            views.clear();
            if THROTTLE.allows() {
                tracing::warn!(
                    quota,
                    "this quota gets no QuotaUsage objects, since there would be more than {MAX_VIEWS}"
                );
            }
        }
        let (lazily, mut shown) = (DELAY_PER_NAMESPACE * views.len() as u32, HashMap::new());
        for (namespace, status) in views {
            let own_part = XxHash3_64::oneshot(json!([status.hard, status.used_here]).to_string().as_bytes());
            let (view, known) = (View { own_part, status: json!(status).to_string() }, earlier.remove(&namespace));
            if known.as_ref() != Some(&view) {
                let delay = if known.is_some_and(|it| it.own_part == own_part) { lazily } else { Duration::ZERO };
                self.keeper.touch((namespace.clone(), quota.to_owned()), delay);
            }
            shown.insert(namespace, view);
        }
        earlier.into_keys().for_each(|namespace| self.keeper.touch((namespace, quota.to_owned()), Duration::ZERO));
        // Only the keeper knows what an earlier leader has left.
        if is_first {
            self.keeper.touch_stored(|(_, name)| name == quota);
        }
        all.insert(quota.to_owned(), shown);
    }

    pub async fn run(&self) -> Infallible {
        let (mut engines, quotas) = (self.engines.clone(), Mutex::new(None::<HashSet<String>>));
        let wish = |(namespace, quota): &Place| match self.views.lock().get(quota).map(|views| views.get(namespace)) {
            Some(Some(View { status, .. })) => Wish::Present {
                hash: XxHash3_64::oneshot(status.as_bytes()),
                object: json!({"status": serde_json::from_str::<Json>(status).unwrap_or_default()}),
            },
            None if quotas.lock().as_ref().is_none_or(|names| names.contains(quota)) => Wish::Unknown,
            _ => Wish::Absent,
        };
        let follow = async {
            loop {
                let engine = engines.borrow_and_update().clone();
                let policies = engine.iter().flat_map(|engine| engine.policies()).map(|it| &it.policy);
                let names =
                    HashSet::from_iter(policies.filter(|it| it.kind == Kind::ClusterQuota).map(|it| it.name.clone()));
                drop(engine);
                self.views.lock().retain(|quota, _| names.contains(quota));
                if quotas.lock().replace(names.clone()).is_none_or(|known| !known.is_subset(&names)) {
                    self.keeper.touch_stored(|(_, quota)| !names.contains(quota));
                }
                if engines.changed().await.is_err() {
                    return std::future::pending().await;
                }
            }
        };
        let keep = async {
            loop {
                self.keeper.run(BURST_BYTES, &wish).await;
            }
        };
        tokio::select! { biased; never = follow => never, never = keep => never }
    }
}

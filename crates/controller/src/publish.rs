//! Keeping the certificates and the registration current, and then saying so in each object's status.

use std::collections::HashMap;
use std::convert::Infallible;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use serde_json::json;
use tokio::time::{sleep, timeout};
use tollgate_engine::{Compiled, Engine};
use tollgate_policy::Kind;
use tollgate_policy::definitions::{Condition, Status};
use tollgate_value::text::truncate;

use crate::job::{Job, Leadership};
use crate::registration::Registration;
use crate::webhooks::Webhooks;
use crate::{Issuing, TokenSettings};

/// How soon drift is seen.
const INTERVAL: Duration = Duration::from_secs(2);

/// These settings say how the controller registers the webhooks and secures them.
#[derive(Clone)]
pub struct Publishing {
    pub webhooks: Webhooks,
    pub trust: Trust,
    pub token: TokenSettings,
    /// The registration goes when this process stops.
    pub is_temporary: bool,
    /// The pools that have workers, if they are known.
    pub pools: Vec<String>,
}

/// This says where the webhooks' `caBundle` comes from.
#[derive(Clone)]
pub enum Trust {
    File(PathBuf),
    Issued(Issuing),
}

/// Why requests do not reach the policies, in a word and in a sentence.
pub(crate) type Obstacle = Option<(&'static str, String)>;

/// The version of the policies that the registration was last brought in line with, or could not be.
pub(crate) type Published = Option<(String, Obstacle)>;

/// This job registers the webhooks, and then reports whether each policy is in force.
pub(crate) struct Publisher;

#[async_trait]
impl Job for Publisher {
    async fn run(&self, leadership: &Leadership) -> Infallible {
        let mut engines = leadership.engines.clone();
        let (mut registration, mut told) = (Registration::default(), HashMap::new());
        loop {
            let engine = engines.borrow_and_update().clone();
            if let Some(engine) = engine {
                let obstacle = match &leadership.publishing {
                    Some(publishing) => registration.update(&leadership.api, publishing, &engine).await,
                    None => None,
                };
                let last = leadership.published.send_replace(Some((engine.version().to_owned(), obstacle.clone())));
                if let Some((reason, message)) =
                    obstacle.as_ref().filter(|_| last.is_none_or(|(_, last)| last != obstacle))
                {
                    tracing::error!(reason, "{message}");
                }
                told = leadership.report(&engine, &obstacle, told);
            }
            if let Ok(Err(_)) = timeout(INTERVAL, engines.changed()).await {
                sleep(INTERVAL).await;
            }
        }
    }
}

impl Leadership {
    /// Tells of every change since `earlier`, and gives what has been told. A quota's status is the reconciler's.
    fn report(
        &self,
        engine: &Engine,
        obstacle: &Obstacle,
        earlier: HashMap<String, Condition>,
    ) -> HashMap<String, Condition> {
        let mut told = HashMap::new();
        let mut tell = |kind: &str, name: &str, uid: Option<&String>, condition: Condition, is_exempted: bool| {
            let key = format!("{kind}/{name}/{}", uid.map_or("", String::as_str));
            match uid {
                _ if earlier.get(&key) == Some(&condition) => {}
                Some(uid) => self.statuses.push(
                    kind,
                    name,
                    uid,
                    json!(Status {
                        observed_generation: condition.observed_generation,
                        conditions: vec![condition.clone()]
                    }),
                ),
                None if is_exempted => {
                    tracing::warn!(policy = format!("{kind}/{name}"), "{}", condition.message)
                }
                None => {}
            }
            told.insert(key, condition);
        };
        for compiled @ Compiled { policy, .. } in
            engine.policies().iter().filter(|it| it.policy.kind != Kind::ClusterQuota || it.policy.stored.is_none())
        {
            let generation = policy.stored.as_ref().map_or(0, |(_, generation)| *generation);
            let mut condition = match invalid(engine, compiled) {
                Some((reason, message)) => Condition::ready(false, reason, message, generation),
                None => Condition::ready(true, "Enforced", "the policy is in force".into(), generation),
            };
            let is_exempted = qualify(&mut condition, compiled, self.publishing.as_ref(), obstacle);
            tell(
                &policy.kind.to_string(),
                &policy.name,
                policy.stored.as_ref().map(|(uid, _)| uid),
                condition,
                is_exempted,
            );
        }
        for other in engine.others() {
            let expired = other
                .expires_at
                .filter(|time| *time <= SystemTime::now())
                .map(|_| ("Expired", "the exception has ended".to_owned()));
            let (reason, message) =
                other.problem.clone().or(expired).unwrap_or(("Active", "the exception is in force".into()));
            tell(
                &other.kind,
                &other.name,
                Some(&other.stored.0),
                Condition::ready(reason == "Active", reason, message, other.stored.1),
                false,
            );
        }
        told
    }
}

pub(crate) fn invalid(engine: &Engine, compiled: &Compiled) -> Obstacle {
    let problem = engine.problems().iter().find(|problem| problem.policy == compiled.key)?;
    let in_force = match (problem.kept_previous, compiled.policy.bindings.is_empty()) {
        (true, _) => "the last good version is in force",
        (false, true) => "it enforces nothing",
        (false, false) => "failurePolicy applies",
    };
    Some(("Invalid", format!("{}: {}; {in_force}", problem.field, truncate(&problem.message, 1024))))
}

/// Changes the condition of a policy that is fine in itself, if requests do not reach it. It tells whether the condition
/// now speaks of an exemption.
pub(crate) fn qualify(
    condition: &mut Condition,
    compiled: &Compiled,
    publishing: Option<&Publishing>,
    obstacle: &Obstacle,
) -> bool {
    let pool = &compiled.policy.spec.pool;
    let (reason, message) =
        match (obstacle, publishing.and_then(|it| it.webhooks.exemptions.unreached(&compiled.policy))) {
            _ if condition.status != "True" => return false,
            (_, Some(unreached)) if unreached.is_everything => ("Exempted", unreached.message),
            _ if publishing.is_some_and(|it| !it.pools.is_empty() && !it.pools.contains(pool)) => {
                ("NoSuchPool", format!("there is no pool {pool:?}, so failurePolicy applies"))
            }
            (Some(obstacle), _) => obstacle.clone(),
            (None, Some(unreached)) => {
                condition.message += &format!(", but {}", unreached.message);
                return true;
            }
            (None, None) => return false,
        };
    *condition = Condition::ready(false, reason, message, condition.observed_generation);
    reason == "Exempted"
}

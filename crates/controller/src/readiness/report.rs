//! Each object's conditions, from what is wrong with it and from its [`Standing`].

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::SystemTime;

use serde_json::json;
use tollgate_engine::{Compiled, Engine};
use tollgate_policy::definitions::{Condition, Status};
use tollgate_policy::load::adoption::{Adopted, Flaw};
use tollgate_policy::{Phase, Policy, mark_of};
use tollgate_value::text::truncate;
use tollgate_value::with_parser_stack;

use super::{Delivery, Standing};
use crate::job::{Leadership, Troubles};
use crate::publish::{Obstacle, Publishing};
use crate::resources::States;
use crate::status::{Part, Subject};

const MAX_MESSAGE_BYTES: usize = 2048;

/// A reporter remembers what it has told, and what it has found in the policies' code.
#[derive(Default)]
pub(super) struct Reporter {
    /// These are by uid.
    told: HashMap<String, Vec<Condition>>,
    /// These are the fields that a policy selects and no object has, by the policy's mark and key.
    unknown_fields: HashMap<(u64, String), Vec<String>>,
    /// These are the warnings that were logged about policies in files.
    logged: HashMap<String, String>,
    /// The last report was made from these.
    basis: Option<Basis>,
}

/// The number is that of the exceptions which have expired.
type Basis = (Arc<Delivery>, [Troubles; 2], (usize, Option<States>));

/// A round is one report on all objects.
struct Round<'a> {
    delivery: &'a Delivery,
    publishing: Option<&'a Publishing>,
    /// These are from audits and reports by a policy's key, and from making definitions by uid.
    troubles: &'a [Troubles; 2],
    tasks: Option<&'a States>,
    earlier: Reporter,
    now: Reporter,
    statuses: Vec<(Subject, serde_json::Value)>,
}

pub(crate) fn invalid(engine: &Engine, compiled: &Compiled) -> Obstacle {
    let problem = engine.problems().iter().find(|problem| problem.policy == compiled.key)?;
    let error = problem.in_terms_of(compiled);
    Some(("Invalid", format!("{}: {}; {}", error.field, truncate(&error.message, 1024), in_force(engine, compiled))))
}

fn in_force(engine: &Engine, compiled: &Compiled) -> &'static str {
    match engine.problems().iter().any(|problem| problem.policy == compiled.key && problem.kept_previous) {
        true => "the last good version is in force",
        false if compiled.policy.bindings.is_empty() => "it enforces nothing",
        false => "failurePolicy applies",
    }
}

fn has_expired(time: Option<SystemTime>) -> bool {
    time.is_some_and(|time| time <= SystemTime::now())
}

impl Reporter {
    /// Reading the code of thousands of policies takes a while, so it is done on a thread of its own.
    pub async fn report(self, leadership: &Leadership, delivery: Arc<Delivery>) -> Self {
        let mut troubles = [&leadership.of_audits, &leadership.of_definitions].map(|it| it.borrow().clone());
        troubles[0].extend(leadership.of_reports.borrow().clone());
        let expired = delivery.engine.others().iter().filter(|other| has_expired(other.expires_at)).count();
        let rest = (expired, leadership.runs_tasks.then(|| leadership.of_tasks.borrow().clone()));
        if let Some((last, last_troubles, last_rest)) = &self.basis
            && Arc::ptr_eq(&last.engine, &delivery.engine)
            && (&last.obstacle, &last.answer, &last.overdue)
                == (&delivery.obstacle, &delivery.answer, &delivery.overdue)
            && (last_troubles, last_rest) == (&troubles, &rest)
        {
            return self;
        }
        let (publishing, is_shadow) = (leadership.publishing.clone(), leadership.is_shadow);
        let report = move || {
            let (now, statuses) = Default::default();
            let mut round = Round {
                delivery: &delivery,
                publishing: publishing.as_ref(),
                troubles: &troubles,
                tasks: rest.1.as_ref(),
                earlier: self,
                now,
                statuses,
            };
            with_parser_stack(|| {
                round.report_own();
                if !is_shadow {
                    round.report_adopted();
                }
            });
            let Round { now, statuses, .. } = round;
            (Self { basis: Some((delivery, troubles, rest)), ..now }, statuses)
        };
        let (reporter, statuses) = tokio::task::spawn_blocking(report).await.unwrap_or_default();
        statuses.into_iter().for_each(|(subject, status)| leadership.statuses.push(subject, Part::Main, status));
        reporter
    }
}

/// Gives the settings that `kubectl get` shows of a policy.
fn shown(compiled: &Compiled) -> BTreeMap<String, String> {
    let Policy { spec, .. } = &compiled.policy;
    let bindings = compiled.units().iter().flat_map(|unit| unit.policy.bindings_in(Phase::Validate));
    let mut actions = Vec::from_iter(bindings.flat_map(|binding| &binding.actions).map(|action| action.as_str()));
    actions.extend(spec.acts_in(Phase::Mutate).then_some("Mutate"));
    actions.sort_unstable();
    actions.dedup();
    let own = match spec.rate() {
        Some(rate) => [("burst", rate.burst.to_string()), ("key", rate.key.clone().unwrap_or("none".into()))],
        None => [("actions", actions.join(",")), ("pool", spec.pool.clone())],
    };
    let all = own.into_iter().chain([("failurePolicy", format!("{:?}", spec.failure_policy))]);
    all.map(|(name, value)| (name.to_owned(), value)).collect()
}

impl Round<'_> {
    /// Gives the conditions if they are new. `success` is the reason and the message of an object that is in force.
    fn conditions(
        &mut self,
        (uid, generation): (&String, i64),
        standing: Standing,
        success: (&str, &str),
        warnings: &[String],
    ) -> Option<Vec<Condition>> {
        let ready = |is_ready, reason, message: &str| {
            Condition::ready(is_ready, reason, truncate(message, MAX_MESSAGE_BYTES).to_owned(), generation)
        };
        let mut conditions = vec![match standing {
            Standing::Spreading => {
                self.now.told.extend(self.earlier.told.remove_entry(uid));
                return None;
            }
            Standing::Blocked(reason, message) => ready(false, reason, &message),
            Standing::InForce(None) => ready(true, success.0, success.1),
            Standing::InForce(Some(caveat)) => ready(true, success.0, &format!("{}, but {caveat}", success.1)),
        }];
        if !warnings.is_empty() {
            conditions
                .push(Condition { r#type: "Warning".into(), ..ready(true, "NeedsAttention", &warnings.join("; ")) });
        }
        self.now.told.insert(uid.clone(), conditions.clone());
        (self.earlier.told.get(uid) != Some(&conditions)).then_some(conditions)
    }

    fn unknown_fields(&mut self, compiled: &Compiled, mark: u64) -> Vec<String> {
        let key = (mark, compiled.key.clone());
        let found = self.earlier.unknown_fields.remove(&key).filter(|_| compiled.policy.excused.is_empty());
        let found = found.unwrap_or_else(|| tollgate_lint::unknown_fields(&self.delivery.engine, compiled));
        // Without the excuse, the same generation has other findings.
        if compiled.policy.excused.is_empty() {
            self.now.unknown_fields.insert(key, found.clone());
        }
        found
    }

    fn report_own(&mut self) {
        let (delivery, engine) = (self.delivery, &*self.delivery.engine);
        for compiled @ Compiled { policy, key, .. } in engine.policies().iter().filter(|it| it.policy.adopted.is_none())
        {
            let Some(stored @ (uid, generation)) = &policy.stored else {
                self.log_exemptions(compiled);
                continue;
            };
            if policy.kind.is_tallied() {
                continue;
            }
            let excuse =
                |check| format!("if that is right, add the annotation {}: {check}", tollgate_policy::Document::EXCUSES);
            let of_rules = policy
                .doubts
                .first()
                .map(|it| ("NoSuchResource", format!("{}; {}", it.message, excuse("unknown-resource"))));
            let of_fields = self
                .unknown_fields(compiled, mark_of(stored))
                .first()
                .map(|it| ("NoSuchField", format!("{it}; {}", excuse("unknown-field"))));
            let standing = match invalid(engine, compiled).or(of_rules).or(of_fields) {
                Some((reason, message)) => Standing::Blocked(reason, message),
                None => delivery.of_policy(compiled, mark_of(stored), self.publishing),
            };
            let warnings = Vec::from_iter(self.troubles[0].get(key).cloned());
            if let Some(conditions) =
                self.conditions((uid, *generation), standing, ("Enforced", "the policy is in force"), &warnings)
            {
                let status = Status { observed_generation: *generation, conditions, shown: shown(compiled) };
                self.statuses
                    .extend(Subject::own(&policy.kind.to_string(), &policy.name, uid).map(|it| (it, json!(status))));
            }
        }
        for other in engine.others() {
            let expired = has_expired(other.expires_at).then(|| ("Expired", "the exception has ended".to_owned()));
            let standing = match other.problem.clone().or(expired) {
                Some((reason, message)) => Standing::Blocked(reason, message),
                None => delivery.of_object(mark_of(&other.stored)),
            };
            let (uid, generation) = &other.stored;
            if let Some(conditions) =
                self.conditions((uid, *generation), standing, ("Active", "the exception is in force"), &[])
            {
                let end = other.expires_at.and_then(|time| jiff::Timestamp::try_from(time).ok());
                let shown = [("expires".to_owned(), end.map_or("never".into(), |time| format!("{time:.0}")))].into();
                let status = Status { observed_generation: *generation, conditions, shown };
                self.statuses.extend(Subject::own(&other.kind, &other.name, uid).map(|it| (it, json!(status))));
            }
        }
    }

    /// A policy in a file has no status.
    fn log_exemptions(&mut self, compiled: &Compiled) {
        let Some(unreached) = self.publishing.and_then(|it| it.webhooks.exemptions.unreached(&compiled.policy)) else {
            return;
        };
        if self.earlier.logged.get(&compiled.key) != Some(&unreached.message) {
            tracing::warn!(policy = compiled.key, "{}", unreached.message);
        }
        self.now.logged.insert(compiled.key.clone(), unreached.message);
    }

    fn report_adopted(&mut self) {
        let engine = &*self.delivery.engine;
        let mut made = HashMap::<_, Vec<_>>::new();
        for compiled in engine.policies() {
            compiled.policy.adopted.iter().for_each(|object| made.entry(&object.uid).or_default().push(compiled));
        }
        let mut tasks = HashMap::<_, Vec<_>>::new();
        for task in engine.tasks() {
            task.compiled.policy.adopted.iter().for_each(|object| tasks.entry(&object.uid).or_default().push(task));
        }
        for adopted in engine.adopted() {
            let (object, mut warnings) = (&adopted.object, adopted.warnings.clone());
            let policies = made.remove(&object.uid).unwrap_or_default();
            for compiled in &policies {
                warnings.extend(compiled.policy.doubts.iter().map(|doubt| doubt.message.clone()));
                warnings.extend(self.unknown_fields(compiled, adopted.mark));
                warnings.extend(self.troubles[0].get(&compiled.key).cloned());
            }
            warnings.extend(self.troubles[1].get(&object.uid).cloned());
            let of_tasks =
                super::tasks::standing(&tasks.remove(&object.uid).unwrap_or_default(), self.tasks, &mut warnings);
            // An engine's own `Ready` has no room for a caveat.
            let standing = match self.standing(adopted, &policies) {
                Standing::InForce(caveat) => {
                    warnings.extend(caveat);
                    of_tasks.unwrap_or(Standing::InForce(None))
                }
                other => other,
            };
            let conditions =
                self.conditions((&object.uid, object.generation), standing, ("Enforced", "it is in force"), &warnings);
            let status =
                conditions.filter(|_| !object.group().is_empty()).and_then(|it| adopted.adopter.status(adopted, &it));
            self.statuses.extend(status.map(|status| (Subject::adopted(object), status)));
        }
    }

    fn standing(&self, adopted: &Adopted, policies: &[&Compiled]) -> Standing {
        let engine = &*self.delivery.engine;
        let voiding = policies.iter().flat_map(|it| &it.policy.doubts).find(|doubt| doubt.voids_policy);
        let flaw = match &adopted.problem {
            Some(Flaw::Invalid(error)) => Some((
                "Invalid",
                format!("{error}; {}", policies.first().map_or("it does nothing", |it| in_force(engine, it))),
            )),
            Some(Flaw::Idle(reason)) => Some(("Idle", reason.clone())),
            None => policies.iter().find_map(|compiled| invalid(engine, compiled)),
        };
        if let Some((reason, message)) = flaw.or(voiding.map(|doubt| ("NoSuchResource", doubt.message.clone()))) {
            return Standing::Blocked(reason, message);
        }
        if adopted.lacks_definition {
            let trouble = self.troubles[1].get(&adopted.object.uid);
            return trouble.map_or(Standing::Spreading, |message| Standing::Blocked("NoDefinition", message.clone()));
        }
        let standings =
            policies.iter().map(|compiled| self.delivery.of_policy(compiled, adopted.mark, self.publishing));
        let worst = standings.min_by_key(|standing| matches!(standing, Standing::InForce(_)));
        worst.unwrap_or_else(|| self.delivery.of_object(adopted.mark))
    }
}

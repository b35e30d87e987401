//! What a worker says of a policy object while it is being applied: a refusal if it does not load, and otherwise warnings.

mod rights;

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde_json::Value as Json;
use tokio::sync::watch;
use tollgate_cluster::Api;
use tollgate_engine::{Checker, Engine, Engines};
use tollgate_policy::load::adoption::{Context, Flaw};
use tollgate_policy::load::{Additions, NOT_APPROVED};
use tollgate_policy::{Error, FieldError, Kind, Stored, tenants};
use tollgate_value::with_parser_stack;

pub use self::rights::ControllerAccount;
use crate::DIALECTS;

/// This checks objects of tollgate's own kinds, and of the adopted ones.
pub(crate) struct Checks {
    /// This has the templates and other settings in force.
    pub context: watch::Receiver<Arc<Context>>,
    pub engines: Engines,
    pub cluster: Option<Api>,
    pub controller: Option<ControllerAccount>,
}

impl Checks {
    /// Refuses a tenant's new object if its namespace has all that it may. Objects that get past this do nothing.
    fn check_room(&self, object: &Json) -> Result<(), FieldError> {
        let text = |value: &Json| value.as_str().unwrap_or_default().to_owned();
        let (kind, start) = (text(&object["kind"]), format!("{}/", text(&object["metadata"]["namespace"])));
        let Some(engine) = self.engines.borrow().clone().filter(|_| tenants::is_kind(&kind)) else { return Ok(()) };
        let (is_policy, own) = (kind == "NamespacePolicy", text(&object["metadata"]["name"]));
        let policies =
            engine.policies().iter().filter(|it| is_policy && it.policy.is_a_tenants()).map(|it| &it.policy.name);
        let names = policies.chain(engine.others().iter().filter(|it| it.kind == kind).map(|it| &it.name));
        let names = Vec::from_iter(names.filter_map(|name| name.strip_prefix(&start)));
        let limit = if is_policy { tenants::MAX_POLICIES } else { tenants::MAX_OBJECTS };
        match names.len() < limit || names.contains(&&*own) {
            true => Ok(()),
            false => Err(FieldError::new(
                "metadata.namespace",
                format!("this namespace has {limit} objects of this kind, which is the limit"),
            )),
        }
    }
    fn load_adopted(&self, object: Stored) -> Result<Engine, FieldError> {
        let context = self.context.borrow().clone();
        let adopted = context.try_out(object.into());
        if let Some(Flaw::Invalid(error)) = adopted.first().and_then(|it| it.problem.clone()) {
            return Err(error);
        }
        let set = DIALECTS.loader().merge(Vec::new(), &Additions { adopted: &adopted, ..Additions::default() });
        let engine = Engine::new(DIALECTS, set.map_err(Error::into_field_error)?, None);
        engine.tasks().iter().find_map(|task| task.mistake()).map_or(Ok(()), Err)?;
        let is_idle = adopted.iter().any(|it| it.problem.is_some());
        let broken = engine.problems().first().zip(engine.policies().iter().find(|it| it.is_broken()));
        match broken.filter(|_| !is_idle) {
            Some((problem, compiled)) => Err(problem.in_terms_of(compiled)),
            // The policies of a trial say nothing about the setting.
            None if adopted.len() > 1 => {
                let set =
                    DIALECTS.loader().merge(Vec::new(), &Additions { adopted: &adopted[..1], ..Additions::default() });
                Ok(Engine::new(DIALECTS, set.map_err(Error::into_field_error)?, None))
            }
            None => Ok(engine),
        }
    }
}

impl Checker for Checks {
    fn load(&self, review: &[u8]) -> Result<Option<Engine>, FieldError> {
        let Some(object) = Engine::written_object(review)? else { return Ok(None) };
        let is_own = object["apiVersion"].as_str().is_some_and(|it| it.starts_with("tollgate.dev/"));
        let engine = with_parser_stack(|| match is_own {
            true => self.check_room(&object).and_then(|()| Engine::of_own_object(DIALECTS, object)),
            false => self.load_adopted(Stored::new("", object)),
        });
        engine.map(Some)
    }

    fn authorize<'a>(&'a self, engine: &'a Engine, review: &'a [u8]) -> BoxFuture<'a, Result<(), FieldError>> {
        Box::pin(async move {
            let Some(api) = self.cluster.as_ref().filter(|_| !engine.tasks().is_empty()) else { return Ok(()) };
            let user = serde_json::from_slice::<Json>(review).unwrap_or_default()["request"]["userInfo"].clone();
            for task in engine.tasks() {
                match tollgate_resources::rights::lacked_by_author(api, &user, &task.task).await {
                    Ok(None) => {}
                    Ok(Some(lack)) => return Err(FieldError::new("spec", lack)),
                    Err(error) => {
                        return Err(FieldError::new(
                            "spec",
                            format!("cannot check your rights for this policy: {error}"),
                        ));
                    }
                }
            }
            Ok(())
        })
    }

    fn advise(&self, engine: Engine, deadline: Instant) -> BoxFuture<'static, Vec<String>> {
        let (cluster, controller) = (self.cluster.clone(), self.controller.clone());
        let in_force = self.engines.borrow().clone();
        let advise = async move {
            let examine = move || (warnings(&engine), engine);
            let Ok((mut warnings, engine)) = tokio::task::spawn_blocking(examine).await else { return Vec::new() };
            warnings.extend(in_force.iter().flat_map(|in_force| request_warnings(&engine, in_force)));
            if let Some(api) = cluster {
                let lacks = rights::lacking(&api, &engine, controller.as_ref());
                warnings.extend(tokio::time::timeout_at(deadline.into(), lacks).await.unwrap_or_default());
            }
            warnings
        };
        advise.boxed()
    }
}

/// Each change to an ExceptionRequest needs another approval, so its mistakes are told before the first.
fn request_warnings(engine: &Engine, in_force: &Engine) -> Vec<String> {
    let exists = |name: &&String| {
        let policies = in_force.policies().iter().map(|it| &it.policy).filter(|it| it.kind != Kind::ClusterQuota);
        policies
            .flat_map(|it| [&*it.name, it.family()].into_iter().chain(it.parts.iter().map(|part| &*part.name)))
            .any(|it| it == *name)
    };
    let mut warnings = Vec::new();
    for request in engine.others().iter().filter(|it| it.kind == "ExceptionRequest") {
        let unknown = request.policies.iter().filter(|name| !exists(name));
        warnings.extend(
            unknown.map(|name| format!("spec.policies: no policy that can have exceptions has the name {name:?}")),
        );
        if request.expires_at.is_some_and(|time| time <= SystemTime::now()) {
            warnings.push("spec.expiresAt: this time has passed".into());
        }
    }
    warnings
}

fn warnings(engine: &Engine) -> Vec<String> {
    let problems = engine.others().iter().filter_map(|other| other.problem.as_ref());
    let waiting = problems.filter(|(reason, _)| *reason == NOT_APPROVED);
    let mut warnings =
        Vec::from_iter(waiting.map(|_| "this version of the request does nothing until it is approved".to_owned()));
    for adopted in engine.adopted() {
        if let Some(Flaw::Idle(reason)) = &adopted.problem {
            warnings.push(format!("this object does nothing: {reason}"));
        }
        warnings.extend(adopted.warnings.iter().cloned());
    }
    let refusals = engine.tasks().iter().filter_map(|it| it.task.refusal.as_ref());
    warnings.extend(refusals.map(|refusal| format!("{refusal}; that part of the policy does nothing")));
    for compiled in engine.policies() {
        warnings.extend(compiled.policy.doubts.iter().map(|doubt| doubt.message.clone()));
        warnings.extend(tollgate_lint::unknown_fields(engine, compiled));
    }
    warnings
}

//! The webhook that sends workloads, so that the gateway can judge their pods ahead. It fails open.

use tollgate_engine::{Compiled, Engine};
use tollgate_policy::{Action, Binding, Kind, Phase, Workloads};

use super::cells::Cell;
use super::derive::on;
use super::pattern::Pattern;
use super::plan::{MAX_CONDITION_BYTES, Webhook};
use super::selection::{Fact, Formula};
use super::wants::{self, Want};

const WORKLOADS: [(&str, &str); 7] = [
    ("", "replicationcontrollers"),
    ("apps", "daemonsets"),
    ("apps", "deployments"),
    ("apps", "replicasets"),
    ("apps", "statefulsets"),
    ("batch", "cronjobs"),
    ("batch", "jobs"),
];

/// `wants` are those of validation. There is no webhook if no policy could refuse what a workload creates.
pub(super) fn webhook(engine: &Engine, wants: &[Want]) -> Option<Webhook> {
    let created = Vec::from_iter(on(&["CREATE"], "", "pods").chain(on(&["CREATE"], "batch", "jobs")));
    let is_created = |pattern: &Pattern| created.iter().any(|it| it.and(pattern).is_some());
    let may_refuse = |Compiled { policy, .. }: &Compiled| {
        let denies =
            |it: &Binding| it.actions.contains(&Action::Deny) && wants::patterns(policy, it).iter().any(is_created);
        policy.kind != Kind::RateLimit
            && policy.spec.workloads != Workloads::Ignore
            && policy.bindings_in(Phase::Validate).any(denies)
    };
    engine.policies().iter().flat_map(Compiled::units).find(|unit| may_refuse(unit))?;

    // Of all that selects a pod, only its namespace is the same for its workload.
    let selecting = wants.iter().filter(|want| is_created(&want.pattern));
    let namespaces = Formula::any(selecting.map(|want| want.formula.without(|fact| !fact.is_about_namespace_name())));
    let mut conditions = vec![
        ("has-a-reader", Formula::from(Fact::IsByKubernetes).not().cel()),
        // A dry run is how people ask about a workload that they have applied already.
        (
            "changes-the-spec",
            "oldObject == null || (has(request.dryRun) && request.dryRun) || object.spec != oldObject.spec".into(),
        ),
    ];
    let wanted = Some(namespaces).filter(|it| *it != Formula::TRUE).map(|it| it.cel());
    conditions.extend(wanted.filter(|it| it.len() <= MAX_CONDITION_BYTES).map(|it| ("wanted", it)));
    let patterns = WORKLOADS.into_iter().flat_map(|(group, resource)| on(&["CREATE", "UPDATE"], group, resource));
    Some(Webhook { is_closed: false, cell: Cell::default(), patterns: patterns.collect(), conditions })
}

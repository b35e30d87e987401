//! The rights that a task uses. The controller needs them, and so does whoever applies the task's policy.

use std::collections::BTreeSet;

use futures_util::{StreamExt, stream};
use serde_json::{Value as Json, json};
use tollgate_cluster::{Api, Error, Served};
use tollgate_policy::{KindName, Task, Work};

use crate::kinds::Kinds;

const RBAC: &str = "rbac.authorization.k8s.io";

/// A right is a verb on a resource.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Right {
    group: String,
    resource: String,
    subresource: String,
    verb: &'static str,
}

/// Says how the controller gets its rights on a resource.
pub fn advice(served: &Served) -> String {
    advice_for(served.group_version().0, &served.plural)
}

fn advice_for(group: &str, resource: &str) -> String {
    format!(
        "the controller lacks a right; add {{apiGroups: [{group:?}], resources: [{resource}]}} to the chart's rbac.managed"
    )
}

fn verbs(task: &Task) -> [(&[KindName], Vec<&'static str>); 3] {
    let written = match &task.work {
        Work::Generate(it) => {
            let kept = ["list", "watch", "update", "delete"].into_iter().filter(|_| it.synchronizes);
            ["get", "create"].into_iter().chain(kept).chain(it.are_applied.then_some("patch")).collect()
        }
        Work::Mutate { .. } | Work::Delete { .. } => vec!["get", "update"],
    };
    let last = if matches!(task.work, Work::Delete { .. }) { "delete" } else { "watch" };
    [(&task.triggers, vec!["get", "list", last]), (&task.reads, vec!["get"]), (&task.writes, written)]
}

async fn first_lacking(
    api: &Api,
    user: Option<&Json>,
    task: &Task,
    rights: BTreeSet<Right>,
) -> Result<Option<Right>, Error> {
    let ask = |right: Right| {
        let Right { group, resource, subresource, verb } = &right;
        let asked = json!({"verb": verb, "group": group, "resource": resource, "subresource": subresource, "namespace": task.home()});
        async move { Ok::<_, Error>((!api.decides(user, asked).await?).then_some(right)) }
    };
    let mut answers = stream::iter(rights).map(ask).buffered(16);
    while let Some(answer) = answers.next().await {
        if let Some(right) = answer? {
            return Ok(Some(right));
        }
    }
    Ok(None)
}

fn rights_on(served: &Served, name: &KindName, verbs: &[&'static str]) -> Vec<Right> {
    let right = |verb: &&'static str| Right {
        group: served.group_version().0.into(),
        resource: served.plural.clone(),
        subresource: if *verb == "update" { name.subresource.clone() } else { String::new() },
        verb,
    };
    verbs.iter().map(right).collect()
}

/// Says which right the client lacks for a task, as far as that can be told before it runs.
pub async fn lacked_by_client(api: &Api, kinds: &Kinds, task: &Task) -> Result<Option<String>, Error> {
    let mut rights = BTreeSet::new();
    for (position, (names, verbs)) in verbs(task).into_iter().enumerate() {
        // Code in CEL may write what it reads, and most does not.
        for name in names.iter().filter(|name| position < 2 || !task.reads.contains(name)) {
            let all = kinds.all(name).await.unwrap_or_default();
            rights.extend(
                all.iter()
                    .filter(|it| it.namespaced || task.home().is_none())
                    .flat_map(|it| rights_on(it, name, &verbs)),
            );
        }
    }
    let lacking = first_lacking(api, None, task, rights).await?;
    Ok(lacking.map(|it| {
        let resource = format!("{}/{}", it.resource, it.subresource);
        format!("cannot {} {}: {}", it.verb, it.resource, advice_for(&it.group, resource.trim_end_matches('/')))
    }))
}

/// Says which right the user of a request lacks, and would get through the controller by applying a task.
pub async fn lacked_by_author(api: &Api, user: &Json, task: &Task) -> Result<Option<String>, Error> {
    let on_all =
        |group: &str, verb| Right { group: group.into(), resource: "*".into(), subresource: String::new(), verb };
    if first_lacking(api, Some(user), task, [on_all("*", "*")].into()).await?.is_none() {
        return Ok(None);
    }
    let (kinds, mut rights) = (Kinds::new(api.clone()), BTreeSet::new());
    for (position, (names, mut verbs)) in verbs(task).into_iter().enumerate() {
        verbs.extend((position == 1).then_some("list"));
        for name in names {
            match kinds.all(name).await {
                Ok(all) => rights.extend(all.iter().flat_map(|served| rights_on(served, name, &verbs))),
                // It could turn out to be any resource.
                Err(_) => rights.extend(verbs.iter().map(|verb| on_all(&name.group, verb))),
            }
        }
    }
    // Kubernetes lets nobody grant more than they hold, and would check that for the controller only.
    for (kind, verb) in
        [("Role", "escalate"), ("ClusterRole", "escalate"), ("RoleBinding", "bind"), ("ClusterRoleBinding", "bind")]
    {
        if task.writes.iter().any(|name| name.covers(RBAC, kind, &format!("{}s", kind.to_lowercase()))) {
            rights.extend(
                ["roles", "clusterroles"].map(|resource| Right { resource: resource.into(), ..on_all(RBAC, verb) }),
            );
        }
    }
    let lacking = first_lacking(api, Some(user), task, rights).await?;
    Ok(lacking.map(|Right { group, resource, verb, .. }| {
        let place = task.home().map_or("in all namespaces".into(), |name| format!("in the namespace {name}"));
        let resource = format!("{resource}.{group}");
        format!("the policy would {verb} {} {place}, and you may not do that yourself", resource.trim_end_matches('.'))
    }))
}

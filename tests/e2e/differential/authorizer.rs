//! `authorizer`.

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Cluster, Reply, Signal, eventually};

use super::{Twins, case, for_case};
use crate::{assert_contains, site};

fn grants() -> [Value; 2] {
    let object = |kind, fields| {
        with(
            json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": "r", "namespace": "default"}}),
            fields,
        )
    };
    let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["create"]},
        {"apiGroups": ["apps"], "resources": ["deployments/scale"], "resourceNames": ["web"], "verbs": ["update"]}]);
    let subjects =
        json!([{"kind": "User", "name": "limited"}, {"kind": "Group", "name": "system:serviceaccounts:robots"}]);
    [
        object("Role", json!({"rules": rules})),
        object("RoleBinding", json!({"roleRef": {"kind": "Role", "name": "r"}, "subjects": subjects})),
    ]
}

async fn as_limited(cluster: &Cluster, pod: &Value) -> Reply {
    let headers = [("authorization", "Bearer limited"), ("content-type", "application/json")];
    cluster
        .client()
        .await
        .send("POST", "/api/v1/namespaces/default/pods?dryRun=All", &headers, pod.to_string())
        .await
        .unwrap()
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn checks_have_the_same_decisions_reasons_and_errors() {
    let scale = "group('apps').resource('deployments').subresource('scale').namespace('default')";
    let checks = [
        ("authorizer.requestResource.check('create')".to_owned(), "true RBAC"),
        ("authorizer.requestResource.check('delete')".into(), "false"),
        ("authorizer.requestResource.namespace('other').check('create')".into(), "false"),
        (format!("authorizer.{scale}.name('web').check('update')"), "true RBAC"),
        (format!("authorizer.{scale}.name(object.metadata.name).check('update')"), "false"),
        (format!("authorizer.serviceAccount('robots', 'a').{scale}.name('web').check('update')"), "true RBAC"),
        (format!("authorizer.serviceAccount('default', 'a').{scale}.name('web').check('update')"), "false"),
        ("authorizer.path('/api').check('get')".into(), "true RBAC"),
        ("authorizer.serviceAccount('default', 'a').path('/healthz').check('get')".into(), "false"),
        ("authorizer.path('/metrics').check('get')".into(), "false"),
        (
            "authorizer.requestResource.labelSelector('a=b').fieldSelector('spec.nodeName=n').check('create')".into(),
            "true RBAC",
        ),
        ("authorizer.requestResource.labelSelector('a in').fieldSelector('?').check('create')".into(), "true RBAC"),
        (
            "authorizer.requestResource.check(authorizer.path('/healthz').check('get').allowed() ? 'create' : 'x')"
                .into(),
            "true RBAC",
        ),
        ("['a', 'b', 'c'].map(verb, authorizer.requestResource.check(verb))[0]".into(), "cost limit exceeded"),
        ("authorizer.serviceAccount('default', 'A').path('/').check('get')".into(), "Invalid service account name"),
        ("authorizer.group('').resource(' ').check('get')".into(), "resource must not be empty"),
    ];
    let policies = checks.iter().enumerate().map(|(i, (check, _))| {
        let told =
            format!("[{check}].map(d, '%s %s; %s %s.'.format([d.allowed(), d.reason(), d.errored(), d.error()]))[0]");
        let mutation = format!("Object{{metadata: Object.metadata{{annotations: {{'decision': {told}}}}}}}");
        case(&format!("c{i}"), json!({"mutations": [apply_configuration(&mutation)]}), json!({}))
    });
    let guarded = json!({"matchConditions": [{"name": "c", "expression": "!authorizer.path('/metrics').check('get').allowed()"}],
        "validations": [{"expression": "authorizer.requestResource.check('escalate').allowed()", "message": "may not escalate"}]});
    let policies: Vec<_> = policies.chain([case(&format!("c{}", checks.len()), guarded, json!({}))]).collect();
    let (twins, refused) = Twins::start_as(true, &grants(), &policies).await;
    assert_eq!(refused, [0; 0]);
    for (i, expected) in checks.iter().map(|check| check.1).chain(["may not escalate"]).enumerate() {
        let pod = for_case(&format!("c{i}"), pod("p"));
        let told = |reply: Reply| {
            reply
                .json()
                .pointer("/metadata/annotations/decision")
                .unwrap_or(&reply.json()["message"])
                .as_str()
                .unwrap()
                .to_owned()
        };
        let (native, gated) = (told(as_limited(&twins.native, &pod).await), told(as_limited(&twins.gated, &pod).await));
        assert_contains(&native, expected);
        assert_contains(&gated, &native);
    }
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn decisions_are_cached_briefly_and_a_check_without_an_answer_is_a_failure() {
    let may = "authorizer.requestResource.check('create').allowed()";
    let (site, cluster) = (site(&[validating("unprivileged", &format!("!{may}"), json!({}))]), Cluster::start().await);
    cluster.grant(&["list", "watch"], "", &["namespaces"]).await;
    let by = |user| sent_by(user, create(&pod("web")));
    assert_contains(denial(&site.start("serve", &[]).await.validate(&by("a")).await), "authorizer needs a cluster");
    let server = site.start("serve", &[&cluster.kubeconfig("limited"), "--budget=3s"]).await;
    assert_contains(denial(&server.validate(&by("a")).await), "cannot ask for authorization: subjectaccessreviews");

    cluster.grant(&["create"], "authorization.k8s.io", &["subjectaccessreviews"]).await;
    eventually("the check is answered", async || denial(&server.validate(&by("limited")).await).is_empty()).await;
    for _ in 0..20 {
        assert_eq!(denial(&server.validate(&by("limited")).await), "");
    }
    assert!(server.metric("tollgate_access_reviews_total", &["success"]).await < Some(5.0));
    cluster.create_all(&grants()).await;
    eventually("the grant counts", async || denial(&server.validate(&by("limited")).await).ends_with("says no")).await;

    cluster.apiserver.signal(Signal::STOP);
    assert_contains(denial(&server.validate(&by("b")).await), "the authorization check got no answer in time");
}

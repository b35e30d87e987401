//! A developer, a namespace owner and an auditor, each with the chart's roles, use a deployment that has the chart's rights.

use std::process::Command;

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Cluster, Process, Redis, Site, eventually, free_port};

use super::{approval, becomes, namespace_policy, request, state, wanting};
use crate::registration::chart::render;
use crate::tools::{Run, deployment, feed, stream};
use crate::{apply, site};

struct Person<'a> {
    site: &'a Site,
    cluster: &'a Cluster,
    kubeconfig: String,
}

impl<'a> Person<'a> {
    /// Without a namespace, the role is for the whole cluster.
    async fn with_role(site: &'a Site, cluster: &'a Cluster, role: &str, namespace: Option<&str>) -> Self {
        let user = format!("someone-with-{role}");
        let kind = if namespace.is_some() { "RoleBinding" } else { "ClusterRoleBinding" };
        let binding = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": format!("test-{role}")},
            "roleRef": {"kind": "ClusterRole", "name": role}, "subjects": [{"kind": "User", "name": user}]});
        cluster.create(&with(binding, json!({"metadata": {"namespace": namespace}}))).await;
        Self { site, cluster, kubeconfig: cluster.kubeconfig_as(&user) }
    }

    fn kubectl(&self, line: &str, input: &[Value]) -> Run {
        let cache = format!("--cache-dir={}", self.cluster.path("cache").display());
        feed(Command::new("kubectl").args([&self.kubeconfig, &cache]).args(line.split(' ')), stream(input))
    }

    fn apply(&self, object: &Value) -> Run {
        self.kubectl("apply -f -", std::slice::from_ref(object))
    }

    async fn sees(&self, line: &str, text: &str) {
        eventually(&format!("`{line}` shows {text}"), async || self.kubectl(line, &[]).out.contains(text)).await;
    }

    fn cannot(&self, lines: &[&str]) {
        lines.iter().for_each(|line| _ = self.kubectl(line, &[]).gives(1, &["(Forbidden)"]));
    }

    fn audit(&self, flags: &str) -> Run {
        feed(self.site.command("audit", &[&self.kubeconfig]).args(flags.split(' ')).env_remove("TOLLGATE_POLICIES"), "")
    }
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kube-controller-manager, kubectl, helm and redis-server"]
async fn each_role_can_do_its_part_and_no_more() {
    let (site, cluster, redis) = (site(&[]), Cluster::start().await, Redis::start(&[]).await);
    cluster.install_kinds(&site).await;
    cluster
        .create_all(
            &[("tollgate", "none"), ("shop", "red"), ("bank", "blue")]
                .map(|(name, team)| namespace(name, json!({"team": team}))),
        )
        .await;
    let mut rights = render(&json!({"reports": true, "namespacePolicies": true})).unwrap();
    rights.retain(|it| it["apiVersion"] == "rbac.authorization.k8s.io/v1");
    for object in &rights {
        cluster.create(object).await;
    }
    let flags = ["--controllers=clusterrole-aggregation-controller", "--leader-elect=false", "--secure-port=0"];
    let _aggregation =
        Process::start(Command::new("kube-controller-manager").arg(cluster.kubeconfig("admin")).args(flags));
    cluster.create_all(&[within("shop", pod("old")), within("bank", pod("vault"))]).await;

    let account = |role| cluster.kubeconfig_as(&format!("system:serviceaccount:tollgate:tollgate-{role}"));
    let (address, url) = (format!("127.0.0.1:{}", free_port()), format!("--redis={}", redis.url()));
    let ledger = [&*url, "--ledger=tollgate", "--redis-timeout=10s"];
    let worker = site.start("worker", &[&account("worker")]).await;
    let own = [
        &*account("controller"),
        &format!("--webhook-url=https://{address}"),
        "--reports",
        "--lease-namespace=tollgate",
        "--quota-horizon=1s",
    ];
    let controller = site.start("controller", &[&own[..], &ledger].concat()).await;
    let own = [&*format!("--listen={address}"), &format!("--workers={}", worker.address)];
    let _gateway = site.start("gateway", &[&own[..], &ledger].concat()).await;
    let by_team = json!({"partitionBy": "namespaceObject.metadata.labels.team", "namespaceSelector": {"matchExpressions": [{"key": "team", "operator": "Exists"}]}});
    let (limit, policy) = (quota("teams", json!({"pods": "9"}), by_team), wanting("owner", json!({})));
    apply(&cluster, &limit).await;
    apply(&cluster, &policy).await;
    state(&cluster, &limit, "Counted").await;
    state(&cluster, &policy, "Enforced").await;

    let person = async |role, namespace| Person::with_role(&site, &cluster, role, namespace).await;
    let (developer, viewer, owner) =
        (person("edit", Some("shop")).await, person("view", Some("shop")).await, person("admin", Some("shop")).await);
    let (approver, auditor) = (person("tollgate-approver", None).await, person("tollgate-auditor", None).await);
    owner.sees("auth can-i create namespacepolicies -n shop", "yes").await;
    owner.sees("auth can-i list quotausages -n shop", "yes").await;

    // The developer learns why pods are refused, and cannot see or change the rules.
    let warning = "Warning: the pods of Deployment \"web\" would be refused by AdmissionPolicy 'owner': owner says no";
    developer.apply(&within("shop", deployment("web", 1, &pod("")))).gives(0, &[warning]);
    developer.apply(&within("shop", pod("web"))).gives(1, &["AdmissionPolicy 'owner' denied request"]);
    developer.sees("get events -n shop --field-selector reason=PolicyDenied", "owner says no").await;
    developer.cannot(&["get admissionpolicies", "delete admissionpolicy owner", "get events -n bank"]);

    // The owner tightens the namespace, and sees its quota.
    let tighter = namespace_policy("shop", wanting("cost", json!({})));
    owner.apply(&tighter).gives(0, &["created"]);
    state(&cluster, &tighter, "Enforced").await;
    let owned = labelled(pod("owned"), json!({"owner": "a"}));
    developer.apply(&within("shop", owned.clone())).gives(1, &["NamespacePolicy 'shop/cost' denied request"]);
    assert_eq!(cluster.dry_run(&within("bank", owned)).await.status, 201);
    owner.apply(&within("bank", tighter.clone())).gives(1, &["(Forbidden)"]);
    viewer.kubectl("delete namespacepolicy cost -n shop", &[]).gives(1, &["(Forbidden)"]);
    viewer.sees("get quotausages -n shop", "pods: 1/9").await;
    viewer.kubectl("get quotausages -n shop -o yaml", &[]).gives(0, &["red"]).lacks("blue");
    owner.cannot(&[
        "get quotausages -n bank",
        "get clusterquotas",
        "delete quotausage teams -n shop",
        "delete report tollgate -n shop",
    ]);

    // Only the approver puts an exception in force. Every right in the namespace is not enough.
    let asked = request("shop", "owner", json!({}));
    owner.apply(&asked).gives(0, &["created"]);
    let approved = approval(&approver.kubectl("get exceptionrequest owner -n shop -o json", &[]).json());
    for tenant in [&owner, &person("cluster-admin", Some("shop")).await, &auditor] {
        tenant.apply(&approved).gives(1, &["(Forbidden)"]);
    }
    let costed = within("shop", labelled(pod("costed"), json!({"cost": "a"})));
    developer.apply(&costed).gives(1, &["owner says no"]);
    approver.apply(&approved).gives(0, &["created"]);
    approver.cannot(&["delete exceptionrequest owner -n shop", "get pods -n shop", "get admissionpolicies"]);
    state(&cluster, &asked, "Active").await;
    developer.apply(&costed).gives(0, &["created"]);

    // The auditor reads all reports, and no object. A namespace's users read only its own.
    let template = "{range.items[*].results[*]}{.resources[0].name}:{.policy}:{.result},{end}";
    let results = async || {
        auditor
            .kubectl(&format!("get reports -A -o jsonpath={template}"), &[])
            .out
            .split_terminator(',')
            .map(str::to_owned)
            .collect()
    };
    becomes(&["costed:owner:skip", "old:owner:skip", "old:shop/cost:fail", "vault:owner:fail"], results).await;
    auditor.cannot(&[
        "get pods -A",
        "get secrets -n shop",
        "delete report tollgate -n bank",
        "delete admissionpolicy owner",
    ]);
    viewer.cannot(&["get reports -n bank", "get clusterreports"]);
    viewer
        .audit("--namespace shop")
        .gives(1, &["Pod shop/old", "NamespacePolicy/shop/cost: cost says no", "shop/owner"])
        .lacks("vault");
    viewer.audit("--namespace shop --output html").gives(1, &["<td>cost says no</td>"]);
    viewer.audit("--namespace shop --policy cots").gives(2, &["the reports have no result of \"cots\""]);
    viewer.audit("--namespace shop --policy cost").gives(1, &["cost says no"]);
    viewer.audit("--namespace bank").gives(2, &[]).lacks("vault");

    let params = |namespace| json!({"paramKind": {"apiVersion": "v1", "kind": "ConfigMap"}, "paramRef": {"name": "names", "namespace": namespace}});
    cluster.create_all(&["shop", "bank"].map(|home| within(home, config_map("names", json!({"bad": "costed"}))))).await;
    let with_file = format!("--namespace shop --policies {}", site.path("draft.yaml").display());
    for (namespace, code, expected) in [("shop", 1, "names says no"), ("bank", 2, "with the rights of one namespace")] {
        let draft = validating("names", "object.metadata.name != params.data.bad", params(namespace));
        std::fs::write(site.path("draft.yaml"), draft.to_string()).unwrap();
        viewer.audit(&with_file).gives(code, &[expected, "cost says no"]);
    }
    assert!(!controller.log().contains("forbidden"), "{}", controller.log());
}

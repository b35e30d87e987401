//! How plugins are switched on, configured and ordered. No cluster is needed for most of it.

use tollgate_plugins::CATALOGUE;
use tollgate_rig::{Cluster, Site, eventually};

use super::pod_security::levels;
use super::*;
use crate::{assert_contains, site};

fn refusal(site: &Site, flags: &[&str]) -> String {
    let output = site.command("serve", flags).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    String::from_utf8(output.stderr).unwrap()
}

fn plugin(name: &str, plugin: Value, spec: Value) -> Value {
    own("AdmissionPolicy", name, with(json!({"plugin": plugin}), spec))
}

#[tokio::test]
async fn a_wrong_name_or_configuration_is_an_error_that_names_it() {
    let site = site(&[]);
    for (flags, expected) in [
        (
            &["--enable-admission-plugins=LimitRanger,podsecurty"][..],
            "no admission plugin \"podsecurty\"; did you mean PodSecurity?",
        ),
        (&["--disable-admission-plugins=Priorty"], "did you mean Priority?"),
        (&["--enable-admission-plugins=PersistentVolumeLabel"], "needs a cloud's API"),
        (
            &["--enable-admission-plugins=Priority", "--disable-admission-plugins=Priority"],
            "Priority is also in --disable",
        ),
        (&["--enable-admission-plugins=EventRateLimit"], "configuration.limits: must have 1 to 16 limits"),
        (&["--admission-control-config-file=/no/such.yaml"], "/no/such.yaml: No such file"),
        (
            &["--enable-admission-plugins=NodeRestriction", "--webhook-url=https://127.0.0.1:1"],
            "pass --disable-exemptions=leases,nodes",
        ),
    ] {
        assert_contains(&refusal(&site, flags), expected);
    }
    for (name, configuration, expected) in [
        (
            "PodSecurity",
            json!({"defaults": {"enforce": "strict"}}),
            "admission.yaml:8: Plugin/PodSecurity: plugins[0].configuration.defaults.enforce: must be one of",
        ),
        ("PodSecurity", json!({"exemptions": {"namespace": ["a"]}}), "exemptions.namespace: unknown field"),
        (
            "PodSecurity",
            json!({"exemptions": {"namespaces": ["team-*"]}}),
            "exemptions.namespaces[0]: must be a whole name",
        ),
        ("PodSecurity", json!({"kind": "Configuration"}), "kind: must be PodSecurityConfiguration"),
        ("EventRateLimit", json!({"limits": [{"type": "User", "qps": 0, "burst": 1}]}), "limits[0].qps: invalid value"),
        (
            "PodNodeSelector",
            json!({"podNodeSelectorPluginConfig": {"shop": "zone"}}),
            "podNodeSelectorPluginConfig.shop: invalid selector",
        ),
        (
            "PodTolerationRestriction",
            json!({"whitelist": [{"kye": "a", "operator": "Exists"}]}),
            "whitelist[0].kye: unknown field",
        ),
        (
            "ImagePolicyWebhook",
            json!({"imagePolicy": {"kubeConfigFile": "/no/such", "allowTTL": 9999}}),
            "imagePolicy.allowTTL: must be from 1 to 1800",
        ),
        (
            "ImagePolicyWebhook",
            json!({"imagePolicy": {"kubeConfigFile": "/no/such"}}),
            "imagePolicy.kubeConfigFile: cannot use the kubeconfig /no/such",
        ),
        ("Priority", json!({"a": 1}), "Priority takes no configuration"),
    ] {
        assert_contains(
            &refusal(
                &site,
                &[&format!("--enable-admission-plugins={name}"), &config_flag(&site, &json!({name: configuration}))],
            ),
            expected,
        );
    }
    for (written, spec, expected) in [
        (
            json!({"name": "LimitRange"}),
            json!({}),
            "spec.plugin.name: there is no admission plugin \"LimitRange\"; did you mean LimitRanger?",
        ),
        (
            json!({"name": "Priority"}),
            json!({"validations": [{"expression": "true"}]}),
            "spec.validations: cannot be used with spec.plugin",
        ),
        (json!({"name": "ResourceQuota"}), json!({"validationActions": ["Warn"]}), "must be [Deny]"),
        (
            json!({"name": "PodSecurity", "config": {"defaults": {"warn-version": "1.30"}}}),
            json!({}),
            "spec.plugin.config.defaults.warn-version: must be",
        ),
    ] {
        assert_contains(&refusal(&crate::site(&[plugin("p", written, spec)]), &[]), expected);
    }
}

#[tokio::test]
async fn every_plugin_starts_and_is_documented_and_a_configuration_may_be_a_file_of_its_own() {
    let (site, page) = (site(&[namespace("default", json!({}))]), include_str!("../../../docs/plugins.md"));
    CATALOGUE.iter().for_each(|entry| assert_contains(page, &format!("\n| {} |", entry.name)));
    let names: Vec<_> = CATALOGUE.iter().map(|entry| entry.name).filter(|name| *name != "ImagePolicyWebhook").collect();
    std::fs::write(site.path("events.yaml"), "limits: [{type: Server, qps: 1, burst: 1}]").unwrap();
    std::fs::write(site.path("all.yaml"), "apiVersion: apiserver.config.k8s.io/v1\nkind: AdmissionConfiguration\nplugins: [{name: EventRateLimit, path: events.yaml}]").unwrap();
    let config = |name| format!("--admission-control-config-file={}", site.path(name).display());
    let server = site
        .start(
            "serve",
            &[&format!("--enable-admission-plugins={},MutatingAdmissionWebhook", names.join(",")), &config("all.yaml")],
        )
        .await;
    for note in ["MutatingAdmissionWebhook does nothing here", "in the kubelets' path", "own NamespaceLifecycle is off"]
    {
        eventually("the note is logged", async || server.log().contains(note)).await;
    }
    // The first to refuse is the only one.
    let as_root = pod_with(json!({"securityContext": {"runAsUser": 0}}));
    assert_eq!(
        denial(&server.validate(&create(&as_root)).await),
        "pods \"p\" is forbidden: pod.Spec.SecurityContext.RunAsUser is forbidden"
    );
    assert_eq!(denial(&server.mutate(&create(&within("absent", as_root))).await), "namespaces \"absent\" not found");

    std::fs::write(site.path("old.yaml"), "podNodeSelectorPluginConfig: {clusterDefaultNodeSelector: zone=a}").unwrap();
    let flags = [
        "--enable-admission-plugins=PodNodeSelector,DefaultTolerationSeconds",
        "--default-unreachable-toleration-seconds=60",
        &config("old.yaml"),
    ];
    let spec = patched(&pod("p"), &site.start("serve", &flags).await.mutate(&create(&pod("p"))).await)["spec"].take();
    assert_eq!(
        json!([
            spec["nodeSelector"],
            spec["tolerations"][0]["tolerationSeconds"],
            spec["tolerations"][1]["tolerationSeconds"]
        ]),
        json!([{"zone": "a"}, 300, 60])
    );
}

#[tokio::test]
async fn a_policy_gives_a_plugin_matching_warnings_audits_and_exceptions() {
    let strict = json!({"name": "PodSecurity", "config": {"defaults": {"enforce": "baseline"}}});
    let of = |label: &str| json!({"objectSelector": {"matchLabels": {"case": label}}});
    let site = site(&[
        namespace("default", json!({})),
        plugin(
            "warns",
            strict.clone(),
            json!({"matchConstraints": of("warn"), "validationActions": ["Warn", "Audit"]}),
        ),
        plugin(
            "denies",
            strict,
            json!({"matchResources": of("deny"), "matchConditions": [{"name": "c", "expression": "object.metadata.name == 'p'"}]}),
        ),
        own("PolicyException", "e", json!({"policies": ["SecurityContextDeny"], "matchConstraints": of("excepted")})),
        validating("also", "object.metadata.?labels.case.orValue('') != 'deny'", json!({})),
    ]);
    let server = site.start("serve", &["--enable-admission-plugins=SecurityContextDeny"]).await;
    let judge =
        async |label: &str, spec| server.validate(&create(&labelled(pod_with(spec), json!({"case": label})))).await;
    let (warned, violation) = (
        judge("warn", json!({"hostPID": true})).await,
        "violates PodSecurity \"baseline:latest\": host namespaces (hostPID=true)",
    );
    assert_eq!(
        (denial(&warned), &warned["warnings"]),
        ("", &json!([format!("Validation failed for AdmissionPolicy 'warns': {violation}")]))
    );
    assert_contains(warned["auditAnnotations"]["validation_failure"].as_str().unwrap(), "hostPID=true");
    let both = format!("pods \"p\" is forbidden: {violation}; AdmissionPolicy 'also' denied request: also says no");
    assert_eq!(denial(&judge("deny", json!({"hostPID": true})).await), both);
    assert_eq!(denial(&judge("other", json!({"hostPID": true})).await), "");
    let as_user = json!({"securityContext": {"runAsUser": 1}});
    assert_eq!(
        [judge("other", as_user.clone()).await["allowed"].take(), judge("excepted", as_user).await["allowed"].take()],
        [false, true]
    );
    let unknown = server.validate(&create(&within("absent", labelled(pod("p"), json!({"case": "deny"}))))).await;
    assert_contains(denial(&unknown), "AdmissionPolicy 'denies' denied request: namespaces \"absent\" not found");
}

#[tokio::test]
async fn plugins_mutate_ahead_of_every_pool_and_again_after_a_change() {
    let note = "[JSONPatch{op: 'add', path: '/metadata/labels/seen', value: object.spec.containers[0].?imagePullPolicy.orValue('none')}]";
    let sidecar = "[JSONPatch{op: 'add', path: '/spec/containers/-', value: {'name': 'side', 'image': 'side:1'}}]";
    let site = site(&[
        mutating("first", note, json!({"pool": "a"})),
        plugin("pulls", json!({"name": "AlwaysPullImages"}), json!({"pool": "b"})),
        mutating("last", sidecar, json!({"pool": "b"})),
    ]);
    let (gateway, _workers) = site.start_pools(&["a", "b"], &[]).await;
    let result = patched(&pod("p"), &gateway.mutate(&create(&pod("p"))).await);
    let containers = result["spec"]["containers"].as_array().unwrap();
    assert_eq!(
        (&result["metadata"]["labels"]["seen"], containers.len(), &containers[1]["imagePullPolicy"]),
        (&json!("Always"), 2, &json!("Always"))
    );

    site.write_documents("policies.yaml", &[mutating("last", sidecar, json!({}))]);
    let server = site.start("serve", &["--enable-admission-plugins=AlwaysPullImages"]).await;
    assert_eq!(
        patched(&pod("p"), &server.mutate(&create(&pod("p"))).await)["spec"]["containers"][1]["imagePullPolicy"],
        "Always"
    );
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn a_plugin_in_the_cluster_is_checked_registered_and_watches_only_from_then_on() {
    let (site, cluster) = (
        site(&[]),
        Cluster::start_with(
            &["--unsafe-no-fsync"],
            &["--disable-admission-plugins=ServiceAccount,ResourceQuota,PodSecurity"],
        )
        .await,
    );
    cluster.install_kinds(&site).await;
    cluster.create(&in_default("v1", "ResourceQuota", "none", json!({"spec": {"hard": {"configmaps": 0}}}))).await;
    let address = format!("127.0.0.1:{}", tollgate_rig::free_port());
    let _server = site
        .start(
            "serve",
            &[
                &cluster.kubeconfig("admin"),
                &format!("--listen={address}"),
                &format!("--webhook-url=https://{address}"),
            ],
        )
        .await;
    let misconfigured =
        plugin("p", json!({"name": "PodSecurity", "config": {"defaults": {"enforce": "all"}}}), json!({}));
    eventually("it is refused", async || {
        cluster.dry_run(&misconfigured).await.text().contains("spec.plugin.config.defaults.enforce")
    })
    .await;

    let (quotas, map) = (plugin("quotas", json!({"name": "ResourceQuota"}), json!({})), config_map("c", json!({})));
    let security = plugin("security", json!({"name": "PodSecurity"}), json!({}));
    cluster
        .create_all(&[quotas.clone(), security.clone(), namespace("strict", levels(&[("enforce", "restricted")]))])
        .await;
    cluster.wait_for(&security, "/status/conditions/0/status", "True").await;
    assert_eq!(cluster.dry_run(&within("strict", pod("p"))).await.status, 403);
    eventually("the quota holds", async || {
        cluster.dry_run(&map).await.text().contains("exceeded quota: none, requested: configmaps=1")
    })
    .await;
    let webhooks = cluster
        .get("/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/tollgate")
        .await
        .json()["webhooks"]
        .take();
    // Workloads are only warned of, so they pass while tollgate is down.
    assert_eq!([0, 1].map(|i| webhooks[i]["rules"].to_string().contains("deployments")), [false, true]);
    // The check of tollgate's own kinds fails open, so an invalid edit can be stored.
    let webhooks = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/tollgate";
    let suspend = async |value: Value| {
        let changes = json!({"metadata": {"annotations": {"tollgate.dev/suspended": value}}, "webhooks": null});
        assert_eq!(cluster.send("PATCH", webhooks, &changes).await.status, 200);
    };
    suspend("true".into()).await;
    let invalid = json!({"spec": {"validationActions": ["Warn"]}});
    eventually("it is stored", async || {
        cluster.send("PATCH", &Cluster::location(&quotas), &invalid).await.status == 200
    })
    .await;
    suspend(Value::Null).await;
    cluster.wait_for(&quotas, "/status/conditions/0/reason", "Invalid").await;
    eventually("the quota still holds", async || cluster.dry_run(&map).await.text().contains("exceeded quota")).await;

    cluster.send("DELETE", &Cluster::location(&quotas), &Value::Null).await;
    eventually("the quota is gone", async || cluster.dry_run(&map).await.status == 201).await;
}

#[test]
#[ignore = "needs helm"]
fn the_chart_grants_a_watch_only_to_the_plugin_that_has_it() {
    let always = chart_rules("AlwaysAdmit");
    for entry in CATALOGUE.iter().filter(|entry| !entry.counts) {
        let rules = chart_rules(entry.name);
        let watches = rules.iter().filter(|rule| !always.contains(rule) && rule["verbs"].to_string().contains("watch"));
        let expected = entry.watches.map(|kind| json!([kind.plural]));
        assert_eq!(
            watches.map(|rule| rule["resources"].clone()).collect::<Vec<_>>(),
            Vec::from_iter(expected),
            "{}",
            entry.name
        );
    }
}

#[tokio::test]
async fn a_pod_cannot_make_a_plugin_build_without_end() {
    let limits = json!({"spec": {"limits": [{"type": "Pod", "max": {"cpu": "1"}}]}});
    let site = site(&[pods::account("default", json!({})), in_default("v1", "LimitRange", "r", limits)]);
    let server = site.start("serve", &["--enable-admission-plugins=ServiceAccount,LimitRanger", "--budget=9s"]).await;
    let volume = json!({"name": format!("kube-api-access-{}", "x".repeat(1 << 20))});
    let copying = pod_with(json!({"volumes": [volume], "containers": vec![json!({}); 3000]}));
    assert_contains(denial(&server.mutate(&create(&copying)).await), "its changes to the object are too large");

    let devices: Value = (0..10_000).map(|i| (format!("a.b/{i}"), "1")).collect();
    let mut first = vec![container("side", json!({"restartPolicy": "Always", "resources": {"limits": devices}}))];
    first.extend(vec![json!({"resources": {"limits": {"cpu": "2"}}}); 10_000]);
    assert_contains(
        denial(&server.validate(&create(&pod_with(json!({"initContainers": first})))).await),
        "maximum cpu usage per Pod is 1, but limit is 2",
    );
}

//! What the chart renders, as kube-apiserver sees it. `scripts/test-pods` runs it.

use std::process::Command;

use serde_json::{Value, json};
use tollgate_rig::Cluster;
use tollgate_rig::fixtures::*;

use crate::{assert_contains, site, tools};

pub fn render(values: &Value) -> Result<Vec<Value>, String> {
    let site = site(&[]);
    std::fs::write(site.path("values.json"), values.to_string()).unwrap();
    let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/chart");
    let output = Command::new("helm")
        .args(["template", "tollgate", chart, "--namespace=tollgate", "--kube-version=1.34.0", "--values"])
        .arg(site.path("values.json"))
        .output()
        .unwrap();
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    }
    Ok(tollgate_policy::files::parse("chart", &output.stdout)
        .unwrap()
        .into_iter()
        .map(|document| document.json)
        .collect())
}

/// Gives the documents in a ConfigMap of policy files.
pub fn policy_files(map: &Value) -> Vec<Value> {
    let files = map["data"].as_object().unwrap().iter().filter(|(name, _)| name.ends_with(".yaml"));
    let parse =
        |(name, text): (&String, &Value)| tollgate_policy::files::parse(name, text.as_str().unwrap().as_bytes());
    files.flat_map(|file| parse(file).unwrap()).map(|document| document.json).collect()
}

/// Installs the chart, or upgrades it. No pod runs.
pub fn install(cluster: &Cluster, values: &Value) {
    let (chart, file) = (concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/chart"), cluster.path("values.json"));
    std::fs::write(&file, values.to_string()).unwrap();
    helm(cluster, &["upgrade", "--install", "--create-namespace", "tollgate", chart, "-f", file.to_str().unwrap()]);
}

fn helm(cluster: &Cluster, arguments: &[&str]) {
    let place = [&*cluster.kubeconfig("admin"), "--namespace=tollgate"].map(str::to_owned);
    let output = Command::new("helm").args(place).args(arguments).output().unwrap();
    assert!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn a_rollback_brings_back_any_earlier_files_and_keeps_the_later_ones() {
    let cluster = Cluster::start().await;
    let text = |version: usize| validating(&format!("version-{version}"), "true", json!({})).to_string();
    for version in 1..=3 {
        let plugins = json!({"configuration": {"PodSecurity": {"exemptions": {"usernames": [version.to_string()]}}}});
        install(&cluster, &json!({"policies": {"a.yaml": text(version)}, "plugins": plugins}));
    }
    for version in [2, 1, 3, 3] {
        helm(&cluster, &["rollback", "tollgate", &version.to_string()]);
        let workers = cluster.get("/apis/apps/v1/namespaces/tollgate/deployments/tollgate-worker-default").await.json();
        let volumes = workers["spec"]["template"]["spec"]["volumes"].as_array().unwrap();
        let name = &volumes.iter().find(|it| it["name"] == "policies").unwrap()["configMap"]["name"];
        let maps = cluster.get("/api/v1/namespaces/tollgate/configmaps").await.json()["items"].take();
        let mounted = maps.as_array().unwrap().iter().find(|it| it["metadata"]["name"] == *name).unwrap();
        assert_eq!((&mounted["data"]["a.yaml"], maps.as_array().unwrap().len()), (&json!(text(version)), 6));
        assert_eq!(mounted["metadata"]["annotations"]["helm.sh/resource-policy"], "keep");
    }
    install(&cluster, &json!({"policies": {"a.yaml": text(1)}}));
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn every_object_is_valid_every_pod_restricted_and_every_flag_known() {
    let (site, cluster) = (site(&[]), Cluster::start().await);
    cluster.create(&namespace("tollgate", json!({"pod-security.kubernetes.io/warn": "restricted"}))).await;
    let unusual = json!({
        "policies": {"a.yaml": "# {{ none }}\n"}, "pools": {"images": {"scaleOn": "saturation"}, "1": {"maxReplicas": 2}},
        "redis": {"url": "rediss+sentinel://a:1,b:2/main", "passwordSecret": "p", "tlsSecret": "t"}, "exemptions": {"disable": ["nodes", "leases"], "namespaces": ["a"]},
        "gateway": {"clientCA": {"configMap": "c", "names": ["system:apiserver"]}}, "certificates": {"source": "secrets"},
        "rbac": {"params": [{"apiGroups": [""], "resources": ["configmaps"]}]}, "image": {"pullSecrets": ["s"]}, "priorityClassName": "own",
        "networkPolicy": {"apiserver": [{"ipBlock": {"cidr": "10.0.0.0/28"}}]}, "tolerations": [{"operator": "Exists"}], "podAnnotations": {"a": "b"},
        "latencyObjective": "2.5ms", "decisionLog": {"stream": "stdout", "sample": 0.00001}, "tracing": {"endpoint": "http://collector:4317", "sample": 1},
        "audit": {"interval": "1h"}, "reports": true, "manageResources": true, "events": false, "workloadWarnings": false, "namespacePolicies": true, "recording": {"enabled": true, "sample": 0.5},
        "monitoring": {"dashboards": {"enabled": true, "annotations": {"grafana_folder": "Admission"}}},
    });
    for (values, deployments) in [(json!({}), 4), (unusual, 5)] {
        let objects = render(&values).unwrap();
        for object in &objects {
            let reply = cluster
                .send("POST", &format!("{}?dryRun=All&fieldValidation=Strict", Cluster::collection(object)), object)
                .await;
            assert_eq!((reply.status, reply.warnings()), (201, Vec::new()), "{}", reply.text());
        }
        let pods: Vec<_> = objects.iter().filter_map(|object| object.pointer("/spec/template/spec")).collect();
        assert_eq!(pods.len(), deployments);
        for pod in pods {
            assert!(!pod["volumes"].to_string().contains("tollgate-ca\""));
            assert_eq!(
                pod["automountServiceAccountToken"] == false,
                matches!(pod["containers"][0]["name"].as_str(), Some("gateway" | "redis"))
            );
            let Some(arguments) = pod["containers"][0]["args"].as_array() else { continue };
            // Flags before --help are checked, and nothing is started.
            let arguments: Vec<_> =
                arguments.iter().map(|it| it.as_str().unwrap().to_owned()).chain(["--help".into()]).collect();
            let output = site.command(&arguments[0], &[]).args(&arguments[1..]).output().unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        }
    }
}

#[test]
#[ignore = "needs helm"]
fn a_mistake_in_the_values_is_named() {
    for (values, expected) in [
        (json!({"gateway": {"replica": 3}}), "replica"),
        (json!({"policies": {"a.txt": ""}}), "a.txt"),
        (json!({"library": {"no-hostpath": {"enabled": true}}}), "no such policy"),
        (json!({"library": {"probes": {"settings": {"probe": []}}}}), "no such setting"),
        (json!({"redis": {"url": "redis://:password@host"}}), "url"),
        (json!({"certificates": {"source": "cert-manager"}}), "issuerRef needs a name"),
        (json!({"monitoring": {"rules": {"latencyTarget": 99}}}), "latencyTarget"),
    ] {
        assert_contains(&render(&values).unwrap_err(), expected);
    }
    let objects = render(&json!({"certificates": {"source": "cert-manager", "issuerRef": {"name": "ca"}}})).unwrap();
    assert_eq!(objects.iter().filter(|object| object["kind"] == "Certificate").count(), 2);
}

#[test]
#[ignore = "needs helm and promtool"]
fn monitors_find_every_pod_and_rules_and_dashboards_arrive_whole() {
    let rules = json!({"enabled": true, "latencyTarget": 0.95, "runbookUrl": "https://example.com/runbook"});
    let monitors = json!({"enabled": true, "labels": {"release": "prometheus"}});
    let objects =
        render(&json!({"monitoring": {"rules": rules, "serviceMonitors": monitors, "dashboards": {"enabled": true}}}))
            .unwrap();
    let of = |kind: &'static str| objects.iter().filter(move |object| object["kind"] == kind);
    let selects = |selector: &Value, object: &Value| {
        selector.as_object().unwrap().iter().all(|(name, value)| object["metadata"]["labels"][name] == *value)
    };
    let mut scraped = Vec::new();
    for monitor in of("ServiceMonitor") {
        assert_eq!(monitor["metadata"]["labels"]["release"], "prometheus");
        for service in of("Service").filter(|service| selects(&monitor["spec"]["selector"]["matchLabels"], service)) {
            let port = &service["spec"]["ports"][0];
            assert_eq!(port["name"], monitor["spec"]["endpoints"][0]["port"]);
            for pod in of("Deployment")
                .map(|it| &it["spec"]["template"])
                .filter(|pod| selects(&service["spec"]["selector"], pod))
            {
                let container = &pod["spec"]["containers"][0];
                assert!(container["ports"].as_array().unwrap().iter().any(|it| it["name"] == port["targetPort"]));
                scraped.push(container["name"].as_str().unwrap());
            }
        }
    }
    scraped.sort();
    assert_eq!(scraped, ["controller", "gateway", "worker"]);

    let (site, rules) = (site(&[]), of("PrometheusRule").next().unwrap()["spec"].to_string());
    ["vector(0.95)", "vector(0.999)", "\"https://example.com/runbook#tollgateredisdown\""]
        .iter()
        .for_each(|it| assert_contains(&rules, it));
    std::fs::write(site.path("rules.json"), rules).unwrap();
    assert!(
        Command::new("promtool")
            .args(["check", "rules"])
            .arg(site.path("rules.json"))
            .output()
            .unwrap()
            .status
            .success()
    );

    assert_eq!(of("ConfigMap").count(), 4);
    for (name, text) in of("ConfigMap").flat_map(|map| map["data"].as_object().unwrap()) {
        let file = format!("{}/dashboards/{}", env!("CARGO_MANIFEST_DIR"), name.strip_prefix("tollgate-").unwrap());
        assert_eq!(*text, std::fs::read_to_string(file).unwrap());
    }
}

#[test]
#[ignore = "needs helm"]
fn the_library_is_installed_whole_or_with_its_settings() {
    let chosen = |library: Value| -> Vec<_> {
        render(&json!({"library": library, "manageResources": true, "rbac": {"managed": [{"apiGroups": [""], "resources": ["secrets"]}]}}))
            .unwrap()
            .into_iter()
            .flat_map(|it| if it["kind"] == "ConfigMap" { policy_files(&it) } else { vec![it] })
            .filter(|it| it["apiVersion"] == "tollgate.dev/v1" || it["kind"] == "GeneratingPolicy")
            .collect()
    };
    let all = chosen(tools::library_names().into_iter().map(|name| (name, json!({"enabled": true}))).collect());
    assert_eq!(all.len(), tools::library_names().len());
    for policy in all {
        assert_eq!(policy["spec"], tools::library(policy["metadata"]["name"].as_str().unwrap())["spec"]);
    }
    let site = site(&chosen(json!({
        "trusted-registries": {"settings": {"registries": ["a&b.example.com"]}, "spec": {"validationActions": ["Warn"]}},
        "replica-bounds": {"settings": {"max": 2_000_000}},
        "inject-label": {"settings": {"labels": {"site": "it's \"here\""}}},
        "probes": {"enabled": false},
    })));
    tools::check(&site, "", &[tools::deployment("web", 2_000_000, &pod(""))])
        .gives(0, &["must come from a&b.example.com", r#"it's \"here\""#]);
}

/// Gives the first container of the Deployment with this name.
fn container(objects: &[Value], name: &str) -> Value {
    let deployment = objects.iter().find(|it| it["kind"] == "Deployment" && it["metadata"]["name"] == name).unwrap();
    deployment["spec"]["template"]["spec"]["containers"][0].clone()
}

#[test]
#[ignore = "needs helm"]
fn a_tag_that_is_a_number_stays_as_it_was_written() {
    let version = env!("CARGO_PKG_VERSION");
    for (tag, expected) in
        [(json!(20261229), "20261229"), (json!(0), "0"), (json!("1.10"), "1.10"), (json!(""), version)]
    {
        let objects = render(&json!({"image": {"tag": tag}})).unwrap();
        assert_eq!(container(&objects, "tollgate-gateway")["image"], format!("tollgate:{expected}"));
    }
    for inexact in [json!(1.5), json!(20261229120000123_u64)] {
        assert_contains(&render(&json!({"image": {"tag": inexact}})).unwrap_err(), "tag");
    }
}

#[test]
#[ignore = "needs helm"]
fn extra_arguments_come_last_and_may_repeat_the_charts_own() {
    let (site, extra) = (site(&[]), json!({"extraArgs": ["--log-level=debug", "--tls-dir=/elsewhere"]}));
    let objects = render(&json!({"gateway": extra, "controller": extra, "workers": extra})).unwrap();
    for name in ["tollgate-gateway", "tollgate-controller", "tollgate-worker-default"] {
        let arguments: Vec<String> = serde_json::from_value(container(&objects, name)["args"].take()).unwrap();
        assert_eq!(arguments[arguments.len() - 2..], ["--log-level=debug", "--tls-dir=/elsewhere"]);
        let output = site.command(&arguments[0], &[]).args(&arguments[1..]).arg("--help").output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}

#[tokio::test]
#[ignore = "needs helm and redis-server"]
async fn a_password_that_ends_in_a_newline_opens_the_charts_redis_and_one_that_lacks_the_newline() {
    let site = site(&[rate_limit("one", 1, "24h", json!({}))]);
    std::fs::write(site.path("password"), "secret\n").unwrap();
    let command = container(&render(&json!({})).unwrap(), "tollgate-redis")["command"].take();
    for variable in ["secret\n", "secret"] {
        let words = command.as_array().unwrap()[1..].iter().map(|word| word.as_str().unwrap());
        let flags: Vec<_> = words.map(|word| if word == "$(PASSWORD)" { variable } else { word }).collect();
        let redis = tollgate_rig::Redis::start(&flags).await;
        let flags =
            [format!("--redis={}", redis.url()), format!("--redis-password-file={}", site.path("password").display())];
        let server = site.start("serve", &[&flags[0], &flags[1]]).await;
        server.wait_for_metric("tollgate_redis_up", &[], 1.0).await;
        assert_eq!(denial(&server.validate(&create(&pod("first"))).await), "");
        assert_eq!(server.validate(&create(&pod("second"))).await["status"]["code"], 429);
    }
}

//! The dashboards' queries, on a real Prometheus that scrapes a whole deployment.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Cluster, Prometheus, Protocol, Redis, Sample, Signal, Site, Tollgate, eventually, free_port};

use super::collector::Collector;
use super::{assorted, code_spans, named, on, path, read};
use crate::site;

struct Deployment {
    prometheus: Prometheus,
    gateway: Tollgate,
    workers: Vec<Tollgate>,
    controller: Tollgate,
    redis: Redis,
    cluster: Cluster,
    site: Site,
}

fn teams() -> Value {
    let hard = json!({"pods": "3", "requests.storage": "1Gi", "requests.cpu": "1500m"});
    quota("teams", hard, json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "team"}}}))
}

impl Deployment {
    async fn start(policies: &[Value]) -> Self {
        let in_team = json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "team"}}});
        let exception = json!({"policies": ["images"], "matchConstraints": in_team, "reason": "it builds its own"});
        let counted = [
            rate_limit("maps", 1, "1s", on(&["configmaps"])),
            validating("images", "true", json!({"pool": "images"})),
            own("PolicyException", "team", exception),
        ];
        let (site, cluster, redis) =
            (site(&[policies, &counted].concat()), Cluster::start().await, Redis::start(&[]).await);
        cluster.install_kinds(&site).await;
        Cluster::certify(&site);
        cluster.create_all(&[namespace("team", json!({})), teams(), pod("denied")]).await;
        // The binary is not optimised, and the machine may be busy with other tests.
        let (kubeconfig, objective) = (cluster.kubeconfig("admin"), "--latency-objective=150ms");
        let (url, patient, traced) =
            (format!("--redis={}", redis.url()), "--redis-timeout=1500ms", Collector::start().flag());
        let (mut workers, mut targets) = (Vec::new(), Vec::new());
        for pool in ["default", "images"] {
            let worker = site.start("worker", &[&kubeconfig, objective, "--pool", pool]).await;
            targets.push(format!("--workers={pool}={}", worker.address));
            workers.push(worker);
        }
        let gateway = site.start("gateway", &[&targets[0], &targets[1], &url, patient, objective, &traced]).await;
        let controller =
            site.start("controller", &[&kubeconfig, &url, patient, "--audit-interval=1h", "--reports"]).await;
        cluster.wait_for(&teams(), "/status/conditions/0/status", "True").await;
        cluster
            .register("tollgate", &gateway, json!([rule("", &["CREATE"], &["pods", "configmaps"])]), json!({}))
            .await;
        let targets = [&gateway, &workers[0], &workers[1], &controller];
        let prometheus = Prometheus::start(&path("dashboards/rules.yaml"), &cluster, &targets).await;
        Self { prometheus, gateway, workers, controller, redis, cluster, site }
    }

    /// Runs `job` while these objects, and some that quotas and limits count, are created again and again.
    async fn under_traffic(&self, objects: &[Value], job: impl Future<Output = ()>) {
        let traffic = async {
            for round in 0.. {
                for object in objects {
                    self.cluster.dry_run(object).await;
                }
                self.cluster
                    .try_create(&within("team", requesting(&format!("pod-{round}"), json!({"cpu": "250m"}))))
                    .await;
                self.cluster.try_create(&config_map(&format!("map-{round}"), json!({}))).await;
                self.gateway.client(Protocol::Http1).await.post("/validate", "{").await.unwrap();
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        tokio::select! { () = traffic => {}, () = job => {} }
    }

    /// With the variables as they are when a dashboard is opened.
    async fn query(&self, expression: &str) -> Vec<Sample> {
        let all = ["$cluster", "$namespace", "$policy", "$pool", "$quota"];
        let filled = all.into_iter().fold(expression.to_owned(), |text, variable| text.replace(variable, ".*"));
        self.prometheus.query(&filled.replace("$__rate_interval", "10s")).await
    }

    /// What a figure at the top of the overview shows: its name, or else its value.
    async fn shows(&self, title: &str) -> String {
        let target = panels("overview").iter().find(|panel| panel["title"] == title).unwrap()["targets"][0].clone();
        let Some(sample) = self.query(target["expr"].as_str().unwrap()).await.pop() else { return "None".into() };
        let (legend, labels) =
            (target["legendFormat"].as_str().unwrap().to_owned(), sample.labels.as_object().unwrap());
        let fill = |text: String, (name, value): (&String, &Value)| {
            text.replace(&format!("{{{{{name}}}}}"), value.as_str().unwrap())
        };
        if labels.is_empty() { sample.value.to_string() } else { labels.iter().fold(legend, fill) }
    }

    /// Waits until the figures show all this at once.
    async fn wait_for(&self, expected: &[(&str, &str)]) {
        let start = Instant::now();
        loop {
            let shown = futures_util::future::join_all(expected.iter().map(|(title, _)| self.shows(title))).await;
            if shown.iter().eq(expected.iter().map(|(_, text)| text)) {
                return;
            }
            assert!(start.elapsed().as_secs() < 60, "{shown:?} is not {expected:?}");
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }
}

const DASHBOARDS: [&str; 4] = ["overview", "policies", "pools", "quotas"];

fn dashboard(name: &str) -> Value {
    read(&format!("dashboards/{name}.json")).parse().unwrap()
}

fn panels(name: &str) -> Vec<Value> {
    dashboard(name)["panels"].as_array().unwrap().iter().filter(|panel| panel["type"] != "row").cloned().collect()
}

fn queries(panel: &Value) -> impl Iterator<Item = &str> {
    panel["targets"].as_array().into_iter().flatten().map(|target| target["expr"].as_str().unwrap())
}

#[test]
fn every_panel_has_a_description_a_unit_the_chosen_source_and_a_place_of_its_own() {
    for name in DASHBOARDS {
        let (board, mut cells) = (dashboard(name), BTreeSet::new());
        assert_eq!(board["uid"], format!("tollgate-{name}"));
        assert_eq!(
            (&board["templating"]["list"][0]["name"], &board["links"][0]["tags"]),
            (&json!("datasource"), &board["tags"])
        );
        for panel in panels(name) {
            assert!(panel["description"].as_str().is_some_and(|text| !text.is_empty()), "{panel}");
            if panel["type"] != "text" {
                assert!(panel["fieldConfig"]["defaults"]["unit"].is_string() && queries(&panel).count() > 0, "{panel}");
                assert_eq!(panel["datasource"]["uid"], "${datasource}");
            }
            let [x, y, w, h] = ["x", "y", "w", "h"].map(|side| panel["gridPos"][side].as_u64().unwrap());
            assert!(x + w <= 24 && (x..x + w).all(|x| (y..y + h).all(|y| cells.insert((x, y)))), "{panel}");
        }
    }
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, redis-server, prometheus and promtool"]
async fn every_query_has_data_and_every_metric_is_well_formed_and_documented() {
    let slow = json!({"timeout": "300ms", "validations": vec![json!({"expression": busywork(50_000)}); 30]});
    let broken = validating("broken", "(", named("nothing", json!({})));
    let asking = json!({"name": "r", "context": [{"name": "version", "apiCall": {"urlPath": "/version"}}], "preconditions": [{"key": "{{ version.major }}", "operator": "Equals", "value": "1"}]});
    let asking = validating("asking", "true", named("web", json!({"kyverno": asking})));
    let deployment =
        Deployment::start(&[assorted(), vec![asking, broken, policy("slow", named("slow", slow))]].concat()).await;
    let Deployment { cluster, gateway, workers, controller, site, .. } = &deployment;
    // Webhooks that kube-apiserver cannot call.
    let unreachable = |policy: &str, resource| {
        json!({"name": format!("{resource}.tollgate.dev"), "failurePolicy": policy, "rules": [rule("", &["CREATE"], &[resource])],
            "sideEffects": "None", "admissionReviewVersions": ["v1"], "clientConfig": {"url": format!("https://127.0.0.1:{}", free_port())}})
    };
    cluster.create(&json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "unreachable"}, "webhooks": [unreachable("Fail", "secrets"), unreachable("Ignore", "serviceaccounts")]})).await;
    let empty = |kind| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "a", "namespace": "default"}});
    let pods = ["web", "denied", "warned", "open", "closed", "mutated", "slow"].map(pod);

    let page = read("docs/monitoring.md");
    let elsewhere = page.split_once("## Series from a full cluster").unwrap().1.split("\n## ").next().unwrap();
    let elsewhere: Vec<_> = code_spans(elsewhere).filter(|name| name.starts_with("kube_")).collect();
    let all =
        DASHBOARDS.into_iter().flat_map(panels).flat_map(|it| queries(&it).map(str::to_owned).collect::<Vec<_>>());
    let (absent, mut waiting): (Vec<_>, Vec<_>) =
        all.partition(|query| elsewhere.iter().any(|name| query.contains(name)));
    assert_eq!(absent.len(), elsewhere.len());
    let variables =
        DASHBOARDS.into_iter().flat_map(|name| dashboard(name)["templating"]["list"].as_array().unwrap().clone());
    waiting.extend(variables.filter_map(|variable| {
        let (series, label) =
            variable["query"].as_str()?.strip_prefix("label_values(")?.strip_suffix(')')?.rsplit_once(", ")?;
        (label != "cluster").then(|| {
            format!("{series} and {{job='tollgate', {label}!='', __name__=~'{}'}}", series.split('{').next().unwrap())
        })
    }));
    let check = async {
        let start = Instant::now();
        while !waiting.is_empty() {
            assert!(start.elapsed().as_secs() < 90, "no data for {waiting:#?}");
            tokio::time::sleep(Duration::from_secs(1)).await;
            for query in std::mem::take(&mut waiting) {
                let has_data = deployment.query(&query).await.iter().any(|sample| sample.value.is_finite());
                waiting.extend((!has_data).then_some(query));
            }
        }
        for query in absent {
            assert!(deployment.query(&query).await.is_empty());
        }
        for (name, resource, value) in
            [("used", "\"pods", 3.0), ("used", "cpu", 0.75), ("hard", "cpu", 1.5), ("holds", "", 0.0)]
        {
            controller.wait_for_metric(&format!("tollgate_quota_{name}"), &["teams", resource], value).await;
        }
    };
    deployment.under_traffic(&[&pods[..], &[empty("Secret"), empty("ServiceAccount")]].concat(), check).await;

    eventually("an audit ends", async || controller.metric("tollgate_audit_objects", &[]).await.is_some()).await;
    let mut exported = BTreeSet::new();
    for process in [gateway, &workers[0], controller] {
        let metrics = process.get("/metrics").await;
        exported.extend(
            metrics.text().lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).map(String::from),
        );
        std::fs::write(site.path("metrics"), metrics.text()).unwrap();
        let file = std::fs::File::open(site.path("metrics")).unwrap();
        let output = Command::new("promtool").args(["check", "metrics"]).stdin(file).output().unwrap();
        let complaints = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!((output.status.code(), &*complaints), (Some(0), ""));
    }
    // Only a controller that registers the webhooks has it.
    exported.insert("tollgate_registration_current".into());
    // Only one that runs tasks has these, and the tests of tasks read them.
    exported.extend(["tollgate_tasks", "tollgate_task_writes_total"].map(String::from));
    let page = read("docs/metrics.md");
    let documented = code_spans(&page).filter(|name| name.starts_with("tollgate_")).map(String::from).collect();
    assert_eq!(exported.symmetric_difference(&documented).collect::<Vec<_>>(), [""; 0]);

    cluster.send("DELETE", &Cluster::location(&teams()), &Value::Null).await;
    for process in [gateway, &workers[0], controller] {
        eventually("the quota's series go", async || !process.get("/metrics").await.text().contains("teams")).await;
    }
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, redis-server and prometheus"]
async fn the_overview_names_a_slow_policy_and_then_a_frozen_redis() {
    let deployment = Deployment::start(&assorted()).await;
    let (stage, fallbacks) = ("Longest stage of slow reviews", "Main cause of fallbacks");
    let falls = async |title: &str| {
        eventually(title, async || deployment.shows(title).await.parse().is_ok_and(|share: f64| share < 0.99)).await
    };
    let drill = async {
        let healthy = [("Redis", "1"), ("Available", "1"), (fallbacks, "None")];
        deployment.wait_for(&healthy).await;

        let slow = policy(
            "glacial",
            json!({"pool": "images", "validations": vec![json!({"expression": busywork(50_000)}); 10]}),
        );
        deployment.cluster.create(&slow).await;
        let blamed = [
            (stage, "evaluation"),
            ("Slowest policy", "AdmissionPolicy/glacial"),
            ("Most saturated pool", "pool images"),
        ];
        deployment.wait_for(&[healthy, blamed].concat()).await;
        falls("Within the objective").await;
        deployment.cluster.send("DELETE", &Cluster::location(&slow), &Value::Null).await;
        deployment.wait_for(&[(stage, "None")]).await;

        deployment.redis.process.signal(Signal::STOP);
        deployment.wait_for(&[("Redis", "0"), (fallbacks, "ledger ledger_unavailable"), (stage, "ledger")]).await;
        falls("Available").await;
        assert_ne!(deployment.shows("Slowest policy").await, "AdmissionPolicy/glacial");
        let lag = async || deployment.controller.metric("tollgate_quota_reconciler_lag_seconds", &[]).await.unwrap();
        eventually("the reconciler lags", async || lag().await > 3.0).await;

        deployment.redis.process.signal(Signal::CONT);
        deployment.wait_for(&healthy).await;
        eventually("the reconciler catches up", async || lag().await < 3.0).await;
    };
    deployment.under_traffic(&["web", "denied"].map(pod), drill).await;
}

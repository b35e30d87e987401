//! A set like a real cluster's: the given policies with five mutations, a signature check and a quota, in both phases.

use std::time::Duration;

use serde_json::{Value, json};
use tollgate_rig::fixtures::{
    self, apply_configuration, json_patch, mutating, patched, policy, quota, rule, validating,
};
use tollgate_rig::{Cluster, Protocol, Redis, Registry, Site, Tollgate, eventually, faults};

use crate::apiserver::{self, as_stored};
use crate::case::{Case, Expected, review};
use crate::load::Plan;
use crate::policies::Policies;
use crate::subject::{Layout, Peer, SPLIT, Subject};
use crate::{Results, pods, report, signatures, soak};

/// Each of the five mutations leaves this text in a pod.
const MARK: &str = "by-policy";

fn mutations() -> Vec<(String, Value)> {
    let all = [
        apply_configuration("Object{metadata: Object.metadata{labels: {'environment': 'by-policy'}}}"),
        apply_configuration("Object{metadata: Object.metadata{annotations: {'example.com/owner': 'by-policy'}}}"),
        apply_configuration(
            "Object{spec: Object.spec{containers: [Object.spec.containers{name: object.spec.containers[0].name, \
             env: [Object.spec.containers.env{name: 'CLUSTER', value: 'by-policy'}]}]}}",
        ),
        json_patch("[JSONPatch{op: 'add', path: '/spec/imagePullSecrets', value: [{'name': 'by-policy'}]}]"),
        json_patch(
            "object.spec.tolerations.exists(t, t.key == 'by-policy') ? [] : [JSONPatch{op: 'add', path: '/spec/tolerations/-', \
             value: {'key': 'by-policy', 'operator': 'Exists'}}]",
        ),
    ];
    all.into_iter().enumerate().map(|(i, it)| (format!("mutation-{i}"), json!({"mutations": [it]}))).collect()
}

fn is_mutated(pod: &Value) -> bool {
    pod.to_string().matches(&format!("\"{MARK}\"")).count() == 5
}

async fn register(cluster: &Cluster, gateway: &Tollgate) {
    cluster.register("bench", gateway, json!([rule("", &["CREATE"], &["pods"])]), json!({})).await;
}

/// Gives a kube-apiserver that calls a gateway and a worker in both phases.
async fn calling(name: &str, site: &Site, policies: &Policies, pods: &[(Value, Value)]) -> Subject {
    let (cluster, ours) = (apiserver::start().await, Subject::tollgate(site, policies, Layout::Split).await.ours);
    register(&cluster, &ours[0]).await;
    Subject { ours, ..apiserver::subject(name, cluster, policies, pods).await }
}

/// `given` decides which pods are admitted, since `all` only adds policies that every pod meets.
async fn whole(site: &Site, given: &Policies, all: &Policies, redis: &Redis, pods: &[(Value, Value)]) -> Subject {
    let cluster = apiserver::start().await;
    cluster.install_kinds(site).await;
    let start = async |role, flags: Vec<String>| {
        let process =
            site.spawn_command(site.command(role, &[]).args(flags).env("TOLLGATE_MAX_CONNECTION_AGE", "1h")).await;
        process.wait_until_ready().await;
        process
    };
    let (attached, ledger) =
        ([all.flags(), vec![cluster.kubeconfig("admin")]].concat(), format!("--redis={}", redis.url()));
    let worker = start("worker", attached.clone()).await;
    let gateway = start("gateway", vec![format!("--workers={}", worker.address), ledger.clone()]).await;
    let controller = start("controller", [attached, vec![ledger]].concat()).await;
    register(&cluster, &gateway).await;
    let subject = apiserver::subject("With the whole set in tollgate", cluster, given, pods).await;
    Subject { ours: vec![gateway, worker, controller], policies: all.title(), ..subject }
}

async fn wait_until_it_mutates(subject: &Subject, pod: &Value) {
    let Peer::Apiserver(cluster) = &subject.peer else { unreachable!() };
    eventually("all five mutations apply", async || is_mutated(&cluster.dry_run(pod).await.json())).await;
}

/// Turns a subject behind kube-apiserver into one that is sent both of each pod's reviews directly.
async fn called_directly(site: &Site, subject: Subject, given: &Policies, pods: &[(Value, Value)]) -> (Subject, Peer) {
    let (mut client, mut cases) = (subject.ours[0].client(Protocol::Http1).await, Vec::new());
    for (i, (_, stored)) in pods.iter().enumerate() {
        let sent = pods::managed(stored.clone());
        let changed = patched(&sent, &client.post("/mutate", review(i, &sent)).await.unwrap().json()["response"]);
        assert!(is_mutated(&changed));
        let verdict = Expected::Allowed(given.validate(&review(i, &changed)).allowed());
        let mutation = Case::new(review(i, &sent), Expected::Patched(Box::new([sent, changed.clone()])));
        cases.extend([mutation.sent_to("/mutate?timeout=10s"), Case::new(review(i, &changed), verdict)]);
    }
    let direct = Subject::new(SPLIT, given, (subject.ours[0].address, site.tls()), "/validate?timeout=10s");
    (Subject { cases, ours: subject.ours, policies: subject.policies, ..direct }, subject.peer)
}

/// The set is either timed, or kept under load in one of two ways.
#[derive(Clone, Copy, PartialEq)]
pub enum Trial {
    Speed,
    Soak(Duration),
    /// The fault run goes on for this many reviews.
    Faults(usize),
}

pub async fn measure(site: &Site, given: &Policies, trial: Trial, plan: Plan, results: &mut Results) {
    let (registry, redis, plain) = (Registry::start().await, Redis::start(&[]).await, apiserver::start().await);
    let (image, key) = signatures::signed_image(&registry);
    let pods = as_stored(&plain, |i| {
        let mut pod = pods::manifest(i);
        pod["spec"]["containers"][0]["image"] = image.clone().into();
        pod
    })
    .await;
    let own = Vec::from_iter(mutations().into_iter().map(|(name, spec)| policy(&name, spec)));
    let limits = json!({"pods": "1M", "requests.cpu": "1M", "requests.memory": "1Pi"});
    let added = [own.clone(), vec![signatures::rule(&registry, &key), quota("all", limits, json!({}))]].concat();
    let all = given.with("realistic", added);
    let mut subjects = vec![whole(site, given, &all, &redis, &pods).await];
    wait_until_it_mutates(&subjects[0], &pods[1].0).await;

    if trial == Trial::Speed {
        let label = "[JSONPatch{op: 'add', path: '/metadata/labels/seen', value: 'yes'}]";
        let trivial =
            vec![mutating("label", label, json!({})), validating("name", "object.metadata.name != ''", json!({}))];
        let (own, native) = (Policies::of("mutations", own), apiserver::start().await);
        let natives = mutations().into_iter().flat_map(|(name, spec)| fixtures::native(&name, spec, json!({})));
        native.create_all(&natives.collect::<Vec<_>>()).await;
        subjects.extend([
            calling("With a trivial policy in each phase", site, &Policies::of("trivial", trivial), &pods).await,
            calling("With the five mutations in tollgate", site, &own, &pods).await,
            apiserver::subject("With the five mutations as native ones", native, &own, &pods).await,
            apiserver::subject("kube-apiserver alone", plain, &Policies::of("none", Vec::new()), &pods).await,
        ]);
        let Peer::Apiserver(cluster) = &subjects[2].peer else { unreachable!() };
        cluster.kubectl(&["delete", "validatingwebhookconfiguration", "bench"]);
        for subject in &subjects[2..4] {
            wait_until_it_mutates(subject, &pods[1].0).await;
        }
        let plan = Plan { slice: Duration::from_millis(500), ..plan };
        plan.find_peaks(&mut subjects).await;
        let stolen = plan.find_latencies(&mut subjects).await;
        report::table("Pod creates under a realistic set", &subjects, stolen);
        [(0, 1), (2, 3)].iter().for_each(|(one, other)| report::compare(&subjects[*one], &subjects[*other]));
        results.wrong += subjects.iter().map(Subject::wrong).sum::<usize>();
    }

    let (direct, Peer::Apiserver(cluster)) =
        called_directly(site, subjects.into_iter().next().unwrap(), given, &pods).await
    else {
        unreachable!()
    };
    let mut subjects = [direct];
    if let Trial::Soak(length) = trial {
        return soak::measure(&subjects, length, plan, results).await;
    } else if let Trial::Faults(reviews) = trial {
        let [Subject { cases, path, .. }] = &subjects;
        let own = Site::new(env!("CARGO_BIN_EXE_tollgate"));
        let load = faults::Load {
            worker_flags: [
                all.flags(),
                vec![format!("--policies={}", own.policies().display()), cluster.kubeconfig("admin")],
            ]
            .concat(),
            gateway_flags: vec![format!("--redis={}", redis.url())],
            reviews: cases.iter().map(|case| (case.path.unwrap_or(path), case.body.clone())).collect(),
            is_right: &|i, reply| cases[i].is_answered_by(reply),
        };
        let report = faults::run(&own, &load, reviews, 3, "2s", 1).await;
        return results.wrong += usize::from(!report.print());
    }
    plan.find_peaks(&mut subjects).await;
    let stolen = plan.find_latencies(&mut subjects).await;
    report::table("Both reviews of each pod, sent directly", &subjects, stolen);
    results.wrong += subjects[0].wrong();
}

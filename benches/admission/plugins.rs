//! What PodSecurity and LimitRanger cost in the engine alone, additions reading the review.

use std::time::{Duration, Instant};

use bytes::Bytes;
use serde_json::json;
use tollgate_engine::Engine;
use tollgate_policy::load::Additions;
use tollgate_policy::{Phase, files};
use tollgate_rig::Site;
use tollgate_rig::fixtures::{create, labelled, namespace};
use tollgate_sources::DIALECTS;

use crate::load::SLICE;
use crate::pods::{COUNT, NAMESPACE, is_careless, pod};
use crate::policies::evaluate;
use crate::subject::median;

fn engine(site: &Site, names: &[&str]) -> Engine {
    let flags =
        tollgate_plugins::Flags { enable: names.iter().map(|name| (*name).to_owned()).collect(), ..Default::default() };
    let additions = Additions { built: &flags.load().unwrap().0, ..Additions::default() };
    Engine::new(DIALECTS, DIALECTS.loader().merge(files::read(&[site.policies()]).unwrap(), &additions).unwrap(), None)
}

pub fn measure(site: &Site, length: Duration) {
    let sizes = |cpu, memory| json!({"cpu": cpu, "memory": memory});
    let limits = json!([
        {"type": "Container", "min": sizes("10m", "16Mi"), "max": sizes("4", "4Gi"), "default": sizes("1", "1Gi"),
            "defaultRequest": sizes("100m", "128Mi"), "maxLimitRequestRatio": {"cpu": "10"}},
        {"type": "Pod", "max": sizes("8", "8Gi")},
    ]);
    let range = json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "sizes", "namespace": NAMESPACE},
        "spec": {"limits": limits}});
    let home = labelled(namespace(NAMESPACE, json!({})), json!({"pod-security.kubernetes.io/enforce": "restricted"}));
    site.write_documents("state.yaml", &[home, range]);
    let reviews: Vec<_> = (0..COUNT).map(|i| Bytes::from(create(&pod(i)).to_string())).collect();

    let (none, both) = (engine(site, &[]), engine(site, &["PodSecurity", "LimitRanger"]));
    let mut subjects = [
        ("No policy: reading the review", &none, Phase::Validate),
        ("`/mutate`: LimitRanger", &both, Phase::Mutate),
        ("`/validate`: LimitRanger and PodSecurity", &both, Phase::Validate),
    ]
    .map(|subject| (subject, Vec::new()));
    for _ in 0..length.div_duration_f64(SLICE).ceil() as usize {
        for ((_, engine, phase), samples) in &mut subjects {
            let ids: Vec<_> = engine.policies().iter().map(|compiled| compiled.id).collect();
            let (start, mut count) = (Instant::now(), 0);
            while start.elapsed() < SLICE {
                for (i, review) in reviews.iter().enumerate() {
                    let is_refused = is_careless(i) && *phase == Phase::Validate && !ids.is_empty();
                    assert_eq!(evaluate(engine, &ids, *phase, review).allowed(), !is_refused, "pod {i}");
                }
                count += reviews.len();
            }
            samples.push(start.elapsed().as_secs_f64() * 1e6 / count as f64);
        }
    }
    let figures = subjects.map(|((name, ..), samples)| (name, median(samples)));
    println!("| Evaluation | us/review | Beyond reading (us) | Against reading |\n| --- | --- | --- | --- |");
    for (name, time) in figures {
        println!("| {name} | {time:.1} | {:.1} | {:.2} |", time - figures[0].1, time / figures[0].1);
    }
}

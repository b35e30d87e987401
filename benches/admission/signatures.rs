//! What a verification costs once it is cached, beside the same policy on images that it is not about.

use serde_json::{Value, json};
use tollgate_rig::fixtures::{own, with};
use tollgate_rig::{Protocol, Registry, Site};

use crate::case::{Case, Expected, review};
use crate::load::Plan;
use crate::policies::Policies;
use crate::subject::{Layout, Subject};
use crate::{LIBRARY, Results, pods, report};

/// Gives an image with its digest, and the public key that it is signed with.
pub fn signed_image(registry: &Registry) -> (String, String) {
    let (image, key) = (format!("{}@{}", registry.image("app:1"), registry.push("app:1")), registry.key("release"));
    registry.sign("app:1", "release", tollgate_rig::Layout::Tag);
    (image, key)
}

/// Gives a ClusterPolicy that wants the registry's images signed with a key.
pub fn rule(registry: &Registry, key: &str) -> Value {
    let attestors = json!([{"entries": [{"keys": {"publicKeys": key, "rekor": {"ignoreTlog": true}}}]}]);
    let rule = json!({"name": "signed", "match": {"any": [{"resources": {"kinds": ["Pod"]}}]},
        "verifyImages": [{"imageReferences": [registry.image("*")], "attestors": attestors}]});
    let policy = own("ClusterPolicy", "signed", json!({"validationFailureAction": "Enforce", "rules": [rule]}));
    with(policy, json!({"apiVersion": "kyverno.io/v1"}))
}

pub async fn measure(site: &Site, plan: Plan, results: &mut Results) {
    let registry = Registry::start().await;
    let (image, key) = signed_image(&registry);
    let classic = rule(&registry, &key);
    let mut native =
        tollgate_policy::files::read(&[format!("{LIBRARY}/signed-images/policy.yaml").into()]).unwrap().remove(0).json;
    for (position, value) in [(0, json!([registry.image("")])), (1, json!([key])), (4, json!(true))] {
        native["spec"]["variables"][position]["expression"] = value.to_string().into();
    }
    let mut subjects = vec![Subject::tollgate(site, &Policies::trivial(), Layout::Split).await];
    for (name, policy) in [("verifyImages", classic), ("signed-images", native)] {
        for (what, image) in
            [("another registry", image.replacen("127.0.0.1", "127.0.0.2", 1)), ("signed", image.clone())]
        {
            let case = |i| {
                let mut pod = pods::pod(i);
                pod["spec"]["containers"][0]["image"] = image.clone().into();
                Case::new(review(i, &pod), Expected::Denials([].into()))
            };
            let policies = Policies::of(&format!("{name}, {what}"), vec![policy.clone()]);
            let subject = Subject {
                cases: (0..pods::COUNT).map(case).collect(),
                ..Subject::tollgate(site, &policies, Layout::Split).await
            };
            subject.ours[0]
                .client(Protocol::Http1)
                .await
                .post("/validate", subject.cases[0].body.clone())
                .await
                .unwrap();
            subjects.push(subject);
        }
    }
    plan.find_peaks(&mut subjects).await;
    let stolen = plan.find_latencies(&mut subjects).await;
    report::table("A cached verification", &subjects, stolen);
    for [other, signed] in subjects[1..].as_chunks().0 {
        let [beyond_other, beyond_trivial] = [other, &subjects[0]].map(|it| signed.cpu() - it.cpu());
        println!(
            "- {}: {beyond_other:.1} us of CPU more than for another registry, and {beyond_trivial:.1} more than the trivial policy",
            signed.policies
        );
    }
    results.wrong += subjects.iter().map(Subject::wrong).sum::<usize>();
}

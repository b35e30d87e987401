//! What twenty policies cost that each add a label, beside twenty that each check one.

use serde_json::{Map, Value, json};
use tollgate_rig::Site;
use tollgate_rig::fixtures::{apply_configuration, labelled, mutating, policy, validating};

use crate::case::{Case, Expected, review};
use crate::load::Plan;
use crate::policies::Policies;
use crate::subject::{Layout, Subject};
use crate::{Results, pods, report};

const COUNT: usize = 20;

fn set(name: &str, policy: impl Fn(&str) -> Value) -> Policies {
    Policies::of(name, (0..COUNT).map(|i| policy(&format!("label-{i}"))).collect())
}

async fn adding(site: &Site, policies: &Policies) -> Subject {
    let labels: Map<_, _> = (0..COUNT).map(|i| (format!("label-{i}"), json!("added"))).collect();
    let case = |i| {
        let pod = pods::pod(i);
        Case::new(review(i, &pod), Expected::Patched(Box::new([pod.clone(), labelled(pod, labels.clone().into())])))
    };
    let (path, cases) = ("/mutate?timeout=10s".to_owned(), (0..pods::COUNT).map(case).collect());
    Subject { path, cases, ..Subject::tollgate(site, policies, Layout::Split).await }
}

pub async fn measure(site: &Site, other: Option<&Site>, plan: Plan, results: &mut Results) {
    let checks =
        set("checks", |label| validating(label, &format!("!('{label}' in object.metadata.labels)"), json!({})));
    let patches = set("JSON patches", |label| {
        mutating(
            label,
            &format!("[JSONPatch{{op: 'add', path: '/metadata/labels/{label}', value: 'added'}}]"),
            json!({}),
        )
    });
    let configurations = set("apply configurations", |label| {
        let expression = format!("Object{{metadata: Object.metadata{{labels: {{'{label}': 'added'}}}}}}");
        policy(label, json!({"mutations": [apply_configuration(&expression)]}))
    });
    let (mut subjects, mut pairs) = (vec![Subject::tollgate(site, &checks, Layout::Split).await], Vec::new());
    for policies in [&patches, &configurations] {
        let own = subjects.len();
        subjects.push(adding(site, policies).await);
        pairs.push((own, 0));
        if let Some(other) = other {
            subjects.push(adding(other, policies).await.named("The other binary"));
            pairs.push((own, own + 1));
        }
    }
    plan.find_peaks(&mut subjects).await;
    let stolen = plan.find_latencies(&mut subjects).await;
    report::table("Mutations", &subjects, stolen);
    pairs.iter().for_each(|(subject, other)| report::compare(&subjects[*subject], &subjects[*other]));
    results.wrong += subjects.iter().map(Subject::wrong).sum::<usize>();
}

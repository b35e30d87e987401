//! An audit for a user who may read a namespace and not the policies. It shows what the controller has reported there.

use std::collections::BTreeMap;

use serde_json::Value as Json;
use tollgate_cluster::{Api, Wanted, escape};
use tollgate_engine::Verdict;
use tollgate_manifest::{items, text};
use tollgate_policy::About;

use crate::audit::{Audit, row};
use crate::report::{Identity, Note, Report, Row};
use crate::{Error, Grade, notice};

const RESOURCES: [&str; 2] = ["reports.openreports.io", "policyreports.wgpolicyk8s.io"];

/// Gives tollgate's reports in a namespace. A user who may not read them gets none.
pub(crate) async fn read(api: &Api, namespace: &str) -> Result<Vec<Json>, Error> {
    for resource in RESOURCES {
        let Some(served) = api.discover(&Wanted::Resource(resource.into())).await? else { continue };
        let selector = escape("app.kubernetes.io/managed-by=tollgate");
        let list = match api.get(&format!("{}?labelSelector={selector}", served.collection_in(namespace))).await {
            Err(error) if error.has_code(403) => continue,
            list => list?.unwrap_or_default(),
        };
        if !items(&list["items"]).is_empty() {
            return Ok(items(&list["items"]).to_vec());
        }
    }
    Ok(Vec::new())
}

fn note(result: &Json, verdict: Verdict) -> Note {
    let (policy, message) = (text(&result["policy"]), text(&result["message"]));
    let exception = message.strip_prefix("the exception ").and_then(|it| it.strip_suffix(" applies"));
    let message = exception.filter(|_| verdict == Verdict::Excepted).unwrap_or(message);
    Note {
        part: result["rule"].as_str().filter(|rule| *rule != policy).map(str::to_owned),
        severity: About::SEVERITIES.into_iter().find(|known| result["severity"] == *known),
        category: result["category"].as_str().map(str::to_owned),
        ..Note::new(verdict.as_str(), &format!("{}/{policy}", text(&result["properties"]["kind"])), message.to_owned())
    }
}

pub(crate) fn show(audit: &Audit, reports: &[Json]) -> Result<Grade, Error> {
    notice(
        "you may not read the cluster's policies, so this is from the namespace's reports, which list no object that passes",
    );
    let results = || reports.iter().flat_map(|report| items(&report["results"]));
    // A NamespacePolicy is reported with its namespace.
    let is_of = |result: &Json, name: &str| {
        let policy = text(&result["policy"]);
        policy == name || policy.split_once('/').is_some_and(|(_, own)| own == name)
    };
    if let Some(name) = audit.policies.iter().find(|name| !results().any(|result| is_of(result, name))) {
        return Err(Error::Usage(format!(
            "the reports have no result of {name:?}, and cannot tell whether all objects pass it or there is no such policy; \
             leave out --policy to see all results"
        )));
    }
    let (mut report, mut objects) = (Report::new(audit.format, "audit", "object", false), BTreeMap::<_, Vec<_>>::new());
    for result in results() {
        let Some(verdict) = Verdict::ALL.into_iter().find(|it| result["properties"]["verdict"] == it.as_str()) else {
            let notes = vec![Note::new("error", "cluster", text(&result["message"]).to_owned())];
            report.add(&Row {
                subject: "results".into(),
                verdict: "unlisted",
                grade: Grade::Error,
                notes,
                ..Row::default()
            })?;
            continue;
        };
        if audit.policies.is_empty() || audit.policies.iter().any(|name| is_of(result, name)) {
            let object = ["kind", "name", "apiVersion", "namespace"].map(|field| text(&result["resources"][0][field]));
            objects.entry(object).or_default().push((verdict, note(result, verdict)));
        }
    }
    // For each policy, these count the objects that are listed, and those that violate it, fail it, or are excepted.
    let mut figures = BTreeMap::<_, [u64; 4]>::new();
    for (object, findings) in objects {
        let mut worst = BTreeMap::new();
        for (verdict, note) in &findings {
            worst
                .entry(note.rule.clone())
                .and_modify(|known: &mut Verdict| *known = *verdict.max(known))
                .or_insert(*verdict);
        }
        for (policy, verdict) in &worst {
            let counts = figures.entry(policy.clone()).or_default();
            counts[0] += 1;
            counts[match verdict {
                Verdict::Excepted => 3,
                Verdict::Error => 2,
                _ => 1,
            }] += 1;
        }
        let [kind, name, api_version, namespace] = object.map(str::to_owned);
        let notes = findings.into_iter().map(|(_, note)| note).collect();
        report.add(&row(Identity { api_version, kind, namespace, name }, worst.into_values().max(), notes))?;
    }
    for (policy, counts) in figures {
        report.add_policy(&policy, ["objects", "violations", "errors", "excepted"].into_iter().zip(counts).collect());
    }
    Ok(report.finish()?)
}

//! One report, made from the book.

use std::hash::{Hash, Hasher};

use serde_json::{Value as Json, json};
use tollgate_engine::Verdict;
use twox_hash::XxHash3_64;

use super::book::{Book, Finding, shard_of};
use crate::keeper::Wish;

/// One object can have more findings than its report has room for.
const MAX_BYTES: usize = 512 << 10;
const LEFT_OUT: &str = "tollgate.dev/left-out";
const RESULTS: [&str; 5] = ["pass", "fail", "warn", "error", "skip"];

/// Gives a position in [`RESULTS`].
fn result(finding: &Finding) -> usize {
    match finding.verdict {
        Verdict::Allow | Verdict::Mutate => 0,
        Verdict::Deny | Verdict::Audit => 1,
        Verdict::Warn => 2,
        Verdict::Error | Verdict::Timeout => 3,
        Verdict::Excepted => 4,
    }
}

/// Each result has one resource, because Policy Reporter reads only the first. Times are left out of the hash, so that a
/// new leader writes nothing.
pub(super) fn report(book: &Book, namespace: &str, shard: usize) -> Wish {
    let Some(page) = book.pages.get(namespace).filter(|page| shard < page.shards) else { return Wish::Absent };
    let (mut results, mut counts, mut hasher) = (Vec::new(), [0; RESULTS.len()], XxHash3_64::new());
    let (mut bytes, mut left_out) = (0, 0_usize);
    for (object @ (kind, name), record) in page.records.iter().filter(|(it, _)| shard_of(it, page.shards) == shard) {
        counts[0] += record.passed.len();
        for finding in &record.findings {
            let Some(title) = book.titles.get(&finding.policy) else { continue };
            counts[result(finding)] += 1;
            let size = finding.bytes(object, Some(title));
            if finding.message.is_none() || bytes + size > MAX_BYTES {
                left_out += 1;
                continue;
            }
            bytes += size;
            (object, &record.uid, finding, title.about.severity, &title.about.category).hash(&mut hasher);
            let mut resource = json!({"apiVersion": kind.0, "kind": kind.1, "name": name, "uid": record.uid});
            if !namespace.is_empty() {
                resource["namespace"] = namespace.into();
            }
            let mut result = json!({
                "source": "tollgate", "policy": title.name, "rule": finding.rule.as_ref().unwrap_or(&title.name),
                "result": RESULTS[result(finding)], "message": finding.message, "scored": true, "resources": [resource],
                "timestamp": {"seconds": record.since, "nanos": 0}, "properties": {"kind": title.kind, "verdict": finding.verdict.as_str()},
            });
            for (field, text) in [("severity", title.about.severity), ("category", title.about.category.as_deref())] {
                text.into_iter().for_each(|text| result[field] = text.into());
            }
            results.push(result);
        }
    }
    if counts == [0; RESULTS.len()] {
        return Wish::Absent;
    }
    let mut object = json!({"summary": RESULTS.into_iter().zip(counts).collect::<Json>()});
    if left_out > 0 {
        // Programs that show reports pass over annotations, so a result says it too.
        let message = format!(
            "{left_out} more results do not fit in the reports; `tollgate audit` lists all, and --reports-max-bytes makes room"
        );
        results.push(json!({"source": "tollgate", "policy": "left-out", "rule": "left-out", "result": "warn", "message": message}));
        object["metadata"]["annotations"][LEFT_OUT] = left_out.to_string().into();
    }
    object["results"] = results.into();
    (counts, left_out).hash(&mut hasher);
    Wish::Present { hash: hasher.finish(), object }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tollgate_policy::About;

    use super::super::book::{Entry, MAX_SHARDS, Title};
    use super::*;

    fn book(max_bytes: usize) -> Book {
        let title = |severity| Title {
            kind: "AdmissionPolicy".into(),
            name: format!("{severity}-policy"),
            label: String::new(),
            about: About { severity: Some(severity), category: Some("General".into()), link: None },
        };
        let mut book = Book::new(max_bytes);
        book.set_titles([(1, title("low")), (2, title("high"))].into());
        book.is_whole = true;
        book
    }

    fn add(book: &mut Book, namespace: &str, pods: std::ops::Range<usize>, message: &str) {
        let finding = |policy| Finding { policy, verdict: Verdict::Deny, rule: None, message: Some(message.into()) };
        for i in pods {
            let entry =
                Entry { uid: format!("{i:036}"), version: 1, passed: vec![3], findings: vec![finding(1), finding(2)] };
            book.put(namespace, (Arc::new(("v1".into(), "Pod".into())), format!("web-{i}").into()), entry);
        }
    }

    fn reports(book: &Book, namespace: &str) -> Vec<Json> {
        let wishes = (0..MAX_SHARDS).map(|shard| report(book, namespace, shard));
        wishes.filter_map(|wish| if let Wish::Present { object, .. } = wish { Some(object) } else { None }).collect()
    }

    fn listed(reports: &[Json], policy: &str) -> usize {
        reports
            .iter()
            .flat_map(|it| it["results"].as_array().into_iter().flatten())
            .filter(|it| it["policy"] == policy)
            .count()
    }

    #[test]
    fn a_large_namespace_is_divided_and_loses_nothing() {
        let mut book = book(64 << 20);
        add(&mut book, "shop", 0..3_000, "a <label> is missing");
        assert_eq!(book.settle()["shop"], 16);
        let reports = reports(&book, "shop");
        assert_eq!((listed(&reports, "low-policy"), listed(&reports, "high-policy")), (3_000, 3_000));
        assert!(reports.iter().all(|report| report.to_string().len() < 400 << 10));
    }

    #[test]
    fn past_the_total_the_largest_namespace_leaves_out_its_least_severe_results_and_says_so() {
        let mut book = book(1 << 20);
        add(&mut book, "small", 0..10, "wrong");
        add(&mut book, "large", 0..2_000, "wrong");
        book.settle();
        let [small, large] = ["small", "large"].map(|namespace| reports(&book, namespace));
        assert_eq!(
            (listed(&small, "low-policy"), listed(&small, "left-out"), listed(&large, "high-policy")),
            (10, 0, 2_000)
        );
        assert!(small.iter().chain(&large).map(|report| report.to_string().len()).sum::<usize>() <= 1 << 20);
        let sum = |place| {
            large
                .iter()
                .map(|it| it.pointer(place).map_or(0, |it| it.to_string().trim_matches('"').parse().unwrap_or(0)))
                .sum::<usize>()
        };
        assert_eq!((sum("/summary/fail"), sum("/summary/pass")), (4_000, 2_000));
        assert_eq!(sum("/metadata/annotations/tollgate.dev~1left-out"), 2_000 - listed(&large, "low-policy"));
        assert!(book.refills.is_empty() && listed(&large, "left-out") > 0);

        book.forget(&Arc::new(("v1".into(), "Pod".into())), &[2].into());
        book.settle();
        assert_eq!(Vec::from_iter(&book.refills), ["large"]);
    }

    #[test]
    fn a_list_that_is_older_than_the_watch_changes_nothing() {
        let mut book = book(1 << 20);
        add(&mut book, "shop", 0..1, "wrong");
        let name = |name: &str| (Arc::new(("v1".into(), "Pod".into())), name.into());
        let clean = |version| Entry { uid: format!("{:036}", 0), version, passed: vec![1], findings: Vec::new() };
        for (object, version, expected) in [("web-0", 0, [1, 2]), ("deleted", 2, [1, 2]), ("web-0", 1, [2, 1])] {
            book.amend("shop", &name(object), clean(version), |policy| policy == 1);
            book.settle();
            let summary = &reports(&book, "shop")[0]["summary"];
            assert_eq!([&summary["pass"], &summary["fail"]], expected);
        }
    }
}

//! The violations in the reports as metrics. Policies and namespaces come and go, so only the worst have series.

use std::collections::HashMap;
use std::time::Duration;

use metrics::{describe_gauge, gauge};
use tokio::time::Instant;
use tollgate_serve::metrics::Scoped;

use super::book::Book;

const MAX_SERIES: usize = 50;
const INTERVAL: Duration = Duration::from_secs(2);
/// No policy and no namespace can have these names.
const OTHERS: &str = "(others)";
const CLUSTER_SCOPED: &str = "(cluster)";

#[derive(Default)]
pub(super) struct Meters {
    series: Option<Scoped<()>>,
    /// This is the book's count of changes at the last export, and its time.
    exported: Option<(u64, Instant)>,
}

fn export_worst(metric: &'static str, label: &'static str, counts: HashMap<&str, usize>) {
    let mut counts = Vec::from_iter(counts.into_iter().filter(|(_, count)| *count > 0));
    counts.sort_unstable_by_key(|(name, count)| (std::cmp::Reverse(*count), *name));
    for (position, (name, count)) in counts.into_iter().enumerate() {
        gauge!(metric, label => if position < MAX_SERIES { name } else { OTHERS }.to_owned()).increment(count as f64);
    }
}

impl Meters {
    pub fn export(&mut self, book: &Book) {
        if !book.is_whole
            || self.exported.is_some_and(|(changes, at)| changes == book.changes || at.elapsed() < INTERVAL)
        {
            return;
        }
        let (mut by_policy, mut by_namespace) = (HashMap::new(), HashMap::new());
        for (namespace, page) in &book.pages {
            let count = by_namespace.entry(if namespace.is_empty() { CLUSTER_SCOPED } else { namespace }).or_default();
            for finding in page.records.values().flat_map(|record| &record.findings).filter(|it| it.is_violation()) {
                *by_policy.entry(book.titles.get(&finding.policy).map_or(OTHERS, |it| &it.label)).or_default() += 1;
                *count += 1;
            }
        }
        // The old series must be gone before the new ones are there.
        self.series = None;
        self.series = Some(Scoped::new(|| {
            describe_gauge!(
                "tollgate_report_policy_violations",
                "Violations in the reports, for the policies with the most."
            );
            describe_gauge!(
                "tollgate_report_namespace_violations",
                "Violations in the reports, for the namespaces with the most."
            );
            describe_gauge!(
                "tollgate_report_left_out_results",
                "Results that the reports count and have no room to list."
            );
            export_worst("tollgate_report_policy_violations", "policy", by_policy);
            // Prometheus gives every series the label `namespace` of the pod that it scrapes.
            export_worst("tollgate_report_namespace_violations", "object_namespace", by_namespace);
            gauge!("tollgate_report_left_out_results")
                .set(book.pages.values().map(|it| it.left_out).sum::<usize>() as f64);
        }));
        self.exported = Some((book.changes, Instant::now()));
    }
}

//! Prometheus metrics. The exporter never forgets a series, so those of things that come and go live in a [`Scope`].

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle, PrometheusRecorder};
use parking_lot::Mutex;

const BUCKETS: [f64; 16] =
    [50e-6, 100e-6, 250e-6, 500e-6, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0];

static SCOPES: Mutex<Vec<Weak<PrometheusRecorder>>> = Mutex::new(Vec::new());

/// Series that are exported until the last clone of their scope is dropped.
#[derive(Clone)]
pub struct Scope(Arc<PrometheusRecorder>);

impl Default for Scope {
    fn default() -> Self {
        let builder = PrometheusBuilder::new().set_buckets(&BUCKETS).expect("there are buckets");
        let recorder = Arc::new(builder.build_recorder());
        let mut scopes = SCOPES.lock();
        if scopes.len() == scopes.capacity() {
            scopes.retain(|scope| scope.strong_count() > 0);
        }
        scopes.push(Arc::downgrade(&recorder));
        Self(recorder)
    }
}

impl Scope {
    /// The `metrics` macros in `job` register their series and descriptions here.
    pub fn register<T>(&self, job: impl FnOnce() -> T) -> T {
        metrics::with_local_recorder(&*self.0, job)
    }
}

/// Sets up the scope that the `metrics` macros use by default, and starts folding histogram samples into buckets.
pub fn start(version: &'static str) {
    if metrics::set_global_recorder(Scope::default().0).is_err() {
        return;
    }
    metrics::describe_gauge!("tollgate_build_info", "Always 1, with the version as a label.");
    metrics::gauge!("tollgate_build_info", "version" => version).set(1);
    tokio::spawn(async {
        loop {
            tokio::time::sleep(Duration::from_millis(250)).await;
            let _ = tokio::task::spawn_blocking(|| handles().iter().for_each(PrometheusHandle::run_upkeep)).await;
        }
    });
}

fn handles() -> Vec<PrometheusHandle> {
    SCOPES.lock().iter().filter_map(Weak::upgrade).map(|recorder| recorder.handle()).collect()
}

/// All scopes in the text format, which allows each family only once.
pub fn render() -> String {
    let mut families = BTreeMap::<String, String>::new();
    for text in handles().iter().map(PrometheusHandle::render) {
        for block in text.split("\n\n") {
            let Some(name) = block.strip_prefix("# ").and_then(|header| header.split(' ').nth(1)) else { continue };
            let family = families.entry(name.to_owned()).or_default();
            let has_header = !family.is_empty();
            family.extend(
                block.lines().filter(|line| !(has_header && line.starts_with('#'))).flat_map(|line| [line, "\n"]),
            );
        }
    }
    families.into_values().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scopes_share_a_family_and_take_their_series_with_them() {
        let scopes = ["a", "b"].map(|name| {
            let scope = Scope::default();
            scope.register(|| {
                metrics::describe_counter!("things_total", "Things.");
                metrics::counter!("things_total", "name" => name).increment(2);
            });
            scope
        });
        let header = "# HELP things_total Things.\n# TYPE things_total counter\n";
        assert_eq!(render(), format!("{header}things_total{{name=\"a\"}} 2\nthings_total{{name=\"b\"}} 2\n"));
        let [a, _b] = scopes;
        drop(a);
        assert_eq!(render(), format!("{header}things_total{{name=\"b\"}} 2\n"));
    }
}

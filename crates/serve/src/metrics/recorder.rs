//! The exporter's recorder, with histograms that count straight into their buckets. Its own keep every sample until a
//! task folds them, which costs more for each sample, and for each idle series too.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use metrics::{Counter, Gauge, Histogram, HistogramFn, Key, KeyName, Metadata, SharedString, Unit};
use metrics_exporter_prometheus::formatting::{write_help_line, write_metric_line, write_type_line};
use metrics_exporter_prometheus::{LabelSet, PrometheusBuilder, PrometheusRecorder};
use parking_lot::Mutex;

pub(super) struct Recorder {
    scalars: PrometheusRecorder,
    edges: &'static [f64],
    histograms: Mutex<BTreeMap<String, Family>>,
}

#[derive(Default)]
struct Family {
    help: SharedString,
    series: BTreeMap<Key, Arc<Buckets>>,
}

/// Of durations.
struct Buckets {
    edges: &'static [f64],
    /// One for each edge, and one beyond the last.
    counts: Box<[AtomicU64]>,
    nanos: AtomicU64,
}

impl HistogramFn for Buckets {
    fn record(&self, seconds: f64) {
        self.counts[self.edges.iter().take_while(|edge| seconds > **edge).count()].fetch_add(1, Relaxed);
        self.nanos.fetch_add((seconds * 1e9 + 0.5) as u64, Relaxed);
    }
}

impl Recorder {
    pub fn new(edges: &'static [f64]) -> Self {
        Self { scalars: PrometheusBuilder::new().build_recorder(), edges, histograms: Mutex::default() }
    }

    /// An empty line follows each family.
    pub fn render(&self) -> String {
        let mut text = self.scalars.handle().render();
        for (name, Family { help, series }) in self.histograms.lock().iter().filter(|(_, it)| !it.series.is_empty()) {
            write_help_line(&mut text, name, None, None, help);
            write_type_line(&mut text, name, None, None, "histogram");
            for (key, buckets) in series {
                let (labels, mut count) = (LabelSet::from_key_and_global(key, &Default::default()), 0);
                let edges = self.edges.iter().map(f64::to_string).chain(["+Inf".to_owned()]);
                for (edge, own) in edges.zip(&buckets.counts) {
                    count += own.load(Relaxed);
                    write_metric_line(&mut text, name, Some("bucket"), &labels, Some(("le", edge)), count, None);
                }
                for (suffix, value) in [("sum", buckets.nanos.load(Relaxed) as f64 / 1e9), ("count", count as f64)] {
                    write_metric_line::<&str, _>(&mut text, name, Some(suffix), &labels, None, value, None);
                }
            }
            text.push('\n');
        }
        text
    }
}

impl metrics::Recorder for Recorder {
    fn describe_counter(&self, name: KeyName, unit: Option<Unit>, help: SharedString) {
        self.scalars.describe_counter(name, unit, help);
    }

    fn describe_gauge(&self, name: KeyName, unit: Option<Unit>, help: SharedString) {
        self.scalars.describe_gauge(name, unit, help);
    }

    fn describe_histogram(&self, name: KeyName, _: Option<Unit>, help: SharedString) {
        self.histograms.lock().entry(name.as_str().to_owned()).or_default().help = help;
    }

    fn register_counter(&self, key: &Key, metadata: &Metadata<'_>) -> Counter {
        self.scalars.register_counter(key, metadata)
    }

    fn register_gauge(&self, key: &Key, metadata: &Metadata<'_>) -> Gauge {
        self.scalars.register_gauge(key, metadata)
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        let (edges, mut histograms) = (self.edges, self.histograms.lock());
        let new = || Buckets { edges, counts: (0..=edges.len()).map(|_| 0.into()).collect(), nanos: 0.into() }.into();
        let family = histograms.entry(key.name().to_owned()).or_default();
        Histogram::from_arc(family.series.entry(key.clone()).or_insert_with(new).clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_histogram_reads_as_the_exporter_would_write_it() {
        const EDGES: &[f64] = &[50e-6, 0.25, 1.0];
        let record = || {
            metrics::describe_histogram!("wait_seconds", "A wait.");
            let histogram = metrics::histogram!("wait_seconds", "name" => "a\"b\n");
            [0.0, 0.25, 0.5, 8.0].into_iter().for_each(|seconds| histogram.record(seconds));
        };
        let (ours, theirs) =
            (Recorder::new(EDGES), PrometheusBuilder::new().set_buckets(EDGES).unwrap().build_recorder());
        metrics::with_local_recorder(&ours, record);
        metrics::with_local_recorder(&theirs, record);
        assert_eq!(ours.render(), theirs.handle().render());
        assert!(ours.render().contains("le=\"0.25\"} 2\n"));
    }
}

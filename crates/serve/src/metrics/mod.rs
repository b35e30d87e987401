//! Prometheus metrics. The exporter never forgets a series, so those of things that come and go live in a [`Scope`].

mod process;
mod recorder;

use std::collections::{BTreeMap, HashMap};
use std::ops::Deref;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use metrics::{describe_gauge, gauge};
use parking_lot::Mutex;

use self::recorder::Recorder;

const BUCKETS: [f64; 16] =
    [50e-6, 100e-6, 250e-6, 500e-6, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0];

/// Tells whether what it samples still exists.
type Sampler = Box<dyn Fn() -> bool + Send>;

/// Nothing is recorded before [`start`] has set these.
static EDGES: OnceLock<Vec<f64>> = OnceLock::new();
static SCOPES: Mutex<Vec<Weak<Recorder>>> = Mutex::new(Vec::new());
static SAMPLERS: Mutex<Vec<Sampler>> = Mutex::new(Vec::new());

/// A scope holds series that are exported until its last clone is dropped.
#[derive(Clone)]
pub struct Scope(Option<Arc<Recorder>>);

impl Default for Scope {
    fn default() -> Self {
        let Some(edges) = EDGES.get() else { return Self(None) };
        let recorder = Arc::new(Recorder::new(edges));
        let mut scopes = SCOPES.lock();
        if scopes.len() == scopes.capacity() {
            scopes.retain(|scope| scope.strong_count() > 0);
        }
        scopes.push(Arc::downgrade(&recorder));
        Self(Some(recorder))
    }
}

impl Scope {
    /// The `metrics` macros in `job` register their series and descriptions here.
    pub fn register<T>(&self, job: impl FnOnce() -> T) -> T {
        match &self.0 {
            Some(recorder) => metrics::with_local_recorder(&**recorder, job),
            None => job(),
        }
    }
}

/// This holds handles to series, and the series are removed when it is dropped.
pub struct Scoped<T>(T, #[expect(dead_code, reason = "held for its drop")] Scope);

impl<T> Scoped<T> {
    pub fn new(register: impl FnOnce() -> T) -> Self {
        let scope = Scope::default();
        Self(scope.register(register), scope)
    }
}

impl<T> Deref for Scoped<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// A family holds the series of named things. All who hold one name share its series, so that none is exported twice.
pub struct Family<T>(Mutex<HashMap<String, Weak<Scoped<T>>>>);

impl<T> Default for Family<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Family<T> {
    pub fn hold(&self, name: &str, register: impl FnOnce(&str) -> T) -> Arc<Scoped<T>> {
        let mut members = self.0.lock();
        if let Some(held) = members.get(name).and_then(Weak::upgrade) {
            return held;
        }
        if members.len() == members.capacity() {
            members.retain(|_, member| member.strong_count() > 0);
        }
        let new = Arc::new(Scoped::new(|| register(name)));
        members.insert(name.to_owned(), Arc::downgrade(&new));
        new
    }
}

/// Runs `sample` before each scrape, for as long as `subject` lives.
pub fn on_scrape<T: Send + Sync + 'static>(subject: &Arc<T>, sample: impl Fn(&T) + Send + 'static) {
    let subject = Arc::downgrade(subject);
    if is_on() {
        SAMPLERS.lock().push(Box::new(move || subject.upgrade().map(|subject| sample(&subject)).is_some()));
    }
}

pub fn is_on() -> bool {
    EDGES.get().is_some()
}

fn edges(objective: Duration) -> Vec<f64> {
    // Dividing once gives the double that the decimal text would.
    let mut edges = [&BUCKETS[..], &[objective.as_nanos() as f64 / 1e9]].concat();
    edges.sort_by(f64::total_cmp);
    edges.dedup();
    edges
}

/// Sets up the scope that the `metrics` macros use by default. Every histogram gets an edge at `objective`.
pub fn start(version: &'static str, role: &'static str, objective: Duration) {
    EDGES.get_or_init(|| edges(objective));
    if Scope::default().0.is_none_or(|recorder| metrics::set_global_recorder(recorder).is_err()) {
        return;
    }
    describe_gauge!("tollgate_build_info", "Always 1, with the version and the command as labels.");
    gauge!("tollgate_build_info", "version" => version, "role" => role).set(1);
}

/// All scopes in the text format, which allows each family only once.
pub fn render() -> String {
    SAMPLERS.lock().retain(|sample| sample());
    let mut families = BTreeMap::<String, String>::new();
    let recorders: Vec<_> = SCOPES.lock().iter().filter_map(Weak::upgrade).collect();
    for text in recorders.iter().map(|recorder| recorder.render()) {
        for block in text.split("\n\n") {
            let Some(name) = block.strip_prefix("# ").and_then(|header| header.split(' ').nth(1)) else { continue };
            let family = families.entry(name.to_owned()).or_default();
            let has_header = !family.is_empty();
            family.extend(
                block.lines().filter(|line| !(has_header && line.starts_with('#'))).flat_map(|line| [line, "\n"]),
            );
        }
    }
    families.into_values().chain([process::render()]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn things_share_a_family_and_take_their_series_with_them() {
        EDGES.get_or_init(|| BUCKETS.into());
        let family = Family::default();
        let [a, again, _b] = ["a", "a", "b"].map(|name| {
            family.hold(name, |name| {
                metrics::describe_counter!("things_total", "Things.");
                metrics::counter!("things_total", "name" => name.to_owned())
            })
        });
        on_scrape(&again, |counter| counter.increment(1));
        a.increment(1);
        let things = || render().lines().filter(|line| line.contains("things_total")).collect::<Vec<_>>().join("\n");
        let header = "# HELP things_total Things.\n# TYPE things_total counter\n";
        assert_eq!(things(), format!("{header}things_total{{name=\"a\"}} 2\nthings_total{{name=\"b\"}} 0"));
        drop((a, again));
        assert_eq!(things(), format!("{header}things_total{{name=\"b\"}} 0"));
    }

    #[test]
    fn the_objective_is_one_edge_that_prints_as_it_was_written() {
        assert_eq!(edges(Duration::from_millis(10)), BUCKETS);
        assert_eq!(edges(Duration::from_millis(1140))[13..16], [1.0, 1.14, 2.5]);
    }
}

//! The figures of the process itself. They are written here because the exporter's counters cannot hold a fraction.

use metrics_process::collector::collect;

pub(super) fn render() -> String {
    let (now, whole) = (collect(), |figure: Option<u64>| figure.map(|figure| figure as f64));
    let figures = [
        ("cpu_seconds_total", "counter", "User and system CPU time.", now.cpu_seconds_total),
        ("resident_memory_bytes", "gauge", "Resident memory.", whole(now.resident_memory_bytes)),
        ("open_fds", "gauge", "Open file descriptors.", whole(now.open_fds)),
        ("max_fds", "gauge", "The limit on file descriptors.", whole(now.max_fds)),
        ("threads", "gauge", "Threads.", whole(now.threads)),
        ("start_time_seconds", "gauge", "When the process started.", whole(now.start_time_seconds)),
    ];
    let families = figures.into_iter().filter_map(|(name, kind, help, figure)| {
        let name = format!("tollgate_process_{name}");
        Some(format!("# HELP {name} {help}\n# TYPE {name} {kind}\n{name} {}\n", figure?))
    });
    families.collect()
}

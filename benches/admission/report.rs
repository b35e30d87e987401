//! The tables, in Markdown.

use crate::subject::{Subject, median};

pub fn head(title: &str, columns: &[&str]) {
    println!("\n## {title}\n\n| {} |\n|{}", columns.join(" | "), " --- |".repeat(columns.len()));
}

/// In MiB, for each process.
pub fn memory(subject: &Subject, figure: impl Fn((u64, u64)) -> u64) -> String {
    let sizes =
        subject.processes().map(|process| format!("{:.1}", figure(process.memory()) as f64 / f64::from(1 << 20)));
    sizes.collect::<Vec<_>>().join(" + ")
}

pub fn table(title: &str, subjects: &[Subject], stolen: f64) {
    let latency = "p50, p99 at half that (ms)";
    head(
        title,
        &[
            "Policies",
            "Under test",
            "Denied",
            "Peak (/s)",
            latency,
            "p99 from sending (ms)",
            "CPU (us)",
            "Peak memory (MiB)",
            "Wrong",
        ],
    );
    for subject in subjects {
        println!(
            "| {} | {} | {}% | {:.0} | {:.2}, {:.2} | {:.2} | {:.0} | {} | {} |",
            subject.policies,
            subject.name,
            100 * subject.cases.iter().filter(|case| case.is_denied()).count() / subject.cases.len(),
            subject.rate(),
            median(subject.paced.iter().map(|sample| sample.p50)),
            median(subject.paced.iter().map(|sample| sample.p99)),
            median(subject.paced.iter().map(|sample| sample.p99_from_sending)),
            subject.cpu(),
            memory(subject, |(_, peak)| peak),
            subject.wrong(),
        );
    }
    println!("\n- While latency was measured, a hypervisor took {:.1}% of the cores' time", 100.0 * stolen);
}

/// Medians of the ratios of each round.
pub fn ratios(subject: &Subject, other: &Subject) -> [f64; 2] {
    let pairs = || subject.peak.iter().zip(&other.peak);
    [median(pairs().map(|(own, other)| own.rate / other.rate)), median(pairs().map(|(own, other)| own.cpu / other.cpu))]
}

pub fn compare(subject: &Subject, other: &Subject) {
    let [rate, cpu] = ratios(subject, other);
    let [own, other] = [subject, other].map(|it| format!("{}, {}", it.policies, it.name));
    println!("- {own}: {rate:.2} times the rate and {cpu:.3} times the CPU of {other}");
}

//! Memory under full load, with new connections and a scrape at each reading.

use std::time::Duration;

use futures_util::future::join_all;

use crate::load::Plan;
use crate::subject::Subject;
use crate::{Results, report};

const READINGS: u32 = 20;

pub async fn measure(subjects: &[Subject], length: Duration, plan: Plan, results: &mut Results) {
    report::head("Soak", &["Minutes", "Policies", "Reviews/s", "Resident memory (MiB)", "Wrong"]);
    let plan = Plan { length: length / READINGS / subjects.len() as u32, ..plan };
    for reading in 1..=READINGS {
        let (samples, minutes) =
            (plan.round(subjects, false).await, (length / READINGS * reading).as_secs_f64() / 60.0);
        for (subject, sample) in subjects.iter().zip(samples) {
            join_all(subject.ours.iter().map(|process| process.get("/metrics"))).await;
            let memory = report::memory(subject, |(now, _)| now);
            println!("| {minutes:.1} | {} | {:.0} | {memory} | {} |", subject.policies, sample.rate, sample.wrong);
            results.wrong += sample.wrong;
        }
    }
}

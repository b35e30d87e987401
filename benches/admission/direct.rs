//! Reviews sent straight to tollgate, and to OPA where the policies are Gatekeeper's.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use tollgate_rig::{Client, Process, Site, free_port};

use crate::chart::Panel;
use crate::load::Plan;
use crate::policies::Policies;
use crate::subject::{Layout, Subject, median};
use crate::{Results, opa, report};

pub async fn measure(site: &Site, other: Option<&Site>, sets: &[Policies], plan: Plan, results: &mut Results) {
    let trivial = Policies::trivial();
    let in_rego: Vec<_> = sets.iter().map(opa::without_cel).collect();
    // The positions of subjects to compare, and of those to chart.
    let (mut subjects, mut pairs, mut panels) = (Vec::new(), Vec::new(), Vec::new());
    let mut add = |subject| {
        subjects.push(subject);
        subjects.len() - 1
    };
    for (policies, in_rego) in [(&trivial, &None)].into_iter().chain(sets.iter().zip(&in_rego)) {
        add(Subject::tollgate(site, policies, Layout::Serve).await);
        let split = add(Subject::tollgate(site, policies, Layout::Split).await);
        if split > 1 {
            pairs.extend([(split, 1), (split, add(Subject::tollgate(site, policies, Layout::SplitUnobserved).await))]);
        }
        if let Some(other) = other {
            pairs.push((split, add(Subject::tollgate(other, policies, Layout::Split).await.named("The other binary"))));
        }
        if let Some(in_rego) = in_rego {
            let name = "Gateway and worker, all in Rego";
            let (ours, peer) = (Subject::tollgate(site, in_rego, Layout::Split).await, opa::start(site, in_rego).await);
            let (ours, peer) = (add(ours.named(name)), add(peer));
            pairs.extend([(split, peer), (ours, peer)]);
            panels.push([split, ours, peer]);
        }
    }
    plan.find_peaks(&mut subjects).await;
    let stolen = plan.find_latencies(&mut subjects).await;
    report::table("Reviews", &subjects, stolen);
    pairs.iter().for_each(|(subject, other)| report::compare(&subjects[*subject], &subjects[*other]));
    results.panels.extend(panels.iter().map(|rows| Panel::new("Reviews a second", rows.map(|row| &subjects[row]))));
    results.wrong += subjects.iter().map(Subject::wrong).sum::<usize>();
    drop(subjects);

    for policies in [&trivial].into_iter().chain(sets) {
        let mut times = Vec::new();
        for _ in 0..plan.rounds {
            times.push(time_to_ready(site, policies).await.as_secs_f64() * 1e3);
        }
        println!("- {}: a worker is ready {:.0} ms after it starts", policies.title(), median(times));
    }
}

async fn time_to_ready(site: &Site, policies: &Policies) -> Duration {
    let (ops, start) = (SocketAddr::from(([127, 0, 0, 1], free_port())), Instant::now());
    let mut worker = Process::start(site.command("worker", &[&format!("--ops-listen={ops}")]).args(policies.flags()));
    loop {
        if let Ok(mut client) = Client::plain(ops).await
            && client.send("GET", "/readyz", &[], "").await.is_ok_and(|reply| reply.status == 200)
        {
            return start.elapsed();
        }
        worker.assert_running();
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

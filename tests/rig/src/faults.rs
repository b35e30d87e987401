//! Reviews under every fault that a deployment should survive, with one healthy worker left at all times.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::join_all;
use serde_json::json;
use tokio::time::sleep;

use crate::fixtures::*;
use crate::{Authority, Reply, Service, Signal, Site, Tollgate, eventually, free_port, mount};

const CALLERS: usize = 16;
const WORKERS: usize = 4;

#[derive(Debug, Default)]
pub struct Report {
    pub allowed: usize,
    pub denied: usize,
    /// The first few answers that were wrong, or failed.
    pub faults: Vec<String>,
    pub slowest: Duration,
    /// Each kills, freezes, drains and adds workers, rolls the gateway, rotates the authority and reloads the policies.
    pub rounds: usize,
    pub retries: f64,
}

impl Report {
    fn answers(&self) -> usize {
        self.allowed + self.denied
    }

    /// Prints the figures, and tells whether every answer was right and came within a second.
    pub fn print(&self) -> bool {
        let Self { allowed, denied, faults, slowest, rounds, retries } = self;
        println!(
            "Faults: {allowed} allowed and {denied} denied through {rounds} rounds, with {retries} retries; {} wrong or failed; the slowest took {slowest:.0?}",
            faults.len()
        );
        faults.iter().for_each(|fault| println!("  {fault}"));
        faults.is_empty() && *slowest < Duration::from_secs(1)
    }
}

/// A load is what the callers send, over and over, and what the servers need for it besides the run's own policies.
pub struct Load<'a> {
    pub worker_flags: Vec<String>,
    pub gateway_flags: Vec<String>,
    /// Each has its path.
    pub reviews: Vec<(&'a str, Bytes)>,
    /// It is given the position of the review.
    pub is_right: &'a dyn Fn(usize, &Reply) -> bool,
}

/// By default, one pod is allowed and one is denied.
impl Default for Load<'_> {
    fn default() -> Self {
        let pods = [labelled(pod("web"), json!({"owner": "a"})), pod("web")];
        Self {
            worker_flags: Vec::new(),
            gateway_flags: Vec::new(),
            reviews: pods.iter().map(|pod| ("/validate", create(pod).to_string().into())).collect(),
            is_right: &|i, reply| {
                reply.text().ends_with(["\"allowed\":true}}", "'owner' denied request: owner says no\"}]}}}}"][i])
            },
        }
    }
}

struct Deployment<'a> {
    site: &'a Site,
    load: &'a Load<'a>,
    addresses: [String; WORKERS],
    budget: String,
    authority: Authority,
    random: fastrand::Rng,
}

impl Deployment<'_> {
    async fn start(&self, role: &str, own: &[&str], of_load: &[String]) -> Tollgate {
        let shared = ["--peer-name=tollgate", &self.budget].into_iter().chain(of_load.iter().map(String::as_str));
        self.site.start(role, &Vec::from_iter(own.iter().copied().chain(shared))).await
    }

    async fn worker(&self, i: usize) -> Tollgate {
        self.start("worker", &["--listen", &self.addresses[i], "--shutdown-delay=300ms"], &self.load.worker_flags).await
    }

    async fn gateway(&self) -> Tollgate {
        let flags = ["--workers", &self.addresses.join(","), "--shutdown-delay=1s", "--max-connection-age=2s"];
        self.start("gateway", &flags, &self.load.gateway_flags).await
    }

    /// The verdicts stay as they are. The policy that denies is rewritten, and another comes and goes.
    fn write_policies(&self, round: usize) {
        let owner = validating("owner", &format!("has(object.metadata.labels) || {round} < 0"), json!({}));
        self.site.write_documents("policies.yaml", &[owner, validating(&format!("extra-{round}"), "true", json!({}))]);
    }

    async fn pause(&mut self) {
        sleep(Duration::from_millis(self.random.u64(..400))).await;
    }

    /// New trust first, then new certificates, and then the old trust goes.
    async fn rotate(&mut self, round: usize, running: [&Tollgate; 2]) {
        let (dir, next) = (self.site.tls(), Authority::new(&format!("authority-{round}")));
        let both = self.authority.pem() + &next.pem();
        let steps: [&dyn Fn(&std::path::Path); 3] = [
            &|dir| std::fs::write(dir.join("ca.crt"), &both).unwrap(),
            &|dir| {
                next.issue(dir, "tollgate");
                std::fs::write(dir.join("ca.crt"), &both).unwrap();
            },
            &|dir| std::fs::write(dir.join("ca.crt"), next.pem()).unwrap(),
        ];
        // A worker follows the folder once. A gateway follows its certificate twice, and its authority once.
        for (step, reloads) in steps.iter().zip([[1.0, 1.0], [1.0, 2.0], [1.0, 1.0]]) {
            let (name, labels) = ("tollgate_certificate_reloads_total", ["\"success\""]);
            let before = join_all(running.map(|process| process.metric(name, &labels))).await;
            mount(&dir, step);
            for i in 0..2 {
                running[i].wait_for_metric(name, &labels, before[i].unwrap() + reloads[i]).await;
            }
        }
        self.authority = next;
    }
}

/// Goes on until there have been `reviews` and `rounds`.
pub async fn run(site: &Site, load: &Load<'_>, reviews: usize, rounds: usize, budget: &str, seed: u64) -> Report {
    let addresses = [(); WORKERS].map(|()| format!("127.0.0.1:{}", free_port()));
    let mut deployment = Deployment {
        site,
        load,
        addresses,
        budget: format!("--budget={budget}"),
        authority: Authority::new("authority"),
        random: fastrand::Rng::with_seed(seed),
    };
    mount(&site.tls(), |dir| deployment.authority.issue(dir, "tollgate"));
    deployment.write_policies(0);
    let mut workers = join_all((0..WORKERS).map(|i| deployment.worker(i))).await;
    let mut gateway = deployment.gateway().await;
    let (service, report, is_done) = (Service::new(&gateway), RefCell::new(Report::default()), Cell::new(false));

    let callers = join_all((0..CALLERS).map(async |_| {
        let mut caller = service.caller();
        while !is_done.get() {
            for (i, (path, body)) in load.reviews.iter().enumerate() {
                let start = Instant::now();
                let reply = caller.post(path, body.clone()).await;
                let report = &mut *report.borrow_mut();
                report.slowest = report.slowest.max(start.elapsed());
                match &reply {
                    Ok(reply) if (load.is_right)(i, reply) => {
                        *if reply.text().contains("\"allowed\":true") {
                            &mut report.allowed
                        } else {
                            &mut report.denied
                        } += 1
                    }
                    _ if report.faults.len() < 10 => report.faults.push(format!("{reply:?}")),
                    _ => is_done.set(true),
                }
            }
        }
    }));

    let faults = async {
        let (mut round, mut retries) = (0, 0.0);
        while !is_done.get() && (round < rounds || report.borrow().answers() < reviews) {
            round += 1;
            gateway.wait_for_metric("tollgate_pool_workers", &[], WORKERS as f64).await;
            let mut order: Vec<_> = (0..WORKERS).collect();
            deployment.random.shuffle(&mut order);
            let [healthy, killed, frozen, drained] = order[..] else { unreachable!() };
            let mut blows = [(killed, Signal::KILL), (frozen, Signal::STOP), (drained, Signal::TERM)];
            deployment.random.shuffle(&mut blows);
            for (worker, signal) in blows {
                deployment.pause().await;
                workers[worker].signal(signal);
            }
            deployment.write_policies(round);
            assert!(workers[drained].exit().await.success());
            workers[killed].exit().await;

            let next = deployment.gateway().await;
            retries += gateway.metric("tollgate_pool_retries_total", &[]).await.unwrap_or(0.0);
            let mut old = std::mem::replace(&mut gateway, next);
            old.signal(Signal::TERM);
            // The news of a draining endpoint takes a while.
            deployment.pause().await;
            service.point_at(&gateway);
            assert!(old.exit().await.success());

            deployment.rotate(round, [&workers[healthy], &gateway]).await;
            workers[frozen].signal(Signal::CONT);
            for worker in [killed, drained] {
                workers[worker] = deployment.worker(worker).await;
            }
            let label = format!("extra-{round}\"");
            eventually("the policies are reloaded", async || {
                workers[healthy].metric("tollgate_policy_broken", &[&label]).await.is_some()
            })
            .await;
        }
        is_done.set(true);
        (round, retries)
    };
    let (_, (rounds, retries)) = tokio::join!(callers, faults);
    Report { rounds, retries, ..report.into_inner() }
}

//! Something that is measured: its processes, its requests, and the figures so far.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use tollgate_rig::{Cluster, Process, Site, Tollgate};

use crate::case::Case;
use crate::load::Sample;
use crate::pods;
use crate::policies::Policies;

pub const SPLIT: &str = "Gateway and worker";

pub struct Subject {
    pub name: String,
    pub policies: String,
    pub address: SocketAddr,
    /// The folder of the `ca.crt` to trust.
    pub trust: PathBuf,
    pub path: String,
    pub cases: Vec<Case>,
    /// A gateway comes first.
    pub ours: Vec<Tollgate>,
    pub peer: Peer,
    /// With every connection busy, and at half the rate that gives.
    pub peak: Vec<Sample>,
    pub paced: Vec<Sample>,
}

pub enum Peer {
    None,
    Opa(Process),
    Apiserver(Box<Cluster>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    Serve,
    Split,
    /// Without metrics and the decision log.
    SplitUnobserved,
}

impl Subject {
    pub fn new(name: &str, policies: &Policies, (address, trust): (SocketAddr, PathBuf), path: &str) -> Self {
        Self {
            name: name.to_owned(),
            policies: policies.title(),
            address,
            trust,
            path: path.to_owned(),
            cases: Vec::new(),
            ours: Vec::new(),
            peer: Peer::None,
            peak: Vec::new(),
            paced: Vec::new(),
        }
    }

    pub async fn tollgate(site: &Site, policies: &Policies, layout: Layout) -> Self {
        let start = async |role, flags: Vec<String>| {
            let mut command = site.command(role, &[]);
            command.args(flags).env("TOLLGATE_MAX_CONNECTION_AGE", "1h");
            if layout == Layout::SplitUnobserved {
                command.env("TOLLGATE_DISABLE_METRICS", "true").env("TOLLGATE_DECISION_LOG", "off");
            }
            let process = site.spawn_command(&mut command).await;
            process.wait_until_ready().await;
            process
        };
        let (mut ours, mut targets) = (Vec::new(), Vec::new());
        for pool in policies.pools().into_iter().filter(|_| layout != Layout::Serve) {
            let worker = start("worker", [policies.flags(), vec![format!("--pool={pool}")]].concat()).await;
            targets.push(format!("--workers={pool}={}", worker.address));
            ours.push(worker);
        }
        let (name, front) = match layout {
            Layout::Serve => ("`serve`", start("serve", policies.flags()).await),
            Layout::Split => (SPLIT, start("gateway", targets).await),
            Layout::SplitUnobserved => ("The same without metrics and log", start("gateway", targets).await),
        };
        let subject = Self::new(name, policies, (front.address, site.tls()), "/validate?timeout=10s");
        ours.insert(0, front);
        Self { ours, cases: Case::reviews(policies, pods::pod), ..subject }
    }

    pub fn named(self, name: &str) -> Self {
        Self { name: name.to_owned(), ..self }
    }

    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        let peer = match &self.peer {
            Peer::None => None,
            Peer::Opa(process) => Some(process),
            Peer::Apiserver(cluster) => Some(&cluster.apiserver),
        };
        peer.into_iter().chain(self.ours.iter().map(|process| &**process))
    }

    pub fn cpu_time(&self) -> Duration {
        self.processes().map(Process::cpu_time).sum()
    }

    pub fn rate(&self) -> f64 {
        median(self.peak.iter().map(|sample| sample.rate))
    }

    /// In microseconds for each right answer.
    pub fn cpu(&self) -> f64 {
        median(self.peak.iter().map(|sample| sample.cpu))
    }

    pub fn wrong(&self) -> usize {
        self.peak.iter().chain(&self.paced).map(|sample| sample.wrong).sum()
    }
}

pub fn median(figures: impl IntoIterator<Item = f64>) -> f64 {
    let mut figures: Vec<_> = figures.into_iter().collect();
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

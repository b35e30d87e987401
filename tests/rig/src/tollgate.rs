//! Tollgate processes that share a policy folder and certificates.

use std::io::PipeWriter;
use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::{Client, Process, Protocol, Reply, eventually, free_port};

pub struct Site {
    binary: PathBuf,
    dir: TempDir,
}

impl Site {
    pub fn new(binary: impl AsRef<Path>) -> Self {
        let site = Self { binary: binary.as_ref().to_owned(), dir: TempDir::new().unwrap() };
        std::fs::create_dir(site.policies()).unwrap();
        site
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn policies(&self) -> PathBuf {
        self.path("policies")
    }

    pub fn tls(&self) -> PathBuf {
        self.path("tls")
    }

    /// Replaces a policy file in one step.
    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        std::fs::write(self.path("next"), text).unwrap();
        std::fs::rename(self.path("next"), self.policies().join(name)).unwrap();
    }

    pub fn write_documents(&self, name: &str, documents: &[Value]) {
        self.write(name, documents.iter().map(|document| format!("---\n{document:#}\n")).collect::<String>());
    }

    /// Defaults are given through the environment, so that `flags` override them.
    pub fn command(&self, role: &str, flags: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command.arg(role).args(flags).env("TOLLGATE_TLS_DIR", self.tls()).env("TOLLGATE_POLICIES", self.policies());
        command.env("TOLLGATE_LISTEN", "127.0.0.1:0").env("TOLLGATE_OPS_LISTEN", "127.0.0.1:0");
        command
    }

    /// Starts a process and waits until it listens.
    pub async fn spawn(&self, role: &str, flags: &[&str]) -> Tollgate {
        self.spawn_command(&mut self.command(role, flags)).await
    }

    pub async fn spawn_command(&self, command: &mut Command) -> Tollgate {
        let mut process = Process::start(command);
        let find = |process: &Process, flag: &str| {
            let log = process.log();
            let mut lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            lines.find(|line| line["flag"] == flag)?["address"].as_str()?.parse().ok()
        };
        eventually("tollgate listens", async || {
            process.assert_running();
            find(&process, "--ops-listen").is_some()
        })
        .await;
        let (address, ops) = (find(&process, "--listen"), find(&process, "--ops-listen").unwrap());
        Tollgate { process, address: address.unwrap_or(ops), ops, tls: self.tls(), token: String::new() }
    }

    /// Starts a process whose output goes to `pipe`, and waits until it is ready.
    pub async fn start_into(&self, role: &str, pipe: &PipeWriter) -> Tollgate {
        let [address, ops] = [(); 2].map(|()| SocketAddr::from(([127, 0, 0, 1], free_port())));
        let mut command = self.command(role, &[&format!("--listen={address}"), &format!("--ops-listen={ops}")]);
        let tollgate = Tollgate {
            process: Process::start_into(&mut command, Some(pipe)),
            address,
            ops,
            tls: self.tls(),
            token: String::new(),
        };
        eventually("tollgate listens", async || Client::plain(ops).await.is_ok()).await;
        tollgate.wait_until_ready().await;
        tollgate
    }

    /// Starts a process and waits until it is ready.
    pub async fn start(&self, role: &str, flags: &[&str]) -> Tollgate {
        let tollgate = self.spawn(role, flags).await;
        tollgate.wait_until_ready().await;
        tollgate
    }

    /// Starts a worker for each pool, and a gateway on them.
    pub async fn start_pools(&self, pools: &[&str], gateway_flags: &[&str]) -> (Tollgate, Vec<Tollgate>) {
        let (mut workers, mut targets) = (Vec::new(), Vec::new());
        for pool in pools {
            let worker = self.start("worker", &["--pool", pool]).await;
            targets.push(format!("--workers={pool}={}", worker.address));
            workers.push(worker);
        }
        let flags: Vec<_> = targets.iter().map(String::as_str).chain(gateway_flags.iter().copied()).collect();
        (self.start("gateway", &flags).await, workers)
    }
}

pub struct Tollgate {
    process: Process,
    pub address: SocketAddr,
    pub ops: SocketAddr,
    pub tls: PathBuf,
    /// The webhook token that direct calls carry, if this process needs one.
    pub token: String,
}

impl Deref for Tollgate {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Tollgate {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

impl Tollgate {
    pub async fn client(&self, protocol: Protocol) -> Client {
        Client::tls(self.address, &self.tls, protocol).await.unwrap()
    }

    fn path(&self, endpoint: &str) -> String {
        if self.token.is_empty() { endpoint.to_owned() } else { format!("{endpoint}/{}", self.token) }
    }

    pub async fn validate(&self, review: &Value) -> Value {
        self.client(Protocol::Http1).await.review(&self.path("/validate"), review).await
    }

    pub async fn mutate(&self, review: &Value) -> Value {
        self.client(Protocol::Http1).await.review(&self.path("/mutate"), review).await
    }

    pub async fn get(&self, path: &str) -> Reply {
        Client::plain(self.ops).await.unwrap().send("GET", path, &[], "").await.unwrap()
    }

    pub async fn is_ready(&self) -> bool {
        self.get("/readyz").await.status == 200
    }

    pub async fn wait_until_ready(&self) {
        eventually("tollgate is ready", async || self.is_ready().await).await;
    }

    /// The sum of a metric's series that have all of `labels`, each written `name="value"`. `None` if there are none.
    pub async fn metric(&self, name: &str, labels: &[&str]) -> Option<f64> {
        let reply = self.get("/metrics").await;
        let series = reply
            .text()
            .lines()
            .filter(|line| line.strip_prefix(name).is_some_and(|rest| rest.starts_with(['{', ' '])));
        let wanted = series.filter(|line| labels.iter().all(|label| line.contains(label)));
        wanted.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).reduce(|a, b| a + b)
    }

    /// Waits for the line of the decision log that has `text`.
    pub async fn decision(&self, text: &str) -> Value {
        let find = || {
            self.log().lines().find(|line| line.contains(r#""message":"review""#) && line.contains(text))?.parse().ok()
        };
        eventually(&format!("a decision has {text}"), async || find().is_some()).await;
        find().unwrap()
    }

    pub async fn wait_for_metric(&self, name: &str, labels: &[&str], value: f64) {
        eventually(&format!("{name}{labels:?} is {value}"), async || self.metric(name, labels).await == Some(value))
            .await;
    }
}

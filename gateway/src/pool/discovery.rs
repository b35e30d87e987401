//! From `--workers` to addresses, and one task for each that keeps it connected.

use std::collections::{BTreeSet, HashMap};
use std::net::SocketAddr;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};
use tollgate_policy::DEFAULT_POOL;
use tollgate_serve::tls::Connector;

use super::error::WorkerError;
use super::fleet::{Fleet, Starting};
use super::link::Transport;

const RESOLVE_INTERVAL: Duration = Duration::from_secs(1);
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_ADDRESSES: usize = 1024;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const MIN_BACKOFF: Duration = Duration::from_millis(20);
const MAX_BACKOFF: Duration = Duration::from_millis(500);

/// A target is one value of `--workers`, written as `[POOL=]HOST:PORT[,HOST:PORT...]`.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub pool: String,
    pub hosts: Vec<(String, u16)>,
}

/// This error says why a text is not a [`Target`].
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum InvalidTarget {
    #[error("{0:?} is not HOST:PORT")]
    Host(String),
    #[error("the pool's name is empty")]
    NoPool,
}

impl FromStr for Target {
    type Err = InvalidTarget;

    fn from_str(text: &str) -> Result<Self, InvalidTarget> {
        let (pool, hosts) = text.split_once('=').unwrap_or((DEFAULT_POOL, text));
        let host = |written: &str| {
            let (host, port) = written.trim().rsplit_once(':')?;
            let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
            let is_host = !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:".contains(c));
            Some((host.to_owned(), port.parse().ok().filter(|port| is_host && *port != 0)?))
        };
        let hosts =
            hosts.split(',').map(|written| host(written).ok_or_else(|| InvalidTarget::Host(written.to_owned())));
        if pool.is_empty() {
            return Err(InvalidTarget::NoPool);
        }
        Ok(Self { pool: pool.to_owned(), hosts: hosts.collect::<Result<_, _>>()? })
    }
}

/// Keeps one address connected until it is dropped.
struct Task {
    handle: AbortHandle,
    joined: Arc<AtomicBool>,
}

impl Task {
    fn has_joined(&self) -> bool {
        self.joined.load(Ordering::Relaxed)
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.handle.abort();
    }
}

/// Follows a name for ever. A lookup that fails or finds nothing leaves the last addresses in use.
pub(super) async fn follow(
    fleet: Fleet,
    pool: String,
    (host, port): (String, u16),
    tls: Connector,
    starting: Starting,
) {
    let mut starting = Some(starting);
    let mut tasks: HashMap<SocketAddr, Task> = HashMap::new();
    let mut was_resolved = true;
    loop {
        let found = timeout(RESOLVE_TIMEOUT, tokio::net::lookup_host((host.as_str(), port))).await;
        match found.map_err(std::io::Error::from).flatten().map(BTreeSet::from_iter) {
            Ok(addresses) if !addresses.is_empty() => {
                was_resolved = true;
                // Workers that have left the name stay in use until one of those in it can take over.
                let is_covered = tasks.iter().any(|(address, task)| addresses.contains(address) && task.has_joined());
                tasks.retain(|address, task| addresses.contains(address) || (!is_covered && task.has_joined()));
                for address in addresses.into_iter().take(MAX_ADDRESSES) {
                    tasks.entry(address).or_insert_with(|| {
                        let joined = Arc::<AtomicBool>::default();
                        let task = stay_connected(
                            fleet.clone(),
                            pool.clone(),
                            address,
                            tls.clone(),
                            starting.clone(),
                            joined.clone(),
                        );
                        Task { handle: tokio::spawn(task).abort_handle(), joined }
                    });
                }
            }
            result if std::mem::take(&mut was_resolved) => {
                let error = result.err().map_or("no addresses".into(), |error| error.to_string());
                tracing::warn!(
                    pool,
                    host,
                    error,
                    known = tasks.len(),
                    "cannot resolve workers; keeping the known ones"
                );
            }
            _ => {}
        }
        starting = None;
        sleep(RESOLVE_INTERVAL).await;
    }
}

async fn stay_connected(
    fleet: Fleet,
    pool: String,
    address: SocketAddr,
    tls: Connector,
    mut starting: Option<Starting>,
    is_joined: Arc<AtomicBool>,
) {
    let (mut backoff, mut last_error) = (MIN_BACKOFF, None);
    loop {
        let connect = async { fleet.join(Some(&pool), Transport::connect(&tls, address).await?).await };
        let joined = timeout(CONNECT_TIMEOUT, connect).await.unwrap_or(Err(WorkerError::Timeout));
        starting.take();
        match joined {
            Ok(mut member) => {
                tracing::info!(pool, %address, "worker joined");
                is_joined.store(true, Ordering::Relaxed);
                let reason = member.follow().await.to_string();
                is_joined.store(false, Ordering::Relaxed);
                tracing::info!(pool, %address, reason, "worker left");
                (backoff, last_error) = (MIN_BACKOFF, None);
            }
            Err(error) if Some(&error) != last_error.as_ref() => {
                tracing::warn!(pool, %address, error = error.to_string(), "cannot use a worker; trying again");
                last_error = Some(error);
            }
            Err(_) => {}
        }
        sleep(backoff).await;
        backoff = MAX_BACKOFF.min(backoff * 2);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_has_a_pool_and_hosts() {
        let hosts = vec![("workers.svc".to_owned(), 9443), ("::1".to_owned(), 1)];
        assert_eq!("slow=workers.svc:9443,[::1]:1".parse(), Ok(Target { pool: "slow".into(), hosts }));
        assert_eq!("127.0.0.1:80".parse::<Target>().unwrap().pool, "default");
    }

    #[test]
    fn a_malformed_target_is_refused() {
        for text in ["", "host", "=a:1", "a:0", "a:1,", "a=b:1,c=d:2", "https://a:1", "a:70000"] {
            assert!(text.parse::<Target>().is_err(), "{text}");
        }
    }
}

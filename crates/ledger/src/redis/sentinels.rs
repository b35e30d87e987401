//! Asking the sentinels for the primary, over connections that stay open.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use redis::RedisConnectionInfo;
use redis::aio::MultiplexedConnection;
use tokio::time::{Instant, timeout};

use super::address::{Address, Host, Topology};
use super::error::Outage;

const TIMEOUT: Duration = Duration::from_secs(1);
/// While others answer, a sentinel that has failed is left alone for this long.
const REST: Duration = Duration::from_secs(5);

pub(super) struct Sentinels {
    address: Arc<Address>,
    /// There is one for each host.
    lines: Vec<Line>,
}

#[derive(Default)]
struct Line {
    connection: Option<MultiplexedConnection>,
    failed: Option<Instant>,
}

impl Sentinels {
    pub fn new(address: Arc<Address>) -> Self {
        Self { lines: address.hosts.iter().map(|_| Line::default()).collect(), address }
    }

    /// The primary, as most of the sentinels that answer see it. `None` where there are no sentinels.
    pub async fn elected(&mut self) -> Result<Option<Host>, Outage> {
        let (address, Topology::Sentinel { master }) = (&self.address, &self.address.topology) else { return Ok(None) };
        let has_any = self.lines.iter().any(|line| line.connection.is_some());
        let is_due = |line: &Line| !has_any || line.failed.is_none_or(|time| time.elapsed() > REST);
        let lines = self.lines.iter_mut().zip(&address.hosts).filter(|(line, _)| is_due(line));
        let answers = join_all(Vec::from_iter(lines.map(|(line, host)| line.ask(address, host, master)))).await;
        let votes =
            |answer: &&Result<Host, Outage>| answers.iter().filter(|other| other.is_ok() && other == answer).count();
        answers.iter().max_by_key(votes).cloned().transpose().map_err(|error| Outage::NoPrimary(error.into()))
    }
}

impl Line {
    async fn ask(&mut self, address: &Arc<Address>, host: &Host, master: &str) -> Result<Host, Outage> {
        let open = self.connection.clone();
        let asking = async {
            if let Some(connection) = open {
                return ask(connection, master).await;
            }
            let credentials = address.credentials().await?;
            // A sentinel has either no password or the servers'.
            match ask(address.open(host, RedisConnectionInfo::default(), &credentials).await?, master).await {
                Err(Outage::NoLogin(_)) => {
                    ask(address.open(host, credentials.login.clone(), &credentials).await?, master).await
                }
                answer => answer,
            }
        };
        let answer = timeout(TIMEOUT, asking).await.unwrap_or(Err(Outage::SentinelTimeout));
        self.connection = answer.as_ref().ok().map(|(connection, _)| connection.clone());
        self.failed = answer.is_err().then(Instant::now);
        answer?.1.ok_or_else(|| Outage::UnknownMaster(master.to_owned()))
    }
}

async fn ask(
    mut connection: MultiplexedConnection,
    master: &str,
) -> Result<(MultiplexedConnection, Option<Host>), Outage> {
    let found = redis::cmd("SENTINEL").arg("get-master-addr-by-name").arg(master).query_async(&mut connection).await?;
    Ok((connection, found))
}

//! Opening a connection to the primary, however Redis is deployed.

use std::time::Duration;

use futures_util::future::join_all;
use redis::aio::MultiplexedConnection;
use redis::cluster::ClusterClientBuilder;
use redis::cluster_async::ClusterConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, RedisConnectionInfo,
    RedisResult, ScriptInvocation, Value,
};

use super::address::{Address, Host, Topology};
use super::error::Outage;

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const SENTINEL_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) enum Connection {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl Connection {
    /// One round trip, and two more if the server does not have the script yet.
    pub async fn run(mut self, script: &ScriptInvocation<'_>) -> RedisResult<Value> {
        match &mut self {
            Self::Single(connection) => script.invoke_async(connection).await,
            Self::Cluster(connection) => script.invoke_async(connection).await,
        }
    }
}

fn tcp() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}

impl Address {
    /// The primary, as most of the sentinels that answer see it. `None` where there are no sentinels.
    pub async fn elected(&self) -> Result<Option<Host>, Outage> {
        let Topology::Sentinel { master } = &self.topology else { return Ok(None) };
        let ask = async |sentinel, login| {
            let mut connection = self.open(sentinel, login).await?;
            let found = redis::cmd("SENTINEL")
                .arg("get-master-addr-by-name")
                .arg(master)
                .query_async::<Option<Host>>(&mut connection)
                .await;
            found?.ok_or_else(|| Outage::UnknownMaster(master.clone()))
        };
        let answers = self.hosts.iter().map(async |sentinel| {
            // A sentinel has either no password or the servers'.
            let either = async {
                match ask(sentinel, RedisConnectionInfo::default()).await {
                    Err(Outage::NoLogin(_)) => ask(sentinel, self.login()?).await,
                    answer => answer,
                }
            };
            tokio::time::timeout(SENTINEL_TIMEOUT, either).await.unwrap_or(Err(Outage::SentinelTimeout))
        });
        let answers = join_all(answers).await;
        let votes =
            |answer: &&Result<Host, Outage>| answers.iter().filter(|other| other.is_ok() && other == answer).count();
        answers.iter().max_by_key(votes).cloned().transpose().map_err(|error| Outage::NoPrimary(error.into()))
    }

    pub async fn connect(&self, elected: Option<&Host>) -> Result<Connection, Outage> {
        let login = self.login()?.set_db(self.database);
        if self.topology != Topology::Cluster {
            let host = elected.unwrap_or(&self.hosts[0]);
            let opened = match self.open(host, login.clone()).await {
                // A server that is given the same Secret in a variable, as the chart's is, keeps the line end.
                Err(error) if let Some(whole) = self.untrimmed_password() => {
                    self.open(host, login.set_password(whole)).await.or(Err(error))
                }
                opened => opened,
            };
            return opened.map(Connection::Single);
        }
        let seeds = self.hosts.iter().map(|host| self.info(host, login.clone())).collect::<Result<Vec<_>, _>>()?;
        let mut builder = ClusterClientBuilder::new(seeds)
            .tcp_settings(tcp())
            .connection_timeout(CONNECT_TIMEOUT / 2)
            .retries(2)
            .min_retry_wait(10)
            .max_retry_wait(50);
        if let Some(certificates) = self.certificates()? {
            builder = builder.certs(certificates);
        }
        let client = builder.build()?;
        client.get_async_connection().await.map(Connection::Cluster).map_err(Outage::from)
    }

    fn login(&self) -> Result<RedisConnectionInfo, Outage> {
        let login = self
            .username
            .iter()
            .fold(RedisConnectionInfo::default().set_skip_set_lib_name(), RedisConnectionInfo::set_username);
        Ok(self.password()?.into_iter().fold(login, RedisConnectionInfo::set_password))
    }

    fn info(&self, (host, port): &Host, login: RedisConnectionInfo) -> Result<ConnectionInfo, Outage> {
        let address = match self.tls {
            true => ConnectionAddr::TcpTls { host: host.clone(), port: *port, insecure: false, tls_params: None },
            false => ConnectionAddr::Tcp(host.clone(), *port),
        };
        let info = address.into_connection_info()?;
        Ok(info.set_tcp_settings(tcp()).set_redis_settings(login))
    }

    async fn open(&self, host: &Host, login: RedisConnectionInfo) -> Result<MultiplexedConnection, Outage> {
        let info = self.info(host, login)?;
        let client = match self.certificates()? {
            Some(certificates) => Client::build_with_tls(info, certificates),
            None => Client::open(info),
        };
        // Callers have their own deadlines.
        let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let connection = async { client?.get_multiplexed_async_connection_with_config(&config).await };
        connection.await.map_err(Outage::from)
    }
}

//! Opening a connection to the primary, however Redis is deployed.

use std::sync::Arc;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::cluster::ClusterClientBuilder;
use redis::cluster_async::ClusterConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, RedisConnectionInfo,
    RedisResult, ScriptInvocation, TlsCertificates, Value,
};

use super::address::{Address, Host, Topology};
use super::error::Outage;

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// These come from files, which are read again for each connection.
pub(super) struct Credentials {
    pub login: RedisConnectionInfo,
    untrimmed_password: Option<String>,
    certificates: Option<TlsCertificates>,
}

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
    /// Reads the files on another thread, since this one serves reviews.
    pub async fn credentials(self: &Arc<Self>) -> Result<Credentials, Outage> {
        let address = self.clone();
        let read = move || {
            let (login, certificates) = (address.login()?, address.certificates()?);
            Ok(Credentials { login, untrimmed_password: address.untrimmed_password(), certificates })
        };
        tokio::task::spawn_blocking(read).await.map_err(|error| Outage::Redis(error.to_string()))?
    }

    pub async fn connect(self: &Arc<Self>, elected: Option<&Host>) -> Result<Connection, Outage> {
        let credentials = self.credentials().await?;
        let login = credentials.login.clone().set_db(self.database);
        if self.topology != Topology::Cluster {
            let host = elected.unwrap_or(&self.hosts[0]);
            let opened = match self.open(host, login.clone(), &credentials).await {
                // A server that is given the same Secret in a variable, as the chart's is, keeps the line end.
                Err(error) if let Some(whole) = &credentials.untrimmed_password => {
                    self.open(host, login.set_password(whole), &credentials).await.or(Err(error))
                }
                opened => opened,
            };
            return opened.map(Connection::Single);
        }
        let seeds = self.hosts.iter().map(|host| self.info(host, login.clone())).collect::<Result<Vec<_>, _>>()?;
        let mut builder = ClusterClientBuilder::new(seeds)
            .tcp_settings(tcp())
            .connection_timeout(CONNECT_TIMEOUT / 2)
            // A call that fails or is redirected ends the connection, so that a change of server is never hidden.
            .retries(0);
        if let Some(certificates) = credentials.certificates {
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

    pub async fn open(
        &self,
        host: &Host,
        login: RedisConnectionInfo,
        credentials: &Credentials,
    ) -> Result<MultiplexedConnection, Outage> {
        let info = self.info(host, login)?;
        let client = match credentials.certificates.clone() {
            Some(certificates) => Client::build_with_tls(info, certificates),
            None => Client::open(info),
        };
        // Callers have their own deadlines.
        let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let connection = async { client?.get_multiplexed_async_connection_with_config(&config).await };
        connection.await.map_err(Outage::from)
    }
}

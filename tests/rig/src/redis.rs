//! Throw-away Redis: one server, a primary and a replica under Sentinel, or a Cluster.

use std::net::SocketAddr;
use std::process::Command;

use redis::{FromRedisValue, RedisResult};
use tempfile::TempDir;

use crate::{Process, eventually, free_port};

pub struct Redis {
    pub process: Process,
    pub address: SocketAddr,
    dir: TempDir,
    /// This is the program, and then its flags.
    words: Vec<String>,
}

impl Redis {
    pub async fn start(flags: &[&str]) -> Self {
        Self::start_on(free_port(), "", flags).await
    }

    pub async fn start_valkey() -> Self {
        Self::start_program("valkey-server", free_port(), "", &[]).await
    }

    pub async fn start_on(port: u16, config: &str, flags: &[&str]) -> Self {
        Self::start_program("redis-server", port, config, flags).await
    }

    async fn start_program(program: &str, port: u16, config: &str, flags: &[&str]) -> Self {
        let dir = TempDir::new().unwrap();
        std::fs::write(dir.path().join("redis.conf"), format!("bind 127.0.0.1\nport {port}\n{config}")).unwrap();
        let words: Vec<_> = [program].iter().chain(flags).map(|word| (*word).to_owned()).collect();
        let address = SocketAddr::from(([127, 0, 0, 1], port));
        Self { process: Self::launch(&dir, &words, address).await, address, dir, words }
    }

    async fn launch(dir: &TempDir, words: &[String], address: SocketAddr) -> Process {
        let (mut command, flags) = (Command::new(&words[0]), &words[1..]);
        command.current_dir(dir).arg("redis.conf").args(flags);
        if !flags.iter().any(|flag| flag == "--sentinel") {
            command.args(["--save", "", "--repl-diskless-sync-delay", "0"]);
        }
        let mut process = Process::start(&mut command);
        eventually("Redis listens", async || {
            process.assert_running();
            tokio::net::TcpStream::connect(address).await.is_ok()
        })
        .await;
        process
    }

    /// Kills the server and starts it again, on whatever it has saved.
    pub async fn restart(&mut self) {
        self.process.kill();
        self.process = Self::launch(&self.dir, &self.words, self.address).await;
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address)
    }

    pub async fn try_call<T: FromRedisValue>(&self, words: &[&str]) -> RedisResult<T> {
        let config = redis::AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let mut connection =
            redis::Client::open(self.url())?.get_multiplexed_async_connection_with_config(&config).await?;
        redis::cmd(words[0]).arg(&words[1..]).query_async(&mut connection).await
    }

    pub async fn call<T: FromRedisValue>(&self, words: &[&str]) -> T {
        self.try_call(words).await.unwrap_or_else(|error| panic!("{words:?}: {error}"))
    }

    pub async fn wait_for_text(&self, words: &[&str], text: &str) {
        // A server whose role changes drops its clients.
        let has_text = async || self.try_call::<String>(words).await.is_ok_and(|reply| reply.contains(text));
        eventually(&format!("{words:?} has {text}"), has_text).await;
    }

    /// Makes this server a replica, and waits until it has the data.
    pub async fn follow(&self, primary: &Redis) {
        self.call::<()>(&["REPLICAOF", "127.0.0.1", &primary.address.port().to_string()]).await;
        self.wait_for_text(&["INFO", "replication"], "master_link_status:up").await;
    }

    /// How many scripts have run, and the microseconds that they took.
    pub async fn script_use(&self) -> (u64, u64) {
        let statistics: String = self.call(&["INFO", "commandstats"]).await;
        let line = statistics.lines().find_map(|line| line.strip_prefix("cmdstat_evalsha:")).unwrap_or_default();
        let field = |name| line.split(',').find_map(|pair| pair.strip_prefix(name)?.parse().ok()).unwrap_or(0);
        (field("calls="), field("usec="))
    }
}

pub struct Sentinels {
    pub primary: Redis,
    pub replica: Redis,
    pub sentinels: Vec<Redis>,
}

impl Sentinels {
    pub async fn start() -> Self {
        let (primary, replica) = (Redis::start(&[]).await, Redis::start(&[]).await);
        replica.follow(&primary).await;
        let config = format!(
            "sentinel monitor main 127.0.0.1 {} 2\nsentinel down-after-milliseconds main 2000\nsentinel failover-timeout main 3000\n",
            primary.address.port()
        );
        let mut sentinels = Vec::new();
        for _ in 0..3 {
            sentinels.push(Redis::start_on(free_port(), &config, &["--sentinel"]).await);
        }
        for sentinel in &sentinels {
            sentinel.wait_for_text(&["INFO", "sentinel"], "slaves=1,sentinels=3").await;
        }
        Self { primary, replica, sentinels }
    }

    pub fn url(&self) -> String {
        format!("redis+sentinel://{}/main", hosts(&self.sentinels))
    }
}

fn hosts(servers: &[Redis]) -> String {
    servers.iter().map(|server| server.address.to_string()).collect::<Vec<_>>().join(",")
}

pub struct RedisCluster {
    pub nodes: Vec<Redis>,
}

async fn start_node(bus: &str) -> Redis {
    Redis::start(&["--cluster-enabled", "yes", "--cluster-port", bus, "--cluster-node-timeout", "3000"]).await
}

impl RedisCluster {
    /// Three primaries.
    pub async fn start() -> Self {
        let mut nodes = Vec::new();
        let buses = [(); 3].map(|()| free_port().to_string());
        for (bus, [first, last]) in buses.iter().zip([["0", "5460"], ["5461", "10922"], ["10923", "16383"]]) {
            let node = start_node(bus).await;
            node.call::<()>(&["CLUSTER", "ADDSLOTSRANGE", first, last]).await;
            for (other, bus) in nodes.iter().zip(&buses) {
                let Redis { address, .. } = other;
                node.call::<()>(&["CLUSTER", "MEET", "127.0.0.1", &address.port().to_string(), bus]).await;
            }
            nodes.push(node);
        }
        for node in &nodes {
            node.wait_for_text(&["CLUSTER", "INFO"], "cluster_state:ok").await;
        }
        Self { nodes }
    }

    /// Gives the position of the node that has `key`, and a new replica of it.
    pub async fn add_replica_for(&self, key: &str) -> (usize, Redis) {
        let slot: usize = self.nodes[0].call(&["CLUSTER", "KEYSLOT", key]).await;
        let (position, bus) = (usize::from(slot > 5460) + usize::from(slot > 10922), free_port().to_string());
        let (replica, id) = (start_node(&bus).await, self.nodes[position].call::<String>(&["CLUSTER", "MYID"]).await);
        for node in &self.nodes {
            node.call::<()>(&["CLUSTER", "MEET", "127.0.0.1", &replica.address.port().to_string(), &bus]).await;
        }
        eventually("it follows", async || replica.try_call::<()>(&["CLUSTER", "REPLICATE", &id]).await.is_ok()).await;
        replica.wait_for_text(&["INFO", "replication"], "master_link_status:up").await;
        for node in &self.nodes {
            node.wait_for_text(&["CLUSTER", "NODES"], &format!("slave {id}")).await;
        }
        (position, replica)
    }

    pub fn url(&self) -> String {
        format!("redis+cluster://{}", hosts(&self.nodes))
    }
}

//! A TCP relay on loopback, in the place of a Service: it spreads connections, and can move, cut or stall them.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};

pub struct Relay {
    pub address: SocketAddr,
    shared: Arc<Shared>,
    acceptor: AbortHandle,
}

struct Shared {
    targets: Mutex<Vec<SocketAddr>>,
    connections: Mutex<JoinSet<()>>,
    /// The bytes that clients may still send.
    allowance: AtomicI64,
}

impl Relay {
    pub async fn start(targets: &[SocketAddr]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let shared = Arc::new(Shared {
            targets: targets.to_vec().into(),
            connections: Mutex::default(),
            allowance: i64::MAX.into(),
        });
        let accepting = shared.clone();
        let acceptor = tokio::spawn(async move {
            for turn in 0.. {
                let (client, _) = listener.accept().await.unwrap();
                let targets = accepting.targets.lock().unwrap().clone();
                let mut connections = accepting.connections.lock().unwrap();
                while connections.try_join_next().is_some() {}
                let shared = accepting.clone();
                connections.spawn(async move { drop(shared.relay(client, targets[turn % targets.len()]).await) });
            }
        });
        Self { address, shared, acceptor: acceptor.abort_handle() }
    }

    /// For new connections only.
    pub fn point_at(&self, targets: &[SocketAddr]) {
        *self.shared.targets.lock().unwrap() = targets.to_vec();
    }

    pub fn cut(&self) {
        self.shared.connections.lock().unwrap().abort_all();
    }

    /// Passes on this many more bytes from clients, and then none.
    pub fn stall_after(&self, bytes: i64) {
        self.shared.allowance.store(bytes, Ordering::Relaxed);
    }

    pub fn has_stalled(&self) -> bool {
        self.shared.allowance.load(Ordering::Relaxed) < 0
    }
}

impl Shared {
    async fn relay(&self, mut client: TcpStream, target: SocketAddr) -> std::io::Result<()> {
        let mut server = TcpStream::connect(target).await?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        let ((mut from_client, mut to_client), (mut from_server, mut to_server)) = (client.split(), server.split());
        let requests = async {
            let mut buffer = vec![0; 16 << 10];
            loop {
                let length = from_client.read(&mut buffer).await?;
                if length == 0 {
                    return Ok(());
                }
                if self.allowance.fetch_sub(length as i64, Ordering::Relaxed) >= length as i64 {
                    to_server.write_all(&buffer[..length]).await?;
                }
            }
        };
        tokio::select! { result = requests => result, result = tokio::io::copy(&mut from_server, &mut to_client) => result.map(drop) }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.acceptor.abort();
        self.cut();
    }
}

//! A client that behaves as kube-apiserver does behind a Service: it keeps its connection until it is told to close it,
//! picks an endpoint only when it dials, and never repeats a call.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use bytes::Bytes;

use crate::{Client, Protocol, Reply, Tollgate};

#[derive(Clone)]
pub struct Service {
    endpoint: Arc<Mutex<SocketAddr>>,
    trust: PathBuf,
}

pub struct Caller {
    service: Service,
    client: Option<Client>,
}

impl Service {
    pub fn new(gateway: &Tollgate) -> Self {
        Self { endpoint: Arc::new(gateway.address.into()), trust: gateway.tls.clone() }
    }

    pub fn point_at(&self, gateway: &Tollgate) {
        *self.endpoint.lock().unwrap() = gateway.address;
    }

    pub fn caller(&self) -> Caller {
        Caller { service: self.clone(), client: None }
    }
}

impl Caller {
    pub async fn post(&mut self, path: &str, body: impl Into<Bytes>) -> Result<Reply, String> {
        let mut client = match self.client.take() {
            Some(client) => client,
            None => {
                let address = *self.service.endpoint.lock().unwrap();
                Client::tls(address, &self.service.trust, Protocol::Http1)
                    .await
                    .map_err(|error| format!("cannot connect: {error}"))?
            }
        };
        let reply = client.post(path, body).await.map_err(|error| format!("{error:?}"))?;
        self.client = Some(client).filter(|_| reply.headers.get("connection").is_none_or(|value| value != "close"));
        Ok(reply)
    }
}

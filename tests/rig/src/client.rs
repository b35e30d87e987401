//! An HTTP client on one connection.

use std::error::Error;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::{http1, http2};
use hyper::{HeaderMap, Request};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Http1,
    Http2,
}

pub struct Client {
    address: SocketAddr,
    sender: Sender,
}

enum Sender {
    Http1(http1::SendRequest<Full<Bytes>>),
    Http2(http2::SendRequest<Full<Bytes>>),
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Reply {
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    /// The texts of an apiserver's `Warning` headers, sorted.
    pub fn warnings(&self) -> Vec<String> {
        let text =
            |header: &hyper::header::HeaderValue| serde_json::from_slice(&header.as_bytes()["299 - ".len()..]).unwrap();
        let mut warnings: Vec<String> = self.headers.get_all("warning").iter().map(text).collect();
        warnings.sort();
        warnings
    }
}

/// Trusts the `ca.crt` in `trust`, and presents the certificate in `identity`.
pub async fn connect_tls(
    address: SocketAddr,
    trust: &Path,
    identity: Option<&Path>,
    protocol: Protocol,
) -> Result<TlsStream<TcpStream>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_file_iter(trust.join("ca.crt"))?.flatten());
    let builder = ClientConfig::builder_with_provider(tollgate_serve::tls::provider());
    let builder = builder.with_safe_default_protocol_versions()?.with_root_certificates(roots);
    let mut config = match identity {
        Some(dir) => builder.with_client_auth_cert(
            vec![CertificateDer::from_pem_file(dir.join("tls.crt"))?],
            PrivateKeyDer::from_pem_file(dir.join("tls.key"))?,
        )?,
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![if protocol == Protocol::Http2 { "h2" } else { "http/1.1" }.into()];
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    Ok(TlsConnector::from(Arc::new(config)).connect(address.ip().into(), stream).await?)
}

impl Client {
    pub async fn plain(address: SocketAddr) -> Result<Self> {
        Self::over(TcpStream::connect(address).await?, address, Protocol::Http1).await
    }

    pub async fn tls(address: SocketAddr, trust: &Path, protocol: Protocol) -> Result<Self> {
        Self::over(connect_tls(address, trust, None, protocol).await?, address, protocol).await
    }

    pub async fn over(
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        address: SocketAddr,
        protocol: Protocol,
    ) -> Result<Self> {
        let sender = if protocol == Protocol::Http1 {
            let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
            tokio::spawn(connection);
            Sender::Http1(sender)
        } else {
            let (sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
            tokio::spawn(connection);
            Sender::Http2(sender)
        };
        Ok(Self { address, sender })
    }

    pub async fn send(
        &mut self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: impl Into<Bytes>,
    ) -> Result<Reply> {
        let request = headers
            .iter()
            .fold(Request::builder().method(method), |request, (name, value)| request.header(*name, *value));
        let body = Full::new(body.into());
        let response = match &mut self.sender {
            Sender::Http1(sender) => {
                sender.ready().await?;
                sender.send_request(request.uri(path).header("host", "localhost").body(body)?).await?
            }
            Sender::Http2(sender) => {
                sender.send_request(request.uri(format!("https://{}{path}", self.address)).body(body)?).await?
            }
        };
        let (head, body) = response.into_parts();
        Ok(Reply { status: head.status.as_u16(), headers: head.headers, body: body.collect().await?.to_bytes() })
    }

    pub async fn post(&mut self, path: &str, body: impl Into<Bytes>) -> Result<Reply> {
        self.send("POST", path, &[("content-type", "application/json")], body).await
    }

    /// Sends a review, checks the answer's envelope as kube-apiserver does, and returns its `response`.
    pub async fn review(&mut self, path: &str, review: &Value) -> Value {
        let reply = self.post(path, review.to_string()).await.unwrap();
        assert_eq!(reply.status, 200, "{reply:?}");
        let mut answer = reply.json();
        assert_eq!((&answer["apiVersion"], &answer["kind"]), (&review["apiVersion"], &review["kind"]));
        assert_eq!(answer["response"]["uid"], review["request"]["uid"]);
        answer["response"].take()
    }
}

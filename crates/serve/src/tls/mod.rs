//! Certificates from a folder laid out like a Secret: `tls.crt`, `tls.key` and `ca.crt`. They are reloaded when they
//! change; a connection keeps those that it was made with.

mod generate;
mod reload;
mod verify;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, ServerConfig};
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};
use tokio_util::task::AbortOnDropHandle;

use crate::stream::ReadAhead;

pub use generate::{Authority, check_host, generate_if_empty};

use self::reload::{Material, Reloading};

pub const CERTIFICATE: &str = "tls.crt";
pub const KEY: &str = "tls.key";
pub const AUTHORITY: &str = "ca.crt";

/// This error names a file of certificates or keys, and what is wrong with it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{}: {message}", path.display())]
pub struct Error {
    path: PathBuf,
    message: String,
}

fn at<E: std::fmt::Display>(path: &Path) -> impl Fn(E) -> Error {
    move |error| Error { path: path.to_owned(), message: error.to_string() }
}

/// The cryptography that every TLS connection of the process uses.
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is the one provider that all our crates share")]
pub fn provider() -> Arc<CryptoProvider> {
    use rustls::crypto::ring::{default_provider, kx_group};
    // P-384 costs ten times as much, and kube-apiserver shakes hands anew for each call of a burst past 25.
    Arc::new(CryptoProvider {
        kx_groups: vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1],
        ..default_provider()
    })
}

/// This says who may be at the other end of a connection.
#[derive(Clone, Debug)]
pub struct Peers {
    /// A file of the authorities that a peer's certificate must chain to.
    pub authority: PathBuf,
    /// If there are any, the certificate must have one as its common name or as a DNS name.
    pub names: Vec<String>,
}

impl Peers {
    /// Those of the folder's `ca.crt`.
    pub fn of(dir: &Path, names: Vec<String>) -> Self {
        Self { authority: dir.join(AUTHORITY), names }
    }
}

/// An acceptor is the server's side of TLS.
#[derive(Clone)]
pub struct Acceptor(Reloading<ServerConfig>, Handle);

impl Acceptor {
    /// With `clients`, a client must present a certificate. Handshakes will run on the current runtime, so that a crowd
    /// of new connections does not hold up a listener on another.
    pub fn new(dir: &Path, clients: Option<Peers>) -> Result<Self, Error> {
        let (authority, names) = clients.map(|peers| (peers.authority, peers.names)).unzip();
        let build = move |Material { identity, roots }| {
            let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
            let builder = match roots {
                Some(roots) => {
                    let chain = WebPkiClientVerifier::builder_with_provider(roots, provider())
                        .build()
                        .map_err(|error| rustls::Error::General(error.to_string()))?;
                    builder.with_client_cert_verifier(Arc::new(verify::Client {
                        chain,
                        names: names.clone().unwrap_or_default(),
                    }))
                }
                None => builder.with_no_client_auth(),
            };
            let mut config = builder.with_cert_resolver(identity);
            config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
            Ok(config)
        };
        Reloading::start("server", dir, authority, build).map(|config| Self(config, Handle::current()))
    }

    pub(crate) async fn accept(&self, stream: TcpStream) -> io::Result<server::TlsStream<ReadAhead>> {
        let handshake = TlsAcceptor::from(self.0.current()).accept(ReadAhead::new(stream));
        AbortOnDropHandle::new(self.1.spawn(handshake)).await?
    }
}

/// A connector is the client's side of mutual TLS for HTTP/2.
#[derive(Clone)]
pub struct Connector(Reloading<ClientConfig>);

impl Connector {
    pub fn new(dir: &Path, Peers { authority, names }: Peers) -> Result<Self, Error> {
        let build = move |Material { identity, roots }| {
            let verifier = verify::Server {
                roots: roots.ok_or_else(|| rustls::Error::General("there is no authority".into()))?,
                names: names.clone(),
                provider: provider(),
            };
            let mut config = ClientConfig::builder_with_provider(provider())
                .with_safe_default_protocol_versions()?
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(verifier))
                .with_client_cert_resolver(identity);
            config.alpn_protocols = vec![b"h2".to_vec()];
            Ok(config)
        };
        Reloading::start("client", dir, Some(authority), build).map(Self)
    }

    pub async fn connect(&self, address: std::net::SocketAddr) -> io::Result<client::TlsStream<ReadAhead>> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        TlsConnector::from(self.0.current()).connect(ServerName::from(address.ip()), ReadAhead::new(stream)).await
    }
}

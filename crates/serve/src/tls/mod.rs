//! Certificates from a folder laid out like a Secret: `tls.crt`, `tls.key` and `ca.crt`.

mod generate;
mod verify;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

pub use generate::generate_if_empty;

pub const CERTIFICATE: &str = "tls.crt";
pub const KEY: &str = "tls.key";
pub const AUTHORITY: &str = "ca.crt";

#[derive(Debug, thiserror::Error)]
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
    Arc::new(rustls::crypto::ring::default_provider())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let text = std::fs::read(path).map_err(at(path))?;
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&text).collect();
    found.ok().filter(|found| !found.is_empty()).ok_or("holds no valid PEM certificate").map_err(at(path))
}

fn identity(dir: &Path) -> Result<Arc<SingleCertAndKey>, Error> {
    let (chain, path) = (certificates(&dir.join(CERTIFICATE))?, dir.join(KEY));
    let text = std::fs::read(&path).map_err(at(&path))?;
    // The parser's own error would quote the key.
    let key = PrivateKeyDer::from_pem_slice(&text).or(Err("holds no valid PEM private key")).map_err(at(&path))?;
    let certified = CertifiedKey::from_der(chain, key, &provider());
    let certified = certified.map_err(|error| format!("does not go with {CERTIFICATE}: {error}")).map_err(at(&path))?;
    Ok(Arc::new(certified.into()))
}

fn roots(path: &Path) -> Result<Arc<RootCertStore>, Error> {
    let mut roots = RootCertStore::empty();
    certificates(path)?.into_iter().try_for_each(|certificate| roots.add(certificate)).map_err(at(path))?;
    Ok(Arc::new(roots))
}

#[derive(Clone)]
pub struct Acceptor(Arc<ServerConfig>);

impl Acceptor {
    /// With `client_authority`, a client must present a certificate that chains to that file.
    pub fn new(dir: &Path, client_authority: Option<&Path>) -> Result<Self, Error> {
        let builder =
            ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().map_err(at(dir))?;
        let builder = match client_authority {
            Some(path) => {
                let verifier = WebPkiClientVerifier::builder_with_provider(roots(path)?, provider()).build();
                builder.with_client_cert_verifier(verifier.map_err(at(path))?)
            }
            None => builder.with_no_client_auth(),
        };
        let mut config = builder.with_cert_resolver(identity(dir)?);
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Self(Arc::new(config)))
    }

    pub(crate) async fn accept(&self, stream: TcpStream) -> io::Result<server::TlsStream<TcpStream>> {
        TlsAcceptor::from(self.0.clone()).accept(stream).await
    }
}

/// The client's side of mutual TLS for HTTP/2. It accepts any server whose certificate chains to `ca.crt`.
#[derive(Clone)]
pub struct Connector(Arc<ClientConfig>);

impl Connector {
    pub fn new(dir: &Path) -> Result<Self, Error> {
        let verifier = verify::ByAuthority { roots: roots(&dir.join(AUTHORITY))?, provider: provider() };
        let mut config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(at(dir))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_client_cert_resolver(identity(dir)?);
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Self(Arc::new(config)))
    }

    pub async fn connect(&self, address: std::net::SocketAddr) -> io::Result<client::TlsStream<TcpStream>> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        TlsConnector::from(self.0.clone()).connect(ServerName::from(address.ip()), stream).await
    }
}

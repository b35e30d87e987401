//! Following certificate files. The key pair and the authorities change apart, so a bad one never holds back the other.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use arc_swap::ArcSwap;
use metrics::{counter, describe_counter, describe_gauge, gauge};
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use super::{CERTIFICATE, Error, KEY, at, provider};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const KEEPING: &str = "cannot use the new certificates; the last good ones stay in use";
const MAX_FILE_BYTES: u64 = 4 << 20;

pub(super) struct Material {
    pub identity: Arc<SingleCertAndKey>,
    pub roots: Option<Arc<RootCertStore>>,
}

pub(super) struct Reloading<T>(Arc<ArcSwap<T>>);

impl<T> Clone for Reloading<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Send + Sync + 'static> Reloading<T> {
    /// `side` tells a process's two uses of one folder apart in metrics.
    pub fn start(
        side: &'static str,
        dir: &Path,
        authority: Option<PathBuf>,
        build: impl Fn(Material) -> Result<T, rustls::Error> + Send + 'static,
    ) -> Result<Self, Error> {
        describe_counter!("tollgate_certificate_reloads_total", "Changes of certificate files, by result.");
        describe_gauge!(
            "tollgate_certificate_expiry_timestamp_seconds",
            "When the certificate in use, or the last of its authorities, expires."
        );
        let mut identity =
            Followed::new(side, "certificate", vec![dir.join(CERTIFICATE), dir.join(KEY)], parse_identity)?;
        let mut roots = authority.map(|path| Followed::new(side, "authority", vec![path], parse_roots)).transpose()?;
        let material = |identity: &Followed<_>, roots: &Option<Followed<_>>| Material {
            identity: Arc::clone(&identity.value),
            roots: roots.as_ref().map(|roots| Arc::clone(&roots.value)),
        };
        let current = Arc::new(ArcSwap::from_pointee(build(material(&identity, &roots)).map_err(at(dir))?));
        let target = Arc::downgrade(&current);
        let follow = move || {
            while let Some(target) = target.upgrade() {
                if identity.poll() | roots.as_mut().is_some_and(Followed::poll) {
                    match build(material(&identity, &roots)) {
                        Ok(config) => target.store(Arc::new(config)),
                        Err(error) => tracing::error!(error = error.to_string(), "{KEEPING}"),
                    }
                    identity.announce();
                    roots.iter_mut().for_each(Followed::announce);
                }
                std::thread::sleep(POLL_INTERVAL);
            }
        };
        std::thread::Builder::new().name("certificates".into()).spawn(follow).map_err(at(dir))?;
        Ok(Self(current))
    }

    pub fn current(&self) -> Arc<T> {
        self.0.load_full()
    }
}

/// The contents of some files, or why they cannot be read.
type Contents = Result<Vec<Vec<u8>>, Error>;
/// Gives a value, and when it expires in Unix seconds.
type Parse<T> = fn(&[PathBuf], &[Vec<u8>]) -> Result<(T, i64), Error>;

struct Followed<T> {
    value: Arc<T>,
    expiry: i64,
    labels: [(&'static str, &'static str); 2],
    paths: Vec<PathBuf>,
    parse: Parse<T>,
    seen: Contents,
    judged: Contents,
    is_announced: bool,
}

fn read(paths: &[PathBuf]) -> Result<Vec<Vec<u8>>, Error> {
    let read = |path: &PathBuf| {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes))
            .map(|_| bytes)
            .map_err(at(path))
    };
    paths.iter().map(read).collect()
}

fn has_passed(expiry: i64) -> bool {
    SystemTime::UNIX_EPOCH.elapsed().is_ok_and(|now| now.as_secs() as i64 > expiry)
}

impl<T> Followed<T> {
    fn new(side: &'static str, file: &'static str, paths: Vec<PathBuf>, parse: Parse<T>) -> Result<Self, Error> {
        let (contents, labels) = (read(&paths)?, [("side", side), ("file", file)]);
        let (value, expiry) = parse(&paths, &contents)?;
        if has_passed(expiry) {
            tracing::error!(path = ?paths[0], "the certificate has expired");
        }
        gauge!("tollgate_certificate_expiry_timestamp_seconds", &labels).set(expiry as f64);
        let followed = Self {
            value: value.into(),
            expiry,
            labels,
            paths,
            parse,
            seen: Ok(contents.clone()),
            judged: Ok(contents),
            is_announced: true,
        };
        ["success", "failure"].into_iter().for_each(|result| followed.count(result, 0));
        Ok(followed)
    }

    fn count(&self, result: &'static str, times: u64) {
        counter!("tollgate_certificate_reloads_total", &[self.labels[0], self.labels[1], ("result", result)])
            .increment(times);
    }

    /// Tells whether there is a new value. Files must be alike twice, so that none is judged half-way through a change.
    fn poll(&mut self) -> bool {
        let before = std::mem::replace(&mut self.seen, read(&self.paths));
        if self.seen != before || self.seen == self.judged {
            return false;
        }
        self.judged = before;
        let parsed = self.seen.clone().and_then(|contents| (self.parse)(&self.paths, &contents));
        match parsed.and_then(|parsed| {
            if has_passed(parsed.1) { Err(at(&self.paths[0])("the certificate has expired")) } else { Ok(parsed) }
        }) {
            Ok((value, expiry)) => (self.value, self.expiry, self.is_announced) = (value.into(), expiry, false),
            Err(error) => {
                tracing::error!(error = error.to_string(), "{KEEPING}");
                self.count("failure", 1);
            }
        }
        !self.is_announced
    }

    /// For once the new value is in use.
    fn announce(&mut self) {
        if !std::mem::replace(&mut self.is_announced, true) {
            tracing::info!(path = ?self.paths[0], "reloaded certificates");
            gauge!("tollgate_certificate_expiry_timestamp_seconds", &self.labels).set(self.expiry as f64);
            self.count("success", 1);
        }
    }
}

/// Each with its expiry. There is at least one.
fn certificates(path: &Path, text: &[u8]) -> Result<Vec<(CertificateDer<'static>, i64)>, Error> {
    let dated = |certificate: Result<CertificateDer<'static>, _>| {
        let certificate = certificate.ok()?;
        let expiry = x509_parser::parse_x509_certificate(&certificate).ok()?.1.validity().not_after.timestamp();
        Some((certificate, expiry))
    };
    let found: Option<Vec<_>> = CertificateDer::pem_slice_iter(text).map(dated).collect();
    found.filter(|found| !found.is_empty()).ok_or("holds no valid PEM certificate").map_err(at(path))
}

fn parse_identity(paths: &[PathBuf], contents: &[Vec<u8>]) -> Result<(SingleCertAndKey, i64), Error> {
    let (chain, expiries): (Vec<_>, Vec<_>) = certificates(&paths[0], &contents[0])?.into_iter().unzip();
    // The parser's own error would quote the key.
    let key =
        PrivateKeyDer::from_pem_slice(&contents[1]).or(Err("holds no valid PEM private key")).map_err(at(&paths[1]))?;
    let certified = CertifiedKey::from_der(chain, key, &provider())
        .map_err(|error| format!("does not go with {CERTIFICATE}: {error}"));
    Ok((certified.map_err(at(&paths[1]))?.into(), expiries[0]))
}

fn parse_roots(paths: &[PathBuf], contents: &[Vec<u8>]) -> Result<(RootCertStore, i64), Error> {
    let (mut roots, mut last) = (RootCertStore::empty(), i64::MIN);
    for (certificate, expiry) in certificates(&paths[0], &contents[0])? {
        roots.add(certificate).map_err(at(&paths[0]))?;
        last = last.max(expiry);
    }
    Ok((roots, last))
}

//! Making certificates: for the controller to hand out, and a set for one machine, so that trying tollgate needs no openssl.

use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::client::verify_server_name;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::ParsedCertificate;

use super::{AUTHORITY, CERTIFICATE, Error, KEY, at};

const DAY: Duration = Duration::from_secs(24 * 3600);
/// The longest that macOS accepts.
const VALID_DAYS: u32 = 820;

/// P-256 signs ten times as fast as the default, P-384.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

/// Makes a set for `localhost`, `127.0.0.1`, `::1` and `also`, unless the folder has one of the three files. The
/// authority's key is not kept. Returns whether it made one.
pub fn generate_if_empty(dir: &Path, also: Option<&str>) -> Result<bool, Error> {
    fs::create_dir_all(dir).map_err(at(dir))?;
    // Processes that start together on one folder must end up with one set. A mount that cannot lock is a Secret's.
    let _lock = File::open(dir).and_then(|folder| folder.lock().map(|()| folder));
    if [CERTIFICATE, KEY, AUTHORITY].iter().any(|name| dir.join(name).symlink_metadata().is_ok()) {
        return Ok(false);
    }
    let names: Vec<_> = ["localhost", "127.0.0.1", "::1"].into_iter().chain(also).collect();
    let authority =
        Authority::new("tollgate local authority".into(), SystemTime::now() + DAY * VALID_DAYS).map_err(at(dir))?;
    let ([certificate, key], authority) =
        (authority.issue("tollgate", &names).map_err(at(dir))?, authority.certificate);
    for (name, text, mode) in [(KEY, key, 0o600), (CERTIFICATE, certificate, 0o644), (AUTHORITY, authority, 0o644)] {
        let path = dir.join(name);
        let file = OpenOptions::new().write(true).create_new(true).mode(mode).open(&path);
        file.and_then(|mut file| file.write_all(text.as_bytes())).map_err(at(&path))?;
    }
    Ok(true)
}

/// An authority is a CA that can issue certificates. It has no `Debug`, since it has a key.
#[derive(Clone, PartialEq)]
pub struct Authority {
    pub name: String,
    /// PEM, as is the key.
    pub certificate: String,
    pub key: String,
    pub expires: SystemTime,
}

impl Authority {
    pub fn new(name: String, expires: SystemTime) -> Result<Self, rcgen::Error> {
        let (key, mut authority) = (new_key()?, Self { name, certificate: String::new(), key: String::new(), expires });
        (authority.certificate, authority.key) =
            (authority.own_parameters()?.self_signed(&key)?.pem(), key.serialize_pem());
        Ok(authority)
    }

    fn parameters(&self, common_name: &str, names: &[&str]) -> Result<CertificateParams, rcgen::Error> {
        let mut parameters = CertificateParams::new(names.iter().map(|name| (*name).to_owned()).collect::<Vec<_>>())?;
        parameters.distinguished_name.push(DnType::CommonName, common_name);
        // For clocks that are behind.
        parameters.not_before = (SystemTime::now() - DAY).into();
        parameters.not_after = self.expires.into();
        Ok(parameters)
    }

    fn own_parameters(&self) -> Result<CertificateParams, rcgen::Error> {
        let mut parameters = self.parameters(&self.name, &[])?;
        parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(parameters)
    }

    /// A certificate for a server and a client, and its key. It expires with the authority.
    pub fn issue(&self, common_name: &str, names: &[&str]) -> Result<[String; 2], rcgen::Error> {
        let mut leaf = self.parameters(common_name, names)?;
        leaf.is_ca = IsCa::ExplicitNoCa;
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        leaf.use_authority_key_identifier_extension = true;
        let (key, issuer) = (new_key()?, Issuer::new(self.own_parameters()?, KeyPair::from_pem(&self.key)?));
        Ok([leaf.signed_by(&key, &issuer)?.pem(), key.serialize_pem()])
    }
}

/// Fails unless a client that dials `host` would accept the name in the folder's certificate.
pub fn check_host(dir: &Path, host: &str) -> Result<(), Error> {
    let path = dir.join(CERTIFICATE);
    let certificate = CertificateDer::from_pem_file(&path).map_err(at(&path))?;
    let (parsed, name) =
        (ParsedCertificate::try_from(&certificate).map_err(at(&path))?, ServerName::try_from(host).map_err(at(&path))?);
    verify_server_name(&parsed, &name)
        .or(Err(format!(
            "is not for {host}, so kube-apiserver would refuse it; pass an empty --tls-dir to have one made"
        )))
        .map_err(at(&path))
}

//! A certificate set for one machine, so that trying tollgate needs no openssl.

use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};

use super::{AUTHORITY, CERTIFICATE, Error, KEY, at};

const DAY: Duration = Duration::from_secs(24 * 3600);
/// The longest that macOS accepts.
const VALID_DAYS: u32 = 820;

/// P-256 signs ten times as fast as the default, P-384.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

/// Makes a set for `localhost`, `127.0.0.1` and `::1` unless the folder has one of the three files. The authority's key
/// is not kept. Returns whether it made one.
pub fn generate_if_empty(dir: &Path) -> Result<bool, Error> {
    fs::create_dir_all(dir).map_err(at(dir))?;
    // Processes that start together on one folder must end up with one set. A mount that cannot lock is a Secret's.
    let _lock = File::open(dir).and_then(|folder| folder.lock().map(|()| folder));
    if [CERTIFICATE, KEY, AUTHORITY].iter().any(|name| dir.join(name).symlink_metadata().is_ok()) {
        return Ok(false);
    }
    let [authority, certificate, key] = issue().map_err(at(dir))?;
    for (name, text, mode) in [(KEY, key, 0o600), (CERTIFICATE, certificate, 0o644), (AUTHORITY, authority, 0o644)] {
        let path = dir.join(name);
        let file = OpenOptions::new().write(true).create_new(true).mode(mode).open(&path);
        file.and_then(|mut file| file.write_all(text.as_bytes())).map_err(at(&path))?;
    }
    Ok(true)
}

fn issue() -> Result<[String; 3], rcgen::Error> {
    let parameters = |common_name: &str, names: &[&str]| {
        let mut parameters = CertificateParams::new(names.iter().map(|name| (*name).to_owned()).collect::<Vec<_>>())?;
        parameters.distinguished_name.push(DnType::CommonName, common_name);
        parameters.not_before = (SystemTime::now() - DAY).into();
        parameters.not_after = (SystemTime::now() + DAY * VALID_DAYS).into();
        Ok::<_, rcgen::Error>(parameters)
    };
    let mut authority = parameters("tollgate local authority", &[])?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let authority = CertifiedIssuer::self_signed(authority, new_key()?)?;

    let mut leaf = parameters("tollgate", &["localhost", "127.0.0.1", "::1"])?;
    leaf.is_ca = IsCa::ExplicitNoCa;
    leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    leaf.use_authority_key_identifier_extension = true;
    let key = new_key()?;
    Ok([authority.pem(), leaf.signed_by(&key, &authority)?.pem(), key.serialize_pem()])
}

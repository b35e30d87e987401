//! Certificates with names of a test's choosing.

use std::path::Path;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

fn new_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()
}

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut parameters = CertificateParams::default();
        parameters.distinguished_name.push(DnType::CommonName, name);
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(parameters, new_key()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// Writes `tls.crt`, `tls.key` and `ca.crt`, for `name` and for loopback.
    pub fn issue(&self, dir: &Path, name: &str) {
        self.issue_until(dir, name, 4096);
    }

    /// The certificate expires as `year` begins.
    pub fn issue_until(&self, dir: &Path, name: &str, year: i32) {
        let mut parameters = CertificateParams::new([name, "localhost", "127.0.0.1"].map(String::from)).unwrap();
        parameters.distinguished_name.push(DnType::CommonName, name);
        parameters.not_after = rcgen::date_time_ymd(year, 1, 1);
        let key = new_key();
        let certificate = parameters.signed_by(&key, &self.0).unwrap();
        std::fs::create_dir_all(dir).unwrap();
        for (file, text) in [("tls.crt", certificate.pem()), ("tls.key", key.serialize_pem()), ("ca.crt", self.pem())] {
            std::fs::write(dir.join(file), text).unwrap();
        }
    }
}

/// Changes the certificates in `dir` as a kubelet changes a Secret's, by replacing one link. `change` is given a copy.
pub fn mount(dir: &Path, change: impl FnOnce(&Path)) {
    use std::os::unix::fs::symlink;
    const FILES: [&str; 4] = ["tls.crt", "tls.key", "ca.crt", "webhook-token.json"];
    let version = format!("..{}", fastrand::u64(..));
    std::fs::create_dir_all(dir.join(&version)).unwrap();
    for file in FILES.iter().filter(|file| dir.join(file).exists()) {
        std::fs::copy(dir.join(file), dir.join(&version).join(file)).unwrap();
    }
    change(&dir.join(&version));
    symlink(&version, dir.join("..next")).unwrap();
    std::fs::rename(dir.join("..next"), dir.join("..data")).unwrap();
    for file in FILES.iter().filter(|file| !dir.join(file).is_symlink()) {
        symlink(format!("..data/{file}"), dir.join(file)).unwrap();
    }
}

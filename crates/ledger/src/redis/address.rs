//! Where Redis is, and how to log in.

use std::path::{Path, PathBuf};
use std::time::Duration;

use percent_encoding::percent_decode_str;
use redis::{ClientTlsConfig, TlsCertificates};

use super::error::InvalidSettings;

/// These settings say where Redis is and how to log in. They have no `Debug`, since the URL may have a password.
#[derive(Clone)]
pub struct Settings {
    /// `redis[s][+sentinel|+cluster]://[USER[:PASSWORD]@]HOST[:PORT][,...][/MASTER][/DATABASE]`.
    pub url: String,
    /// Read again for each connection.
    pub password_file: Option<PathBuf>,
    /// `ca.crt`, and perhaps `tls.crt` and `tls.key`. Read again for each connection.
    pub tls_dir: Option<PathBuf>,
    /// Tells this ledger's keys from others in the same Redis.
    pub name: String,
    /// For one call.
    pub timeout: Duration,
    /// This process charges quotas, so the leader waits for its holds after a loss of data.
    pub is_gateway: bool,
}

pub(super) type Host = (String, u16);

#[derive(Debug, PartialEq)]
pub(super) enum Topology {
    Single,
    Sentinel { master: String },
    Cluster,
}

pub(super) struct Address {
    pub topology: Topology,
    pub hosts: Vec<Host>,
    pub tls: bool,
    pub database: i64,
    pub username: Option<String>,
    password: Option<String>,
    password_file: Option<PathBuf>,
    tls_dir: Option<PathBuf>,
}

impl Address {
    pub fn new(settings: &Settings) -> Result<Self, InvalidSettings> {
        let (scheme, rest) = settings.url.split_once("://").ok_or(InvalidSettings::Scheme)?;
        let (login, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (username, password) = login.split_once(':').unwrap_or((login, ""));
        let mut parts = rest.trim_end_matches('/').split('/');
        let hosts = parts.next().unwrap_or_default();
        let (tls, form) = scheme
            .strip_prefix("rediss")
            .map(|form| (true, form))
            .or(scheme.strip_prefix("redis").map(|form| (false, form)))
            .ok_or(InvalidSettings::Scheme)?;
        let (topology, default_port) = match form {
            "" if hosts.contains(',') => {
                return Err(InvalidSettings::SeveralHosts);
            }
            "" => (Topology::Single, 6379),
            "+cluster" => (Topology::Cluster, 6379),
            "+sentinel" => {
                (Topology::Sentinel { master: parts.next().ok_or(InvalidSettings::NoMaster)?.into() }, 26379)
            }
            _ => return Err(InvalidSettings::Scheme),
        };
        let database =
            parts.next().map_or(Some(0), |number| number.parse::<u16>().ok()).filter(|_| parts.next().is_none());
        let database = database.filter(|number| *number == 0 || topology != Topology::Cluster);
        let text = |encoded: &str| {
            Some(percent_decode_str(encoded).decode_utf8_lossy().into_owned()).filter(|text| !text.is_empty())
        };
        if settings.tls_dir.is_some() && !tls {
            return Err(InvalidSettings::CertificatesWithoutTls);
        }
        let address = Self {
            topology,
            hosts: hosts
                .split(',')
                .map(|text| host(text, default_port))
                .collect::<Option<_>>()
                .ok_or(InvalidSettings::Host)?,
            tls,
            database: database.ok_or(InvalidSettings::Database)?.into(),
            username: text(username),
            password: text(password),
            password_file: settings.password_file.clone(),
            tls_dir: settings.tls_dir.clone(),
        };
        address.password().and(address.certificates())?;
        Ok(address)
    }

    pub fn password(&self) -> Result<Option<String>, InvalidSettings> {
        let Some(path) = &self.password_file else { return Ok(self.password.clone()) };
        let text = String::from_utf8(read(path)?).map_err(|_| InvalidSettings::PasswordNotText(path.clone()))?;
        match text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']) {
            "" => Err(InvalidSettings::NoPassword(path.clone())),
            password => Ok(Some(password.to_owned())),
        }
    }

    /// Gives the password file's whole text, if it has more than the password: a line end, or a byte order mark.
    pub fn untrimmed_password(&self) -> Option<String> {
        let text = std::fs::read_to_string(self.password_file.as_ref()?).ok()?;
        (Some(&text) != self.password().ok()?.as_ref()).then_some(text)
    }

    /// `None` trusts the system's authorities.
    pub fn certificates(&self) -> Result<Option<TlsCertificates>, InvalidSettings> {
        let Some(dir) = &self.tls_dir else { return Ok(None) };
        let client = || {
            Ok::<_, InvalidSettings>(ClientTlsConfig {
                client_cert: read(&dir.join("tls.crt"))?,
                client_key: read(&dir.join("tls.key"))?,
            })
        };
        let client_tls = dir.join("tls.crt").exists().then(client).transpose()?;
        Ok(Some(TlsCertificates { client_tls, root_cert: Some(read(&dir.join("ca.crt"))?) }))
    }
}

fn read(path: &Path) -> Result<Vec<u8>, InvalidSettings> {
    std::fs::read(path).map_err(|error| InvalidSettings::Unreadable { path: path.to_owned(), cause: error.to_string() })
}

fn host(text: &str, default_port: u16) -> Option<Host> {
    let (name, port) = match text.strip_prefix('[') {
        Some(rest) => rest.split_once(']')?,
        None => text.split_at(text.find(':').unwrap_or(text.len())),
    };
    let port = if port.is_empty() { default_port } else { port.strip_prefix(':')?.parse().ok()? };
    (!name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:".contains(c)))
        .then(|| (name.to_owned(), port))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Result<Address, InvalidSettings> {
        Address::new(&Settings {
            is_gateway: true,
            url: url.into(),
            password_file: None,
            tls_dir: None,
            name: String::new(),
            timeout: Duration::ZERO,
        })
    }

    #[test]
    fn a_url_gives_topology_hosts_login_and_database() {
        let address = parse("rediss+sentinel://app:p%40ss/@a,[::1]:1/main/3").unwrap();
        assert_eq!(address.topology, Topology::Sentinel { master: "main".into() });
        assert_eq!(address.hosts, [("a".into(), 26379), ("::1".into(), 1)]);
        assert_eq!((address.tls, address.database, address.password().unwrap()), (true, 3, Some("p@ss/".into())));
        assert_eq!(parse("redis://cache/").unwrap().hosts, [("cache".into(), 6379)]);
    }

    #[test]
    fn a_malformed_url_is_refused_without_being_quoted() {
        for url in [
            "hush",
            "http://:hush@a",
            "redis://:hush@",
            "redis://a:hush",
            "redis://a,hush",
            "redis+sentinel://hush",
            "redis+cluster://hush/1",
            "redis://a?password=hush",
        ] {
            assert!(parse(url).is_err_and(|error| !error.to_string().contains("hush")), "{url}");
        }
    }
}

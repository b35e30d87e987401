//! Why Redis cannot be used.

use std::path::PathBuf;
use std::time::Duration;

use redis::RedisError;

use crate::InvalidName;

/// This error says what is wrong with the settings for Redis. It never quotes the URL, which may have a password.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum InvalidSettings {
    #[error(transparent)]
    Name(#[from] InvalidName),
    #[error("the Redis URL must start with redis://, redis+sentinel:// or redis+cluster://, or with rediss for TLS")]
    Scheme,
    #[error("a Redis URL with several hosts must be redis+sentinel:// or redis+cluster://")]
    SeveralHosts,
    #[error("a Sentinel URL must end in /MASTER")]
    NoMaster,
    #[error("the Redis URL has a host that is not HOST or HOST:PORT")]
    Host,
    #[error("the Redis URL may end only in a database's number, and for a Cluster in nothing")]
    Database,
    #[error("certificates for Redis were given, so its URL must start with rediss")]
    CertificatesWithoutTls,
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: String },
    #[error("{} is not UTF-8", .0.display())]
    PasswordNotText(PathBuf),
    #[error("{} has no password in it", .0.display())]
    NoPassword(PathBuf),
}

/// An outage says why a connection or a call to Redis failed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(super) enum Outage {
    #[error("no connection has been tried yet")]
    NotTried,
    #[error(transparent)]
    Settings(#[from] InvalidSettings),
    /// The server wants a login.
    #[error("{0}")]
    NoLogin(String),
    /// The server has no memory left.
    #[error("{0}")]
    Full(String),
    /// This is any other error of the server or of its client library.
    #[error("{0}")]
    Redis(String),
    #[error("connecting timed out")]
    ConnectTimeout,
    #[error("no answer in {0:?}")]
    NoAnswer(Duration),
    #[error("it knows no master {0:?}")]
    UnknownMaster(String),
    #[error("it timed out")]
    SentinelTimeout,
    #[error("no sentinel names a primary: {0}")]
    NoPrimary(Box<Outage>),
    #[error("the sentinels name another primary")]
    OtherPrimary,
}

impl From<RedisError> for Outage {
    fn from(error: RedisError) -> Self {
        match error.code() {
            Some("NOAUTH") => Self::NoLogin(error.to_string()),
            Some("OOM") => Self::Full(error.to_string()),
            _ => Self::Redis(error.to_string()),
        }
    }
}

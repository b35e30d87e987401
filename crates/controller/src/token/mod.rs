//! The controller's side of the [webhook token](tollgate_serve::token): it keeps the keyring, hands it to the gateways,
//! and replaces the token in two steps. First the webhooks get a new token. Once every kube-apiserver has had time to
//! use it, the older ones stop being valid.

mod pods;
mod rotation;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tollgate_cluster::Api;
use tollgate_serve::logging::Throttle;
use tollgate_serve::token::{self, Callers, Keyring};

use crate::certificates::now;
use crate::webhooks::{Configurations, Webhooks};

pub(crate) use self::rotation::Rotation;

/// How often a process that does not lead reads the keyring from the webhook configuration.
const FOLLOW_INTERVAL: Duration = Duration::from_secs(1);

/// These settings say where the keyring is kept, and how fast its tokens change.
#[derive(Clone)]
pub struct TokenSettings {
    pub store: TokenStore,
    /// The webhooks get a new token this often.
    pub interval: Duration,
    /// How long a new key may take to reach every gateway.
    pub overlap: Duration,
}

/// A token store is where the keyring outlives a controller, and how it gets from there to the gateways.
#[derive(Clone)]
pub enum TokenStore {
    /// It is in a Secret that the gateways mount.
    Secret { namespace: String, name: String },
    /// It is in an annotation of the validating webhook configuration, which takes no further permission. Every
    /// controller process reads it there, and hands it to the gateways beside it.
    Configuration(Handover),
}

/// A handover is how a controller process gives the keyring to the gateways beside it.
#[derive(Clone)]
pub enum Handover {
    /// The gateway is in this process.
    Memory(Callers),
    /// The gateways follow this file.
    File(PathBuf),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("cannot keep the webhook token's Secret: {0}")]
    Secret(#[from] tollgate_cluster::Error),
    #[error(transparent)]
    Keyring(#[from] token::Error),
}

impl Handover {
    fn give(&self, keyring: &Keyring) {
        static THROTTLE: Throttle = Throttle::new();
        match self {
            Self::Memory(callers) => callers.set(keyring.clone()),
            Self::File(path) => {
                if let Err(error) = replace_file(path, &keyring.to_json())
                    && THROTTLE.allows()
                {
                    tracing::error!(
                        ?path,
                        %error,
                        "cannot give the gateways the webhook token's keyring, so anyone can call them; \
                         pass --webhook-token-secret, or a --webhook-token-file that can be written"
                    );
                }
            }
        }
    }
}

/// Only its owner can read the file, and a reader never sees half of it.
fn replace_file(path: &Path, text: &str) -> std::io::Result<()> {
    if std::fs::read_to_string(path).is_ok_and(|stored| stored == text) {
        return Ok(());
    }
    let mut next = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    next.write_all(text.as_bytes())?;
    next.persist(path)?;
    Ok(())
}

impl TokenSettings {
    /// Hands over the keyring that another process keeps in the configuration. It never ends.
    pub(crate) async fn follow(&self, api: &Api, webhooks: &Webhooks) {
        loop {
            tokio::time::sleep(FOLLOW_INTERVAL).await;
            self.catch_up(api, webhooks).await;
        }
    }

    /// Does one round of [`TokenSettings::follow`]. If the configuration cannot be read, the last keyring stays.
    pub(crate) async fn catch_up(&self, api: &Api, webhooks: &Webhooks) {
        if let TokenStore::Configuration(handover) = &self.store
            && let Ok(stored) = webhooks.read(api).await
            && !webhooks.is_foreign(&stored)
            && let Some(keyring) = keyring_for(&stored)
        {
            handover.give(&keyring);
        }
    }
}

/// Gives a keyring that accepts the calls that these configurations make. Where they have none, its key signs nothing.
fn keyring_for(stored: &Configurations) -> Option<Keyring> {
    match stored.keyring() {
        Some(text) => Keyring::parse(text).ok(),
        None => Keyring::generate(now(), Some(stored.tokens()).filter(|tokens| !tokens.is_empty())?).ok(),
    }
}

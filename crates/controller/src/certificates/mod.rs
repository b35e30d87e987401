//! Issuing certificates into Secrets. The authorities' keys are in one of their own, which no pod mounts.

mod authorities;

use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value as Json, json};
use sha2::{Digest, Sha256};
use tollgate_cluster::Api;
use tollgate_serve::tls::{AUTHORITY, CERTIFICATE, KEY};

use self::authorities::Authorities;
use crate::secret::Secret;

pub(crate) use self::authorities::now;

const STATE: &str = "authorities.json";
/// Put on the authorities' Secret, it starts a renewal.
const ROTATE: &str = "tollgate.dev/rotate";
/// On the others: a digest of what was issued, and by whom.
const ISSUED: &str = "tollgate.dev/issued";

/// This error says why the webhooks have no authorities to trust. It never quotes a key.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Api(#[from] tollgate_cluster::Error),
    #[error("the Secret {name} is unusable, since {problem}")]
    UnusableSecret { name: String, problem: &'static str },
    #[error("there is no authority")]
    NoAuthority,
    #[error("{0}")]
    Signing(String),
    #[error("{}: {cause}", .path.display())]
    File { path: PathBuf, cause: std::io::Error },
    #[error("{} must have certificates, and no key", .0.display())]
    NotABundle(PathBuf),
}

/// These settings say where certificates are issued, for which host, and for how long.
#[derive(Clone)]
pub struct Issuing {
    pub namespace: String,
    /// The Secrets are `<instance>-ca`, `-gateway-tls` and `-worker-tls`.
    pub instance: String,
    /// The name that kube-apiserver dials. A worker's is `<instance>-worker`.
    pub host: String,
    pub validity: Duration,
    /// How long a change of a Secret may take to reach every pod.
    pub overlap: Duration,
}

impl Issuing {
    async fn secret(&self, api: &Api, suffix: &str) -> Result<Secret, Error> {
        let name = format!("{}-{suffix}", self.instance);
        Ok(Secret::read(api, &self.namespace, &name, &self.instance).await?)
    }

    /// Brings the Secrets up to date, and gives the bundle for the webhooks. `registered` is the one that they have.
    pub(crate) async fn reconcile(&self, api: &Api, registered: &str) -> Result<String, Error> {
        let mut own = self.secret(api, "ca").await?;
        let mut leaves = [
            (self.secret(api, "gateway-tls").await?, self.host.clone()),
            (self.secret(api, "worker-tls").await?, format!("{}-worker", self.instance)),
        ];
        let mut state = match own.text(STATE).as_str() {
            "" => Authorities::new(leaves[0].0.text(AUTHORITY)),
            text => Authorities::parse(text)
                .map_err(|problem| Error::UnusableSecret { name: format!("{}-ca", self.instance), problem })?,
        };
        let annotations = own.json.pointer_mut("/metadata/annotations").and_then(Json::as_object_mut);
        let asked = annotations.and_then(|annotations| annotations.remove(ROTATE)).is_some();
        state.advance(now(), self.validity, self.overlap, asked)?;
        let (bundle, (signer, replaces)) = (state.bundle(), state.signer().ok_or(Error::NoAuthority)?);
        for (secret, name) in &mut leaves {
            let digest = |secret: &Secret| {
                STANDARD.encode(Sha256::digest(
                    [&signer.certificate, &**name, &secret.text(CERTIFICATE), &secret.text(KEY)].join("\n"),
                ))
            };
            if secret.text(CERTIFICATE).is_empty()
                || (replaces && secret.json["metadata"]["annotations"][ISSUED] != digest(secret))
            {
                let [certificate, key] =
                    signer.issue(name, &[name]).map_err(|error| Error::Signing(error.to_string()))?;
                secret.set(CERTIFICATE, &certificate);
                secret.set(KEY, &key);
                secret.json["metadata"]["annotations"][ISSUED] = digest(secret).into();
            }
            secret.set(AUTHORITY, &bundle);
        }
        let is_distributed = registered == bundle && leaves.iter().all(|(secret, _)| !secret.is_changed());
        state.distributed = state.distributed.or(Some(now())).filter(|_| is_distributed);
        // The key is kept before anything that it signed is handed out.
        own.set(STATE, &json!(state).to_string());
        own.save(api).await?;
        for (secret, name) in &leaves {
            if secret.save(api).await? {
                tracing::info!(name, trusted = bundle.matches("BEGIN").count(), "wrote certificates");
            }
        }
        Ok(bundle)
    }
}

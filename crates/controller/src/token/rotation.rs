//! The leader's steps from one token to the next.
//!
//! kube-apiserver keeps a little memory for each path that it has called until it restarts, so the token cannot change
//! every minute. It changes on a slow schedule, and also after the events that make calls fail and so show it.

use std::time::Duration;

use serde_json::Value as Json;
use tokio::time::Instant;
use tollgate_cluster::Api;
use tollgate_serve::logging::Throttle;
use tollgate_serve::token::{self, Keyring};

use super::pods::Pods;
use super::{Error, TokenSettings, TokenStore};
use crate::certificates::now;
use crate::secret::Secret;
use crate::webhooks::{Configurations, Credentials, Webhooks};

/// How long every kube-apiserver has to start using a new token, unless tokens change more often than this.
const SWITCHING_TIME: Duration = Duration::from_secs(60);
const POD_CHECK_INTERVAL: Duration = Duration::from_secs(10);

/// A rotation is what the leader remembers about tokens. A new leader starts with none, and so waits longer, never less.
#[derive(Default)]
pub(crate) struct Rotation {
    /// The keyring as it was last stored, or handed over to be stored.
    keyring: Option<Keyring>,
    /// A token that is to make the earlier ones invalid, and since when the webhooks have had it or a newer one.
    registered: Option<(String, Instant)>,
    /// How the gateways' pods were when they were last looked at, and when that was.
    gateways: Option<(Json, Instant)>,
    /// True while nothing suggests that a call with the newest token has failed. A new leader cannot know that.
    is_undisturbed: bool,
}

impl Rotation {
    /// Takes the steps that are due, and gives what the webhooks should now be registered with.
    pub async fn advance(
        &mut self,
        api: &Api,
        settings: &TokenSettings,
        webhooks: &Webhooks,
        stored: &Configurations,
    ) -> Result<Credentials, Error> {
        let (keyring, token, annotation) = match &settings.store {
            TokenStore::Secret { namespace, name } => {
                let mut secret = Secret::read(api, namespace, name, &webhooks.name).await?;
                let text = Some(secret.text(token::FILE)).filter(|text| !text.is_empty());
                let (keyring, token) = self.step(api, settings, webhooks, stored, text.as_deref()).await?;
                secret.set(token::FILE, &keyring.to_json());
                secret.save(api).await?;
                (keyring, token, None)
            }
            TokenStore::Configuration(handover) => {
                // A configuration that was deleted is put back with the key that it had.
                let remembered = self.keyring.as_ref().filter(|_| !stored.has_validating()).map(Keyring::to_json);
                let text = stored.keyring().or(remembered.as_deref());
                let (keyring, token) = self.step(api, settings, webhooks, stored, text).await?;
                handover.give(&keyring);
                let annotation = keyring.to_json();
                (keyring, token, Some(annotation))
            }
        };
        self.keyring = Some(keyring);
        Ok(Credentials { token, keyring: annotation })
    }

    /// Records that the webhooks have `token`, or with `None`, that it is not known what they have.
    pub fn note_registered(&mut self, token: Option<&str>) {
        let pending = self.keyring.as_ref().zip(token).and_then(|(keyring, token)| {
            let serial = own_serial(keyring, token)?;
            (serial > keyring.oldest || !keyring.inherited.is_empty()).then(|| (token.to_owned(), Instant::now()))
        });
        self.registered = pending.map(|pending| self.registered.take().unwrap_or(pending));
    }

    async fn check_gateways(&mut self, api: &Api, webhooks: &Webhooks) {
        if self.gateways.as_ref().is_none_or(|(_, checked)| checked.elapsed() >= POD_CHECK_INTERVAL)
            && let Ok(health) = Pods::list(api, webhooks).await.map(|pods| pods.gateway_health())
        {
            self.is_undisturbed &= self.gateways.as_ref().is_none_or(|(earlier, _)| *earlier == health);
            self.gateways = Some((health, Instant::now()));
        }
    }

    /// Gives the keyring to store, and the token to register.
    async fn step(
        &mut self,
        api: &Api,
        settings: &TokenSettings,
        webhooks: &Webhooks,
        stored: &Configurations,
        text: Option<&str>,
    ) -> Result<(Keyring, String), Error> {
        self.check_gateways(api, webhooks).await;
        let registered = stored.tokens();
        let mut keyring = match text.map(Keyring::parse) {
            Some(Ok(keyring)) => keyring,
            Some(Err(token::Error::LaterFormat)) => return Err(token::Error::LaterFormat.into()),
            _ => {
                // Suspended webhooks have no path that would show that an upgrade is under way.
                let is_upgrade = registered.is_empty()
                    && Pods::list(api, webhooks).await.is_ok_and(|pods| pods.outdated().is_some());
                self.is_undisturbed = true;
                tracing::info!("making a new key for the webhook token");
                Keyring::generate(now(), if is_upgrade { vec![String::new()] } else { registered.clone() })?
            }
        };
        let is_in_use = registered.iter().any(|token| own_serial(&keyring, token).is_some());
        if let Some(inherited) = keyring.inherited.first().cloned()
            && !is_in_use
            && !have_gateways_the_key(api, settings, webhooks, &keyring).await
        {
            return Ok((keyring, inherited));
        }
        let switching_time = SWITCHING_TIME.min(settings.interval);
        if let Some((token, _)) = self.registered.take_if(|(_, since)| since.elapsed() >= switching_time)
            && let Some(serial) = own_serial(&keyring, &token)
        {
            keyring.oldest = keyring.oldest.max(serial);
            keyring.newest = keyring.newest.max(serial);
            keyring.inherited.clear();
        }
        // After etcd is restored, the stored keyring may be older than the one that the gateways have.
        let last = self.keyring.as_ref().and_then(|last| own_serial(&keyring, &last.token(last.newest)));
        keyring.newest = keyring.newest.max(last.unwrap_or(0));
        let (now, interval) = (now(), settings.interval.as_secs().max(1));
        // A token from the future was made under a wrong clock, and must not last until that time comes.
        let is_suspect = !self.is_undisturbed || keyring.newest >= now + interval;
        if now >= keyring.newest + interval || (is_suspect && self.registered.is_none()) {
            keyring.newest = now.max(keyring.newest + 1);
            self.is_undisturbed = true;
        }
        let token = keyring.token(keyring.newest);
        Ok((keyring, token))
    }
}

/// Gives the serial number of a token that this keyring's key signed.
fn own_serial(keyring: &Keyring, token: &str) -> Option<u64> {
    token::serial(token).filter(|serial| keyring.token(*serial) == token)
}

/// Tells whether every gateway would accept a token of a key that the webhooks have not used yet.
async fn have_gateways_the_key(api: &Api, settings: &TokenSettings, webhooks: &Webhooks, keyring: &Keyring) -> bool {
    static THROTTLE: Throttle = Throttle::new();
    let has_had_time = now().abs_diff(keyring.created) >= settings.overlap.as_secs();
    if !keyring.lets_anyone_call() {
        return has_had_time;
    }
    // A gateway that lets anyone call takes any token, so only the gateways of an earlier release are in the way.
    let cause = match Pods::list(api, webhooks).await {
        Ok(pods) => match pods.outdated() {
            Some(pod) => format!("the pod {pod} of an earlier release is gone"),
            None if pods.is_empty() && !has_had_time => {
                format!("every gateway has had {:?} to be upgraded", settings.overlap)
            }
            None => return true,
        },
        Err(error) => format!("tollgate's pods can be listed ({error})"),
    };
    if THROTTLE.allows() {
        tracing::warn!("anyone can call the gateways, because the webhooks get no token until {cause}");
    }
    false
}

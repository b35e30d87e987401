//! A gateway's knowledge of who may call it.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use metrics::{describe_gauge, gauge};

use super::{Error, Keyring};
use crate::logging::Throttle;

const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// `Callers` decides which calls a gateway answers. Its clones share one state, which changes while the gateway runs.
#[derive(Clone)]
pub struct Callers(Arc<ArcSwap<Rule>>);

#[derive(PartialEq)]
enum Rule {
    /// There is no keyring, because somebody else registers the webhooks.
    Anyone,
    /// There will be a keyring, and it is not known yet.
    Nobody,
    WithToken(Keyring),
}

impl Callers {
    fn new(rule: Rule) -> Self {
        describe_gauge!(
            "tollgate_webhook_token_required",
            "1 while the gateway refuses calls that lack the webhook token."
        );
        rule.report();
        Self(Arc::new(ArcSwap::from_pointee(rule)))
    }

    /// Refuses every call until [`Callers::set`] gives it a keyring.
    pub fn nobody_yet() -> Self {
        Self::new(Rule::Nobody)
    }

    /// Follows the keyring in a file. If the file is not `required`, anyone may call until it appears. Once a keyring has
    /// been read, a file that is missing or damaged changes nothing.
    pub fn from_file(path: PathBuf, required: bool) -> Result<Self, Error> {
        let callers = Self::new(Rule::Anyone);
        match callers.read(&path) {
            Err(Error::Unreadable(error)) if error.kind() == ErrorKind::NotFound && !required => {}
            result => result?,
        }
        let shared = Arc::downgrade(&callers.0);
        std::thread::Builder::new().name("webhook-token".into()).spawn(move || {
            let throttle = Throttle::new();
            while let Some(callers) = shared.upgrade().map(Self) {
                match callers.read(&path) {
                    Err(Error::Unreadable(error)) if error.kind() == ErrorKind::NotFound && !callers.has_keyring() => {}
                    Err(error) if throttle.allows() => tracing::error!(?path, %error, "who may call stays as it was"),
                    _ => {}
                }
                std::thread::sleep(POLL_INTERVAL);
            }
        })?;
        Ok(callers)
    }

    fn read(&self, path: &Path) -> Result<(), Error> {
        let keyring = Keyring::parse(&std::fs::read_to_string(path)?)?;
        if !self.has_keyring() {
            tracing::info!(?path, "calls need the webhook token, since this file exists");
        }
        self.set(keyring);
        Ok(())
    }

    pub fn set(&self, keyring: Keyring) {
        let rule = Rule::WithToken(keyring);
        if **self.0.load() != rule {
            rule.report();
            self.0.store(Arc::new(rule));
        }
    }

    fn has_keyring(&self) -> bool {
        matches!(**self.0.load(), Rule::WithToken(_))
    }

    /// `token` is empty for a path without one.
    pub fn accept(&self, token: &str) -> bool {
        static THROTTLE: Throttle = Throttle::new();
        match &**self.0.load() {
            Rule::WithToken(keyring) => keyring.accepts(token),
            Rule::Nobody => false,
            Rule::Anyone => {
                if !token.is_empty() && THROTTLE.allows() {
                    tracing::warn!(
                        "the webhooks have a token that this gateway cannot check, so anyone can call it; \
                         pass the controller's keyring with --webhook-token-file"
                    );
                }
                true
            }
        }
    }
}

impl Rule {
    fn report(&self) {
        let is_required = match self {
            Self::Anyone => false,
            Self::Nobody => true,
            Self::WithToken(keyring) => !keyring.lets_anyone_call(),
        };
        gauge!("tollgate_webhook_token_required").set(u8::from(is_required));
    }
}

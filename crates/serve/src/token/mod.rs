//! The webhook token: a secret at the end of the webhooks' path, by which a gateway knows that kube-apiserver is calling.
//!
//! kube-apiserver sends no credentials by default, and on a managed cluster it cannot be made to. The path is the one part
//! of a call that the author of a webhook configuration chooses and that other pods cannot read. kube-apiserver quotes it
//! to the user when a call fails, so the controller replaces the token regularly.
//!
//! Each token is signed with a key that the controller and the gateways share. A gateway therefore accepts a new token
//! without having heard of it, and a gateway that hears of a change late only accepts an old token for longer. No token
//! expires by the clock, so calls go on while the controller is stopped.

mod callers;

use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

pub use self::callers::Callers;

/// The name of the stored [`Keyring`], as a file and as a key of a Secret.
pub const FILE: &str = "webhook-token.json";

const FORMAT_VERSION: u32 = 1;
const SIGNATURE_BYTES: usize = 16;

/// A keyring has the key that signs tokens, and says which tokens are valid. It has no `Debug`, because it is a secret.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Keyring {
    version: u32,
    key: String,
    /// When the key was made, in Unix seconds.
    pub created: u64,
    /// The serial number of the newest token. It is the time when that token was made, in Unix seconds.
    pub newest: u64,
    /// The serial number of the oldest token that is still valid.
    pub oldest: u64,
    /// What the webhooks' paths ended in when the key was made. These stay valid until the webhooks have a token of this
    /// key. An empty one stands for a path without a token, and lets anyone call.
    pub inherited: Vec<String>,
}

/// These are the reasons why a keyring cannot be made or read. None of them quotes the keyring.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the system gives no random numbers for the webhook token's key")]
    NoRandomness,
    #[error("the webhook token's keyring is damaged")]
    Damaged,
    #[error("the webhook token's keyring was written by a later release")]
    LaterFormat,
    #[error("cannot read the webhook token's keyring: {0}")]
    Unreadable(#[from] std::io::Error),
}

impl Keyring {
    /// Makes a keyring with a new random key. `now` is in Unix seconds.
    pub fn generate(now: u64, inherited: Vec<String>) -> Result<Self, Error> {
        let mut key = [0; 32];
        SystemRandom::new().fill(&mut key).or(Err(Error::NoRandomness))?;
        Ok(Self { version: FORMAT_VERSION, key: hex::encode(key), created: now, newest: now, oldest: now, inherited })
    }

    pub fn parse(text: &str) -> Result<Self, Error> {
        let json: serde_json::Value = serde_json::from_str(text).or(Err(Error::Damaged))?;
        if json["version"].as_u64() > Some(FORMAT_VERSION.into()) {
            return Err(Error::LaterFormat);
        }
        let keyring: Self = serde_json::from_value(json).or(Err(Error::Damaged))?;
        if keyring.key.len() < 32 { Err(Error::Damaged) } else { Ok(keyring) }
    }

    pub fn to_json(&self) -> String {
        serde_json::json!(self).to_string()
    }

    /// Gives the token with this serial number. kube-apiserver wants each segment of a Service's path to be a DNS name.
    pub fn token(&self, serial: u64) -> String {
        let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, self.key.as_bytes()), &serial.to_be_bytes());
        format!("{serial}-{}", hex::encode(&signature.as_ref()[..SIGNATURE_BYTES]))
    }

    /// Tells whether the webhooks may still be registered without a token.
    pub fn lets_anyone_call(&self) -> bool {
        self.inherited.iter().any(String::is_empty)
    }

    pub fn accepts(&self, token: &str) -> bool {
        self.lets_anyone_call()
            || serial(token).is_some_and(|serial| serial >= self.oldest && is_same(&self.token(serial), token))
            || self.inherited.iter().any(|inherited| is_same(inherited, token))
    }
}

/// Gives the serial number of a text that has the form of a token, whoever signed it.
pub fn serial(token: &str) -> Option<u64> {
    let (serial, signature) = token.split_once('-')?;
    serial.parse().ok().filter(|_| signature.len() == 2 * SIGNATURE_BYTES)
}

/// The time that this takes does not tell how much of a guess was right.
fn is_same(secret: &str, guess: &str) -> bool {
    secret.as_bytes().ct_eq(guess.as_bytes()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_keyring_accepts_its_own_tokens_from_the_oldest_on_even_those_made_after_it_was_copied() {
        let [keyring, other] = [(); 2].map(|()| Keyring::generate(100, Vec::new()).unwrap());
        assert!(keyring.accepts(&keyring.token(100)) && keyring.accepts(&keyring.token(5000)));
        let with_a_later_serial = keyring.token(99).replace("99-", "101-");
        for refused in [keyring.token(99), other.token(100), with_a_later_serial, "100-".into(), String::new()] {
            assert!(!keyring.accepts(&refused), "{refused}");
        }
    }

    #[test]
    fn an_inherited_token_is_accepted_and_only_an_empty_one_lets_anyone_call() {
        let keyring = Keyring::generate(100, vec!["earlier".into()]).unwrap();
        assert_eq!(["earlier", "other", ""].map(|token| keyring.accepts(token)), [true, false, false]);
        assert!(Keyring::generate(100, vec![String::new()]).unwrap().accepts("anything"));
    }

    #[test]
    fn the_first_stored_form_gives_the_same_tokens_and_a_later_one_is_refused() {
        let stored = r#"{"version":1,"key":"0123456789abcdef0123456789abcdef","created":1,"newest":2,"oldest":1,"inherited":[]}"#;
        assert_eq!(Keyring::parse(stored).unwrap().token(2), "2-b1a19202cf3304a53cf4d525b0205d44");
        assert!(matches!(Keyring::parse(r#"{"version":2}"#), Err(Error::LaterFormat)));
        assert!(matches!(Keyring::parse(&stored.replace("0123456789abcdef", "")), Err(Error::Damaged)));
    }
}

//! Which authorities are trusted and which signs, from one to the next: new trust, then new certificates, then the old
//! trust goes. Each step waits until the last has had time to reach every process.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tollgate_serve::tls;

use super::Error;

/// Of the stored form.
const VERSION: u32 = 1;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Authorities {
    version: u32,
    /// PEM that is still trusted, and no longer signs.
    retired: String,
    signing: Option<Authority>,
    next: Option<Authority>,
    /// Since when, in Unix seconds, every Secret and webhook has had what this state calls for.
    pub distributed: Option<u64>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Authority {
    name: String,
    certificate: String,
    key: String,
    created: u64,
    expires: u64,
}

/// The time in Unix seconds.
pub(crate) fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

fn time(seconds: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
}

impl Authorities {
    /// `in_use` is the bundle that running processes have from elsewhere, if any.
    pub fn new(in_use: String) -> Self {
        Self { version: VERSION, retired: in_use, signing: None, next: None, distributed: None }
    }

    /// No error quotes the text, which has keys.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let state: Self = serde_json::from_str(text).or(Err("it cannot be read"))?;
        if state.version == VERSION { Ok(state) } else { Err("it was written by a later release") }
    }

    pub fn bundle(&self) -> String {
        [&self.retired]
            .into_iter()
            .chain(self.signing.iter().chain(&self.next).map(|authority| &authority.certificate))
            .map(String::as_str)
            .collect()
    }

    /// The authority to sign with, and whether the certificates of others are to be replaced.
    pub fn signer(&self) -> Option<(tls::Authority, bool)> {
        let Authority { name, certificate, key, expires, .. } = self.signing.as_ref().or(self.next.as_ref())?.clone();
        Some((tls::Authority { name, certificate, key, expires: time(expires) }, self.signing.is_some()))
    }

    /// Takes one step, if one is due. Renewal begins with a third of the validity left, or when it is `asked` for.
    pub fn advance(&mut self, now: u64, validity: Duration, overlap: Duration, asked: bool) -> Result<(), Error> {
        let has_settled = self.distributed.is_some_and(|since| now >= since + overlap.as_secs());
        let is_due = |it: &Authority| asked || now >= it.expires - (it.expires - it.created) / 3;
        // With nothing in use that works, there is nothing to wait for.
        let has_nothing = self.signing.as_ref().map_or(self.retired.is_empty(), |signing| now >= signing.expires);
        if self.next.as_ref().is_none_or(|next| now >= next.expires) && self.signing.as_ref().is_none_or(is_due) {
            let (name, expires) =
                (format!("tollgate authority {now}-{:04x}", fastrand::u16(..)), now + validity.as_secs());
            let tls::Authority { name, certificate, key, .. } =
                tls::Authority::new(name, time(expires)).map_err(|error| Error::Signing(error.to_string()))?;
            (self.next, self.distributed) = (Some(Authority { name, certificate, key, created: now, expires }), None);
        } else if has_settled && self.next.is_none() && !self.retired.is_empty() {
            (self.retired, self.distributed) = (String::new(), None);
        }
        if self.next.is_some() && (has_nothing || (has_settled && self.distributed.is_some())) {
            self.retired.extend(std::mem::replace(&mut self.signing, self.next.take()).map(|old| old.certificate));
            self.distributed = None;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many authorities are trusted, and the name of the one that signs, after a step at `now`.
    fn step(state: &mut Authorities, now: u64, distributes: bool) -> (usize, String) {
        state.advance(now, Duration::from_secs(900), Duration::from_secs(50), false).unwrap();
        state.distributed = state.distributed.or(distributes.then_some(now));
        (state.bundle().matches("BEGIN").count(), state.signer().unwrap().0.name)
    }

    #[test]
    fn trust_comes_before_certificates_and_no_step_runs_ahead_of_its_distribution() {
        let mut state = Authorities::new(String::new());
        let (_, first) = step(&mut state, 0, true);
        for (now, distributes, trusted, is_first) in [
            (599, true, 1, true),
            (600, false, 2, true),
            (700, true, 2, true),
            (749, true, 2, true),
            (750, true, 2, false),
            (799, true, 2, false),
            (800, true, 1, false),
        ] {
            let (count, signer) = step(&mut state, now, distributes);
            assert_eq!((count, signer == first), (trusted, is_first), "at {now}");
        }
    }

    #[test]
    fn an_expired_authority_is_replaced_at_once_and_a_foreign_one_in_steps() {
        let mut state = Authorities::new(String::new());
        let first = step(&mut state, 0, true).1;
        assert_ne!(step(&mut state, 5000, true).1, first);
        let mut state = Authorities::new("BEGIN".into());
        assert_eq!((step(&mut state, 0, true).0, state.signer().unwrap().1), (2, false));
        assert_eq!((step(&mut state, 50, true).0, state.signer().unwrap().1), (2, true));
        assert_eq!(step(&mut state, 100, true).0, 1);
    }

    #[test]
    fn the_first_stored_form_opens_and_a_later_one_is_left_alone() {
        let stored = r#"{"version":1,"retired":"a","signing":{"name":"n","certificate":"b","key":"k","created":1,"expires":2},"next":null,"distributed":1}"#;
        assert_eq!(Authorities::parse(stored).map(|state| state.bundle()), Ok("ab".into()));
        assert!(Authorities::parse(&stored.replace("\"version\":1", "\"version\":2")).is_err());
    }
}

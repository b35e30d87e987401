//! One watch request: proving that it goes on from the last, and delivering its changes.
//!
//! During a break in contact, etcd may have been restored and have overtaken the old revision. So a watch after a break
//! starts just before the latest change that is known. A kube-apiserver that repeats that change, and nothing else up to
//! where the last watch ended, has the same history. Any other answer calls for a list.

use std::time::Duration;

use http_body_util::BodyExt;
use hyper::Method;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout};

use super::history::Witness;
use super::{BRIEF_PAUSE, Event, Follower, METADATA, MIN_BACKOFF, Position, decode};
use crate::Error;
use crate::api::{CALL_TIMEOUT, JSON, escape, within};
use crate::discovery::Served;

const MAX_EVENT_BYTES: usize = 64 << 20;
/// How long kube-apiserver may take to repeat a change, and how often the latest change is checked against etcd.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
struct Change<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

/// A `Proof` says how far a watch has shown that it has the history of the last.
#[derive(Clone, Copy, PartialEq)]
enum Proof {
    NotNeeded,
    Awaited,
    Given,
    Refuted,
}

impl Follower {
    /// Watches are short, so that a dead connection is soon told from a quiet one.
    pub(super) async fn watch(&mut self, served: &Served) -> Result<(), Error> {
        let Some(Position { version, witness, unbroken_until }) = &self.position else { return Ok(()) };
        let (from, mut proof) = match (unbroken_until, witness.revision) {
            (Some(time), _) if Instant::now() <= *time => (version.clone(), Proof::NotNeeded),
            // The version 0 would mean any version.
            (_, Some(revision @ 2..)) => ((revision - 1).to_string(), Proof::Awaited),
            _ => (version.clone(), Proof::Refuted),
        };
        self.check(served).await?;
        let seconds = fastrand::u64(10..=15);
        let path = format!(
            "{}?watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={}",
            served.collection(),
            escape(&from)
        );
        let (pause, asked) = (sleep(MIN_BACKOFF), Instant::now());
        let accept = if self.whole { JSON } else { METADATA };
        let mut body = within(CALL_TIMEOUT, self.api.open(Method::GET, &path, accept, Vec::new())).await?;
        let (length, accepted) = (Duration::from_secs(seconds), Instant::now());
        self.set_unbroken_until(None);
        if proof == Proof::NotNeeded {
            self.send(Event::Alive).await;
        }
        let (mut line, mut heard, mut checked) = (Vec::new(), accepted, accepted);
        while proof != Proof::Refuted {
            match timeout(CHECK_INTERVAL, body.frame()).await {
                Ok(None) => break,
                Ok(Some(frame)) => {
                    let chunk = frame.map_err(Error::transport)?.into_data().unwrap_or_default();
                    self.take_lines(served, &chunk, &mut line, &mut proof).await?;
                    heard = Instant::now();
                }
                Err(_) if proof == Proof::Awaited => break,
                Err(_) if heard.elapsed() > length + CALL_TIMEOUT => {
                    return Err(Error::Transport(format!("no answer in {:?}", length + CALL_TIMEOUT)));
                }
                Err(_) => {}
            }
            if checked.elapsed() >= CHECK_INTERVAL && self.api.history.has_latest_change(self.id) {
                // A check that gets no answer is no reason to end a watch that works.
                let _ = self.check(served).await;
                checked = Instant::now();
            }
        }
        if matches!(proof, Proof::Awaited | Proof::Refuted) {
            self.position = None;
            self.back_off().await;
            return Ok(());
        }
        // kube-apiserver ends a watch early when it shuts down.
        if asked.elapsed() + MIN_BACKOFF >= length {
            self.set_unbroken_until(Some(accepted + length + BRIEF_PAUSE));
        }
        self.backoff = MIN_BACKOFF;
        pause.await;
        Ok(())
    }

    fn set_unbroken_until(&mut self, time: Option<Instant>) {
        if let Some(position) = &mut self.position {
            position.unbroken_until = time;
        }
    }

    /// If etcd contradicts this watch, every watch of the process is cancelled and starts afresh, so this never returns.
    async fn check(&self, served: &Served) -> Result<(), Error> {
        let Some(Position { version, witness, .. }) = &self.position else { return Ok(()) };
        if self.api.contradicts(served, version, witness).await? {
            self.api.history.went_back(self.rewinds, &format!("etcd lacks changes to {}", served.plural));
            std::future::pending::<()>().await;
        }
        Ok(())
    }

    /// `line` keeps what has arrived of an event that is not whole yet.
    async fn take_lines(
        &mut self,
        served: &Served,
        mut chunk: &[u8],
        line: &mut Vec<u8>,
        proof: &mut Proof,
    ) -> Result<(), Error> {
        while let Some(end) = memchr::memchr(b'\n', chunk).filter(|_| *proof != Proof::Refuted) {
            line.extend_from_slice(&chunk[..end]);
            self.apply(served, &std::mem::take(line), proof).await?;
            chunk = &chunk[end + 1..];
        }
        line.extend_from_slice(chunk);
        if line.len() > MAX_EVENT_BYTES { Err(Error::Malformed) } else { Ok(()) }
    }

    async fn apply(&mut self, served: &Served, line: &[u8], proof: &mut Proof) -> Result<(), Error> {
        let Change { r#type, object } = serde_json::from_slice(line).or(Err(Error::Malformed))?;
        if r#type == "ERROR" {
            return Err(Error::from_status(500, object.get().as_bytes()));
        }
        let object = decode(served, object.get())?;
        let (change, is_bookmark) = (Witness::of(object.value(), r#type == "DELETED"), r#type == "BOOKMARK");
        let version = object.value().get("metadata").get("resourceVersion").as_str().ok_or(Error::Malformed)?;
        let Some(position) = &mut self.position else { return Ok(()) };
        match *proof {
            Proof::Awaited if !is_bookmark && change == position.witness => {
                *proof = Proof::Given;
                self.send(Event::Alive).await;
            }
            Proof::Awaited => *proof = Proof::Refuted,
            Proof::Given if change.revision <= position.version.parse().ok() => {
                if !is_bookmark {
                    *proof = Proof::Refuted;
                }
            }
            _ if is_bookmark => {
                position.version = version.to_owned();
                self.send(Event::Alive).await;
            }
            _ => {
                (position.version, position.witness) = (version.to_owned(), change);
                self.api.history.note_change(self.id);
                self.send(if r#type == "DELETED" { Event::Deleted(object) } else { Event::Object(object) }).await;
            }
        }
        Ok(())
    }
}

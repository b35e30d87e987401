//! Collecting denials and Audit findings as [notices](tollgate_serve::notice). No request waits for the ledger to take them.

use std::hash::Hasher;
use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use metrics::{Counter, counter, describe_counter};
use parking_lot::Mutex;
use serde::Deserialize;
use tollgate_ledger::Ledger;
use tollgate_policy::built_in;
use tollgate_policy::matching::Operation;
use tollgate_serve::notice::{Notice, Subject};
use tollgate_value::text::truncate;
use twox_hash::XxHash3_64;

use super::short;
use crate::Envelope;
use crate::answer::{Answer, subject};

const INTERVAL: Duration = Duration::from_millis(500);
/// In one interval, this many requests are looked at from one namespace, and this many in all.
const OF_ONE_NAMESPACE: usize = 25;
const OF_ALL: usize = 100;
const MAX_MESSAGE_BYTES: usize = 2048;
const WITHHELD: &str = "the message is withheld, since it may quote a Secret";

pub(super) struct Notices {
    batch: Arc<Mutex<Batch>>,
    dropped: Counter,
}

#[derive(Default)]
struct Batch {
    total: usize,
    by_namespace: HashMap<u64, usize>,
    counts: HashMap<Notice, u32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    kind: String,
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    generate_name: String,
    uid: String,
    owner_references: Vec<Owner>,
}

#[derive(Deserialize)]
struct Owner {
    #[serde(default)]
    controller: bool,
    #[serde(flatten)]
    object: Subject,
}

impl Notices {
    pub fn start(ledger: Arc<dyn Ledger>) -> Self {
        describe_counter!(
            "tollgate_notices_dropped_total",
            "Denials and Audit findings that a gateway did not pass on for an Event."
        );
        let notices = Self { batch: Arc::default(), dropped: counter!("tollgate_notices_dropped_total") };
        tokio::spawn(post(Arc::downgrade(&notices.batch), ledger, notices.dropped.clone()));
        notices
    }

    pub fn note(&self, envelope: &Envelope<'_>, answer: &Answer) {
        let has_findings = !answer.is_allowed() || answer.validation_failures.iter().any(|it| !it.key.is_empty());
        // A policy on Events would otherwise have each Event lead to another.
        if !has_findings
            || envelope.request.dry_run == Some(true)
            || envelope.attributes().resource.resource == "events"
        {
            return;
        }
        if !self.batch.lock().admits(envelope.tenant()[1]) {
            return self.dropped.increment(1);
        }
        let notice = notice(envelope, answer);
        *self.batch.lock().counts.entry(notice).or_default() += 1;
    }
}

impl Batch {
    fn admits(&mut self, namespace: u64) -> bool {
        let has_room =
            self.total < OF_ALL && self.by_namespace.get(&namespace).is_none_or(|count| *count < OF_ONE_NAMESPACE);
        if has_room {
            *self.by_namespace.entry(namespace).or_default() += 1;
            self.total += 1;
        }
        has_room
    }
}

async fn post(batch: Weak<Mutex<Batch>>, ledger: Arc<dyn Ledger>, dropped: Counter) {
    while let Some(Batch { counts, total, .. }) = batch.upgrade().map(|batch| std::mem::take(&mut *batch.lock())) {
        let texts =
            Vec::from_iter(counts.into_iter().map(|(notice, count)| (serde_json::json!(notice).to_string(), count)));
        if !texts.is_empty() && ledger.post(&texts).await.is_err() {
            dropped.increment(total as u64);
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

/// An object that a controller makes has a new name at each try, so the notice is about its owner.
fn about(envelope: &Envelope<'_>, is_denial: bool) -> Subject {
    let request = envelope.attributes();
    let Object { kind, metadata } =
        envelope.object_text().and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default();
    let namespace = if request.is_namespaced() { request.namespace } else { "" };
    let is_new = request.operation == Operation::Create && request.subresource.is_empty();
    let own = match metadata.owner_references.into_iter().find(|owner| owner.controller && is_new) {
        Some(owner) => owner.object,
        None => {
            // A subresource may be sent as a kind of its own, such as a Scale.
            let is_it = |(group, kind): &(&str, &str)| {
                *group == request.resource.group && built_in::plural(kind) == request.resource.resource
            };
            let kind = built_in::kinds().find(is_it).map_or(kind, |(_, kind)| kind.to_owned());
            let api_version =
                format!("{}/{}", request.resource.group, request.resource.version).trim_start_matches('/').to_owned();
            let is_stored = !(is_new && is_denial);
            let name = if is_stored || metadata.generate_name.is_empty() {
                envelope.display_name().into()
            } else {
                metadata.generate_name
            };
            Subject {
                api_version,
                kind,
                name,
                uid: if is_stored { metadata.uid } else { String::new() },
                ..Subject::default()
            }
        }
    };
    let [api_version, kind, namespace, name, uid] =
        [&*own.api_version, &own.kind, namespace, &own.name, &own.uid].map(|it| short(it).to_owned());
    Subject { api_version, kind, namespace, name, uid }
}

fn notice(envelope: &Envelope<'_>, answer: &Answer) -> Notice {
    let (is_denial, request) = (!answer.is_allowed(), envelope.attributes());
    let named = |policy: &str, message: &str| format!("{}: {message}", subject(policy));
    let of_denials = answer
        .denials
        .iter()
        .map(|it| (&it.policy, if it.private { named(&it.policy, WITHHELD) } else { it.message.clone() }));
    let of_audits = answer.validation_failures.iter().filter(|it| !is_denial && !it.key.is_empty());
    let of_audits = of_audits.map(|it| (&it.key, named(&it.key, if it.private { WITHHELD } else { &it.message })));

    let (mut policies, mut messages) = (XxHash3_64::new(), Vec::new());
    for (policy, message) in of_denials.chain(of_audits) {
        policies.write(policy.as_bytes());
        let words = truncate(&message, MAX_MESSAGE_BYTES).split(|c: char| c.is_whitespace() || c.is_control());
        messages.push(Vec::from_iter(words.filter(|word| !word.is_empty())).join(" "));
    }
    let resource = format!("{}/{}", request.resource, request.subresource);
    let outcome = if is_denial { "was refused" } else { "was admitted, and breaks a policy" };
    let message = format!(
        "{} of {} {:?} {outcome}: {}",
        request.operation.as_str(),
        resource.trim_end_matches('/'),
        envelope.display_name(),
        messages.join("; ")
    );
    Notice {
        object: about(envelope, is_denial),
        is_denial,
        policies: policies.finish(),
        message: truncate(&message, MAX_MESSAGE_BYTES).to_owned(),
    }
}

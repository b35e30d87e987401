//! Recording reviews with what was decided, for `tollgate replay`.

use serde_json::value::RawValue;
use tollgate_policy::Phase;
use tollgate_recording::{Entry, PolicyResult, Redacted, UNKNOWN, VERSION};
use tollgate_serve::logging::Sink;

use crate::admit::{Admission, off_the_reactor};
use crate::answer::{Answer, Source};

/// A longer line is counted as dropped.
const MAX_LINE_BYTES: usize = 1 << 20;

/// A recorder writes a sample of reviews to a recording.
#[derive(Clone)]
pub struct Recorder {
    pub sink: Sink,
    /// The share of reviews to record.
    pub sample: f64,
}

impl Recorder {
    /// Token and access reviews are never recorded.
    pub(crate) fn record(&self, admission: &Admission<'_>, answer: &Answer) {
        if fastrand::f64() >= self.sample || admission.envelope.attributes().is_exempt() {
            return;
        }
        let bytes = admission.body.len();
        let line = (bytes <= MAX_LINE_BYTES).then(|| off_the_reactor(bytes, || line(admission, answer))).flatten();
        match line.filter(|line| line.len() <= MAX_LINE_BYTES) {
            Some(line) => self.sink.push(&line),
            None => self.sink.count_dropped(),
        }
    }
}

fn line(Admission { view, phase, envelope, body, .. }: &Admission<'_>, answer: &Answer) -> Option<Vec<u8>> {
    let request = envelope.attributes();
    let Redacted { review, has_secret, withheld } = Redacted::new(body, &request)?;
    let redacted = has_secret || !withheld.is_empty();
    let patch = answer.patch.as_deref().filter(|_| answer.is_allowed() && !redacted);
    let pool_calls =
        if *phase == Phase::Validate { view.routes.pool_calls(Phase::Mutate, &request) } else { Vec::new() };
    let mut policies = rulings(answer);
    policies.retain(|ruling| !view.charges.contains_key(&*ruling.name));
    let entry = Entry {
        version: VERSION,
        time: format!("{:.3}", jiff::Timestamp::now()),
        phase: phase.as_str().into(),
        policies,
        mutators: pool_calls
            .iter()
            .flat_map(|pool_call| pool_call.routes())
            .map(|route| route.policy.as_str().into())
            .collect(),
        patch: patch.map(serde_json::from_slice::<&RawValue>).transpose().ok()?,
        redacted,
        withheld,
        review: serde_json::from_slice(&review).ok()?,
    };
    let mut line = serde_json::to_vec(&entry).ok()?;
    // In JSON, a raw line break can only be white space.
    line.iter_mut().filter(|byte| matches!(byte, b'\n' | b'\r')).for_each(|byte| *byte = b' ');
    line.push(b'\n');
    Some(line)
}

fn rulings(answer: &Answer) -> Vec<PolicyResult<'_>> {
    let outages = answer.fallbacks.iter().filter(|it| (it.source, &*it.cause) != (Source::Policy, "error"));
    let others = answer.results.iter().map(|it| match &*it.result {
        "timeout" | "overloaded" => (&it.policy, UNKNOWN),
        result => (&it.policy, result),
    });
    let all = outages.map(|it| (&it.policy, UNKNOWN)).chain(answer.denials.iter().map(|it| (&it.policy, "deny")));
    let mut all: Vec<_> = all.chain(others).collect();
    all.sort_by_key(|(name, _)| *name);
    all.dedup_by_key(|(name, _)| *name);
    all.into_iter().map(|(name, result)| PolicyResult { name: name.into(), result: result.into() }).collect()
}

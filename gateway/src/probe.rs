//! Answering the controller's [probe](tollgate_serve::probe).

use serde_json::{Value as Json, json};
use tollgate_policy::Phase;
use tollgate_serve::probe::{KEY, MAX_MARKS, Message};

use crate::answer::Answer;
use crate::{Envelope, Fleet};

/// Gives the review that answers a probe. Any other object is allowed as it is.
pub(crate) fn answer(fleet: &Fleet, envelope: &Envelope<'_>, body: &[u8]) -> Vec<u8> {
    let patch = || {
        let text = body.get(envelope.object_range()?).filter(|text| text.len() < 1 << 20)?;
        let object: Json = serde_json::from_slice(text).ok()?;
        let Message::Question(marks) = serde_json::from_str(object["metadata"]["annotations"][KEY].as_str()?).ok()?
        else {
            return None;
        };
        let answer = json!(Message::Answer(fleet.describe(&marks[..marks.len().min(MAX_MARKS)])));
        let path = format!("/metadata/annotations/{}", KEY.replace('/', "~1"));
        Some(json!([{"op": "replace", "path": path, "value": answer.to_string()}]).to_string().into_bytes())
    };
    let mut answer = Answer::default();
    answer.patch = patch().map(Into::into);
    answer.encode(Phase::Mutate, envelope)
}

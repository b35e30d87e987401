//! Putting the drafts of one policy's rules together, as its parts.

use serde_json::Value as Json;
use tollgate_policy::load::Draft;

/// Each draft comes with the name that reports show for it. Its own name begins with that of `whole`.
pub(super) fn join(mut whole: Draft, drafts: Vec<(Draft, String)>) -> Draft {
    let (prefix, mut parts) = (format!("{}.", whole.name), Vec::new());
    whole.spec = Json::Null;
    for (mut draft, rule) in drafts {
        // All drafts of a policy have these alike, and a policy with parts has them once.
        let shared = tollgate_policy::SHARED_BY_PARTS.into_iter().chain(["admissionCondition"]);
        shared.for_each(|field| whole.spec[field] = draft.spec[field].take());
        let name = draft.name.strip_prefix(&prefix).unwrap_or("pods").to_owned();
        parts.push(draft.into_part(&name, if rule.is_empty() { &name } else { &rule }));
    }
    whole.spec["parts"] = parts.into();
    whole
}

/// Joins a policy on pods, which comes first, with those for their controllers.
pub(super) fn of_variants(mut drafts: Vec<Draft>) -> Option<Draft> {
    match drafts.len() {
        0 | 1 => drafts.pop(),
        _ => Some(join(drafts[0].clone(), drafts.into_iter().map(|draft| (draft, String::new())).collect())),
    }
}

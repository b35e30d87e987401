//! What a request would take from a quota or a rate limit. The gateway asks the ledger whether there is room.

use sha2::{Digest, Sha256};
use tollgate_cel::{Frame, Program};
use tollgate_policy::matching::Operation;
use tollgate_policy::quota::{Amount, PODS, Quota};
use tollgate_policy::{Counter, Rate, Reason};
use tollgate_value::{Arena, Value, json};

use crate::compile::{Body, NAMESPACE_OBJECT, OBJECT};
use crate::counting::{check_name, entry_name, identity, partition_name, visible};
use crate::evaluation::{Failure, Turn};
use crate::outcome::{Finding, Reservation, Wanted};
use crate::usage::{self, Usage};

/// `None` if the request takes nothing.
pub(crate) fn charge<'f>(
    turn: &Turn<'f>,
    arena: &'f Arena,
    frame: &mut Frame<'f>,
    body: &'f Body,
) -> Result<Option<Finding>, Failure> {
    match &turn.spec().counter {
        Some(Counter::Quota(quota)) => reserve(turn, arena, frame, quota, body.key.as_ref()),
        Some(Counter::Rate(rate)) => {
            bucket(turn, frame, rate, body.key.as_ref()).map(|key| Some(Finding::Token { key }))
        }
        None => Ok(None),
    }
}

fn evaluate<'f>(
    turn: &Turn<'f>,
    frame: &mut Frame<'f>,
    program: &'f Program,
    source: &Option<String>,
) -> Result<Value<'f>, Failure> {
    if program.reads(NAMESPACE_OBJECT) {
        frame.set_input(NAMESPACE_OBJECT, turn.review.namespace()?);
    }
    frame
        .eval(program)
        .or_else(|error| Err(turn.expression_error(source.as_deref().unwrap_or_default(), error)?.into()))
}

/// A digest, since the key can be of any length and come from a Secret.
fn bucket<'f>(
    turn: &Turn<'f>,
    frame: &mut Frame<'f>,
    rate: &Rate,
    key: Option<&'f Program>,
) -> Result<Vec<u8>, Failure> {
    let Some(key) = key else { return Ok(Vec::new()) };
    let value = json::write(evaluate(turn, frame, key, &rate.key)?, &mut (32 << 20));
    Ok(Sha256::digest(value.map_err(|error| format!("the key is unusable: {error}"))?.to_string()).to_vec())
}

fn reserve<'f>(
    turn: &Turn<'f>,
    arena: &'f Arena,
    frame: &mut Frame<'f>,
    quota: &Quota,
    key: Option<&'f Program>,
) -> Result<Option<Finding>, Failure> {
    let (review, request) = (turn.review, &turn.review.attributes);
    let resource = request.resource.to_string();
    let [new, old] = review.usage(&resource);
    let amounts: Vec<_> = new.under(quota, &resource).collect();
    let is_update = request.operation == Operation::Update;
    let had = |limit| {
        old.under(quota, &resource).find(|(other, _)| *other == limit).map_or(Amount::ZERO, |(_, amount)| amount)
    };
    let grows = !is_update || amounts.iter().any(|(limit, amount)| *amount > had(*limit));
    let mut partition = |object| {
        let Some(key) = key else { return Ok(String::new()) };
        frame.set_input(OBJECT, visible(arena, &resource, object));
        Ok::<_, Failure>(partition_name(evaluate(turn, frame, key, &quota.partition_by)?)?)
    };
    if !grows && (amounts.is_empty() || !key.is_some_and(|key| key.reads(OBJECT))) {
        return Ok(None);
    }
    let refuse = |problem: String| {
        let message =
            format!("failed quota: {}: {problem}", turn.compiled.policy.name.rsplit('/').next().unwrap_or_default());
        Ok(Some(Finding::denial(message, Reason::Forbidden, 403)))
    };
    let must_specify = grows && resource == PODS && new.is_in(&quota.scopes);
    if let Some(problem) = must_specify.then(|| usage::unspecified(review.object, quota)).flatten() {
        return refuse(problem);
    }
    if amounts.is_empty() {
        return Ok(None);
    }
    let placed = partition(review.object);
    let is_timeout = placed.as_ref().is_err_and(Failure::is_timeout);
    let moves = is_update
        && key.is_some_and(|key| key.reads(OBJECT))
        && (is_timeout || placed.as_ref().ok() != partition(review.old_object).as_ref().ok());
    if !grows && !moves {
        return Ok(None);
    }
    let mut counted = Vec::new();
    for (limit, amount) in amounts {
        let grows = !is_update || moves || amount > had(limit);
        let name = &quota.limits[limit].name;
        match amount.counted(name) {
            Ok(amount) => counted.push(Wanted { limit, amount, grows }),
            Err(problem) => return refuse(format!("{name} {problem}")),
        }
    }
    let name =
        review.object.get("metadata").get("name").as_str().filter(|name| !name.is_empty()).unwrap_or(request.name);
    if name.is_empty() {
        return Err("the object has no name to be counted under".to_owned().into());
    }
    // This is a refusal and not a failure, so that `failurePolicy: Ignore` lets nothing pass uncounted.
    if let Err(problem) = check_name(request.namespace, &resource, name) {
        return refuse(problem.to_string());
    }
    let (uid, base_version) = if is_update { identity(review.old_object) } else { (identity(review.object).0, 0) };
    Ok(Some(Finding::Reservation(Box::new(Reservation {
        native: None,
        object: entry_name(request.namespace, &resource, name),
        uid: uid.to_owned(),
        base_version,
        partition: placed?,
        amounts: counted,
        refusable: request.subresource != "status",
    }))))
}

impl crate::review::Review<'_> {
    /// Of the object and the old object, worked out once for all quotas.
    pub(crate) fn usage(&self, resource: &str) -> &[Usage; 2] {
        self.usage.get_or_init(|| {
            let now = jiff::Timestamp::now().as_second();
            [self.object, self.old_object]
                .map(|object| if object.is_null() { Usage::default() } else { Usage::of(resource, object, now) })
        })
    }
}

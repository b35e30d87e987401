//! What a request would take from a quota or a rate limit. The gateway asks the ledger whether there is room.

use sha2::{Digest, Sha256};
use tollgate_cel::{Access, Expect, Program, Target};
use tollgate_policy::matching::Operation;
use tollgate_policy::quota::{Amount, PODS, Quota, RESOURCE_CLAIMS};
use tollgate_policy::{FieldError, Rate, Reason};
use tollgate_value::{Value, json};

use super::{ImpossibleName, check_name, entry_name, identity, partition_name, visible};
use crate::evaluator::{Call, Compiler, Evaluator, OBJECT, OLD_OBJECT, REQUEST, Turn};
use crate::failure::Failure;
use crate::findings::{Finding, Reservation, Source, Violation, Wanted};
use crate::native::COST_BUDGET;
use crate::review::Review;
use crate::usage;

/// A charge is what a request takes from one quota.
pub enum Charge {
    Nothing,
    /// The request cannot be counted, for the reason in this message.
    Refused(String),
    Reserved(Box<Reservation>),
}

pub(super) fn evaluate<'f>(
    call: &mut Call<'f>,
    program: &'f Program,
    source: Option<&str>,
) -> Result<Value<'f>, Failure> {
    call.load_namespace_for(program)?;
    call.frame.set_budget(COST_BUDGET);
    call.frame.eval(program).or_else(|error| Err(call.turn.expression_failure(source.unwrap_or_default(), error)?))
}

/// This evaluator names the bucket that a request takes a token from.
pub(crate) struct RateCharger {
    source: Option<String>,
    key: Option<Program>,
}

impl RateCharger {
    pub fn new(rate: &Rate, compiler: &mut Compiler<'_>) -> Result<Self, FieldError> {
        let key =
            rate.key.as_ref().map(|source| compiler.side_expression("spec.key", source, Expect::Any)).transpose()?;
        Ok(Self { source: rate.key.clone(), key })
    }
}

impl Evaluator for RateCharger {
    fn validate<'f>(&'f self, call: &mut Call<'f>) -> Result<(), Failure> {
        let mut key = Vec::new();
        if let Some(program) = &self.key {
            let value = json::write(evaluate(call, program, self.source.as_deref())?, &mut (32 << 20));
            let value = value.map_err(|error| Failure::error(format!("the key is unusable: {error}")))?;
            // The value can be of any length, and come from a Secret.
            key = Sha256::digest(value.to_string()).to_vec();
        }
        call.add(Finding::Token { key });
        Ok(())
    }

    fn may_quote_values(&self) -> bool {
        false
    }
}

/// This evaluator works out what an object would use of a ClusterQuota.
pub(crate) struct QuotaCharger {
    quota: Quota,
    pub(super) partition_by: Option<Program>,
}

impl QuotaCharger {
    pub fn new(quota: &Quota, compiler: &mut Compiler<'_>) -> Result<Self, FieldError> {
        let compile = |source| object_expression(compiler, "spec.partitionBy", source, Expect::Any);
        Ok(Self { quota: quota.clone(), partition_by: quota.partition_by.as_deref().map(compile).transpose()? })
    }
}

/// Compiles an expression that the controller evaluates for stored objects too.
pub(super) fn object_expression(
    compiler: &mut Compiler<'_>,
    field: &str,
    source: &str,
    expect: Expect,
) -> Result<Program, FieldError> {
    let program = compiler.side_expression(field, source, expect)?;
    if program.reads(OLD_OBJECT) || program.reads(REQUEST) {
        return Err(FieldError::new(
            field,
            "can use only `object` and `namespaceObject`, since a recount has no request",
        ));
    }
    Ok(program)
}

impl Evaluator for QuotaCharger {
    fn validate<'f>(&'f self, call: &mut Call<'f>) -> Result<(), Failure> {
        let (turn, may_move) = (call.turn, self.partition_by.as_ref().is_some_and(|program| program.reads(OBJECT)));
        let partition = |resource: &str, object| {
            let Some(program) = &self.partition_by else { return Ok(String::new()) };
            call.frame.set_input(OBJECT, visible(call.arena, resource, object));
            partition_name("partitionBy", evaluate(call, program, self.quota.partition_by.as_deref())?)
        };
        match reserve(turn, &turn.compiled.policy.name, &self.quota, may_move, partition)? {
            Charge::Nothing => {}
            Charge::Refused(message) => {
                call.refuse(Violation { source: Source::Quota, ..Violation::new(Reason::Forbidden, message) })
            }
            Charge::Reserved(reservation) => call.add(Finding::Reservation(reservation)),
        }
        Ok(())
    }

    fn may_quote_values(&self) -> bool {
        false
    }
}

/// Works out what a request takes from the policy's member at this position.
pub fn charge_member(turn: &Turn<'_>, position: usize) -> Result<Charge, Failure> {
    let member = &turn.compiled.members[position].policy;
    let Some(quota) = member.spec.quota() else { return Ok(Charge::Nothing) };
    let mut charge = reserve(turn, &member.name, quota, false, |_, _| Ok(String::new()))?;
    if let Charge::Reserved(reservation) = &mut charge {
        reservation.member = Some(position);
    }
    Ok(charge)
}

/// `partition` places an object of a resource. If that depends on the object, an update `may_move` it.
fn reserve<'f>(
    turn: &'f Turn<'f>,
    quota_name: &str,
    quota: &Quota,
    may_move: bool,
    mut partition: impl FnMut(&str, Value<'f>) -> Result<String, Failure>,
) -> Result<Charge, Failure> {
    let (review, request) = (turn.review, &turn.review.attributes);
    let resource = request.resource.to_string();
    let refuse = |problem: String| {
        let message = format!("failed quota: {}: {problem}", quota_name.rsplit('/').next().unwrap_or_default());
        Ok(Charge::Refused(message))
    };
    if let Some(problem) = (resource == RESOURCE_CLAIMS).then(|| uncountable_claim(turn, quota)).flatten() {
        return refuse(problem.into());
    }
    let [new, old] = review.usage(&resource);
    let amounts: Vec<_> = new.under(quota, &resource).collect();
    let is_update = request.operation == Operation::Update;
    let had = |limit| {
        old.under(quota, &resource).find(|(other, _)| *other == limit).map_or(Amount::ZERO, |(_, amount)| amount)
    };
    let grows = !is_update || amounts.iter().any(|(limit, amount)| *amount > had(*limit));
    if !grows && (amounts.is_empty() || !may_move) {
        return Ok(Charge::Nothing);
    }
    let must_specify = grows && resource == PODS && new.is_in(&quota.scopes);
    if let Some(problem) = must_specify.then(|| usage::unspecified(review.object, quota)).flatten() {
        return refuse(problem);
    }
    if amounts.is_empty() {
        return Ok(Charge::Nothing);
    }
    let placed = partition(&resource, review.object);
    let is_timeout = placed.as_ref().is_err_and(Failure::is_circumstantial);
    let moves = is_update
        && may_move
        && (is_timeout || placed.as_ref().ok() != partition(&resource, review.old_object).as_ref().ok());
    if !grows && !moves {
        return Ok(Charge::Nothing);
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
    match entry(review)? {
        Ok(entry) => {
            let refusable = is_refusable(review, moves);
            Ok(Charge::Reserved(Box::new(Reservation { partition: placed?, amounts: counted, refusable, ..entry })))
        }
        // This is a refusal and not a failure, so that `failurePolicy: Ignore` lets nothing pass uncounted.
        Err(problem) => refuse(problem.to_string()),
    }
}

/// Says why a ResourceClaim could take devices that the quota does not see.
fn uncountable_claim(turn: &Turn<'_>, quota: &Quota) -> Option<&'static str> {
    let review = turn.review;
    if quota.refuses_claims && review.attributes.operation == Operation::Create {
        return Some("workers cannot read deviceclasses.resource.k8s.io, so the claim's devices cannot be counted");
    }
    if !usage::spares_devices(review.object, quota) || usage::is_for_a_pod(review.old_object) {
        return None;
    }
    // The controller believes the annotation of a stored claim, so only a scheduler may set it.
    let (group, resource, subresource, namespace) = ("", PODS, "binding", review.attributes.namespace);
    let target =
        Target::Resource { group, resource, subresource, namespace, name: "", field_selector: "", label_selector: "" };
    let decision = turn.decide(&Access { service_account: None, verb: "create", target }, |_| true);
    (!decision.is_ok_and(|it| it.allowed)).then_some(
        "only a user who may create pods/binding can set the annotation resource.kubernetes.io/extended-resource-claim",
    )
}

/// Begins a reservation with what names the object and the write.
pub(super) fn entry(review: &Review<'_>) -> Result<Result<Reservation, ImpossibleName>, Failure> {
    let (request, resource) = (&review.attributes, review.attributes.resource.to_string());
    let name =
        review.object.get("metadata").get("name").as_str().filter(|name| !name.is_empty()).unwrap_or(request.name);
    if name.is_empty() {
        return Err(Failure::error("the object has no name to be counted under"));
    }
    let is_update = request.operation == Operation::Update;
    let (uid, base_version) = if is_update { identity(review.old_object) } else { (identity(review.object).0, 0) };
    Ok(check_name(request.namespace, &resource, name).map(|()| Reservation {
        object: entry_name(request.namespace, &resource, name),
        uid: uid.to_owned(),
        base_version,
        ..Reservation::default()
    }))
}

/// A write to the status reports what has happened, unless it `moves` the object by changing its labels or annotations.
pub(super) fn is_refusable(review: &Review<'_>, moves: bool) -> bool {
    let differs = |field| {
        let [new, old] = [review.object, review.old_object].map(|object| object.get("metadata").get(field));
        new.fields().count() != old.fields().count()
            || new.fields().any(|(key, value)| old.get(key).as_str() != value.as_str())
    };
    review.attributes.subresource != "status" || (moves && (differs("labels") || differs("annotations")))
}

//! RuntimeClass: a pod gets the overhead and the scheduling of its class.

use tollgate_engine::usage::amount;
use tollgate_value::{Quoted, Value};

use super::Plugin;
use crate::call::{Admission, Call};
use crate::catalogue::RUNTIME_CLASSES;
use crate::objects::Fields;
use crate::objects::tolerations::{Toleration, merge};

pub(super) struct RuntimeClass;

impl Plugin for RuntimeClass {
    fn mutate(&self, call: &mut Call<'_>) -> Admission {
        let (class, spec) = (class(call)?, call.spec());
        let (overhead, scheduling) = (class.at("overhead.podFixed"), class.get("scheduling"));
        if class.has("overhead") && spec.get("overhead").fields().next().is_some() {
            check_overhead(call, overhead)?;
        } else if overhead.fields().next().is_some() {
            call.set(&["spec", "overhead"], overhead.to_json()?)?;
        }
        for (key, value) in scheduling.get("nodeSelector").fields() {
            match (spec.get("nodeSelector").get(key).as_str(), value.as_str().unwrap_or_default()) {
                (None, value) => call.set(&["spec", "nodeSelector", key], value)?,
                (Some(own), value) if own == value => {}
                (Some(own), value) => {
                    return call.forbid(format_args!("conflict: runtimeClass.scheduling.nodeSelector[{key}] = {value}; pod.spec.nodeSelector[{key}] = {own}"));
                }
            }
        }
        if !scheduling.is_null() {
            merge(call, Toleration::all_of(scheduling))?;
        }
        Ok(())
    }

    fn validate(&self, call: &mut Call<'_>) -> Admission {
        match class(call)?.get("overhead") {
            Value::Null if call.spec().get("overhead").fields().next().is_none() => Ok(()),
            Value::Null => {
                call.forbid("pod rejected: Pod Overhead set without corresponding RuntimeClass defined Overhead")
            }
            overhead => check_overhead(call, overhead.get("podFixed")),
        }
    }
}

/// Null if the pod names none.
fn class<'a>(call: &Call<'a>) -> Admission<Value<'a>> {
    let Some(name) = call.spec().get("runtimeClassName").as_str() else { return Ok(Value::Null) };
    call.find(RUNTIME_CLASSES, "", name)?
        .map_or_else(|| call.forbid(format_args!("pod rejected: RuntimeClass {} not found", Quoted(name))), Ok)
}

fn check_overhead(call: &Call<'_>, defined: Value<'_>) -> Admission {
    let own = call.spec().get("overhead");
    if own.fields().count() == defined.fields().count()
        && own.fields().all(|(name, it)| defined.has(name) && amount(it) == amount(defined.get(name)))
    {
        return Ok(());
    }
    call.forbid("pod rejected: Pod's Overhead doesn't match RuntimeClass's defined Overhead")
}

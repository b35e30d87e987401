//! Priority: a pod gets the priority and the preemption policy of its class.

use tollgate_value::Value;

use super::Plugin;
use crate::call::{Admission, Call};
use crate::catalogue::PRIORITY_CLASSES;
use crate::objects::Fields;

pub(super) struct Priority;

impl Plugin for Priority {
    fn mutate(&self, call: &mut Call<'_>) -> Admission {
        let spec = call.spec();
        if !call.is_create() {
            for field in ["priority", "preemptionPolicy"] {
                let old = call.old.get("spec").get(field);
                if !spec.has(field) && !old.is_null() {
                    call.set(&["spec", field], old.to_json()?)?;
                }
            }
            return Ok(());
        }
        let (class, priority) = match spec.text("priorityClassName") {
            "" => global_default(call)?.map_or((Value::Null, 0), |class| (class, value(class))),
            "system-cluster-critical" => (Value::Null, 2_000_000_000),
            "system-node-critical" => (Value::Null, 2_000_001_000),
            name => match call.find(PRIORITY_CLASSES, "", name)? {
                Some(class) => (class, value(class)),
                None => return call.forbid(format_args!("no PriorityClass with name {name} was found")),
            },
        };
        if spec.text("priorityClassName").is_empty() && !class.is_null() {
            call.set(&["spec", "priorityClassName"], class.name())?;
        }
        const COMPUTED: &str = "must not be provided in pod spec; priority admission controller computed";
        match spec.get("priority") {
            Value::Int(own) if own == priority => {}
            Value::Int(own) => {
                return call.forbid(format_args!(
                    "the integer value of priority ({own}) {COMPUTED} {priority} from the given PriorityClass name"
                ));
            }
            _ => call.set(&["spec", "priority"], priority)?,
        }
        let policy = class.get("preemptionPolicy").as_str().unwrap_or("PreemptLowerPriority");
        match spec.get("preemptionPolicy").as_str() {
            Some(own) if own == policy => {}
            Some(own) => {
                return call.forbid(format_args!(
                    "the string value of PreemptionPolicy ({own}) {COMPUTED} {policy} from the given PriorityClass name"
                ));
            }
            None => call.set(&["spec", "preemptionPolicy"], policy)?,
        }
        Ok(())
    }

    fn validate(&self, call: &mut Call<'_>) -> Admission {
        if call.object.is_true("globalDefault")
            && let Some(other) =
                global_default(call)?.filter(|other| call.is_create() || other.name() != call.object.name())
        {
            return call.forbid(format_args!(
                "PriorityClass {} is already marked as default. Only one default can exist",
                other.name()
            ));
        }
        Ok(())
    }
}

fn value(class: Value<'_>) -> i64 {
    if let Value::Int(value) = class.get("value") { value } else { 0 }
}

/// A race can leave several. The lowest then counts.
fn global_default<'a>(call: &Call<'a>) -> Admission<Option<Value<'a>>> {
    Ok(call
        .list(PRIORITY_CLASSES)?
        .into_iter()
        .filter(|class| class.is_true("globalDefault"))
        .min_by_key(|class| value(*class)))
}

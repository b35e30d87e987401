//! NamespaceLifecycle.

use super::call::Stop;
use super::common::Fields;
use super::{Call, Plugin, Ruling};

pub(super) struct NamespaceLifecycle;

impl Plugin for NamespaceLifecycle {
    fn mutate(&self, call: &mut Call<'_>) -> Ruling {
        let (name, phase) = (call.request.namespace, call.existing_namespace()?.get("status").text("phase"));
        if !call.is_create() || phase != "Terminating" {
            return Ok(());
        }
        let mut ruling = call
            .forbid(format_args!("unable to create new content in namespace {name} because it is being terminated"));
        // Controllers look for this, and then stop trying.
        if let Err(Stop::Refused(refusal)) = &mut ruling {
            let cause = [
                "NamespaceTerminating".into(),
                format!("namespace {name} is being terminated"),
                "metadata.namespace".into(),
            ];
            refusal.cause = Some(Box::new(cause));
        }
        ruling
    }

    fn validate(&self, call: &mut Call<'_>) -> Ruling {
        match [call.request.name, call.old.name()]
            .into_iter()
            .find(|name| matches!(*name, "default" | "kube-system" | "kube-public"))
        {
            Some(name) => Err(call.forbidden(name, "this namespace may not be deleted")),
            None => Ok(()),
        }
    }
}

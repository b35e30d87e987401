//! NamespaceLifecycle.

use tollgate_engine::StatusCause;

use super::Plugin;
use crate::call::{Admission, Call, Rejection};
use crate::objects::Fields;

pub(super) struct NamespaceLifecycle;

impl Plugin for NamespaceLifecycle {
    fn mutate(&self, call: &mut Call<'_>) -> Admission {
        let (name, phase) = (call.request.namespace, call.existing_namespace()?.get("status").text("phase"));
        if !call.is_create() || phase != "Terminating" {
            return Ok(());
        }
        let mut admission = call
            .forbid(format_args!("unable to create new content in namespace {name} because it is being terminated"));
        // Controllers look for this, and then stop trying.
        if let Err(Rejection::Refused(refusal)) = &mut admission {
            let cause = StatusCause {
                reason: "NamespaceTerminating".into(),
                message: format!("namespace {name} is being terminated"),
                field: "metadata.namespace".into(),
            };
            refusal.cause = Some(Box::new(cause));
        }
        admission
    }

    fn validate(&self, call: &mut Call<'_>) -> Admission {
        match [call.request.name, call.old.name()]
            .into_iter()
            .find(|name| matches!(*name, "default" | "kube-system" | "kube-public"))
        {
            Some(name) => Err(call.forbidden(name, "this namespace may not be deleted")),
            None => Ok(()),
        }
    }
}

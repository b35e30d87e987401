//! OwnerReferencesPermissionEnforcement: owners cannot be used to delete an object, or to keep one, without the right to.

use std::collections::HashSet;

use tollgate_cel::Decision;
use tollgate_engine::Want;
use tollgate_value::text::truncate;
use tollgate_value::{Quoted, Value};

use super::Plugin;
use crate::call::{Admission, Call, Rejection};
use crate::objects::{Fields, same};

pub(super) struct OwnerReferences;

impl Plugin for OwnerReferences {
    fn validate(&self, call: &mut Call<'_>) -> Admission {
        let (request, [new, old]) =
            (call.request, [call.object, call.old].map(|object| object.at("metadata.ownerReferences")));
        let target = [request.requested.group, request.requested.resource, request.subresource];
        if target == ["", "pods", "status"] || same(new, old) {
            return Ok(());
        }
        if !call.is_create() {
            let decision = call.may("delete", target, request.namespace, request.name)?;
            demand(call, decision, "cannot set an ownerRef on a resource you can't delete")?;
        }
        let blocks = |owner: &&Value<'_>| owner.is_true("blockOwnerDeletion");
        let blocked: HashSet<_> = old.items().iter().filter(blocks).map(|owner| owner.text("uid")).collect();
        let newly_blocked: Vec<_> =
            new.items().iter().filter(blocks).filter(|owner| !blocked.contains(owner.text("uid"))).collect();
        // All are asked about at once, so that many owners take no more rounds than one.
        newly_blocked.into_iter().map(|owner| may_block(call, *owner)).fold(Ok(()), Result::and)
    }
}

fn demand(call: &Call<'_>, Decision { allowed, reason, error }: Decision, complaint: &str) -> Admission {
    if allowed {
        Ok(())
    } else {
        call.forbid(format_args!("{complaint}: {reason}, {}", if error.is_empty() { "<nil>" } else { &error }))
    }
}

fn may_block(call: &Call<'_>, owner: Value<'_>) -> Admission {
    let [api_version, kind] = ["apiVersion", "kind"].map(|field| truncate(owner.text(field), 512));
    let may_finalize_anything = || Ok::<_, Rejection>(call.may("update", ["*", "*", "finalizers"], "", "*")?.allowed);
    let want = Want::Mapping([api_version.into(), kind.into()]);
    let was_read = call.turn.review.facts.is_some_and(|facts| facts.objects(&want).is_some());
    let found = match call.has_cluster().then(|| call.read(want, "cannot find the owner's resource")).transpose() {
        Ok(found) => found.and_then(|found| found.objects.values().first()),
        // A broken aggregated API must not stop an administrator.
        Err(_) if was_read && may_finalize_anything()? => return Ok(()),
        Err(cause) => return Err(cause.into()),
    };
    let Some(mapping) = found else {
        if may_finalize_anything()? {
            return Ok(());
        }
        return call.forbid(format_args!(
            "cannot set blockOwnerDeletion in this case because cannot find RESTMapping for APIVersion {api_version} Kind {kind}: \
             no matches for kind {} in version {}",
            Quoted(kind),
            Quoted(api_version)
        ));
    };
    let group = api_version.split_once('/').map_or("", |(group, _)| group);
    let namespace = if mapping.is_true("namespaced") { call.request.namespace } else { "" };
    let decision =
        call.may("update", [group, mapping.text("resource"), "finalizers"], namespace, owner.text("name"))?;
    demand(
        call,
        decision,
        "cannot set blockOwnerDeletion if an ownerReference refers to a resource you can't set finalizers on",
    )
}

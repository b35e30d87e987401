//! NodeRestriction: a kubelet writes only what is its own.
//!
//! It watches nothing. The few requests that need another object have it read then, so that no worker holds every pod.

mod nodes;
mod pods;
mod tokens;

use tollgate_policy::matching::Operation;
use tollgate_value::Quoted;

use super::Plugin;
use crate::call::{Admission, Call};
use crate::objects::certificates::subjects;
use crate::objects::{Fields, same_but_for};

pub(super) struct NodeRestriction;

impl Plugin for NodeRestriction {
    fn mutate(&self, call: &mut Call<'_>) -> Admission {
        self.validate(call)
    }

    fn validate(&self, call: &mut Call<'_>) -> Admission {
        let (user, request) = (call.user().text("username"), call.request);
        let is_node = call.user().get("groups").texts().any(|group| group == "system:nodes");
        let Some(node) = user.strip_prefix("system:node:").filter(|_| is_node) else { return Ok(()) };
        if node.is_empty() {
            return call.forbid(format_args!("could not determine node from user {}", Quoted(user)));
        }
        let name = if call.is_create() { call.object.name() } else { request.name };
        let unless = |holds: bool, complaint: &str| if holds { Ok(()) } else { call.forbid(complaint) };
        match (request.resource.resource, request.subresource) {
            ("pods", _) => pods::check(call, node),
            ("nodes", _) => nodes::check(call, node),
            ("serviceaccounts", _) => tokens::check(call, node),
            ("persistentvolumeclaims", "status") => check_claim_status(call, node),
            ("persistentvolumeclaims", _) => call.forbid("may only update PVC status"),
            ("leases", _) => {
                unless(
                    request.namespace == "kube-node-lease",
                    "can only access leases in the \"kube-node-lease\" system namespace",
                )?;
                unless(name == node, "can only access node lease with the same name as the requesting node")
            }
            ("csinodes", _) => {
                unless(name == node, "can only access CSINode with the same name as the requesting node")
            }
            ("resourceslices", _) => {
                let (verb, slice) =
                    if request.operation == Operation::Delete { ("delete", call.old) } else { ("create", call.object) };
                unless(
                    slice.get("spec").text("nodeName") == node,
                    &format!("can only {verb} ResourceSlice with the same NodeName as the requesting node"),
                )
            }
            ("certificatesigningrequests", _) => check_signing_request(call, user),
            _ => call.forbid("PodCertificateRequest feature gate is disabled"),
        }
    }
}

fn check_claim_status(call: &Call<'_>, node: &str) -> Admission {
    let free = [
        "metadata.resourceVersion",
        "metadata.managedFields",
        "status.capacity",
        "status.conditions",
        "status.allocatedResources",
        "status.allocatedResourceStatuses",
    ];
    if same_but_for(call.old, call.object, &free) {
        return Ok(());
    }
    call.forbid(format_args!(
        "node {} is not allowed to update fields other than status.quantity and status.conditions",
        Quoted(node)
    ))
}

fn check_signing_request(call: &Call<'_>, user: &str) -> Admission {
    if !matches!(
        call.spec().text("signerName"),
        "kubernetes.io/kubelet-serving" | "kubernetes.io/kube-apiserver-client-kubelet"
    ) {
        return Ok(());
    }
    let subjects = subjects(call.object).or_else(|cause| call.forbid(format_args!("unable to parse csr: {cause}")))?;
    if subjects.iter().all(|subject| subject.common_name == user) {
        Ok(())
    } else {
        call.forbid(format_args!("can only create a node CSR with CN={user}"))
    }
}

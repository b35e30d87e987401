//! `authorizer`: building a question, and asking the host.
//!
//! Every value here begins with the namespace and name of a service account, which are empty for the requester. A path
//! check goes on with its path; a group or resource check with as much as it has of the fields in [`check`]'s order.

use tollgate_value::Opaque as Kind;
use tollgate_value::Value::{self, *};

use super::named_formats::{is_label, is_subdomain};
use super::{Function, method, overloads};
use crate::error::{Eval, NO_OVERLOAD, fixed};
use crate::{Access, Frame, Target};

/// kube-apiserver's price for a check, which lets an expression make two.
const COST: usize = 350_000;
const NONE: Value<'static> = String("");
pub(crate) const OF_REQUESTER: Value<'static> = Opaque(Kind::Authorizer, &[NONE, NONE]);
const NARROWS: &str = "ResourceCheck, string -> ResourceCheck";

pub(super) const FUNCTIONS: &[Function] = &[
    method(
        "serviceAccount",
        "Authorizer, string, string -> Authorizer",
        overloads! { frame =>
            [Opaque(Kind::Authorizer, _), String(_), String(name)] if !is_subdomain(name) => Err(fixed!("Invalid service account name")),
            [Opaque(Kind::Authorizer, _), String(namespace), String(_)] if !is_label(namespace) => {
                Err(fixed!("Invalid service account namespace"))
            },
            [Opaque(Kind::Authorizer, _), namespace @ String(_), name @ String(_)] => Ok(frame.opaque(Kind::Authorizer, &[namespace, name])),
        },
    ),
    method(
        "path",
        "Authorizer, string -> PathCheck",
        overloads! { frame =>
            [Opaque(Kind::Authorizer, _), String(path)] if path.trim().is_empty() => Err(fixed!("path must not be empty")),
            [Opaque(Kind::Authorizer, &[a, b]), path @ String(_)] => Ok(frame.opaque(Kind::PathCheck, &[a, b, path])),
        },
    ),
    method(
        "group",
        "Authorizer, string -> GroupCheck",
        overloads! { frame => [Opaque(Kind::Authorizer, &[a, b]), group @ String(_)] => Ok(frame.opaque(Kind::GroupCheck, &[a, b, group])) },
    ),
    method(
        "resource",
        "GroupCheck, string -> ResourceCheck",
        overloads! { frame =>
            [Opaque(Kind::GroupCheck, _), String(resource)] if resource.trim().is_empty() => Err(fixed!("resource must not be empty")),
            [Opaque(Kind::GroupCheck, &[a, b, group]), resource @ String(_)] => {
                Ok(frame.opaque(Kind::ResourceCheck, &[a, b, group, resource, NONE, NONE, NONE, NONE, NONE]))
            },
        },
    ),
    method("subresource", NARROWS, |frame, operands| narrow(frame, operands, 4)),
    method("namespace", NARROWS, |frame, operands| narrow(frame, operands, 5)),
    method("name", NARROWS, |frame, operands| narrow(frame, operands, 6)),
    method("fieldSelector", NARROWS, |frame, operands| narrow(frame, operands, 7)),
    method("labelSelector", NARROWS, |frame, operands| narrow(frame, operands, 8)),
    method(
        "check",
        "PathCheck, string -> Decision; ResourceCheck, string -> Decision",
        overloads! { frame => [Opaque(Kind::PathCheck | Kind::ResourceCheck, parts), String(verb)] => check(frame, parts, verb) },
    ),
    method(
        "allowed",
        "Decision -> bool",
        overloads! { _ => [Opaque(Kind::Decision, [allowed, _, _])] => Ok(*allowed) },
    ),
    method("reason", "Decision -> string", overloads! { _ => [Opaque(Kind::Decision, [_, reason, _])] => Ok(*reason) }),
    method("error", "Decision -> string", overloads! { _ => [Opaque(Kind::Decision, [_, _, error])] => Ok(*error) }),
    method(
        "errored",
        "Decision -> bool",
        overloads! { _ => [Opaque(Kind::Decision, [_, _, String(error)])] => Ok(Bool(!error.is_empty())) },
    ),
];

fn narrow<'a>(frame: &mut Frame<'a>, operands: &[Value<'a>], position: usize) -> Eval<'a> {
    let [Opaque(Kind::ResourceCheck, parts), text @ String(_)] = *operands else { return Err(NO_OVERLOAD) };
    let parts = frame.arena.alloc_slice_copy(parts);
    parts[position] = text;
    Ok(Opaque(Kind::ResourceCheck, parts))
}

pub(crate) fn request_resource<'a>(frame: &mut Frame<'a>) -> Eval<'a> {
    let Target::Resource { group, resource, subresource, namespace, name, .. } = frame.host()?.request_target() else {
        return Err(NO_OVERLOAD);
    };
    Ok(frame.opaque(Kind::ResourceCheck, &["", "", group, resource, subresource, namespace, name, "", ""].map(String)))
}

fn check<'a>(frame: &mut Frame<'a>, parts: &[Value<'a>], verb: &str) -> Eval<'a> {
    let texts: Vec<_> = parts.iter().filter_map(Value::as_str).collect();
    let target = match texts[2..] {
        [path] => Target::Path(path),
        [group, resource, subresource, namespace, name, field_selector, label_selector] => {
            Target::Resource { group, resource, subresource, namespace, name, field_selector, label_selector }
        }
        _ => return Err(NO_OVERLOAD),
    };
    let (host, service_account) = (frame.host()?, Some([texts[0], texts[1]]).filter(|[_, name]| !name.is_empty()));
    frame.charge(COST, 0)?;
    let decision = frame.or_error(host.authorize(&Access { service_account, verb, target }))?;
    let parts = [Bool(decision.allowed), frame.string(&decision.reason)?, frame.string(&decision.error)?];
    Ok(frame.opaque(Kind::Decision, &parts))
}

//! `cluster.<name>`: the objects of a kind that the policy has declared that it reads.

use tollgate_value::Opaque as Kind;
use tollgate_value::Value::{self, *};

use super::{Function, method, overloads};
use crate::Frame;
use crate::error::{Eval, NO_OVERLOAD};

pub(super) const FUNCTIONS: &[Function] = &[
    method(
        "get",
        "Collection, string -> optional; Collection, string, string -> optional",
        overloads! { frame =>
            [of, String(name)] => objects(frame, of, Some(""), Some(name)).map(|found| Optional(found.items().first())),
            [of, String(namespace), String(name)] => {
                objects(frame, of, Some(namespace), Some(name)).map(|found| Optional(found.items().first()))
            },
        },
    ),
    method(
        "list",
        "Collection -> list; Collection, string -> list",
        overloads! { frame =>
            [of] => objects(frame, of, None, None),
            [of, String(namespace)] => objects(frame, of, Some(namespace), None),
        },
    ),
];

pub(super) fn objects<'a>(
    frame: &mut Frame<'a>,
    of: Value<'a>,
    namespace: Option<&str>,
    name: Option<&str>,
) -> Eval<'a> {
    let Opaque(Kind::Collection, [Int(position)]) = of else { return Err(NO_OVERLOAD) };
    frame.scan(namespace.map_or(0, str::len) + name.map_or(0, str::len))?;
    let found = frame.or_error(frame.host()?.objects(*position as usize, namespace, name))?;
    frame.charge(10 + found.len(), 0)?;
    Ok(List(found))
}

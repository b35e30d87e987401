//! URLs. One is its scheme, host, escaped path and query, and then the rest of what tells two apart.

mod syntax;

pub use self::syntax::GoUrl;

use std::collections::BTreeMap;

use tollgate_value::Opaque as Kind;
use tollgate_value::Value::{self, *};

use super::{Function, global, method, overloads};
use crate::Frame;
use crate::error::Eval;

pub(super) use self::syntax::check_request_uri;

const PART: &str = "URL -> string";

pub(super) const FUNCTIONS: &[Function] = &[
    global("url", "string -> URL", overloads! { frame => [String(text)] => url(frame, text) }),
    global(
        "isURL",
        "string -> bool",
        overloads! { frame => [String(text)] => frame.work(text.len()).map(|()| Bool(check_request_uri(text).is_ok())) },
    ),
    method("getScheme", PART, overloads! { _ => [Opaque(Kind::Url, [scheme, ..])] => Ok(*scheme) }),
    method("getHost", PART, overloads! { _ => [Opaque(Kind::Url, [_, host, ..])] => Ok(*host) }),
    method(
        "getHostname",
        PART,
        overloads! { _ => [Opaque(Kind::Url, [_, String(host), ..])] => Ok(String(split_port(host).0)) },
    ),
    method(
        "getPort",
        PART,
        overloads! { _ => [Opaque(Kind::Url, [_, String(host), ..])] => Ok(String(split_port(host).1)) },
    ),
    method("getEscapedPath", PART, overloads! { _ => [Opaque(Kind::Url, [_, _, path, ..])] => Ok(*path) }),
    method(
        "getQuery",
        "URL -> map(string, list(string))",
        overloads! { frame => [Opaque(Kind::Url, [_, _, _, String(text), ..])] => query(frame, text) },
    ),
];

/// It must do for an HTTP request, and is then read as any URL is, which differs over `#` and a leading `//`.
fn url<'a>(frame: &mut Frame<'a>, text: &str) -> Eval<'a> {
    frame.reserve(4 * text.len())?;
    let parsed = check_request_uri(text).and_then(|()| syntax::parse(text));
    let url =
        frame.or_error(parsed.map_err(|cause| format!("URL parse error during conversion from string: {cause}")))?;
    let parts = [url.scheme, url.host, url.path, url.query, url.rest].map(|part| String(frame.arena.alloc_str(&part)));
    Ok(frame.opaque(Kind::Url, &parts))
}

fn split_port(host: &str) -> (&str, &str) {
    let (name, port) =
        host.rsplit_once(':').filter(|(_, port)| port.bytes().all(|it| it.is_ascii_digit())).unwrap_or((host, ""));
    (name.strip_prefix('[').and_then(|name| name.strip_suffix(']')).unwrap_or(name), port)
}

/// A pair with a semicolon or a bad escape is left out.
fn query<'a>(frame: &mut Frame<'a>, text: &str) -> Eval<'a> {
    frame.reserve(64 * text.len())?;
    let mut values = BTreeMap::<_, Vec<Value<'a>>>::new();
    for pair in text.split('&').filter(|pair| !pair.is_empty() && !pair.contains(';')) {
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        if let [Ok(key), Ok(value)] = [key, value].map(|text| syntax::unescape(&text.replace('+', " "))) {
            values.entry(key).or_default().push(frame.string(&value)?);
        }
    }
    let arena = frame.arena;
    let entries =
        values.iter().map(|(key, values)| (String(arena.alloc_str(key)), List(arena.alloc_slice_copy(values))));
    Ok(Map(tollgate_value::Map::new(arena.alloc_slice_fill_iter(entries))))
}

//! Values as Go prints them, which is how kube-apiserver's messages have them.

use std::fmt::{self, Write};

use crate::Value;
use crate::library::convert::DoubleText;

/// Go's `%q`.
pub struct Quoted<'a>(pub &'a str);

fn is_printable(c: char) -> bool {
    // After another character, Rust escapes just the ones that Go does not print.
    let mut pair = [b'a', 0, 0, 0, 0];
    let length = 1 + c.encode_utf8(&mut pair[1..]).len();
    str::from_utf8(&pair[..length]).is_ok_and(|pair| pair.escape_debug().nth(1) == Some(c))
}

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        for c in self.0.chars() {
            match ("\x07\x08\x0c\n\r\t\x0b\\\"".find(c), u32::from(c)) {
                (Some(i), _) => write!(f, "\\{}", char::from(b"abfnrtv\\\""[i])),
                (_, 0x20..0x7f) => f.write_char(c),
                (_, code @ ..0x80) => write!(f, "\\x{code:02x}"),
                _ if is_printable(c) => f.write_char(c),
                (_, code @ ..0x1_0000) => write!(f, "\\u{code:04x}"),
                (_, code) => write!(f, "\\U{code:08x}"),
            }?;
        }
        f.write_char('"')
    }
}

/// Go's `%v`, for a scalar. Anything else is named by its type.
pub(crate) struct Plain<'a>(pub Value<'a>);

impl fmt::Display for Plain<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Value::String(text) => write!(f, "{text:.256}"),
            Value::Bool(flag) => flag.fmt(f),
            Value::Int(n) => n.fmt(f),
            Value::Uint(n) => n.fmt(f),
            Value::Double(n) => DoubleText(n).fmt(f),
            Value::Null => f.write_str("0"),
            other => f.write_str(other.type_name()),
        }
    }
}

/// Go's `%T`, taking a list or a map to come from an object.
pub(crate) fn type_name<'a>(value: &Value<'a>) -> &'a str {
    match value {
        Value::Null => "types.Null",
        Value::Bool(_) => "types.Bool",
        Value::Int(_) => "types.Int",
        Value::Uint(_) => "types.Uint",
        Value::Double(_) => "types.Double",
        Value::String(_) => "types.String",
        Value::Bytes(_) => "types.Bytes",
        Value::Duration(_) => "types.Duration",
        Value::Timestamp(_) => "types.Timestamp",
        Value::Optional(_) => "*types.Optional",
        Value::List(_) => "[]interface {}",
        Value::Map(_) => "map[string]interface {}",
        other => other.type_name(),
    }
}

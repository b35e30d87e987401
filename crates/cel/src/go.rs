//! Values as Go prints them, which is how kube-apiserver's messages have them.

use std::fmt;

use tollgate_value::Value;
use tollgate_value::go::DoubleText;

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

//! The functions that are refused, and those of regorus that are replaced or metered. An error of one makes its call
//! undefined, unless it comes from [`meter::fail`].

mod encodings;
mod format;
mod layouts;
mod measures;
mod needs;
mod network;
mod numbers;
mod paths;
mod patterns;
pub(crate) mod results;
mod yaml;

use anyhow::Result;
use regorus::Value;
use regorus::unstable::{BUILTINS, Expr, Ref, Span};

use self::needs::{nothing, times};
use crate::{Error, meter};

const MAX_SHIFT: f64 = 4096.0;

pub(crate) type Builtin = fn(&Span, &[Ref<Expr>], &[Value], bool) -> Result<Value>;

struct Call<'a> {
    name: &'static str,
    span: &'a Span,
    trees: &'a [Ref<Expr>],
    values: &'a [Value],
}

impl Call<'_> {
    fn text(&self, position: usize) -> Result<&str> {
        self.values[position].as_string().map(|text| &**text)
    }

    /// Fails the policy, for text that OPA may read and we cannot.
    fn unreadable(&self) -> anyhow::Error {
        meter::fail(Error::Unreadable(self.name))
    }

    fn regorus(&self, values: &[Value]) -> Result<Value> {
        self.other(self.name, values)
    }

    /// `name` must take no more arguments than this function.
    fn other(&self, name: &str, values: &[Value]) -> Result<Value> {
        BUILTINS[name].0(self.span, &self.trees[..values.len()], values, false)
    }
}

/// Each row has a function's name, how much memory it needs, and what runs in place of regorus's own, if anything does.
macro_rules! table {
    ($($name:expr, $needs:expr $(=> $function:expr)?;)+) => {
        &[$(($name, |span, trees, values, _| {
            let function: fn(&Call<'_>) -> Result<Value> = table!(@function $($function)?);
            meter::call($needs(values), || function(&Call { name: $name, span, trees, values }))
        })),+]
    };
    (@function) => { |call| call.regorus(call.values) };
    (@function $function:expr) => { $function };
}

/// A function that is not here gives a scalar, or a part of its arguments.
pub(crate) const REPLACED: &[(&str, Builtin)] = table![
    results::COLLECT, nothing => |call| meter::collect(&call.values[0]);
    results::ONLY, nothing => results::only;
    results::RECALL, nothing => results::recall;
    "__builtin_sets.intersection", times::<2>;
    "__builtin_sets.union", times::<2>;
    "array.concat", times::<2>;
    "array.reverse", times::<1>;
    "array.slice", times::<1>;
    "base64.decode", times::<6> => encodings::from_base64;
    "base64.encode", times::<3>;
    "base64.is_valid", times::<6> => |call| encodings::is_valid(encodings::from_base64(call));
    "base64url.decode", times::<7> => encodings::from_base64url;
    "base64url.encode", times::<3>;
    "bits.lsh", nothing => shift_left;
    "concat", needs::concatenated;
    "glob.match", nothing => patterns::glob;
    "glob.quote_meta", times::<6>;
    "graph.reachable", needs::flattened;
    "graph.reachable_paths", needs::paths;
    "hex.decode", times::<4>;
    "hex.encode", times::<4>;
    "indexof", nothing => |call| if call.text(1)?.is_empty() { Ok(Value::Undefined) } else { call.regorus(call.values) };
    "indexof_n", needs::positions;
    "intersection", needs::flattened;
    "json.filter", needs::selected => |call| paths::apply(call, true);
    "json.is_valid", nothing => encodings::is_json;
    "json.marshal", needs::as_json => encodings::to_json;
    "json.marshal_with_options", needs::as_json;
    "json.patch", needs::patched;
    "json.remove", needs::selected => |call| paths::apply(call, false);
    "json.unmarshal", needs::from_json => encodings::from_json;
    "lower", times::<4> => |call| Ok(call.text(0)?.chars().map(lower).collect::<String>().into());
    "net.cidr_contains", nothing => network::contains;
    "net.cidr_is_valid", nothing => network::is_valid;
    "numbers.range", needs::range;
    "numbers.range_step", needs::range;
    "object.filter", times::<3>;
    "object.keys", times::<1>;
    "object.remove", times::<3>;
    "object.union", needs::merged;
    "object.union_n", needs::copied;
    "regex.find_all_string_submatch_n", nothing => patterns::find;
    "regex.find_n", nothing => patterns::find;
    "regex.is_valid", nothing => |call| encodings::is_valid(patterns::is_match(call, call.text(0).unwrap_or("("), ""));
    "regex.match", nothing => |call| patterns::is_match(call, call.text(0)?, call.text(1)?);
    "regex.replace", nothing => patterns::replace;
    "regex.split", nothing => patterns::split;
    "regex.template_match", nothing => patterns::template;
    "replace", needs::replaced;
    "semver.compare", times::<24> => measures::compare_versions;
    "semver.is_valid", times::<24> => |call| Ok(call.text(0).and_then(measures::version).is_ok().into());
    "sort", times::<2>;
    "split", needs::split;
    "sprintf", needs::printed => |call| Ok(format::sprintf(call.text(0)?, call.values[1].as_array()?.iter())?.into());
    "strings.replace_n", nothing => replace_all;
    "strings.reverse", times::<3>;
    "substring", times::<3>;
    "time.add_date", nothing => measures::add_date;
    "time.format", |values| 10 * needs::flattened(values);
    "time.parse_duration_ns", times::<2> => measures::duration;
    "time.parse_ns", nothing => |call| Ok(layouts::parse(call.text(0)?, call.text(1)?).map_or(Value::Undefined, Value::from));
    "time.parse_rfc3339_ns", nothing => |call| Ok(layouts::parse(layouts::RFC3339, call.text(0)?).map_or(Value::Undefined, Value::from));
    "to_number", nothing => to_number;
    "trim", times::<2>;
    "trim_left", times::<2>;
    "trim_prefix", times::<2>;
    "trim_right", times::<2>;
    "trim_space", times::<2>;
    "trim_suffix", times::<2>;
    "union", needs::flattened;
    "units.parse", times::<4> => measures::units;
    "units.parse_bytes", times::<4> => measures::bytes;
    "upper", times::<4> => |call| Ok(call.text(0)?.chars().map(upper).collect::<String>().into());
    "urlquery.decode", times::<6> => encodings::from_query;
    "urlquery.decode_object", needs::from_query => encodings::from_query_object;
    "urlquery.encode", times::<16> => encodings::to_query;
    "urlquery.encode_object", needs::as_query;
    "walk", needs::walked;
    "yaml.is_valid", nothing => |call| encodings::is_valid(yaml::unmarshal(call));
    "yaml.marshal", needs::as_yaml;
    "yaml.unmarshal", |values| times::<64>(values).min(2 * meter::NEGLIGIBLE) => yaml::unmarshal;
];

pub(crate) fn refusal(name: &str) -> Option<&'static str> {
    match name {
        "http.send" | "net.lookup_ip_addr" | "external_data" => Some("a policy may not use the network"),
        "opa.runtime" => Some("a policy may not read its process's environment"),
        "net.cidr_expand" => Some("its result has no bound"),
        _ => None,
    }
}

fn shift_left(call: &Call<'_>) -> Result<Value> {
    if call.values[1].as_f64()? > MAX_SHIFT {
        return Err(meter::fail(Error::Failed(format!("bits.lsh shifts by {MAX_SHIFT} bits at most"))));
    }
    call.regorus(call.values)
}

fn lower(c: char) -> char {
    c.to_lowercase().next().unwrap_or(c)
}

/// Go never makes two characters of one.
fn upper(c: char) -> char {
    let mut upper = c.to_uppercase();
    upper.next().filter(|_| upper.next().is_none()).unwrap_or(c)
}

/// In one pass, so that no replacement is replaced.
fn replace_all(call: &Call<'_>) -> Result<Value> {
    let pairs = call.values[0].as_object()?.iter_sorted().map(|(old, new)| Ok((old.as_string()?, new.as_string()?)));
    let (pairs, mut rest, mut result) = (pairs.collect::<Result<Vec<_>>>()?, call.text(1)?, String::new());
    while let Some(first) = rest.chars().next() {
        let found = pairs.iter().find(|(old, _)| !old.is_empty() && rest.starts_with(&***old));
        let (length, new) = found.map_or((first.len_utf8(), &rest[..first.len_utf8()]), |(old, new)| (old.len(), new));
        if result.len() + new.len() > result.capacity() {
            meter::reserve(2 * needs::GROWTH * (result.len() + new.len()))?;
        }
        (result, rest) = (result + new, &rest[length..]);
    }
    Ok(result.into())
}

/// Go also reads `.5`, `+5` and `010`; and `1_000` and `0x1p4`, which we do not.
fn to_number(call: &Call<'_>) -> Result<Value> {
    let Value::String(text) = &call.values[0] else { return call.regorus(call.values) };
    Ok(match (text.parse::<i128>(), text.parse::<f64>()) {
        (Ok(whole), _) => whole.into(),
        _ if numbers::is_rounded(text) => return Err(call.unreadable()),
        (_, Ok(number)) if number.is_finite() => number.into(),
        _ if matches!(text.trim_start_matches(['+', '-']).get(..2), Some("0x" | "0X")) && text.contains(['p', 'P']) => {
            return Err(call.unreadable());
        }
        _ if text.contains('_') && text.chars().all(|c| c.is_ascii_digit() || "_.eE+-".contains(c)) => {
            return Err(call.unreadable());
        }
        _ => Value::Undefined,
    })
}

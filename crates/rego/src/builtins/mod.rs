//! The functions that are refused, and those of regorus that are replaced. An error of one makes its call undefined,
//! unless it is a [`LimitError`].

mod encodings;
mod format;
mod measures;
mod network;
mod paths;
mod patterns;
pub(crate) mod results;

use anyhow::{Result, bail};
use regorus::unstable::{BUILTINS, Expr, Ref, Span};
use regorus::{LimitError, Value};

const MAX_RANGE: f64 = 1_000_000.0;
/// How a function fails where OPA would have a value, so that the call does not count as undefined.
pub(crate) const TOO_LARGE: LimitError = LimitError::MemoryLimitExceeded { usage: 1, limit: 1 };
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

    fn regorus(&self, values: &[Value]) -> Result<Value> {
        self.other(self.name, values)
    }

    /// `name` must take no more arguments than this function.
    fn other(&self, name: &str, values: &[Value]) -> Result<Value> {
        BUILTINS[name].0(self.span, &self.trees[..values.len()], values, false)
    }
}

macro_rules! table {
    ($($name:expr => $function:expr),+ $(,)?) => {
        &[$(($name, |span, trees, values, _| {
            let function: fn(&Call<'_>) -> Result<Value> = $function;
            function(&Call { name: $name, span, trees, values })
        })),+]
    };
}

pub(crate) const REPLACED: &[(&str, Builtin)] = table![
    results::ONLY => results::only,
    results::RECALL => results::recall,
    "base64.decode" => encodings::from_base64,
    "base64.is_valid" => |call| encodings::is_valid(encodings::from_base64(call)),
    "base64url.decode" => encodings::from_base64url,
    "bits.lsh" => |call| if call.values[1].as_f64()? > MAX_SHIFT { bail!(TOO_LARGE) } else { call.regorus(call.values) },
    "glob.match" => patterns::glob,
    "indexof" => |call| if call.text(1)?.is_empty() { Ok(Value::Undefined) } else { call.regorus(call.values) },
    "json.filter" => |call| paths::apply(call, true),
    "json.is_valid" => |call| encodings::is_valid(encodings::from_json(call)),
    "json.marshal" => encodings::to_json,
    "json.remove" => |call| paths::apply(call, false),
    "json.unmarshal" => encodings::from_json,
    "lower" => |call| Ok(call.text(0)?.chars().map(|c| c.to_lowercase().next().unwrap_or(c)).collect::<String>().into()),
    "net.cidr_contains" => network::contains,
    "numbers.range" => range,
    "numbers.range_step" => range,
    "regex.find_all_string_submatch_n" => |call| patterns::translated(call, 0),
    "regex.find_n" => |call| patterns::translated(call, 0),
    "regex.is_valid" => |call| Ok(call.text(0).is_ok_and(|it| tollgate_cel::GoRegex::new(it).is_ok()).into()),
    "regex.match" => |call| patterns::is_match(call.text(0)?, call.text(1)?),
    "regex.replace" => |call| patterns::translated(call, 1),
    "regex.split" => patterns::split,
    "regex.template_match" => patterns::template,
    "semver.compare" => measures::compare_versions,
    "semver.is_valid" => |call| Ok(call.text(0).and_then(measures::version).is_ok().into()),
    "sprintf" => |call| Ok(format::sprintf(call.text(0)?, call.values[1].as_array()?.iter()).into()),
    "strings.replace_n" => replace_all,
    "time.add_date" => measures::add_date,
    "time.parse_duration_ns" => measures::duration,
    "time.parse_rfc3339_ns" => measures::timestamp,
    "to_number" => to_number,
    "units.parse" => measures::units,
    "units.parse_bytes" => measures::bytes,
    "upper" => |call| Ok(call.text(0)?.chars().map(upper).collect::<String>().into()),
    "urlquery.encode" => encodings::to_query,
    "yaml.is_valid" => |call| encodings::is_valid(encodings::from_yaml(call)),
    "yaml.unmarshal" => encodings::from_yaml,
];

pub(crate) fn refusal(name: &str) -> Option<&'static str> {
    match name {
        "http.send" | "net.lookup_ip_addr" | "external_data" => Some("a policy may not use the network"),
        "opa.runtime" => Some("a policy may not read its process's environment"),
        "net.cidr_expand" => Some("its result has no bound"),
        _ => None,
    }
}

fn range(call: &Call<'_>) -> Result<Value> {
    let step = call.values.get(2).map_or(Ok(1.0), Value::as_f64)?.max(1.0);
    let length = (call.values[1].as_f64()? - call.values[0].as_f64()?).abs() / step;
    if length > MAX_RANGE {
        bail!(TOO_LARGE);
    }
    call.regorus(call.values)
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
        (result, rest) = (result + new, &rest[length..]);
    }
    Ok(result.into())
}

/// Go also reads `.5`, `+5` and `010`.
fn to_number(call: &Call<'_>) -> Result<Value> {
    let Value::String(text) = &call.values[0] else { return call.regorus(call.values) };
    Ok(match (text.parse::<i128>(), text.parse::<f64>()) {
        (Ok(whole), _) => whole.into(),
        (_, Ok(number)) if number.is_finite() => number.into(),
        _ => Value::Undefined,
    })
}

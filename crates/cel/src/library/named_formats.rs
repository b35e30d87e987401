//! `format.<name>()`, with the complaints of Kubernetes' own validation. A format is its name.

use std::sync::LazyLock;

use regex_automata::meta::Regex;
use tollgate_value::Opaque as Kind;
use tollgate_value::Value::{self, Opaque, Optional};

use super::{Function, global, method, overloads, time};

macro_rules! functions {
    ($($name:literal),*) => {
        pub(super) const FUNCTIONS: &[Function] = &[
            $(global(concat!("format.", $name), "-> NamedFormat", |_, _| Ok(Opaque(Kind::Format, &[Value::String($name)]))),)*
            global(
                "format.named",
                "string -> optional(NamedFormat)",
                overloads! { frame =>
                    [name @ Value::String($($name)|*)] => Ok(frame.some(frame.opaque(Kind::Format, &[name]))),
                    [Value::String(_)] => Ok(Optional(None)),
                },
            ),
            VALIDATE,
        ];
    };
}

functions!(
    "dns1123Label",
    "dns1123Subdomain",
    "dns1035Label",
    "qualifiedName",
    "dns1123LabelPrefix",
    "dns1123SubdomainPrefix",
    "dns1035LabelPrefix",
    "labelValue",
    "uri",
    "uuid",
    "byte",
    "date",
    "datetime"
);

const VALIDATE: Function = method(
    "validate",
    "NamedFormat, string -> optional(list(string))",
    overloads! { frame =>
        [Opaque(Kind::Format, [Value::String(name)]), Value::String(text)] => {
            frame.reserve(text.len())?;
            let (arena, complaints) = (frame.arena, complaints(name, text));
            let list = frame.list(complaints.iter().map(|text| Value::String(arena.alloc_str(text))))?;
            Ok(if complaints.is_empty() { Optional(None) } else { frame.some(list) })
        },
    },
);

/// A sort of name.
struct Rule {
    longest: usize,
    pattern: &'static str,
    complaint: &'static str,
    examples: &'static [&'static str],
    regex: LazyLock<Regex>,
}

macro_rules! rule {
    ($longest:literal, $pattern:literal, $complaint:literal, $examples:expr) => {
        Rule {
            longest: $longest,
            pattern: $pattern,
            complaint: $complaint,
            examples: &$examples,
            regex: LazyLock::new(|| whole($pattern)),
        }
    };
}

static LABEL: Rule = rule!(
    63,
    "[a-z0-9]([-a-z0-9]*[a-z0-9])?",
    "a lowercase RFC 1123 label must consist of lower case alphanumeric characters or '-', and must start and end with an \
     alphanumeric character",
    ["my-name", "123-abc"]
);
static SUBDOMAIN: Rule = rule!(
    253,
    r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*",
    "a lowercase RFC 1123 subdomain must consist of lower case alphanumeric characters, '-' or '.', and must start and end \
     with an alphanumeric character",
    ["example.com"]
);
static HOST_LABEL: Rule = rule!(
    63,
    "[a-z]([-a-z0-9]*[a-z0-9])?",
    "a DNS-1035 label must consist of lower case alphanumeric characters or '-', start with an alphabetic character, and \
     end with an alphanumeric character",
    ["my-name", "abc-123"]
);
static NAME: Rule = rule!(
    63,
    "([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]",
    "must consist of alphanumeric characters, '-', '_' or '.', and must start and end with an alphanumeric character",
    ["MyName", "my.name", "123-abc"]
);
static LABEL_VALUE: Rule = rule!(
    63,
    "(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?",
    "a valid label must be an empty string or consist of alphanumeric characters, '-', '_' or '.', and must start and end \
     with an alphanumeric character",
    ["MyValue", "my_value", "12345"]
);
static UUID: LazyLock<Regex> = LazyLock::new(|| whole("[[:xdigit:]]{8}(-?[[:xdigit:]]{4}){3}-?[[:xdigit:]]{12}"));
static CLOCK: LazyLock<Regex> =
    LazyLock::new(|| whole("([01][0-9]|2[0-3])(:[0-5][0-9]){2}(.[0-9]+)?([zZ]|[+-][0-9]{2}:[0-9]{2})"));

fn whole(pattern: &str) -> Regex {
    Regex::new(&format!("^(?:{pattern})$")).expect("the patterns here are valid")
}

impl Rule {
    fn explanation(&self) -> String {
        let examples: Vec<_> = self.examples.iter().map(|example| format!("'{example}', ")).collect();
        format!("{} (e.g. {}regex used for validation is '{}')", self.complaint, examples.join(" or "), self.pattern)
    }

    fn complaints(&self, text: &str) -> Vec<String> {
        let length = (text.len() > self.longest).then(|| format!("must be no more than {} characters", self.longest));
        let form = match self.regex.is_match(text) {
            true => None,
            false if std::ptr::eq(self, &LABEL) && SUBDOMAIN.regex.is_match(text) => {
                Some("must not contain dots".into())
            }
            false => Some(self.explanation()),
        };
        length.into_iter().chain(form).collect()
    }
}

pub(super) fn is_label(text: &str) -> bool {
    LABEL.complaints(text).is_empty()
}

pub(super) fn is_subdomain(text: &str) -> bool {
    SUBDOMAIN.complaints(text).is_empty()
}

fn is_date(text: &str) -> bool {
    time::fits(text, "0000-00-00") && text.parse::<jiff::civil::Date>().is_ok()
}

fn is_base64(text: &str) -> bool {
    let digits = text.trim_end_matches('=');
    !text.is_empty()
        && text.len().is_multiple_of(4)
        && text.len() - digits.len() <= 2
        && digits.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'+' || byte == b'/')
}

fn qualified_name(text: &str) -> Vec<String> {
    let part = |which: &str, rule: &Rule, text: &str| {
        let empty = text.is_empty().then(|| "must be non-empty".to_owned());
        let others = if empty.is_some() && which == "prefix" { Vec::new() } else { rule.complaints(text) };
        empty.into_iter().chain(others).map(|complaint| format!("{which} part {complaint}")).collect::<Vec<_>>()
    };
    match text.splitn(3, '/').collect::<Vec<_>>()[..] {
        [name] => part("name", &NAME, name),
        [prefix, name] => [part("prefix", &SUBDOMAIN, prefix), part("name", &NAME, name)].concat(),
        _ => vec![format!(
            "a qualified name {} with an optional DNS subdomain prefix and '/' (e.g. 'example.com/MyName')",
            NAME.explanation()
        )],
    }
}

fn complaints(format: &str, text: &str) -> Vec<String> {
    let unless = |holds: bool, complaint: &str| Vec::from_iter((!holds).then(|| complaint.to_owned()));
    match format {
        // A name is generated from it. Kubernetes checks it with a letter for a last dash and the byte before that.
        _ if let Some(format) = format.strip_suffix("Prefix") => match text.as_bytes() {
            [kept @ .., _, b'-'] => complaints(format, &(String::from_utf8_lossy(kept) + "a")),
            _ => complaints(format, text),
        },
        "dns1123Label" => LABEL.complaints(text),
        "dns1123Subdomain" => SUBDOMAIN.complaints(text),
        "dns1035Label" => HOST_LABEL.complaints(text),
        "labelValue" => LABEL_VALUE.complaints(text),
        "qualifiedName" => qualified_name(text),
        "uri" => Vec::from_iter(super::url::check_request_uri(text).err()),
        "uuid" => unless(UUID.is_match(text), "does not match the UUID format"),
        "byte" => unless(is_base64(text), "invalid base64"),
        "date" => unless(is_date(text), "invalid date"),
        _ => {
            let mut parts = text.split(['t', 'T']);
            unless(
                parts.next().is_some_and(is_date) && parts.next().is_some_and(|clock| CLOCK.is_match(clock)),
                "invalid datetime",
            )
        }
    }
}

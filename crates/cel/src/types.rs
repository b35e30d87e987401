//! What is known of a value before it is computed.
//!
//! Nothing that kube-apiserver accepts may be refused, so a type here is never more specific than the one that it infers.
//! Wherever the two could differ, it is `Dyn`.

use std::fmt;

use tollgate_value::{Opaque, Value};

/// Deeper types are forgotten, since a loop can double their size with each step.
const MAX_DEPTH: usize = 6;
const DURATION: &str = "google.protobuf.Duration";
const TIMESTAMP: &str = "google.protobuf.Timestamp";
const QUANTITY: &str = "kubernetes.Quantity";
const BASIC: [&str; 8] = ["bool", "bytes", "double", "int", "null_type", "string", "type", "uint"];

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Type {
    Dyn,
    /// A type without parameters, by the name that its values have.
    Named(&'static str),
    List(Box<Type>),
    Map(Box<[Type; 2]>),
    Optional(Box<Type>),
    /// `Object{...}`, which may have any field.
    Object,
    /// A map whose fields are known: its name, and its fields as `name:type`.
    Record(&'static (&'static str, &'static str)),
    /// In a signature: `T` or `K`.
    Parameter(usize),
}

pub(crate) const BOOL: Type = Type::Named("bool");
pub(crate) const INT: Type = Type::Named("int");
pub(crate) const STRING: Type = Type::Named("string");
pub(crate) const NULL: Type = Type::Named("null_type");

/// They have the fields that a webhook is sent, which are a few more than kube-apiserver declares.
static RECORDS: [(&str, &str); 7] = [
    (
        "AdmissionRequest",
        "kind:GroupVersionKind resource:GroupVersionResource subResource:string requestKind:GroupVersionKind \
         requestResource:GroupVersionResource requestSubResource:string name:string namespace:string operation:string \
         userInfo:UserInfo dryRun:bool options:dyn uid:string object:dyn oldObject:dyn",
    ),
    ("GroupVersionKind", "group:string version:string kind:string"),
    ("GroupVersionResource", "group:string version:string resource:string"),
    ("UserInfo", "username:string uid:string groups:list(string) extra:map(string,list(string))"),
    ("Namespace", "apiVersion:string kind:string metadata:NamespaceMetadata spec:dyn status:dyn"),
    (
        "NamespaceMetadata",
        "name:string generateName:string namespace:string labels:map(string,string) annotations:map(string,string) \
         UID:string uid:string creationTimestamp:dyn deletionGracePeriodSeconds:int deletionTimestamp:dyn generation:int \
         resourceVersion:string finalizers:list(string) ownerReferences:dyn",
    ),
    ("JSONPatch", "op:string path:string from:string value:dyn"),
];

/// The type that a name in an expression stands for.
pub(crate) fn named(name: &str) -> Option<&'static str> {
    let opaque = Opaque::NAMED.iter().map(|(_, name)| *name).filter(|name| name.contains('.'));
    let mut known =
        BASIC.into_iter().chain(["list", "map", "optional_type", DURATION, TIMESTAMP, QUANTITY]).chain(opaque);
    known.find(|known| *known == name)
}

/// Splits at the commas that are outside parentheses.
fn split(text: &'static str) -> impl Iterator<Item = &'static str> {
    let mut depth = 0;
    let is_comma = move |c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == ',' && depth == 0
    };
    text.split(is_comma).map(str::trim).filter(|part| !part.is_empty())
}

impl Type {
    /// Reads a type in this crate's own tables. One with a dotted name is written as its last word.
    pub fn parse(text: &'static str) -> Self {
        let (name, inner) = text.strip_suffix(')').and_then(|text| text.split_once('(')).unwrap_or((text, ""));
        let mut inner = split(inner).map(Self::parse);
        let mut next = || inner.next().unwrap_or(Self::Dyn);
        match name {
            "dyn" => Self::Dyn,
            "T" => Self::Parameter(0),
            "K" => Self::Parameter(1),
            "list" => Self::list(next()),
            "map" => Self::map(next(), next()),
            "optional" => Self::optional(next()),
            _ if let Some(record) = RECORDS.iter().find(|(known, _)| *known == name) => Self::Record(record),
            _ => {
                let all = BASIC.into_iter().chain([DURATION, TIMESTAMP, QUANTITY]).chain(Opaque::NAMED.map(|it| it.1));
                let found = all.into_iter().find(|known| known.rsplit('.').next() == Some(name));
                Self::Named(found.expect("the tables name only known types"))
            }
        }
    }

    pub fn of_literal(value: &Value<'_>) -> Self {
        named(value.type_name()).map_or(Self::Dyn, Self::Named)
    }

    pub fn of_input(name: &str) -> Self {
        Self::parse(match name {
            "request" => "AdmissionRequest",
            "namespaceObject" => "Namespace",
            _ => "dyn",
        })
    }

    fn parts(&self) -> &[Type] {
        match self {
            Self::List(inner) | Self::Optional(inner) => std::slice::from_ref(inner),
            Self::Map(pair) => &pair[..],
            _ => &[],
        }
    }

    fn depth(&self) -> usize {
        1 + self.parts().iter().map(Self::depth).max().unwrap_or(0)
    }

    fn bounded(self) -> Self {
        if self.depth() < MAX_DEPTH { self } else { Self::Dyn }
    }

    pub fn list(item: Self) -> Self {
        Self::List(Box::new(item.bounded()))
    }

    pub fn map(key: Self, value: Self) -> Self {
        Self::Map(Box::new([key.bounded(), value.bounded()]))
    }

    pub fn optional(value: Self) -> Self {
        Self::Optional(Box::new(value.bounded()))
    }

    fn map_parts(&self, change: impl Fn(&Self) -> Self) -> Self {
        match self {
            Self::List(item) => Self::list(change(item)),
            Self::Optional(value) => Self::optional(change(value)),
            Self::Map(pair) => Self::map(change(&pair[0]), change(&pair[1])),
            other => other.clone(),
        }
    }

    /// What kube-apiserver remembers of the type of a policy's variable.
    pub fn of_variable(&self) -> Self {
        match self {
            Self::List(_) | Self::Map(_) => self.map_parts(Self::of_variable),
            Self::Named(name) if *name != "type" && (BASIC.contains(name) || [DURATION, TIMESTAMP].contains(name)) => {
                self.clone()
            }
            _ => Self::Dyn,
        }
    }

    /// The type that has the values of both; `None` if no value can be of both.
    pub fn join(&self, other: &Self) -> Option<Self> {
        let is_number = |it: &Self| matches!(it, Self::Named("int" | "uint" | "double"));
        let is_loose = |it: &Self| matches!(it, Self::Dyn | Self::Named("null_type") | Self::Object | Self::Record(_));
        Some(match (self, other) {
            _ if self == other => self.clone(),
            _ if is_loose(self) || is_loose(other) || (is_number(self) && is_number(other)) => Self::Dyn,
            (Self::List(a), Self::List(b)) => Self::list(a.join(b)?),
            (Self::Optional(a), Self::Optional(b)) => Self::optional(a.join(b)?),
            (Self::Map(a), Self::Map(b)) => Self::map(a[0].join(&b[0])?, a[1].join(&b[1])?),
            _ => return None,
        })
    }

    /// That of the members of a literal, which may differ.
    pub fn common(members: impl IntoIterator<Item = Self>) -> Self {
        members.into_iter().reduce(|a, b| a.join(&b).unwrap_or(Self::Dyn)).unwrap_or(Self::Dyn)
    }

    /// Whether a value of type `given` may be passed for this one. Parameters take on what they stand for.
    fn admits(&self, given: &Self, bound: &mut [Option<Self>; 2]) -> bool {
        match (self, given) {
            (Self::Dyn, _) => true,
            (Self::Parameter(i), _) => {
                bound[*i] = bound[*i].as_ref().map_or(Some(given.clone()), |known| known.join(given));
                bound[*i].is_some()
            }
            (_, Self::Dyn | Self::Named("null_type")) | (Self::Map(_), Self::Record(_) | Self::Object) => {
                self.parts().iter().all(|part| part.admits(&Self::Dyn, bound))
            }
            (Self::Named(_), _) => self == given,
            _ => {
                std::mem::discriminant(self) == std::mem::discriminant(given)
                    && self.parts().iter().zip(given.parts()).all(|(part, given)| part.admits(given, bound))
            }
        }
    }

    pub fn accepts(&self, given: &Self) -> bool {
        self.admits(given, &mut Default::default())
    }

    fn substitute(&self, bound: &[Option<Self>; 2]) -> Self {
        match self {
            Self::Parameter(i) => bound[*i].clone().unwrap_or(Self::Dyn),
            other => other.map_parts(|part| part.substitute(bound)),
        }
    }

    /// The type of `value.name`.
    pub fn field(&self, name: &str) -> Result<Self, String> {
        match self {
            Self::Dyn | Self::Object => Ok(Self::Dyn),
            Self::Map(pair) => Ok(pair[1].clone()),
            Self::Optional(value) => value.field(name).map(Self::optional),
            Self::Record((_, fields)) => {
                let found = fields.split(' ').find_map(|field| field.strip_prefix(name)?.strip_prefix(':'));
                found.map(Self::parse).ok_or_else(|| format!("undefined field '{name}'"))
            }
            other => Err(format!("type '{other}' does not support field selection")),
        }
    }
}

/// The operands and the result of each overload in `a, b -> c; d -> e`. A method's receiver comes first.
pub(crate) fn overloads(signatures: &'static str) -> impl Iterator<Item = (Vec<Type>, Type)> {
    signatures.split(';').map(|signature| {
        let (operands, result) = signature.split_once("->").expect("a signature has an arrow");
        (split(operands).map(Type::parse).collect(), Type::parse(result.trim()))
    })
}

/// The type of a call's result; `None` if no overload can apply.
pub(crate) fn result(overloads: impl Iterator<Item = (Vec<Type>, Type)>, given: &[Type]) -> Option<Type> {
    let results = overloads.filter_map(|(operands, result)| {
        let mut bound = Default::default();
        let fits =
            operands.len() == given.len() && operands.iter().zip(given).all(|(it, given)| it.admits(given, &mut bound));
        fits.then(|| result.substitute(&bound))
    });
    results.reduce(|a, b| if a == b { a } else { Type::Dyn })
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dyn | Self::Parameter(_) => f.write_str("dyn"),
            Self::Named("null_type") => f.write_str("null"),
            Self::Named(DURATION) => f.write_str("duration"),
            Self::Named(TIMESTAMP) => f.write_str("timestamp"),
            Self::Named(name) | Self::Record((name, _)) => f.write_str(name),
            Self::List(item) => write!(f, "list({item})"),
            Self::Map(pair) => write!(f, "map({}, {})", pair[0], pair[1]),
            Self::Optional(value) => write!(f, "optional_type({value})"),
            Self::Object => f.write_str("Object"),
        }
    }
}

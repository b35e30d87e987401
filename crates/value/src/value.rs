//! Values. They are `Copy`, and borrow everything larger than a number.

use std::cmp::Ordering;

use jiff::SignedDuration;
use jiff::civil::{self, DateTime};

use crate::Arena;
use crate::name::Name;
use crate::quantity::Quantity;
use crate::text::is_same;

/// A value is JSON, or one of the further types that policy languages compute with.
#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    String(&'a str),
    Bytes(&'a [u8]),
    List(&'a [Value<'a>]),
    Map(Map<'a>),
    Struct(&'a Struct<'a>),
    Optional(Option<&'a Value<'a>>),
    Type(&'a str),
    /// Nanoseconds.
    Duration(i64),
    Timestamp(Timestamp),
    /// With whether `add` or `sub` gave it. Kubernetes does not take such a one for a quantity on the right of `==`.
    Quantity(&'a Quantity, bool),
    /// A value of one of Kubernetes' libraries, as parts that only that library reads. Equal parts make equal values.
    Opaque(Opaque, &'a [Value<'a>]),
    /// This is a number that keeps the text that it was written as, for a language that calculates exactly.
    Decimal(&'a str),
    /// The members are in their language's order, without repeats.
    Set(&'a [Value<'a>]),
    /// This is a map whose keys may be any values. Its entries are in their language's order of the keys.
    Dictionary(&'a [Entry<'a>]),
}

/// This names a type of a language's library, whose values a policy cannot look into.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Opaque {
    Url,
    Ip,
    Cidr,
    Semver,
    Format,
    Authorizer,
    PathCheck,
    GroupCheck,
    ResourceCheck,
    Decision,
    Collection,
    /// What `cel.bind` holds in place of a value that failed. No expression sees it.
    Failure,
    Image,
    /// This is a place under Rego's `data` whose value has not been put together.
    Data,
}

impl Opaque {
    pub const NAMED: [(Self, &'static str); 14] = [
        (Self::Url, "kubernetes.URL"),
        (Self::Ip, "net.IP"),
        (Self::Cidr, "net.CIDR"),
        (Self::Semver, "kubernetes.Semver"),
        (Self::Format, "kubernetes.NamedFormat"),
        (Self::Authorizer, "kubernetes.authorization.Authorizer"),
        (Self::PathCheck, "kubernetes.authorization.PathCheck"),
        (Self::GroupCheck, "kubernetes.authorization.GroupCheck"),
        (Self::ResourceCheck, "kubernetes.authorization.ResourceCheck"),
        (Self::Decision, "kubernetes.authorization.Decision"),
        (Self::Collection, "tollgate.Collection"),
        (Self::Failure, "error"),
        (Self::Image, "kyverno.Image"),
        (Self::Data, "rego.Data"),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].1
    }
}

/// A struct is a CEL value written as `JSONPatch{...}` or `Object{...}`.
#[derive(Clone, Copy, Debug)]
pub struct Struct<'a> {
    pub name: &'a str,
    pub fields: Map<'a>,
}

/// A timestamp is a moment, with the offset from UTC that it was written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp {
    pub seconds: i64,
    pub nanos: u32,
    /// Seconds east of UTC, as written. It only affects how the instant is printed.
    pub offset: i32,
}

impl Timestamp {
    pub fn unix_nanos(self) -> i128 {
        i128::from(self.seconds) * 1_000_000_000 + i128::from(self.nanos)
    }

    /// Gives the date and time at `offset` seconds east of UTC, or `None` if that is out of range.
    pub fn wall_clock(self, offset: i32) -> Option<DateTime> {
        let since_epoch = SignedDuration::new(self.seconds + i64::from(offset), self.nanos as i32);
        civil::datetime(1970, 1, 1, 0, 0, 0, 0).checked_add(since_epoch).ok()
    }
}

impl<'a> Value<'a> {
    /// Tells whether two JSON values are equal. Parts that they share are not visited, and `1` equals `1.0`.
    pub fn same_json(&self, other: &Value<'_>) -> bool {
        match (self, other) {
            _ if self.shares_memory(other) => true,
            (Self::Null, Value::Null) => true,
            (Self::Bool(a), Value::Bool(b)) => a == b,
            (Self::String(a), Value::String(b)) => a == b,
            (Self::Double(a), Value::Double(b)) => a == b,
            (Self::List(a), Value::List(b)) => a.len() == b.len() && a.iter().zip(*b).all(|(a, b)| a.same_json(b)),
            (Self::Map(a), Value::Map(b)) => {
                let is_kept = |(name, value): (&str, Value<'_>)| b.field(name).is_some_and(|it| it.same_json(&value));
                a.fields().all(is_kept) && other.fields().all(|(name, _)| a.field(name).is_some())
            }
            _ => self.as_whole().is_some_and(|whole| other.as_whole() == Some(whole)),
        }
    }

    /// Tells whether both are the very same list or map, as a part that an edit left alone is.
    #[inline]
    pub fn shares_memory(&self, other: &Value<'_>) -> bool {
        fn place<T>(slice: &[T]) -> (usize, usize) {
            (slice.as_ptr().addr(), slice.len())
        }
        match (self, other) {
            (Self::List(a), Value::List(b)) | (Self::Set(a), Value::Set(b)) => place(a) == place(b),
            (Self::Map(a), Value::Map(b)) => place(a.0) == place(b.0),
            _ => false,
        }
    }

    pub fn type_name(&self) -> &'a str {
        match self {
            Self::Null => "null_type",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Uint(_) => "uint",
            Self::Double(_) => "double",
            Self::String(_) => "string",
            Self::Bytes(_) => "bytes",
            Self::List(_) => "list",
            Self::Map(_) => "map",
            Self::Struct(value) => value.name,
            Self::Optional(_) => "optional_type",
            Self::Type(_) => "type",
            Self::Duration(_) => "google.protobuf.Duration",
            Self::Timestamp(_) => "google.protobuf.Timestamp",
            Self::Quantity(..) => "kubernetes.Quantity",
            Self::Opaque(kind, _) => kind.name(),
            Self::Decimal(_) => "decimal",
            Self::Set(_) => "set",
            Self::Dictionary(_) => "dictionary",
        }
    }

    /// A field of a map or struct, or null if there is none.
    #[inline]
    pub fn get(&self, name: &str) -> Value<'a> {
        let found = match self {
            Self::Map(map) => map.field(name),
            Self::Struct(value) => value.fields.field(name),
            _ => None,
        };
        found.copied().unwrap_or(Self::Null)
    }

    /// The items of a list. Anything else has none.
    #[inline]
    pub fn items(&self) -> &'a [Value<'a>] {
        if let Self::List(items) = self { items } else { &[] }
    }

    /// The fields of a map. Anything else has none.
    pub fn fields(&self) -> impl Iterator<Item = (&'a str, Value<'a>)> + use<'a> {
        let entries = if let Self::Map(map) = self { map.entries() } else { &[] };
        entries.iter().filter_map(|(key, value)| Some((key.as_str()?, *value)))
    }

    /// Makes a map of fields whose names are distinct.
    pub fn record(arena: &'a crate::Arena, fields: impl IntoIterator<Item = (&'a str, Value<'a>)>) -> Self {
        let entries = fields.into_iter().map(|(name, value)| (Value::String(name), value));
        Value::Map(Map::new(bumpalo::collections::Vec::from_iter_in(entries, arena).into_bump_slice_mut()))
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn as_str(&self) -> Option<&'a str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    /// The value as a list index or an integer key, which a whole double may be.
    #[inline]
    pub fn as_whole(&self) -> Option<i128> {
        match *self {
            Self::Int(n) => Some(n.into()),
            Self::Uint(n) => Some(n.into()),
            Self::Double(n) if n.fract() == 0.0 && n.abs() < 2e19 => Some(n as i128),
            _ => None,
        }
    }
}

/// An entry is a key of a map with its value.
pub type Entry<'a> = (Value<'a>, Value<'a>);

/// A map keeps its entries as written if there are few, and otherwise sorted by key. A scan is faster on the small maps
/// that objects are made of, and a search keeps a loop over a large ConfigMap from going quadratic.
#[derive(Clone, Copy, Debug, Default)]
pub struct Map<'a>(&'a [Entry<'a>]);

/// Keys in their sort order. Numbers of different types are one key if they are equal.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Key<'a> {
    /// It equals no key, itself included.
    Other,
    /// A value of a type that is rarely a key, by that type and its bits.
    Rare(&'a str, i128),
    Bool(bool),
    Number(i128),
    String(&'a str),
}

impl<'a> Key<'a> {
    fn of(value: &Value<'a>) -> Self {
        match *value {
            Value::String(text) => Self::String(text),
            Value::Bool(flag) => Self::Bool(flag),
            _ if let Some(whole) = value.as_whole() => Self::Number(whole),
            Value::Double(n) if !n.is_nan() => Self::Rare("double", n.to_bits().into()),
            Value::Null => Self::Rare("null_type", 0),
            Value::Duration(nanos) => Self::Rare(value.type_name(), nanos.into()),
            Value::Timestamp(at) => Self::Rare(value.type_name(), at.unix_nanos()),
            Value::Type(name) => Self::Rare(name, i128::MIN),
            _ => Self::Other,
        }
    }
}

impl<'a> Map<'a> {
    /// A map with more entries than this has them sorted.
    pub const UNSORTED_LIMIT: usize = 32;

    /// Of two entries with one key, lookups find the later.
    #[inline]
    pub fn new(entries: &'a mut [Entry<'a>]) -> Self {
        if entries.len() > Self::UNSORTED_LIMIT {
            entries.sort_by(by_key);
        }
        Self(entries)
    }

    /// Like `new`, but keeps only the last entry for each key.
    pub fn distinct(entries: &'a mut [Entry<'a>]) -> Self {
        entries.sort_by(by_key);
        let mut kept = 0;
        for i in 0..entries.len() {
            if entries.get(i + 1).is_none_or(|next| by_key(&entries[i], next).is_ne()) {
                entries[kept] = entries[i];
                kept += 1;
            }
        }
        Self(&entries[..kept])
    }

    pub fn is_key(value: &Value<'_>) -> bool {
        Key::of(value) != Key::Other
    }

    /// Gives each field once, with the value that a lookup finds, even if the JSON text had its name twice.
    pub fn fields(&self) -> impl Iterator<Item = (&'a str, Value<'a>)> + use<'a> {
        let map = *self;
        map.0.iter().filter_map(move |(key, value)| {
            let name = key.as_str()?;
            std::ptr::eq(map.field(name)?, value).then_some((name, *value))
        })
    }

    pub fn entries(&self) -> &'a [(Value<'a>, Value<'a>)] {
        self.0
    }

    #[inline]
    pub fn field(&self, name: &str) -> Option<&'a Value<'a>> {
        self.find(name, |key| is_same(key, name))
    }

    #[inline(always)]
    pub fn named(&self, name: &Name<impl std::ops::Deref<Target = str>>) -> Option<&'a Value<'a>> {
        self.find(name.as_str(), |key| name.is(key))
    }

    #[inline(always)]
    fn find(&self, name: &str, is_it: impl Fn(&str) -> bool) -> Option<&'a Value<'a>> {
        if self.0.len() > Self::UNSORTED_LIMIT {
            return self.search(&Key::String(name));
        }
        for (key, value) in self.0.iter().rev() {
            if matches!(key, Value::String(key) if is_it(key)) {
                return Some(value);
            }
        }
        None
    }

    #[inline]
    pub fn get(&self, key: &Value<'_>) -> Option<&'a Value<'a>> {
        match Key::of(key) {
            Key::String(name) => self.field(name),
            key if self.0.len() > Self::UNSORTED_LIMIT => self.search(&key),
            key => self.0.iter().rev().find(|entry| Key::of(&entry.0) == key).map(|(_, value)| value),
        }
    }

    fn search(&self, key: &Key<'_>) -> Option<&'a Value<'a>> {
        let (found, value) = self.0[..self.0.partition_point(|entry| Key::of(&entry.0) <= *key)].last()?;
        (Key::of(found) == *key).then_some(value)
    }
}

fn by_key(a: &Entry<'_>, b: &Entry<'_>) -> Ordering {
    Key::of(&a.0).cmp(&Key::of(&b.0))
}

/// Copies a value and all of its parts into an arena.
pub(crate) fn copy<'a>(arena: &'a Arena, value: &Value<'_>) -> Value<'a> {
    let copy_map = |map: &Map<'_>| {
        Map::new(arena.alloc_slice_fill_iter(map.entries().iter().map(|(k, v)| (copy(arena, k), copy(arena, v)))))
    };
    match *value {
        Value::Null => Value::Null,
        Value::Bool(flag) => Value::Bool(flag),
        Value::Int(n) => Value::Int(n),
        Value::Uint(n) => Value::Uint(n),
        Value::Double(n) => Value::Double(n),
        Value::Duration(nanos) => Value::Duration(nanos),
        Value::Timestamp(at) => Value::Timestamp(at),
        Value::String(text) => Value::String(arena.alloc_str(text)),
        Value::Type(name) => Value::Type(arena.alloc_str(name)),
        Value::Bytes(bytes) => Value::Bytes(arena.alloc_slice_copy(bytes)),
        Value::Quantity(quantity, is_computed) => Value::Quantity(arena.alloc(*quantity), is_computed),
        Value::Optional(inner) => Value::Optional(inner.map(|inner| &*arena.alloc(copy(arena, inner)))),
        Value::List(items) => Value::List(arena.alloc_slice_fill_iter(items.iter().map(|item| copy(arena, item)))),
        Value::Opaque(kind, parts) => {
            Value::Opaque(kind, arena.alloc_slice_fill_iter(parts.iter().map(|part| copy(arena, part))))
        }
        Value::Map(map) => Value::Map(copy_map(&map)),
        Value::Decimal(text) => Value::Decimal(arena.alloc_str(text)),
        Value::Set(items) => Value::Set(arena.alloc_slice_fill_iter(items.iter().map(|item| copy(arena, item)))),
        Value::Dictionary(entries) => Value::Dictionary(
            arena.alloc_slice_fill_iter(entries.iter().map(|(k, v)| (copy(arena, k), copy(arena, v)))),
        ),
        Value::Struct(Struct { name, fields }) => {
            Value::Struct(arena.alloc(Struct { name: arena.alloc_str(name), fields: copy_map(fields) }))
        }
    }
}

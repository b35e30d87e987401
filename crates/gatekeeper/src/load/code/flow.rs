//! Finds the comparisons of the request's operation that can lead to a violation.
//!
//! `operation == "DELETE"` in a violation's body is one. `operation != "DELETE"` is not, since it only spares deletions.
//! Where the effect of a comparison cannot be told, it counts, so that no guard against deletions is lost.

use foldhash::{HashMap, HashSet};
use serde_json::Value as Json;

/// A value is followed through this many assignments and calls.
const MAX_PASSES: usize = 64;

/// This is the set of the things of interest that a value may be or contain.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Contents(u8);

impl Contents {
    /// Rego's `input`.
    pub const INPUT: Self = Self(1);
    /// Rego's `input.review`, or CEL's `request`.
    pub const REVIEW: Self = Self(2);
    const OPERATION: Self = Self(4);
    /// The constraint's parameters, or a part of them.
    pub const PARAMETERS: Self = Self(8);
    const DELETE: Self = Self(16);
    const CONNECT: Self = Self(32);
    /// What an operation can be compared with.
    const NAMES: Self = Self(Self::PARAMETERS.0 | Self::DELETE.0 | Self::CONNECT.0);

    /// The operations that a string names, alone or in a pattern such as `^(UPDATE|DELETE)$`. A sentence names none.
    pub fn of_text(text: &str) -> Self {
        let words = text.split(|c: char| !c.is_ascii_alphabetic()).filter(|_| !text.contains(' '));
        Self::union(words.map(|word| match &*word.to_ascii_uppercase() {
            "DELETE" => Self::DELETE,
            "CONNECT" => Self::CONNECT,
            _ => Self::default(),
        }))
    }

    pub fn of_json(value: &Json) -> Self {
        match value {
            Json::String(text) => Self::of_text(text),
            Json::Array(items) => Self::union(items.iter().map(Self::of_json)),
            Json::Object(fields) => {
                Self::union(fields.iter().map(|(key, it)| Self::of_text(key).with(Self::of_json(it))))
            }
            _ => Self::default(),
        }
    }

    fn union(all: impl Iterator<Item = Self>) -> Self {
        all.fold(Self::default(), Self::with)
    }

    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    fn only(self, wanted: Self) -> Self {
        Self(self.0 & wanted.0)
    }

    pub fn has(self, any_of: Self) -> bool {
        self.0 & any_of.0 != 0
    }

    fn field(self, name: &str) -> Self {
        let reached = match name {
            "review" if self.has(Self::INPUT) => Self::REVIEW,
            "parameters" if self.has(Self::INPUT) => Self::PARAMETERS,
            "operation" if self.has(Self::REVIEW) => Self::OPERATION,
            _ => Self::default(),
        };
        reached.with(self.only(Self::NAMES.with(Self::OPERATION)))
    }
}

/// This is an expression of either language, without what does not matter here.
pub(super) enum Term {
    Leaf(Contents),
    /// A variable or a rule.
    Name(String),
    Field(Box<Term>, String),
    /// A value that is put together from others, such as a list.
    Made(Vec<Term>),
    /// A comparison, a lookup or a call, which is taken to hold where its operands agree.
    Test(Vec<Term>),
    Not(Box<Term>),
    /// Conditions that are joined by "and" or by "or".
    Conditions(Vec<Term>),
}

impl Term {
    pub fn constant() -> Self {
        Self::Leaf(Contents::default())
    }

    pub fn field(self, name: &str) -> Self {
        Self::Field(self.into(), name.to_owned())
    }

    pub fn negated(self) -> Self {
        Self::Not(self.into())
    }
}

/// This is what it does to a violation when a term holds.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Effect {
    Causes,
    Prevents,
    Unknown,
}

/// This holds every term that each name may stand for, regardless of the order of statements.
#[derive(Default)]
pub(super) struct Flow {
    definitions: Vec<(String, Term)>,
}

impl Flow {
    pub fn define(&mut self, name: String, term: Term) {
        self.definitions.push((name, term));
    }

    /// What the operation is compared with, where being equal can make `violation` hold.
    pub fn compared_with_operation(&self, violation: &Term) -> Contents {
        let (known, mut by_name) = (self.contents(), HashMap::<&str, Vec<&Term>>::default());
        self.definitions.iter().for_each(|(name, term)| by_name.entry(name).or_default().push(term));
        let (mut found, mut seen) = (Contents::default(), HashSet::default());
        let mut pending = vec![(violation, Effect::Causes)];
        while let Some((term, effect)) = pending.pop() {
            match term {
                Term::Leaf(_) => {}
                Term::Name(name) if seen.insert((name, effect)) => {
                    pending.extend(by_name.get(name.as_str()).into_iter().flatten().map(|term| (*term, effect)));
                }
                Term::Name(_) => {}
                Term::Conditions(parts) => pending.extend(parts.iter().map(|part| (part, effect))),
                Term::Not(inner) => pending.push(match effect {
                    Effect::Causes => (inner, Effect::Prevents),
                    Effect::Prevents => (inner, Effect::Causes),
                    Effect::Unknown => (inner, Effect::Unknown),
                }),
                Term::Field(inner, _) => pending.push((inner, Effect::Unknown)),
                Term::Made(parts) | Term::Test(parts) => {
                    if matches!(term, Term::Test(_)) && effect != Effect::Prevents {
                        found = found.with(known.beside_operation(parts));
                    }
                    pending.extend(parts.iter().map(|part| (part, Effect::Unknown)));
                }
            }
        }
        found
    }

    fn contents(&self) -> Known<'_> {
        let mut known = Known::default();
        for _ in 0..MAX_PASSES {
            let mut has_grown = false;
            for (name, term) in &self.definitions {
                let more = known.of(term);
                let own = known.0.entry(name).or_default();
                has_grown |= own.with(more) != *own;
                *own = own.with(more);
            }
            if !has_grown {
                break;
            }
        }
        known
    }
}

/// This holds the contents of each name.
#[derive(Default)]
struct Known<'a>(HashMap<&'a str, Contents>);

impl Known<'_> {
    fn of(&self, term: &Term) -> Contents {
        match term {
            Term::Leaf(contents) => *contents,
            Term::Name(name) => self.0.get(name.as_str()).copied().unwrap_or_default(),
            Term::Field(inner, name) => self.of(inner).field(name),
            Term::Made(parts) | Term::Test(parts) => Contents::union(parts.iter().map(|part| self.of(part))),
            Term::Not(_) | Term::Conditions(_) => Contents::default(),
        }
    }

    /// The names in the other operands, if one operand is the operation.
    fn beside_operation(&self, operands: &[Term]) -> Contents {
        let all: Vec<_> = operands.iter().map(|operand| self.of(operand)).collect();
        let operations = all.iter().filter(|it| it.has(Contents::OPERATION)).count();
        let others = all.into_iter().filter(|it| operations > usize::from(it.has(Contents::OPERATION)));
        Contents::union(others).only(Contents::NAMES)
    }
}

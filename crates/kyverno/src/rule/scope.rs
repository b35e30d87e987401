//! The variables that a rule's expressions see. An entry of a `context` is loaded when an expression first names it.

use tollgate_engine::Turn;
use tollgate_jmespath::{Error, Heap};
use tollgate_policy::matching::Operation;
use tollgate_value::{Entry, Map, Value};

use super::context::ContextEntry;
use super::template::Query;
use super::{Outcome, Stop};

/// A parsed expression takes at most this many bytes for each byte of its text.
const PARSED_BYTE: usize = 128;

/// One entry may lead to the loading of this many others, each through the one before.
const MAX_CHAIN: usize = 32;

/// A scope is one evaluation of a rule.
pub(super) struct Scope<'a> {
    pub heap: Heap<'a>,
    pub turn: &'a Turn<'a>,
    pub is_deletion: bool,
    pub has_target: bool,
    /// The first is `request`. Of two with one name, the later counts.
    variables: bumpalo::collections::Vec<'a, Entry<'a>>,
    entries: Vec<(&'a ContextEntry<'a>, Option<Value<'a>>)>,
    /// These are the positions of the entries that are being loaded. Each can use only those before it.
    loading: Vec<usize>,
    /// This has all variables in one map, until one of them changes.
    root: Option<Value<'a>>,
    loops: usize,
}

impl<'a> Scope<'a> {
    pub fn new(turn: &'a Turn<'a>, heap: Heap<'a>) -> Self {
        let mut variables = bumpalo::collections::Vec::with_capacity_in(8, heap.arena);
        variables.push((Value::String("request"), turn.review.request));
        let is_deletion = turn.review.attributes.operation == Operation::Delete;
        Self {
            heap,
            turn,
            is_deletion,
            has_target: false,
            variables,
            entries: Vec::new(),
            loading: Vec::new(),
            root: None,
            loops: 0,
        }
    }

    pub fn request(&self) -> Value<'a> {
        self.variables[0].1
    }

    pub fn set_request(&mut self, request: Value<'a>) {
        (self.variables[0].1, self.root) = (request, None);
    }

    pub fn set_in_request(&mut self, name: &'a str, value: Value<'a>) {
        let others = self.request().fields().filter(|(other, _)| *other != name);
        self.set_request(Value::record(self.heap.arena, others.chain([(name, value)])));
    }

    pub fn set_target(&mut self, target: Value<'a>) {
        self.variables.push((Value::String("target"), target));
        (self.has_target, self.root) = (true, None);
    }

    pub fn declare(&mut self, entries: &'a [ContextEntry<'a>]) {
        self.entries.extend(entries.iter().map(|entry| (entry, None)));
    }

    /// Runs one round of a `foreach`, whose element and entries are variables only for that time.
    pub fn with_element<T>(
        &mut self,
        (index, element): (usize, Value<'a>),
        context: &'a [ContextEntry<'a>],
        job: impl FnOnce(&mut Self) -> Outcome<T>,
    ) -> Outcome<T> {
        let (variables, entries, index) = (self.variables.len(), self.entries.len(), Value::Int(index as i64));
        let [numbered, numbered_index] = NUMBERED[self.loops];
        let own = [(numbered, element), (numbered_index, index), ("elementIndex", index), ("element", element)];
        self.variables.extend(own.map(|(name, value)| (Value::String(name), value)));
        self.declare(context);
        self.heap.work(16)?;
        (self.root, self.loops) = (None, self.loops + 1);
        let result = job(self);
        (self.root, self.loops) = (None, self.loops - 1);
        self.variables.truncate(variables);
        self.entries.truncate(entries);
        result
    }

    /// Runs a job with more variables. None of them takes the place of `request`.
    pub fn with_variables<T>(
        &mut self,
        more: impl IntoIterator<Item = (&'a str, Value<'a>)>,
        job: impl FnOnce(&mut Self) -> Outcome<T>,
    ) -> Outcome<T> {
        let before = self.variables.len();
        let more = more.into_iter().filter(|(name, _)| *name != "request");
        self.variables.extend(more.map(|(name, value)| (Value::String(name), value)));
        self.heap.work(self.variables.len())?;
        self.root = None;
        let result = job(self);
        self.variables.truncate(before);
        self.root = None;
        result
    }

    /// Parses an expression that is only known now.
    pub fn parse(&mut self, text: &str) -> Outcome<Query<'a>> {
        self.heap.room(PARSED_BYTE * text.len())?;
        Query::new(self.heap.arena, text).map_err(Stop::Error)
    }

    /// The inner error is the query's own, in which Kyverno gives one too.
    pub fn search(&mut self, query: Query<'a>) -> Outcome<Result<Value<'a>, Error<'a>>> {
        for position in 0..self.loading.last().copied().unwrap_or(self.entries.len()) {
            self.heap.work(1 + query.text.len() / 32)?;
            if let (entry, None) = self.entries[position]
                && names(query.text, entry.name)
            {
                if self.loading.len() == MAX_CHAIN {
                    return Err(Stop::Unsupported(format!(
                        "more than {MAX_CHAIN} entries of the context wait for each other"
                    )));
                }
                self.loading.push(position);
                let loaded = entry.load(self);
                self.loading.pop();
                (self.entries[position].1, self.root) = (loaded?, None);
            }
        }
        let root = *self.root.get_or_insert_with(|| {
            let loaded = self.entries.iter().filter_map(|(entry, value)| Some((Value::String(entry.name), (*value)?)));
            let all =
                bumpalo::collections::Vec::from_iter_in(self.variables.iter().copied().chain(loaded), self.heap.arena);
            Value::Map(Map::new(all.into_bump_slice_mut()))
        });
        match query.expression.search(&mut self.heap, root) {
            Err(error) if matches!(error, Error::Halted(_)) || error.is_unsupported() => Err(error.into()),
            found => Ok(found),
        }
    }

    /// Gives the elements of a `foreach` with their positions. Any other value than a list is the only element.
    pub fn elements(&self, list: Value<'a>) -> impl DoubleEndedIterator<Item = (usize, Value<'a>)> + use<'a> {
        let items = if let Value::List(items) = list { items } else { &self.heap.arena.alloc([list])[..] };
        items.iter().copied().enumerate().filter(|(_, element)| !element.is_null())
    }
}

/// These are the names of the element and its position in each of some nested loops, from the outermost.
pub(super) const NUMBERED: [[&str; 2]; 8] = [
    ["element0", "elementIndex0"],
    ["element1", "elementIndex1"],
    ["element2", "elementIndex2"],
    ["element3", "elementIndex3"],
    ["element4", "elementIndex4"],
    ["element5", "elementIndex5"],
    ["element6", "elementIndex6"],
    ["element7", "elementIndex7"],
];

/// Tells whether a name stands in an expression as a word that follows no dot. As in Kyverno, strings count too.
pub(crate) fn names(expression: &str, name: &str) -> bool {
    expression.match_indices(name).any(|(at, _)| {
        !expression[..at].ends_with(|c: char| c == '.' || c.is_ascii_alphanumeric())
            && !expression[at + name.len()..].starts_with(|c: char| c == '_' || c.is_ascii_alphanumeric())
    })
}

//! Compiled code: a tree of closures, with constants and field chains as leaves that need no call.

use tollgate_value::{Document, Name, Value};

use crate::error::Eval;
use crate::frame::as_bool;
use crate::{Frame, operators};

pub(crate) enum Node {
    Constant(Document),
    Path(Path),
    /// Code that gives a bool, which then never has to be wrapped in a value.
    Test(Box<dyn Test>),
    Value(Box<dyn Compute>),
}

/// `root.a.b.c`.
pub(crate) struct Path {
    pub root: Root,
    pub fields: Vec<Name>,
}

pub(crate) enum Root {
    Slot(usize),
    Variable(usize),
    Node(Box<Node>),
}

pub(crate) trait Compute: Send + Sync {
    fn run<'a>(&'a self, frame: &mut Frame<'a>) -> Eval<'a>;
}

pub(crate) trait Test: Send + Sync {
    fn run<'a>(&'a self, frame: &mut Frame<'a>) -> Eval<'a, bool>;
}

/// A closure whose results may borrow from what it captured, which Rust's own closures cannot express.
struct Closure<State, F>(State, F);

impl<S: Send + Sync, F> Compute for Closure<S, F>
where
    F: for<'a> Fn(&'a S, &mut Frame<'a>) -> Eval<'a> + Send + Sync,
{
    fn run<'a>(&'a self, frame: &mut Frame<'a>) -> Eval<'a> {
        (self.1)(&self.0, frame)
    }
}

impl<S: Send + Sync, F> Test for Closure<S, F>
where
    F: for<'a> Fn(&'a S, &mut Frame<'a>) -> Eval<'a, bool> + Send + Sync,
{
    fn run<'a>(&'a self, frame: &mut Frame<'a>) -> Eval<'a, bool> {
        (self.1)(&self.0, frame)
    }
}

impl Node {
    pub fn value<S: Send + Sync + 'static>(
        state: S,
        run: impl for<'a> Fn(&'a S, &mut Frame<'a>) -> Eval<'a> + Send + Sync + 'static,
    ) -> Self {
        Self::Value(Box::new(Closure(state, run)))
    }

    pub fn predicate<S: Send + Sync + 'static>(
        state: S,
        run: impl for<'a> Fn(&'a S, &mut Frame<'a>) -> Eval<'a, bool> + Send + Sync + 'static,
    ) -> Self {
        Self::Test(Box::new(Closure(state, run)))
    }

    pub fn at(root: Root) -> Self {
        Self::Path(Path { root, fields: Vec::new() })
    }

    pub fn into_path(self) -> Path {
        match self {
            Self::Path(path) => path,
            other => Path { root: Root::Node(Box::new(other)), fields: Vec::new() },
        }
    }

    pub fn constant(&self) -> Option<Value<'_>> {
        if let Self::Constant(document) = self { Some(document.value()) } else { None }
    }

    #[inline(always)]
    pub fn eval<'a>(&'a self, frame: &mut Frame<'a>) -> Eval<'a> {
        match self {
            Self::Constant(document) => Ok(document.value()),
            Self::Path(Path { root: Root::Slot(slot), fields }) if fields.is_empty() => Ok(frame.slots[*slot]),
            Self::Path(path) => path.eval(frame),
            Self::Test(code) => code.run(frame).map(Value::Bool),
            Self::Value(code) => code.run(frame),
        }
    }

    /// Looks at the value where it lies, if it is a path's.
    #[inline(always)]
    pub fn inspect<'a, T>(&'a self, frame: &mut Frame<'a>, look: impl Fn(&Value<'a>) -> Option<T>) -> Option<T> {
        let Self::Path(path) = self else { return None };
        let seen = look(path.find(frame)?)?;
        frame.count(path.fields.len() as u64);
        Some(seen)
    }

    #[inline(always)]
    pub fn test<'a>(&'a self, frame: &mut Frame<'a>) -> Eval<'a, bool> {
        match self {
            Self::Test(code) => code.run(frame),
            other => as_bool(other.eval(frame)?),
        }
    }
}

impl Path {
    /// `None` unless the root is at hand, and every step is a map that has the field.
    #[inline(always)]
    fn find<'f, 'a>(&self, frame: &'f Frame<'a>) -> Option<&'f Value<'a>> {
        let mut value = match self.root {
            Root::Slot(slot) => frame.slots.get(slot)?,
            Root::Variable(index) => frame.known_variable(index)?,
            Root::Node(_) => return None,
        };
        for name in &self.fields {
            let Value::Map(map) = value else { return None };
            value = map.named(name)?;
        }
        Some(value)
    }

    pub fn eval<'a>(&'a self, frame: &mut Frame<'a>) -> Eval<'a> {
        let Some(&value) = self.find(frame) else { return self.walk(frame) };
        frame.count(self.fields.len() as u64);
        Ok(value)
    }

    #[inline(never)]
    fn walk<'a>(&'a self, frame: &mut Frame<'a>) -> Eval<'a> {
        let mut value = match &self.root {
            Root::Slot(slot) => frame.slots[*slot],
            Root::Variable(index) => frame.variable(*index)?,
            Root::Node(node) => node.eval(frame)?,
        };
        frame.count(self.fields.len() as u64);
        for name in self.fields.iter().map(Name::as_str) {
            value = match value {
                Value::Map(map) => *map.field(name).ok_or_else(|| frame.no_such_key(Value::String(name)))?,
                other => operators::index(frame, other, Value::String(name))?,
            };
        }
        Ok(value)
    }
}

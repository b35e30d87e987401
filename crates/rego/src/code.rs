//! The compiled form of a program, which `compile` writes and `machine` runs.
//!
//! A body is a list of steps. Each step gives a value to its slot, or fails. A step that has several values runs the rest
//! of the list once for each.

use tollgate_value::{Name, Value};

use crate::builtins::Builtin;
use crate::check::{Callee, Override, Tree};
use crate::syntax::Collection;

pub(crate) type UnitId = usize;
pub(crate) type Body<'a> = Box<[Step<'a>]>;

pub(crate) struct Code<'a> {
    pub tree: Tree<'a>,
    pub units: Vec<Unit<'a>>,
    /// This has the unit of each node that can be reached while the program runs.
    pub unit_of: Vec<Option<UnitId>>,
    pub entry: UnitId,
    /// Something under `data` is read that may not be a rule.
    pub reads_data: Vec<Option<&'a str>>,
}

/// A unit is a function, or a document that rules define. A document is evaluated once at most.
#[derive(Default)]
pub(crate) struct Unit<'a> {
    pub form: Form,
    /// Each definition is a body, followed by those of its `else`s.
    pub definitions: Vec<Vec<Body<'a>>>,
    pub default: Option<Body<'a>>,
    /// A function's operands are in its first slots.
    pub slots: usize,
    /// All definitions have the same value, so the first that holds decides.
    pub stops_at_first: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Form {
    #[default]
    Rule,
    Function,
    Set,
    /// Its bodies push a path, a value, and whether the value is a member of a set at that path.
    Object,
}

#[derive(Clone, Copy)]
pub(crate) enum Operand<'a> {
    Constant(Value<'a>),
    Slot(usize),
}

pub(crate) struct Step<'a> {
    pub operation: Operation<'a>,
    /// The slots after this one are free while the step runs.
    pub slot: usize,
}

pub(crate) enum Operation<'a> {
    Fail,
    Input(Box<[Name]>),
    Fields(usize, Box<[Name]>),
    Index(Operand<'a>, Operand<'a>),
    /// This is `Index` within a reference that starts with `data`, where a number also finds the key that is its text.
    DataIndex(Operand<'a>, Operand<'a>),
    /// This gives each value of a collection, with its key in the next slot.
    Each {
        collection: Operand<'a>,
        is_ordered: bool,
    },
    /// This gives `data` as a value that only `Fields`, `Index`, `DataIndex`, `Each` and `Load` can read.
    Data,
    /// This makes an ordinary value of a part of `data`.
    Load(usize),
    /// The operands are the keys that will be looked up in the document. A conflict under other keys is no error then.
    Document(UnitId, Box<[Operand<'a>]>),
    Function(UnitId, Box<[Operand<'a>]>),
    Builtin(&'static Builtin, Box<[Operand<'a>]>),
    /// This calls a function that some `with` replaces.
    Replaceable(Callee, Box<[Operand<'a>]>),
    /// An object's operands are its keys and values in turn.
    Make(Collection, Box<[Operand<'a>]>),
    /// This makes an object whose keys are distinct strings.
    Record(Box<[(&'a str, Operand<'a>)]>),
    Collect(Collection, Body<'a>),
    With(Box<[Override<'a, Operand<'a>>]>, Body<'a>),
    IsTrue(Operand<'a>),
    Equal(Operand<'a>, Operand<'a>),
    HasSize(Collection, Operand<'a>, usize),
    Not(Body<'a>),
    /// The body finds each value in the step's slot, and its key in the next.
    Every(Operand<'a>, Body<'a>),
    /// This adds to the collection that is being made, and asks for more solutions.
    Push(Box<[Operand<'a>]>),
    /// This gives a rule or a function its value. Unless it `is_final`, other solutions must agree with it.
    Return {
        value: Operand<'a>,
        is_final: bool,
    },
}

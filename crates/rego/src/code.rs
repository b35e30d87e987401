//! The compiled form of a program, which `compile` writes and `machine` runs.
//!
//! A body is a list of steps. Each step gives a value to its slot, or fails. A step that has several values runs the rest
//! of the list once for each. All steps are in one arena, since a worker runs many programs in turn, and scattered steps would
//! miss the processor's caches.

use tollgate_value::{Name, Value};

use crate::builtins::Builtin;
use crate::check::{Callee, Override, Tree};
use crate::syntax::Collection;

pub(crate) type UnitId = usize;
pub(crate) type Body<'a> = &'a [Step<'a>];

pub(crate) struct Code<'a> {
    pub tree: Tree<'a>,
    pub units: Vec<Unit<'a>>,
    /// This has the unit of each node that can be reached while the program runs.
    pub unit_of: Vec<Option<UnitId>>,
    pub entry: UnitId,
    /// This many of the units are documents.
    pub documents: usize,
    /// Something under `data` is read that may not be a rule.
    pub reads_data: Vec<Option<&'a str>>,
}

/// A unit is a function, or a document that rules define. A document is evaluated once at most.
#[derive(Default)]
pub(crate) struct Unit<'a> {
    pub form: Form,
    /// This is a document's position among the documents.
    pub memo: usize,
    pub definitions: Vec<Definition<'a>>,
    pub default: Option<Body<'a>>,
    /// A function's operands are in its first slots.
    pub slots: usize,
    /// All definitions have the same value, so the first that holds decides.
    pub stops_at_first: bool,
    /// This function takes long enough that its latest results are kept.
    pub is_remembered: bool,
}

pub(crate) struct Definition<'a> {
    /// This is a body, followed by those of its `else`s.
    pub bodies: Vec<Body<'a>>,
    /// The definition holds only if the operand in this slot is this text. Many functions have one for each of some texts.
    pub key: Option<(usize, &'a str)>,
    /// This is the position of the rule that it was compiled from.
    pub rule: usize,
}

impl<'a> Definition<'a> {
    pub fn new(rule: usize, bodies: Vec<Body<'a>>) -> Self {
        let key =
            match bodies.first().filter(|_| bodies.len() == 1).and_then(|body| body.first()).map(|it| &it.operation) {
                Some(Operation::Equal(Operand::Slot(slot), Operand::Constant(Value::String(text)))) => {
                    Some((*slot, *text))
                }
                _ => None,
            };
        Self { bodies, key, rule }
    }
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

#[derive(Clone, Copy)]
pub(crate) struct Step<'a> {
    pub operation: Operation<'a>,
    /// The slots after this one are free while the step runs.
    pub slot: usize,
}

#[derive(Clone, Copy)]
pub(crate) enum Operation<'a> {
    Fail,
    Input(&'a [Name<&'a str>]),
    Fields(usize, &'a [Name<&'a str>]),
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
    Document(UnitId, &'a [Operand<'a>]),
    Function(UnitId, &'a [Operand<'a>]),
    Builtin(&'static Builtin, &'a [Operand<'a>]),
    /// This is `Builtin` and then `IsTrue`.
    Holds(&'static Builtin, &'a [Operand<'a>]),
    /// This calls a function that some `with` replaces.
    Replaceable(Callee, &'a [Operand<'a>]),
    /// An object's operands are its keys and values in turn.
    Make(Collection, &'a [Operand<'a>]),
    /// This makes an object whose keys are distinct strings.
    Record(&'a [(&'a str, Operand<'a>)]),
    Collect(Collection, Body<'a>),
    With(&'a [Override<'a, Operand<'a>>], Body<'a>),
    IsTrue(Operand<'a>),
    Equal(Operand<'a>, Operand<'a>),
    HasSize(Collection, Operand<'a>, usize),
    Not(Body<'a>),
    /// The body finds each value in the step's slot, and its key in the next.
    Every(Operand<'a>, Body<'a>),
    /// This adds to the collection that is being made, and asks for more solutions.
    Push(&'a [Operand<'a>]),
    /// This gives a rule or a function its value. Unless it `is_final`, other solutions must agree with it.
    Return {
        value: Operand<'a>,
        is_final: bool,
    },
}

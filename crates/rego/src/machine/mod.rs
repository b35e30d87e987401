//! Running compiled steps.
//!
//! This file runs one body. `units` evaluates rules and functions, `loops` goes through collections, and `data` finds what
//! is under `data` when that is not known until the program runs.

mod data;
mod loops;
mod units;

use tollgate_value::{Map, Name, Value};

pub use self::data::{Data, Found};
use crate::check::{Callee, Override, Replacement, Target};
use crate::code::{Code, Operand, Operation, Step};
use crate::syntax::Collection;
use crate::values::{Conflict, Heap, Outcome, Stop, entries, is_number};

/// A scene is what `with` can replace, and the values of the documents that have been evaluated under it.
#[derive(Clone, Default)]
struct Scene<'a> {
    input: Option<Value<'a>>,
    /// No path here starts with another.
    data: Vec<(&'a [Value<'a>], Value<'a>)>,
    functions: Vec<(Callee, Replacement<Value<'a>>)>,
    /// This has an entry for each unit, once any has been evaluated.
    documents: Vec<Memo<'a>>,
    /// These are the latest parts of `data` that were loaded whole, each after its path.
    loaded: Vec<[Value<'a>; 2]>,
}

#[derive(Clone, Copy)]
enum Memo<'a> {
    Unknown,
    Undefined,
    Value(Value<'a>),
}

pub(crate) struct Machine<'p, 'a> {
    code: &'p Code<'a>,
    pub heap: Heap<'a>,
    outside: Option<&'a dyn Data>,
    scene: Scene<'a>,
    slots: Vec<Value<'a>>,
    /// This is where the slots of the running unit start.
    base: usize,
    /// These have been pushed for the collections that are being made.
    items: Vec<Value<'a>>,
    /// This is the value that the running rule or function has been given so far.
    result: Option<Value<'a>>,
    /// The running branch has had a solution.
    has_returned: bool,
}

fn holds<'a>(condition: bool) -> Outcome<Value<'a>> {
    if condition { Ok(Value::Bool(true)) } else { Err(Stop::Undefined) }
}

impl<'p, 'a> Machine<'p, 'a> {
    pub fn new(code: &'p Code<'a>, heap: Heap<'a>, input: Option<Value<'a>>, outside: Option<&'a dyn Data>) -> Self {
        let (scene, slots, items) = (Scene { input, ..Scene::default() }, Vec::with_capacity(128), Vec::new());
        Self { code, heap, outside, scene, slots, base: 0, items, result: None, has_returned: false }
    }

    /// Runs a step that reads no slot but its own.
    pub fn alone(&mut self, step: &'p Step<'a>, slots: usize) -> Outcome<Value<'a>> {
        self.heap.work(slots / 16)?;
        self.slots.resize(slots, Value::Null);
        self.step(step, &[])
    }

    #[inline(always)]
    fn get(&self, operand: &Operand<'a>) -> Value<'a> {
        match operand {
            Operand::Constant(value) => *value,
            Operand::Slot(slot) => self.slots[self.base + slot],
        }
    }

    /// Gives `Found` if the last step was passed, and `Undefined` if all solutions have been tried.
    fn run(&mut self, mut steps: &'p [Step<'a>]) -> Stop {
        self.heap.budget.add_cost(steps.len() as u64);
        while let [step, rest @ ..] = steps {
            match self.step(step, rest) {
                Ok(value) => self.slots[self.base + step.slot] = value,
                Err(stop) => return stop,
            }
            steps = rest;
        }
        Stop::Found
    }

    /// Tells whether a body has a solution.
    fn has_solution(&mut self, steps: &'p [Step<'a>]) -> Outcome<bool> {
        match self.heap.enter().map(|()| self.run(steps))? {
            stop @ (Stop::Found | Stop::Undefined) => {
                self.heap.leave();
                Ok(stop == Stop::Found)
            }
            error => Err(error),
        }
    }

    #[inline(always)]
    fn step(&mut self, Step { operation, slot }: &'p Step<'a>, rest: &'p [Step<'a>]) -> Outcome<Value<'a>> {
        let free = slot + 2;
        match operation {
            Operation::Fail => Err(Stop::Undefined),
            Operation::Input(names) => self.fields(self.scene.input.ok_or(Stop::Undefined)?, names, free),
            Operation::Fields(from, names) => self.fields(self.slots[self.base + from], names, free),
            Operation::Index(collection, key) => match (self.get(collection), self.get(key)) {
                (part @ Value::Opaque(..), key) if is_number(&key) => {
                    self.load(part, free).and_then(|whole| self.index(whole, key, free))
                }
                (collection, key) => self.index(collection, key, free),
            },
            Operation::DataIndex(collection, key) => self.index(self.get(collection), self.get(key), free),
            Operation::Each { collection, is_ordered } => {
                Err(self.each(self.get(collection), *is_ordered, *slot, rest))
            }
            Operation::Data => self.data_root(),
            Operation::Load(from) => self.load(self.slots[self.base + from], free),
            Operation::Document(unit, keys) => self.document(*unit, keys, free),
            Operation::Function(unit, operands) => self.function(*unit, operands, free),
            Operation::Builtin(builtin, operands) => {
                let mut values = [Value::Null; crate::builtins::MAX_OPERANDS];
                values.iter_mut().zip(operands).for_each(|(value, operand)| *value = self.get(operand));
                builtin.call(&mut self.heap, &values)
            }
            Operation::Replaceable(callee, operands) => self.replaceable(*callee, operands, free),
            Operation::Make(collection, operands) => self.make(*collection, operands),
            Operation::Record(fields) => {
                self.heap.work(fields.len())?;
                let entries = fields.iter().map(|(name, value)| (Value::String(name), self.get(value)));
                Ok(Value::Map(Map::new(self.heap.arena.alloc_slice_fill_iter(entries))))
            }
            Operation::Collect(collection, body) => self.collect(*collection, [&**body]),
            Operation::With(overrides, body) => self.with(overrides, body),
            Operation::IsTrue(value) => holds(!matches!(self.get(value), Value::Bool(false))),
            Operation::Equal(a, b) => {
                let (a, b) = (self.get(a), self.get(b));
                holds(self.heap.equal(&a, &b)?)
            }
            Operation::HasSize(collection, value, size) => holds(match (collection, self.get(value)) {
                (Collection::Array, Value::List(items)) => items.len() == *size,
                (Collection::Object, object) => entries(&object)?.len() == *size,
                _ => false,
            }),
            Operation::Not(body) => holds(!self.has_solution(body)?),
            Operation::Every(domain, body) => self.every(self.get(domain), *slot, body),
            Operation::Push(operands) => {
                self.room_for_items(operands.len())?;
                for operand in operands {
                    self.items.push(self.get(operand));
                }
                Err(Stop::Undefined)
            }
            Operation::Return { value, is_final } => {
                let value = self.get(value);
                if let Some(earlier) = self.result.replace(value)
                    && !self.heap.equal(&earlier, &value)?
                {
                    return Err(Stop::Conflict(Conflict::Rule));
                }
                self.has_returned = true;
                Err(if *is_final { Stop::Found } else { Stop::Undefined })
            }
        }
    }

    #[inline(always)]
    fn fields(&mut self, mut value: Value<'a>, names: &'p [Name], free: usize) -> Outcome<Value<'a>> {
        for name in names {
            value = match value {
                Value::Map(map) => *map.named(name).ok_or(Stop::Undefined)?,
                Value::Set(_) | Value::Dictionary(_) | Value::Opaque(..) => {
                    let key = self.heap.string(name.as_str())?;
                    self.index(value, key, free)?
                }
                _ => return Err(Stop::Undefined),
            };
        }
        Ok(value)
    }

    fn index(&mut self, collection: Value<'a>, key: Value<'a>, free: usize) -> Outcome<Value<'a>> {
        match collection {
            Value::Opaque(_, place) => self.data_child(place, key, None, free),
            _ => self.heap.get(&collection, &key)?.ok_or(Stop::Undefined),
        }
    }

    fn make(&mut self, collection: Collection, operands: &[Operand<'a>]) -> Outcome<Value<'a>> {
        self.heap.work(operands.len())?;
        let items = self.heap.arena.alloc_slice_fill_iter(operands.iter().map(|operand| self.get(operand)));
        self.heap.make(collection, items, false)
    }

    #[inline]
    fn room_for_items(&mut self, more: usize) -> Outcome<()> {
        let count = self.items.len() + more;
        if count > self.items.capacity() { self.heap.room(2 * count * size_of::<Value<'_>>()) } else { Ok(()) }
    }

    /// Runs bodies to their ends, and gives what they have pushed.
    fn pushed(&mut self, bodies: impl IntoIterator<Item = &'p [Step<'a>]>) -> Outcome<&'a mut [Value<'a>]> {
        let start = self.items.len();
        bodies.into_iter().try_for_each(|body| self.has_solution(body).map(drop))?;
        self.heap.room(size_of_val(&self.items[start..]))?;
        let items = self.heap.arena.alloc_slice_copy(&self.items[start..]);
        self.items.truncate(start);
        Ok(items)
    }

    fn collect(
        &mut self,
        collection: Collection,
        bodies: impl IntoIterator<Item = &'p [Step<'a>]>,
    ) -> Outcome<Value<'a>> {
        let items = self.pushed(bodies)?;
        self.heap.make(collection, items, true)
    }

    fn with(&mut self, overrides: &[Override<'a, Operand<'a>>], body: &'p [Step<'a>]) -> Outcome<Value<'a>> {
        let Scene { input, data, functions, .. } = &self.scene;
        let mut scene = Scene { input: *input, data: data.clone(), functions: functions.clone(), ..Scene::default() };
        for Override { target, replacement } in overrides {
            let replacement = match replacement {
                Replacement::Value(operand) => Replacement::Value(self.get(operand)),
                Replacement::Function(callee) => Replacement::Function(*callee),
            };
            match (*target, replacement) {
                (Target::Function(callee), _) => scene.functions.push((callee, replacement)),
                (Target::Input(path), Replacement::Value(value)) => {
                    scene.input = Some(self.heap.put(scene.input, path, value)?)
                }
                (Target::Data(path), Replacement::Value(value)) => {
                    data::replace(&mut self.heap, &mut scene.data, path, value)?
                }
                _ => {}
            }
        }
        let outer = std::mem::replace(&mut self.scene, scene);
        let solutions = self.collect(Collection::Array, [body]);
        self.scene = outer;
        solutions
    }
}

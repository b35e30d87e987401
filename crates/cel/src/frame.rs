//! The state of one evaluation: slots, remembered variables, and the meter that stops runaways.

use std::fmt;

use bumpalo::collections::{String as ArenaString, Vec as ArenaVec};
use tollgate_value::{Arena, Budget, Halt, Limits, Opaque, Value};

use crate::compile::Variable;
use crate::error::{Cause, Eval, NO_OVERLOAD, fixed};
use crate::{Environment, Error, Host, Program};

/// How deep a value may be followed. Loops can build deeper ones than any input has.
const DEPTH_LIMIT: usize = 1_200;
/// All programs in a frame of a confined environment share this much cost and work, and this many bytes.
const CONFINED_UNITS: u64 = 200_000;
const CONFINED_BYTES: usize = 8 << 20;

/// A frame runs the programs of one [`Environment`] for one request.
pub struct Frame<'a> {
    /// The values that a function makes live here.
    pub arena: &'a Arena,
    /// The inputs, then the loop variables.
    pub(crate) slots: &'a mut [Value<'a>],
    variables: &'a [Variable],
    remembered: &'a mut [Option<Eval<'a>>],
    budget: Budget<'a>,
    limits: Limits<'a>,
    host: Option<&'a dyn Host>,
    /// A function leaves values here for later calls, each under a name.
    pub notes: ArenaVec<'a, (&'a str, Value<'a>)>,
    depth: usize,
}

impl<'a> Frame<'a> {
    /// `inputs` are in the order in which the environment names them. Any that are left out are null.
    pub fn new(environment: &'a Environment, arena: &'a Arena, inputs: &[Value<'a>], limits: Limits<'a>) -> Self {
        let slots = arena.alloc_slice_fill_with(environment.slots(), |i| inputs.get(i).copied().unwrap_or(Value::Null));
        let budget = Budget::new(limits, arena.allocated_bytes());
        Self {
            arena,
            slots,
            variables: environment.variables(),
            remembered: arena.alloc_slice_fill_copy(environment.variables().len(), None),
            budget: if environment.is_confined { budget.confined(CONFINED_UNITS, CONFINED_BYTES) } else { budget },
            limits,
            host: None,
            notes: ArenaVec::new_in(arena),
            depth: 0,
        }
    }

    pub fn with_host(self, host: &'a dyn Host) -> Self {
        Self { host: Some(host), ..self }
    }

    /// A function that runs another evaluator must hold it to these.
    pub fn limits(&self) -> Limits<'a> {
        self.limits
    }

    pub(crate) fn host(&self) -> Eval<'a, &'a dyn Host> {
        self.host.ok_or(fixed!("the cluster cannot be asked here"))
    }

    /// Replaces an input. Variables that were remembered are forgotten.
    pub fn set_input(&mut self, position: usize, value: Value<'a>) {
        self.slots[position] = value;
        self.remembered.fill(None);
    }

    /// Gives the programs that run from now on a shared cost budget.
    pub fn set_budget(&mut self, cost: u64) {
        self.budget.begin_group(cost);
    }

    pub fn eval(&mut self, program: &'a Program) -> Result<Value<'a>, Error<'a>> {
        self.budget.begin_expression();
        self.work(program.0.size)?;
        program.0.root.eval(self)
    }

    /// Runs a program that must give a bool.
    pub fn test(&mut self, program: &'a Program) -> Result<bool, Error<'a>> {
        match self.eval(program)? {
            Value::Bool(result) => Ok(result),
            other => Err(self.error(format_args!("must evaluate to bool but got {}", other.type_name()))),
        }
    }

    #[inline]
    pub(crate) fn variable(&mut self, index: usize) -> Eval<'a> {
        match self.remembered[index] {
            Some(result) => result,
            None => self.first_use(index),
        }
    }

    #[inline(always)]
    pub(crate) fn known_variable(&self, index: usize) -> Option<&Value<'a>> {
        self.remembered.get(index)?.as_ref()?.as_ref().ok()
    }

    fn first_use(&mut self, index: usize) -> Eval<'a> {
        let Variable { name, program } = &self.variables[index];
        let left = self.budget.begin_expression();
        let result = self.eval(program).map_err(|error| match error.halt() {
            Some(_) => error,
            None => Error(self.arena.alloc(Cause::Variable(name, error))),
        });
        self.budget.resume_expression(left);
        self.remembered[index] = Some(result);
        result
    }

    /// Adds cost without checking it. The enclosing loop will.
    #[inline]
    pub(crate) fn count(&mut self, cost: u64) {
        self.budget.add_cost(cost);
    }

    /// Pays `cost` as kube-apiserver would count it, and `work` towards the next look at the clock.
    #[inline]
    pub fn charge(&mut self, cost: usize, work: usize) -> Eval<'a, ()> {
        self.budget.add_cost(cost as u64);
        self.work(work)
    }

    #[inline]
    pub(crate) fn work(&mut self, work: usize) -> Eval<'a, ()> {
        if self.budget.add_work(work as u64) { self.check() } else { Ok(()) }
    }

    /// Pays for reading text. kube-apiserver counts a tenth for each character, which is one to four bytes.
    #[inline]
    pub fn scan(&mut self, bytes: usize) -> Eval<'a, ()> {
        self.charge(bytes / 40, bytes / 8)
    }

    /// To be called before an allocation whose size the expression controls.
    #[inline]
    pub fn reserve(&mut self, bytes: usize) -> Eval<'a, ()> {
        if bytes > 4096 {
            self.budget.make_room(self.arena.allocated_bytes().saturating_add(bytes))?;
        }
        self.work(bytes / 16)
    }

    /// To be called before each step into a value's parts, and `ascend` after it.
    pub(crate) fn descend(&mut self) -> Eval<'a, ()> {
        if self.depth == DEPTH_LIMIT {
            return Err(Halt::Memory.into());
        }
        self.depth += 1;
        Ok(())
    }

    pub(crate) fn ascend<T>(&mut self, result: T) -> T {
        self.depth -= 1;
        result
    }

    #[cold]
    fn check(&mut self) -> Eval<'a, ()> {
        Ok(self.budget.check(self.arena.allocated_bytes())?)
    }

    #[cold]
    pub fn error(&self, text: fmt::Arguments<'_>) -> Error<'a> {
        Error(self.arena.alloc(Cause::Text(self.print(text))))
    }

    /// Makes the error of a function that lacks an answer from outside. It says nothing about the request.
    #[cold]
    pub fn outage(&self, text: &str) -> Error<'a> {
        Error(self.arena.alloc(Cause::Outage(self.arena.alloc_str(text))))
    }

    pub(crate) fn no_such_key(&self, key: Value<'a>) -> Error<'a> {
        Error(self.arena.alloc(Cause::NoSuchKey(key)))
    }

    pub(crate) fn print(&self, text: fmt::Arguments<'_>) -> &'a str {
        let mut printed = ArenaString::new_in(self.arena);
        // Writing to memory cannot fail.
        let _ = fmt::Write::write_fmt(&mut printed, text);
        printed.into_bump_str()
    }

    pub(crate) fn some(&self, value: Value<'a>) -> Value<'a> {
        Value::Optional(Some(self.arena.alloc(value)))
    }

    pub(crate) fn opaque(&self, kind: Opaque, parts: &[Value<'a>]) -> Value<'a> {
        Value::Opaque(kind, self.arena.alloc_slice_copy(parts))
    }

    pub fn string(&mut self, text: &str) -> Eval<'a> {
        self.reserve(text.len())?;
        Ok(Value::String(self.arena.alloc_str(text)))
    }

    /// Turns the cause of a failed parse into an error.
    pub fn or_error<T>(&self, result: Result<T, impl fmt::Display>) -> Eval<'a, T> {
        result.map_err(|cause| self.error(format_args!("{cause:.1024}")))
    }

    /// An empty buffer with room for `capacity` items.
    pub fn buffer<T>(&mut self, capacity: usize) -> Eval<'a, ArenaVec<'a, T>> {
        self.reserve(capacity.saturating_mul(size_of::<T>()))?;
        Ok(ArenaVec::with_capacity_in(capacity, self.arena))
    }

    pub(crate) fn text(&mut self, capacity: usize) -> Eval<'a, ArenaString<'a>> {
        self.reserve(capacity)?;
        Ok(ArenaString::with_capacity_in(capacity, self.arena))
    }

    /// Collects items of which the number is not known ahead.
    pub(crate) fn list(&mut self, items: impl IntoIterator<Item = Value<'a>>) -> Eval<'a> {
        let mut list = self.buffer(4)?;
        for item in items {
            self.push(&mut list, item)?;
        }
        Ok(Value::List(list.into_bump_slice()))
    }

    #[inline]
    pub(crate) fn push<T>(&mut self, buffer: &mut ArenaVec<'a, T>, item: T) -> Eval<'a, ()> {
        if buffer.len() == buffer.capacity() {
            self.reserve(2 * size_of_val(buffer.as_slice()))?;
        }
        buffer.push(item);
        self.work(1)
    }
}

#[inline]
pub(crate) fn as_bool(value: Value<'_>) -> Eval<'_, bool> {
    if let Value::Bool(result) = value { Ok(result) } else { Err(NO_OVERLOAD) }
}

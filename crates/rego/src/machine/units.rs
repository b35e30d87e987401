//! Evaluating rules and functions.

use tollgate_value::Value;
use tollgate_value::text::is_same;

use super::{Machine, Memo};
use crate::check::{Callee, Replacement};
use crate::code::{Definition, Form, Operand, Unit, UnitId};
use crate::syntax::Collection;
use crate::values::{Conflict, Heap, Outcome, Stop};

const MAX_REMEMBERED: usize = 32;

/// An addition is a path in an object, a value, and whether the value is a member of a set at that path.
type Addition<'a> = [Value<'a>; 3];

impl<'p, 'a> Machine<'p, 'a> {
    pub fn entry(&mut self) -> Outcome<Value<'a>> {
        self.function(self.code.entry, &[], 0)
    }

    /// Runs `job` with the slots of a unit, which start `free` slots after those of the caller.
    #[inline]
    fn in_unit<T>(
        &mut self,
        unit: &Unit<'a>,
        operands: &[Operand<'a>],
        free: usize,
        job: impl FnOnce(&mut Self) -> Outcome<T>,
    ) -> Outcome<T> {
        let base = self.base + free;
        if self.slots.len() < base + unit.slots {
            self.heap.room(size_of::<Value<'_>>() * (base + unit.slots))?;
            self.slots.resize(base + unit.slots, Value::Null);
        }
        for (position, operand) in operands.iter().enumerate() {
            self.slots[base + position] = self.get(operand);
        }
        self.heap.work(1)?;
        let outer = (std::mem::replace(&mut self.base, base), self.result.take(), self.has_returned);
        let result = job(self);
        (self.base, self.result, self.has_returned) = outer;
        result
    }

    /// Evaluates a function, or a rule that has a single value.
    pub(super) fn function(&mut self, id: UnitId, operands: &[Operand<'a>], free: usize) -> Outcome<Value<'a>> {
        let unit = &self.code.units[id];
        self.heap.budget.add_cost(unit.definitions.len() as u64);
        let result = self.in_unit(unit, operands, free, |machine| {
            for Definition { bodies, key, .. } in &unit.definitions {
                if key.is_some_and(|(slot, text)| {
                    !machine.slots[machine.base + slot].as_str().is_some_and(|own| is_same(own, text))
                }) {
                    continue;
                }
                machine.has_returned = false;
                for body in bodies {
                    machine.has_solution(body)?;
                    if machine.has_returned {
                        break;
                    }
                }
                if machine.has_returned && unit.stops_at_first {
                    break;
                }
            }
            if let (None, Some(default)) = (machine.result, &unit.default) {
                machine.has_solution(default)?;
            }
            machine.result.ok_or(Stop::Undefined)
        });
        match result {
            Err(Stop::Conflict(Conflict::Rule)) if unit.form == Form::Function => {
                Err(Stop::Conflict(Conflict::Function))
            }
            result => result,
        }
    }

    /// Calls a function of one operand, unless it was lately given the same short text.
    pub(super) fn remembered(&mut self, id: UnitId, operand: &Operand<'a>, free: usize) -> Outcome<Value<'a>> {
        let operands = std::slice::from_ref(operand);
        let Some(text) = self.peek(operand).as_str().filter(|text| text.len() <= 64) else {
            return self.function(id, operands, free);
        };
        if let Some((.., result)) = self.calls.iter().find(|(unit, own, _)| *unit == id && is_same(own, text)) {
            return result.ok_or(Stop::Undefined);
        }
        let result = self.function(id, operands, free);
        if let Ok(_) | Err(Stop::Undefined) = result {
            if self.calls.len() == MAX_REMEMBERED {
                self.calls.clear();
            }
            self.calls.push((id, text, result.ok()));
        }
        result
    }

    pub(super) fn replaceable(&mut self, callee: Callee, operands: &[Operand<'a>], free: usize) -> Outcome<Value<'a>> {
        match self.scene.functions.iter().rfind(|(own, _)| *own == callee).map(|(_, replacement)| *replacement) {
            None => self.call(callee, operands, free),
            Some(Replacement::Value(value)) => Ok(value),
            // A replacement sees the real functions, so that it can call the one that it stands for.
            Some(Replacement::Function(other)) => {
                let replaced = std::mem::take(&mut self.scene.functions);
                let result = self.call(other, operands, free);
                self.scene.functions = replaced;
                result
            }
        }
    }

    fn call(&mut self, callee: Callee, operands: &[Operand<'a>], free: usize) -> Outcome<Value<'a>> {
        match callee {
            Callee::Function(node) => self.function(self.code.unit_of[node].ok_or(Stop::Unreadable)?, operands, free),
            Callee::Builtin(builtin) => {
                let values = self.operands(operands);
                builtin.call(&mut self.heap, &values)
            }
        }
    }

    pub(super) fn document(&mut self, id: UnitId, keys: &[Operand<'a>], free: usize) -> Outcome<Value<'a>> {
        let unit = &self.code.units[id];
        match self.scene.documents.get(unit.memo).filter(|_| unit.form != Form::Function) {
            Some(Memo::Value(value)) => return Ok(*value),
            Some(Memo::Undefined) => return Err(Stop::Undefined),
            _ => {}
        }
        let bodies = unit.definitions.iter().flat_map(|it| &it.bodies).copied();
        let result = match unit.form {
            Form::Function => return Err(Stop::Undefined),
            Form::Rule => self.function(id, &[], free),
            Form::Set => self.in_unit(unit, &[], free, |machine| machine.collect(Collection::Set, bodies)),
            Form::Object => {
                let (additions, _) =
                    self.in_unit(unit, &[], free, |machine| machine.pushed(bodies))?.as_chunks_mut::<3>();
                self.heap.sort(additions, |[path, ..]| path)?;
                match assemble(&mut self.heap, additions, 0) {
                    Err(Stop::Conflict(_)) if !keys.is_empty() => return self.part_of(additions, keys),
                    whole => whole,
                }
            }
        };
        if self.scene.documents.is_empty() {
            self.heap.work(self.code.documents / 16)?;
            self.scene.documents = vec![Memo::Unknown; self.code.documents];
        }
        self.scene.documents[unit.memo] = result.map_or(Memo::Undefined, Memo::Value);
        result
    }

    /// Makes an object of only those additions that matter under some keys.
    fn part_of(&mut self, additions: &[Addition<'a>], keys: &[Operand<'a>]) -> Outcome<Value<'a>> {
        let (keys, mut kept) = (Vec::from_iter(keys.iter().map(|key| self.get(key))), Vec::new());
        for addition @ [path, ..] in additions {
            if self.heap.all(path.items().iter().zip(&keys), |heap, (own, key)| heap.equal(own, key))? {
                kept.push(*addition);
            }
        }
        assemble(&mut self.heap, &kept, 0)
    }
}

/// Makes the value at the place where the first `depth` keys of some sorted additions lead.
fn assemble<'a>(heap: &mut Heap<'a>, mut additions: &[Addition<'a>], depth: usize) -> Outcome<Value<'a>> {
    if let [[path, value, is_member], ..] = additions
        && path.items().len() == depth
    {
        let is_set = matches!(is_member, Value::Bool(true));
        let agrees = |heap: &mut Heap<'a>, [path, own, flag]: &Addition<'a>| {
            Ok(path.items().len() == depth && flag.same_json(is_member) && (is_set || heap.equal(own, value)?))
        };
        return match heap.all(additions, agrees)? {
            true if is_set => heap.set_of(additions.iter().map(|[_, member, _]| *member)),
            true => Ok(*value),
            false => Err(Stop::Conflict(Conflict::Key)),
        };
    }
    let mut entries = heap.list();
    while let [[path, ..], ..] = additions {
        let (key, mut length) = (path.items()[depth], 1);
        while length < additions.len() && heap.equal(&additions[length][0].items()[depth], &key)? {
            length += 1;
        }
        let value = heap.nested(length, |heap| assemble(heap, &additions[..length], depth + 1))?;
        heap.push(&mut entries, (key, value))?;
        additions = &additions[length..];
    }
    heap.object(entries.into_bump_slice_mut(), false)
}

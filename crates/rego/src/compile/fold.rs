//! Evaluating a step while compiling. A step that is costly, or that ends in an error, is left for the request.

use tollgate_value::{Arena, Limits, Value};

use super::Compiler;
use super::body::{Dead, Live};
use crate::code::{Operand, Operation, Step};
use crate::machine::Machine;
use crate::values::{Heap, Stop};

/// This many steps may be spent on all constants of a program, and this many on one.
pub(super) const ALL_STEPS: u64 = 4_000_000;
const ONE_CONSTANT_STEPS: u64 = 200_000;
/// No more constants are kept once a program takes this much memory.
const MAX_BYTES: usize = 16 << 20;

impl<'a> Compiler<'_, 'a> {
    /// Gives `None` if the step has to be left as it is.
    pub(super) fn fold(&mut self, step: &Step<'a>, slots: usize) -> Option<Live<Value<'a>>> {
        let steps = self.folding_steps.min(ONE_CONSTANT_STEPS);
        let mut kept = Heap::new(self.arena, Limits::default(), steps);
        // These only point to other constants, so they need no copy.
        let constant =
            |operand: &Operand<'a>| if let Operand::Constant(value) = operand { *value } else { Value::Null };
        let result = match &step.operation {
            Operation::Index(collection, key) => {
                kept.get(&constant(collection), &constant(key)).and_then(|it| it.ok_or(Stop::Undefined))
            }
            Operation::Make(collection, items) => {
                kept.collect(items.iter().map(constant)).and_then(|it| kept.make(*collection, it, false))
            }
            Operation::Record(fields) => kept.record(fields.iter().map(|(name, value)| (*name, constant(value)))),
            _ if steps == 0 || self.arena.allocated_bytes() > MAX_BYTES => return None,
            _ => {
                let scratch = Arena::new();
                let mut machine = Machine::new(&self.code, Heap::new(&scratch, Limits::default(), steps), None, None);
                let result = machine.alone(step, slots);
                kept.resume(&machine.heap);
                result.and_then(|value| kept.copy(&value))
            }
        };
        self.folding_steps = self.folding_steps.saturating_sub(kept.budget.spent());
        match result {
            Ok(value) => Some(Ok(value)),
            Err(Stop::Undefined) => Some(Err(Dead)),
            Err(_) => None,
        }
    }
}

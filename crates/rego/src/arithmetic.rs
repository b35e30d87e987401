//! Arithmetic on the virtual machine. Its own instructions abandon the whole rule if an operand has the wrong type, with
//! the rest of any loop. In OPA only that one term is undefined, so each instruction is replaced by a function call.

use anyhow::Result;
use regorus::Value;
use regorus::rvm::Instruction;
use regorus::rvm::instructions::BuiltinCallParams;
use regorus::rvm::program::{BuiltinInfo, Program};

use crate::builtins::Builtin;
use crate::size::shallow;
use crate::{Error, meter};

fn operate<const SIGN: char>(values: &[Value]) -> Result<Value> {
    let result = match (SIGN, values) {
        ('-', [set @ Value::Set(a), Value::Set(b)]) => {
            return meter::call(2 * shallow(set), || Ok(a.difference(b).into()));
        }
        ('/' | '%', [_, divisor]) if *divisor == 0u64.into() => return Ok(Value::Undefined),
        ('+', [Value::Number(a), Value::Number(b)]) => a.add(b),
        ('-', [Value::Number(a), Value::Number(b)]) => a.sub(b),
        ('*', [Value::Number(a), Value::Number(b)]) => a.mul(b),
        ('/', [Value::Number(a), Value::Number(b)]) => a.clone().divide(b),
        ('%', [Value::Number(a), Value::Number(b)]) if a.is_integer() && b.is_integer() => a.clone().modulo(b),
        _ => return Ok(Value::Undefined),
    };
    result.map(Value::from).map_err(|error| meter::fail(Error::Failed(error.to_string())))
}

pub(crate) fn replace_instructions(program: &mut Program) {
    for position in 0..program.instructions.len() {
        let (dest, left, right, function): (_, _, _, Builtin) = match program.instructions[position] {
            Instruction::Add { dest, left, right } => (dest, left, right, |_, _, values, _| operate::<'+'>(values)),
            Instruction::Sub { dest, left, right } => (dest, left, right, |_, _, values, _| operate::<'-'>(values)),
            Instruction::Mul { dest, left, right } => (dest, left, right, |_, _, values, _| operate::<'*'>(values)),
            Instruction::Div { dest, left, right } => (dest, left, right, |_, _, values, _| operate::<'/'>(values)),
            Instruction::Mod { dest, left, right } => (dest, left, right, |_, _, values, _| operate::<'%'>(values)),
            _ => continue,
        };
        let builtin_index = program.add_builtin_info(BuiltinInfo { name: "arithmetic".into(), num_args: 2 });
        program.resolved_builtins.push((function, 2));
        let call = BuiltinCallParams { dest, builtin_index, num_args: 2, args: [left, right, 0, 0, 0, 0, 0, 0] };
        program.instructions[position] =
            Instruction::BuiltinCall { params_index: program.add_builtin_call_params(call) };
    }
}

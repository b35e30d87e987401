//! Running on regorus: on its virtual machine, or on its slower interpreter if a module has what only that gets right.

use std::num::{NonZeroU32, NonZeroUsize};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use regorus::languages::rego::compiler::{Compiler, CompilerError};
use regorus::rvm::program::Program;
use regorus::rvm::vm::{RegoVM, VmError};
use regorus::unstable::{BUILTINS, Expr, Ref, Span};
use regorus::utils::limits::ExecutionTimerConfig;
use regorus::{Engine, LimitError, PolicyLengthConfig, Source, Value};

use crate::builtins::{REPLACED, results};
use crate::normal::Normal;
use crate::{CompileError, Error, arithmetic, meter};

const MAX_INSTRUCTIONS: usize = 20_000_000;
/// Steps between two looks at the clock.
const CHECK_INTERVAL: NonZeroU32 = NonZeroU32::new(64).expect("it is not zero");

pub(crate) enum Machine {
    /// With the machines that are idle, of which there is at most one for each thread.
    Compiled(Arc<Program>, Mutex<Vec<RegoVM>>),
    Interpreted(Box<Engine>, String),
}

fn load(normal: &Normal) -> anyhow::Result<Engine> {
    let mut engine = Engine::new();
    let (max_col, most) = (NonZeroU32::MAX, NonZeroUsize::MAX);
    engine.set_policy_length_config(PolicyLengthConfig { max_col, max_file_bytes: most, max_lines: most });
    engine.set_strict_builtin_errors(false);
    for (position, text) in normal.modules.iter().enumerate() {
        engine.add_policy(position.to_string(), text.clone())?;
    }
    Ok(engine)
}

/// To the interpreter, the replaced functions are extensions, whose every error is fatal.
fn extend(engine: &mut Engine) -> anyhow::Result<()> {
    let span = Span { source: Source::from_contents(String::new(), String::new())?, line: 1, col: 1, start: 0, end: 0 };
    for &(name, builtin) in REPLACED {
        let Some(&(_, arity)) = BUILTINS.get(name) else { continue };
        let span = span.clone();
        let trees = vec![Ref::new(Expr::Null { span: span.clone(), value: Value::Null, eidx: 0 }); arity.into()];
        let call = move |values: Vec<Value>| match builtin(&span, &trees, &values, false) {
            Err(error) if !error.is::<LimitError>() => Ok(Value::Undefined),
            result => result,
        };
        engine.add_extension(name.to_owned(), arity, Box::new(call))?;
    }
    Ok(())
}

impl Machine {
    /// `None` if the modules are for the interpreter.
    pub fn compile(normal: &Normal) -> Result<Option<Self>, CompileError> {
        let failed = |error: &dyn std::fmt::Display| normal.trace(CompileError::locate(error));
        let checked = load(normal).and_then(|mut engine| engine.compile_with_entrypoint(&normal.entry.as_str().into()));
        match Compiler::compile_from_policy(&checked.map_err(|error| failed(&error))?, &[&normal.entry]) {
            Ok(program) if !normal.uses.interpreter => {
                let mut program = Arc::unwrap_or_clone(program);
                for (info, (function, _)) in program.builtin_info_table.iter().zip(&mut program.resolved_builtins) {
                    *function = REPLACED.iter().find(|(name, _)| *name == info.name).map_or(*function, |it| it.1);
                }
                arithmetic::replace_instructions(&mut program);
                Ok(Some(Self::Compiled(program.into(), Mutex::default())))
            }
            Err(error) if matches!(error.error, CompilerError::UndefinedVariable { .. }) => Err(failed(&error)),
            _ => Ok(None),
        }
    }

    pub fn interpret(normal: &Normal) -> Result<Self, CompileError> {
        let engine = load(normal).and_then(|mut engine| {
            extend(&mut engine)?;
            engine.compile_with_entrypoint(&normal.entry.as_str().into()).map(|_| engine)
        });
        Ok(Self::Interpreted(
            engine.map_err(|error| normal.trace(CompileError::locate(error)))?.into(),
            normal.entry.clone(),
        ))
    }

    pub fn forget(&self) {
        if let Self::Compiled(_, idle) = self {
            drop(std::mem::take(&mut *idle.lock()));
        }
    }

    pub fn run(&self, input: Value, deadline: Instant) -> Result<Value, Error> {
        let timer = ExecutionTimerConfig {
            limit: deadline.saturating_duration_since(Instant::now()),
            check_interval: CHECK_INTERVAL,
        };
        // An evaluation that panicked has left both behind.
        results::forget();
        meter::take();
        let mut used = None;
        let result = match self {
            Self::Compiled(program, idle) => {
                let mut machine = idle.lock().pop().unwrap_or_else(|| start(program));
                machine.set_execution_timer_config(Some(timer));
                machine.set_input(input);
                let result = machine.execute_entry_point_by_index(0);
                machine.set_input(Value::Null);
                used = result.is_ok().then_some((idle, machine));
                result.map_err(|error| match error {
                    VmError::TimeLimitExceeded { .. } => Error::Deadline,
                    VmError::MemoryLimitExceeded { limit: 0, .. } => {
                        Error::Failed("a rule or a function has two different values".into())
                    }
                    other => Error::Failed(CompileError::locate(other).message),
                })
            }
            Self::Interpreted(engine, entry) => {
                let mut engine = engine.clone();
                engine.set_execution_timer_config(timer);
                engine.set_input(input);
                engine.eval_rule(entry.clone()).map_err(|error| Error::Failed(CompileError::locate(error).message))
            }
        };
        let reading = meter::take();
        results::forget();
        if let Some((idle, machine)) = used.filter(|_| !reading.is_heavy) {
            idle.lock().push(machine);
        }
        if let Some(failure) = reading.failure {
            return Err(failure);
        }
        // The interpreter takes some errors for an undefined value, and that of its timer may be among them.
        if (result.is_err() || matches!(self, Self::Interpreted(..))) && Instant::now() >= deadline {
            Err(Error::Deadline)
        } else {
            result
        }
    }
}

fn start(program: &Arc<Program>) -> RegoVM {
    let mut machine = RegoVM::new();
    machine.load_program(program.clone());
    machine.set_max_instructions(MAX_INSTRUCTIONS);
    machine
}

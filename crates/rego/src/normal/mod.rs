//! Writes modules anew, so that regorus gives OPA's results for them.
//!
//! - All is Rego v1, with one body for each rule and plain variables for parameters.
//! - Names are resolved: rules have their whole paths, and each declared variable a name of its own.
//! - What OPA evaluates before a `not` is a statement before it.
//! - An assignment is a match, and a match is followed by a check that its objects are equal.
//! - For the virtual machine, which does not notice, a rule that could have two values collects them all.
//! - What `pruning` finds to be of no use is left out, and a function that is a table of constants is an object.
//! - What a loop adds to a collection passes through a function that counts its memory.
//! - A body that reads `input` does so first, where that is sure to run.
//! - `input` and `data.inventory` are two fields of the input, so that one program serves every review.

mod names;
mod pruning;
mod rules;
mod statements;
mod terms;

use foldhash::{HashMap, HashSet};
use regorus::Value;
use regorus::unstable::Span;

use self::names::Names;
use self::pruning::Demands;
use crate::CompileError;
use crate::syntax::parse_rego;

pub(crate) const INPUT: &str = "i";
pub(crate) const INVENTORY: &str = "d";
const PRELUDE: &str = include_str!("../prelude.rego");

#[derive(Clone, Copy, Default)]
pub(crate) struct Uses {
    pub inventory: bool,
    pub namespace: bool,
    /// Something that the virtual machine gets wrong.
    pub interpreter: bool,
    prelude: bool,
    with: bool,
    hides_input: bool,
    /// How many rules gather their values.
    collected: usize,
}

pub(crate) struct Normal {
    /// Before each statement is a comment with the number of the line that it came from.
    pub modules: Vec<String>,
    /// The path of `violation`.
    pub entry: String,
    pub uses: Uses,
}

/// Writes one module.
struct Writer<'a> {
    names: Names,
    /// How many parameters each function of any module has, by its path.
    arities: &'a HashMap<String, usize>,
    uses: &'a mut Uses,
    /// The paths of the functions that never have a value.
    idle: &'a HashSet<String>,
    /// As an earlier pass found them, and as this one does.
    demands: &'a Demands,
    found: &'a mut Demands,
    is_for_interpreter: bool,
    /// Statements that the current one needs after it.
    checks: Vec<String>,
    /// The current body may hold in more than one way.
    iterates: bool,
}

type Rewritten<T = String> = Result<T, CompileError>;

fn problem(span: &Span, message: impl Into<String>) -> CompileError {
    CompileError { module: span.source.file().parse().unwrap_or(0), line: span.line as usize, message: message.into() }
}

/// `parameters` are those of every input, if they are known.
pub(crate) fn rewrite(sources: &[&str], parameters: Option<&Value>, is_for_interpreter: bool) -> Rewritten<Normal> {
    let all = sources.iter().chain([&PRELUDE]).enumerate().map(|(position, text)| parse_rego(position, text));
    let modules = all.collect::<Rewritten<Vec<_>>>()?;
    let arities = names::arities(&modules);
    let entry = Names::new(&modules[0], &modules)?.rule("violation");
    let write = |idle: &HashSet<String>, demands: &Demands, with| {
        let (mut uses, mut written) = (Uses { interpreter: is_for_interpreter, with, ..Uses::default() }, Vec::new());
        let mut found = Demands::default();
        entry.iter().for_each(|entry| found.add(entry.clone(), None));
        for (position, module) in modules.iter().enumerate() {
            if position < sources.len() || uses.prelude {
                let mut writer = Writer {
                    names: Names::new(module, &modules)?,
                    arities: &arities,
                    uses: &mut uses,
                    idle,
                    demands,
                    found: &mut found,
                    is_for_interpreter: is_for_interpreter && position < sources.len(),
                    checks: Vec::new(),
                    iterates: false,
                };
                written.push(writer.module(module, &modules)?);
                uses.hides_input |= writer.names.hides_input;
            }
        }
        Ok((written, uses, found))
    };
    let (_, uses, demands) = write(&HashSet::default(), &Demands::default(), false)?;
    let idle = parameters
        .filter(|_| !uses.with && !uses.hides_input)
        .map(|it| pruning::idle_functions(&modules, it))
        .transpose()?;
    let (written, uses, _) = write(&idle.unwrap_or_default(), &demands, uses.with)?;
    let entry = entry.ok_or_else(|| problem(&modules[0].package.span, "there is no rule `violation`"))?;
    Ok(Normal { modules: written, entry, uses })
}

impl Normal {
    /// Points an error about the written text at what the author wrote.
    pub fn trace(&self, error: CompileError) -> CompileError {
        let before = self.modules.get(error.module).into_iter().flat_map(|text| text.lines().take(error.line));
        let line = before.filter_map(|line| line.strip_prefix('#')?.parse().ok()).last().unwrap_or(1);
        CompileError { line, message: names::restore(&error.message), ..error }
    }
}

//! From source text to a [`Program`]: parsing, names and limits.

mod calls;
mod fold;
mod literals;
mod macros;
mod operators;

use std::cell::Cell;
use std::fmt;

use cel::IdedExpr;
use cel::common::ast::{Expr, SelectExpr};

use crate::node::{Node, Root};
use crate::{Document, Value};

/// kube-apiserver's limits on one expression.
const MAX_CHARACTERS: usize = 100_000;
const MAX_NESTING: u16 = 250;
/// How deep evaluation may recurse, through variables too. It keeps evaluation within an 8 MiB stack.
const MAX_DEPTH: usize = 1_000;

/// The names that a policy's expressions can use, and the memory layout that they share.
pub struct Environment {
    inputs: Vec<&'static str>,
    variables: Vec<Variable>,
    /// Inputs and the loops of variables have slots of their own, since a variable is first evaluated in the middle of
    /// another expression. Other expressions never overlap, and share the rest.
    reserved_slots: usize,
    slots: usize,
    kept_bytes: usize,
}

pub(crate) struct Variable {
    pub name: String,
    pub program: Program,
}

/// A compiled expression. It runs only in a [`Frame`](crate::Frame) of the environment that compiled it.
pub struct Program {
    pub(crate) root: Node,
    /// The number of nodes.
    pub(crate) size: usize,
    depth: usize,
    inputs: u64,
}

impl Program {
    /// Whether the expression, or a variable that it names, mentions the input at this position.
    pub fn reads(&self, input: usize) -> bool {
        self.inputs & (1 << input) != 0
    }
}

/// What an expression must evaluate to. It is checked when compiling where the type is evident, else when running.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Expect {
    Any,
    Bool,
    String,
    StringOrNull,
    List,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub struct CompileError {
    pub message: String,
    /// Both count from 1.
    pub line: usize,
    pub column: usize,
    excerpt: String,
    caret: usize,
}

impl CompileError {
    fn new(source: &str, line: usize, column: usize, message: String) -> Self {
        let (line, column) = (line.max(1), column.max(1));
        let skipped = column.saturating_sub(80);
        let excerpt = source.lines().nth(line - 1).unwrap_or_default().chars().skip(skipped).take(160).collect();
        Self { message, line, column, excerpt, caret: column - skipped }
    }

    fn at_offset(source: &str, offset: usize, message: String) -> Self {
        let before = &source[..source.floor_char_boundary(offset)];
        let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
        Self::new(source, before.matches('\n').count() + 1, column, message)
    }
}

impl fmt::Display for CompileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { message, line, column, excerpt, caret } = self;
        write!(f, "ERROR: <input>:{line}:{column}: {message}\n | {excerpt}\n | {:.>caret$}", "^")
    }
}

/// Runs `job` on a stack that is large enough for the parser. Compiling does so by itself; wrapping a batch of
/// compilations saves starting a thread for each.
pub fn with_parser_stack<T: Send>(job: impl FnOnce() -> T + Send) -> T {
    thread_local!(static ROOMY: Cell<bool> = const { Cell::new(false) });
    if ROOMY.get() {
        return job();
    }
    std::thread::scope(|scope| {
        let thread =
            std::thread::Builder::new().name("compile".into()).stack_size(128 << 20).spawn_scoped(scope, || {
                ROOMY.set(true);
                job()
            });
        thread.expect("a thread can be started").join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

impl Environment {
    /// `inputs` are the top-level names, at most 64.
    pub fn new(inputs: &[&'static str]) -> Self {
        Self {
            inputs: inputs.to_vec(),
            variables: Vec::new(),
            reserved_slots: inputs.len(),
            slots: inputs.len(),
            kept_bytes: 0,
        }
    }

    /// Declares `variables.<name>` for what is compiled afterwards. It is evaluated at first use.
    pub fn add_variable(&mut self, name: &str, source: &str) -> Result<(), CompileError> {
        self.reserved_slots = self.slots;
        let program = self.compile(source, Expect::Any)?;
        self.reserved_slots = self.slots;
        self.variables.push(Variable { name: name.to_owned(), program });
        Ok(())
    }

    pub fn compile(&mut self, source: &str, expect: Expect) -> Result<Program, CompileError> {
        let at_start = |message| CompileError::new(source, 1, 1, message);
        if source.chars().count() > MAX_CHARACTERS {
            return Err(at_start(format!("the expression is longer than {MAX_CHARACTERS} characters")));
        }
        let program = with_parser_stack(|| self.translate(source))?;
        let found = match &program.root {
            Node::Constant(constant) => constant.value().type_name(),
            Node::Test(_) => "bool",
            _ => return Ok(program),
        };
        let wanted: &[_] = match expect {
            Expect::Any => &[found],
            Expect::Bool => &["bool"],
            Expect::String => &["string"],
            Expect::StringOrNull => &["string", "null_type"],
            Expect::List => &["list"],
        };
        if !wanted.contains(&found) {
            return Err(at_start(format!("must evaluate to {} but got {found}", wanted.join(" or "))));
        }
        Ok(program)
    }

    fn translate(&mut self, source: &str) -> Result<Program, CompileError> {
        // An empty `Env` has no macros, so they arrive as calls and compile to plain loops.
        let parser = || cel::Env::default().parser().enable_ident_escape_syntax(true).max_recursion_depth(MAX_NESTING);
        let parsed = std::panic::catch_unwind(|| parser().parse_with_source_info(source))
            .map_err(|_| CompileError::new(source, 1, 1, "Syntax error".into()))?;
        let (tree, offsets) = parsed.map_err(|errors| match errors.errors.into_iter().next() {
            Some(error) => {
                let message = error.source.filter(|_| error.pos.0 == 0).map_or(error.msg, |cause| cause.to_string());
                CompileError::new(source, error.pos.0.unsigned_abs(), error.pos.1.unsigned_abs(), message)
            }
            None => CompileError::new(source, 1, 1, "Syntax error".into()),
        })?;
        let mut compiler = Compiler {
            environment: self,
            locals: Vec::new(),
            slots: 0,
            size: 0,
            depth: 0,
            deepest: 0,
            inputs: 0,
            kept_bytes: self.kept_bytes,
        };
        let root = compiler.expression(&tree).map_err(|Problem(id, message)| {
            CompileError::at_offset(source, offsets.offset_for(id).map_or(0, |(start, _)| start as usize), message)
        })?;
        let Compiler { slots, size, deepest, inputs, kept_bytes, .. } = compiler;
        (self.slots, self.kept_bytes) = (self.slots.max(slots), kept_bytes);
        Ok(Program { root, size, depth: deepest, inputs })
    }

    pub(crate) fn slots(&self) -> usize {
        self.slots
    }

    pub(crate) fn variables(&self) -> &[Variable] {
        &self.variables
    }
}

/// A message about the syntax node with this id.
struct Problem(u64, String);

type Compiled<T = Node> = Result<T, Problem>;

struct Compiler<'a> {
    environment: &'a Environment,
    /// The loop variables in scope, outermost first.
    locals: Vec<&'a str>,
    slots: usize,
    size: usize,
    depth: usize,
    deepest: usize,
    inputs: u64,
    kept_bytes: usize,
}

impl<'a> Compiler<'a> {
    fn expression(&mut self, tree: &'a IdedExpr) -> Compiled {
        self.size += 1;
        self.depth += 1;
        self.reach(tree.id, self.depth)?;
        let node = match &tree.expr {
            Expr::Ident(name) => self.name(tree.id, name),
            Expr::Select(select) => self.select(tree, select),
            Expr::Call(call) => self.call(tree.id, call),
            Expr::Literal(literal) => Ok(literals::scalar(literal)),
            Expr::List(list) => self.list(list),
            Expr::Map(map) => self.entries(tree.id, None, &map.entries),
            Expr::Struct(value) => self.entries(tree.id, Some(&value.type_name), &value.entries),
            Expr::Comprehension(_) | Expr::Unspecified => Err(Problem(tree.id, "unsupported syntax".into())),
        };
        self.depth -= 1;
        node
    }

    fn reach(&mut self, id: u64, depth: usize) -> Compiled<()> {
        self.deepest = self.deepest.max(depth);
        if depth > MAX_DEPTH {
            return Err(Problem(id, format!("the expression and its variables nest more than {MAX_DEPTH} deep")));
        }
        Ok(())
    }

    fn name(&mut self, id: u64, written: &str) -> Compiled {
        if let Some(position) = self.locals.iter().rposition(|local| *local == written) {
            return Ok(Node::at(Root::Slot(self.environment.reserved_slots + position)));
        }
        let name = written.trim_start_matches('.');
        if let Some(position) = self.environment.inputs.iter().position(|input| *input == name) {
            self.inputs |= 1 << position;
            return Ok(Node::at(Root::Slot(position)));
        }
        let message = match name {
            "bool" | "bytes" | "double" | "int" | "list" | "map" | "null_type" | "optional_type" | "string"
            | "type" | "uint" => return Ok(constant(Value::Type(name))),
            "variables" => "`variables` must be followed by the name of one".into(),
            "authorizer" => "`authorizer` is not supported".into(),
            _ => undeclared(name),
        };
        Err(Problem(id, message))
    }

    /// The dotted name that `tree` spells, unless it starts with a loop variable or an input.
    fn free_name(&self, tree: &IdedExpr) -> Option<String> {
        match &tree.expr {
            Expr::Ident(name) if self.locals.contains(&name.as_str()) => None,
            Expr::Ident(name) if self.environment.inputs.contains(&name.as_str()) => None,
            Expr::Ident(name) => Some(name.trim_start_matches('.').to_owned()),
            Expr::Select(select) => Some(format!("{}.{}", self.free_name(&select.operand)?, select.field)),
            _ => None,
        }
    }

    /// `variables.<name>`, if `operand` is `variables`.
    fn variable(&mut self, operand: &IdedExpr, name: &str) -> Compiled<Option<Node>> {
        if !matches!(operand.expr, Expr::Ident(_)) || self.free_name(operand).as_deref() != Some("variables") {
            return Ok(None);
        }
        let variables = &self.environment.variables;
        let index = variables.iter().position(|variable| variable.name == name);
        let index = index.ok_or_else(|| Problem(operand.id, format!("undefined field '{name}'")))?;
        self.inputs |= variables[index].program.inputs;
        self.reach(operand.id, self.depth + variables[index].program.depth)?;
        Ok(Some(Node::at(Root::Variable(index))))
    }

    fn select(&mut self, tree: &'a IdedExpr, select: &'a SelectExpr) -> Compiled {
        if let Some(variable) = self.variable(&select.operand, &select.field)? {
            return Ok(variable);
        }
        if matches!(select.field.as_str(), "Duration" | "Timestamp" | "Quantity")
            && let Some(name @ ("google.protobuf.Duration" | "google.protobuf.Timestamp" | "kubernetes.Quantity")) =
                self.free_name(tree).as_deref()
        {
            return Ok(constant(Value::Type(name)));
        }
        let mut path = self.expression(&select.operand)?.into_path();
        path.fields.push(select.field.as_str().into());
        Ok(Node::Path(path))
    }

    fn expressions(&mut self, trees: impl IntoIterator<Item = &'a IdedExpr>) -> Compiled<Vec<Node>> {
        trees.into_iter().map(|tree| self.expression(tree)).collect()
    }

    /// Brings loop variables into scope for `body`, which is given the slot of the first.
    fn binding<T>(&mut self, names: &'a [IdedExpr], body: impl FnOnce(&mut Self, usize) -> Compiled<T>) -> Compiled<T> {
        let outer = self.locals.len();
        for tree in names {
            match &tree.expr {
                Expr::Ident(name) if !self.locals[outer..].contains(&name.as_str()) => self.locals.push(name),
                Expr::Ident(name) => return Err(Problem(tree.id, format!("duplicate variable name: {name}"))),
                _ => return Err(Problem(tree.id, "argument must be a simple name".into())),
            }
        }
        self.slots = self.slots.max(self.environment.reserved_slots + self.locals.len());
        let result = body(self, self.environment.reserved_slots + outer);
        self.locals.truncate(outer);
        result
    }
}

fn undeclared(name: &str) -> String {
    format!("undeclared reference to '{name}' (in container '')")
}

fn constant(value: Value<'_>) -> Node {
    Node::Constant(Document::new(value))
}

fn all_constant<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> bool {
    nodes.into_iter().all(|node| node.constant().is_some())
}

//! From source text to a [`Program`]: parsing, the walk over the tree, and limits.

mod calls;

mod fold;
mod literals;
mod macros;
mod names;
mod operators;
mod sharing;

use std::sync::Arc;

use cel::IdedExpr;
use cel::common::ast::Expr;
use tollgate_value::{Document, Value, with_parser_stack};

use self::sharing::{Digest, Table};
use crate::library::{Function, kyverno};
use crate::node::Node;
use crate::syntax::{CompileError, Syntax};
use crate::types::{self, Type};

/// How deep evaluation may recurse, through variables too. It keeps evaluation within an 8 MiB stack.
const MAX_DEPTH: usize = 1_000;

/// An environment has the names that a policy's expressions can use, and the memory layout that they share.
pub struct Environment {
    inputs: Vec<&'static str>,
    variables: Vec<Variable>,
    collections: Vec<String>,
    functions: Vec<&'static [Function]>,
    is_kyverno: bool,
    pub(crate) is_confined: bool,
    /// Inputs and the loops of variables have slots of their own, since a variable is first evaluated in the middle of
    /// another expression. Other expressions never overlap, and share the rest.
    reserved_slots: usize,
    slots: usize,
    kept_bytes: usize,
    /// This stands for all that has been declared. Two environments that agree in it compile an expression alike.
    declared: Digest,
}

pub(crate) struct Variable {
    pub name: String,
    pub program: Program,
}

/// A program is a compiled expression. It runs only in a [`Frame`](crate::Frame) of the environment that compiled it.
pub struct Program(pub(crate) Arc<Code>);

pub(crate) struct Code {
    pub(crate) root: Node,
    /// The number of nodes.
    pub(crate) size: usize,
    depth: usize,
    inputs: u64,
    result: Type,
    words: Box<[String]>,
    /// These are what it takes of an environment.
    slots: usize,
    kept_bytes: usize,
}

impl Program {
    /// Whether the expression, or a variable that it names, mentions the input at this position. `authorizer` counts
    /// as `request`.
    pub fn reads(&self, input: usize) -> bool {
        self.0.inputs & (1 << input) != 0
    }

    /// Gives a number that is equal for two live programs only if they share their code.
    pub fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// Gives the expression's [`Syntax::words`], each once.
    pub fn words(&self) -> &[String] {
        &self.0.words
    }
}

/// This says what an expression must evaluate to. It is checked when compiling where the type is evident, else when
/// running.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Expect {
    Any,
    Bool,
    String,
    StringOrNull,
    List,
    /// `Object{...}`.
    Object,
}

impl Environment {
    /// `inputs` are the top-level names, at most 64.
    pub fn new(inputs: &[&'static str]) -> Self {
        Self {
            inputs: inputs.to_vec(),
            variables: Vec::new(),
            collections: Vec::new(),
            functions: Vec::new(),
            is_kyverno: false,
            is_confined: false,
            reserved_slots: inputs.len(),
            slots: inputs.len(),
            kept_bytes: 0,
            declared: Digest::of(inputs),
        }
    }

    /// Adds Kyverno's functions, and those under `tollgate.` that its converted policies use.
    pub fn use_kyverno(&mut self) {
        self.is_kyverno = true;
        self.add_functions(kyverno::FUNCTIONS);
    }

    /// Limits what is compiled afterwards for an author who is not trusted. It has no `authorizer`, its regular expressions
    /// must be small and literal, nothing of it runs while it is compiled, and its frames have a small budget.
    pub fn confine(&mut self) {
        (self.is_confined, self.declared) = (true, Digest::of((self.declared, "confined")));
    }

    /// Declares more functions for what is compiled afterwards. One of them replaces a built-in function of its name.
    pub fn add_functions(&mut self, functions: &'static [Function]) {
        self.declared = Digest::of((self.declared, "functions", std::ptr::from_ref(functions)));
        self.functions.push(functions);
    }

    /// Declares `cluster.<name>`. The [`Host`](crate::Host) knows it by the order of these calls.
    pub fn add_collection(&mut self, name: &str) {
        self.declared = Digest::of((self.declared, "collection", name));
        self.collections.push(name.to_owned());
    }

    /// Declares `variables.<name>` for what is compiled afterwards, and gives the [`Syntax::words`] of its expression. The
    /// variable is evaluated at its first use.
    pub fn add_variable(&mut self, name: &str, source: &str) -> Result<Vec<String>, CompileError> {
        self.reserved_slots = self.slots;
        let program = self.compile(source, Expect::Any)?;
        let words = program.words().to_vec();
        self.declared = Digest::of((self.declared, "variable", name, source));
        self.reserved_slots = self.slots;
        self.variables.push(Variable { name: name.to_owned(), program });
        Ok(words)
    }

    pub fn compile(&mut self, source: &str, expect: Expect) -> Result<Program, CompileError> {
        let at_start = |message| CompileError::new(source, 1, 1, message);
        let program = Program(self.shared(source)?);
        self.check_patterns().map_err(at_start)?;
        let result = &program.0.result;
        let (fits, wanted) = match (expect, result) {
            (Expect::Any, _) | (_, Type::Dyn) => return Ok(program),
            (Expect::Bool, found) => (*found == types::BOOL, "bool"),
            (Expect::String, found) => (*found == types::STRING, "string"),
            (Expect::StringOrNull, found) => ([types::STRING, types::NULL].contains(found), "one of [string null]"),
            (Expect::List, found) => {
                (matches!(found, Type::List(item) if matches!(**item, Type::Dyn | Type::Record(_))), "list(JSONPatch)")
            }
            (Expect::Object, found) => (*found == Type::Object, "Object"),
        };
        if fits { Ok(program) } else { Err(at_start(format!("must evaluate to {wanted} but got {result}"))) }
    }

    /// Gives code that another policy has already, or compiles it.
    fn shared(&mut self, source: &str) -> Result<Arc<Code>, CompileError> {
        static CODE: Table<Code> = Table::new();
        let digest = Digest::of((self.declared, self.is_kyverno, self.reserved_slots, source));
        let has_room = |code: &Arc<Code>| fold::has_room(self.kept_bytes + code.kept_bytes);
        let code = match CODE.get(digest).filter(has_room) {
            Some(code) => code,
            None => {
                let code = Arc::new(with_parser_stack(|| self.translate(source))?);
                if has_room(&code) {
                    CODE.insert(digest, &code);
                }
                code
            }
        };
        (self.slots, self.kept_bytes) = (self.slots.max(code.slots), self.kept_bytes + code.kept_bytes);
        Ok(code)
    }

    fn translate(&self, source: &str) -> Result<Code, CompileError> {
        let syntax = Syntax::parse(source)?;
        let tree = syntax.tree();
        let mut compiler = Compiler {
            environment: self,
            locals: Vec::new(),
            types: Default::default(),
            slots: 0,
            size: 0,
            depth: 0,
            deepest: 0,
            inputs: 0,
            kept_bytes: self.kept_bytes,
        };
        let root = compiler.expression(tree).map_err(|Problem(id, message)| syntax.error_at(id, message))?;
        let result = compiler.type_of(tree);
        let Compiler { slots, size, deepest, inputs, kept_bytes, .. } = compiler;
        let words = std::collections::BTreeSet::from_iter(syntax.words()).into_iter().collect();
        Ok(Code { root, size, depth: deepest, inputs, result, words, slots, kept_bytes: kept_bytes - self.kept_bytes })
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
    locals: Vec<names::Local<'a>>,
    /// Of the nodes that have been compiled, by id. Any other is `Dyn`.
    types: foldhash::HashMap<u64, Type>,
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
            Expr::Literal(literal) => {
                let value = literals::scalar(literal);
                Ok(self.typed(tree.id, Type::of_literal(&value), constant(value)))
            }
            Expr::List(list) => self.list(tree.id, list),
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

    fn typed(&mut self, id: u64, known: Type, node: Node) -> Node {
        self.types.insert(id, known);
        node
    }

    fn type_of(&self, tree: &IdedExpr) -> Type {
        self.types.get(&tree.id).cloned().unwrap_or(Type::Dyn)
    }

    /// Compiles an operand that must be of one type.
    fn operand(&mut self, tree: &'a IdedExpr, wanted: &Type) -> Compiled {
        let (node, found) = (self.expression(tree)?, self.type_of(tree));
        if wanted.accepts(&found) {
            Ok(node)
        } else {
            Err(Problem(tree.id, format!("expected type '{wanted}' but found '{found}'")))
        }
    }

    /// Notes the type of a call whose operands have been compiled. `receivers` is how many are written before its name.
    fn check_call(
        &mut self,
        id: u64,
        name: &str,
        overloads: impl Iterator<Item = (Vec<Type>, Type)>,
        operands: &[&IdedExpr],
        receivers: usize,
    ) -> Compiled<()> {
        let given: Vec<_> = operands.iter().map(|tree| self.type_of(tree)).collect();
        let result = types::result(overloads, &given).ok_or_else(|| {
            let (receiver, arguments) = given.split_at(receivers);
            let receiver = receiver.first().map(|it| format!("{it}.")).unwrap_or_default();
            let arguments = arguments.iter().map(Type::to_string).collect::<Vec<_>>().join(", ");
            Problem(id, format!("found no matching overload for '{name}' applied to '{receiver}({arguments})'"))
        })?;
        self.types.insert(id, result);
        Ok(())
    }

    fn expressions(&mut self, trees: impl IntoIterator<Item = &'a IdedExpr>) -> Compiled<Vec<Node>> {
        trees.into_iter().map(|tree| self.expression(tree)).collect()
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

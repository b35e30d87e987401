//! The syntax tree of Rego v0 and v1. The compiler starts from it, and the translation of a ConstraintTemplate reads it to
//! learn what the code is about.

mod lexer;
mod parser;
mod rules;
mod terms;

use self::lexer::Kind as TokenKind;
use self::parser::Parser;
use crate::CompileError;

/// A module may have this many bytes.
pub const MAX_SOURCE_BYTES: usize = 1 << 20;
/// Brackets, operators and bodies may be nested this deep.
pub const MAX_NESTING: usize = 200;

/// A module is one source text: a package with its imports and rules.
#[derive(Debug, Default)]
pub struct Module {
    /// This is the package's path, without `data`.
    pub package: Vec<String>,
    /// This leaves out the imports that only switch on syntax.
    pub imports: Vec<Import>,
    pub rules: Vec<Rule>,
    /// The module cannot be Rego v0, so the stricter checks of v1 apply.
    pub is_v1: bool,
}

/// An import gives a short name to a path that starts with `data` or `input`.
#[derive(Debug)]
pub struct Import {
    /// Every `at` is an offset in the source text.
    pub at: usize,
    pub name: String,
    pub path: Vec<String>,
}

/// A rule is one definition of a document or a function.
#[derive(Clone, Debug)]
pub struct Rule {
    pub at: usize,
    pub name: String,
    /// These follow the name in the head, as in `name.a[b]`.
    pub keys: Vec<Term>,
    /// Only a function has these.
    pub parameters: Vec<Term>,
    pub is_default: bool,
    /// The rule adds its value to a set.
    pub is_member: bool,
    /// The first is the rule's own, and each of the others is an `else`.
    pub branches: Vec<Branch>,
}

/// A branch is a value, and the body that must hold for it.
#[derive(Clone, Debug)]
pub struct Branch {
    pub value: Term,
    pub body: Vec<Literal>,
}

/// A literal is one line of a body.
#[derive(Clone, Debug)]
pub struct Literal {
    pub at: usize,
    pub is_negated: bool,
    pub statement: Statement,
    /// Each pair is the target and the value of a `with`.
    pub with: Vec<[Term; 2]>,
}

/// A statement is what a [`Literal`] asks for.
#[derive(Clone, Debug)]
pub enum Statement {
    Term(Term),
    /// This is `:=`.
    Assign(Term, Term),
    /// This is `=`.
    Unify(Term, Term),
    Declare(Vec<Term>),
    SomeIn(Membership),
    Every(Membership, Vec<Literal>),
    /// This is `not` after `import future.keywords.not`, where it covers the operands too.
    Not(Vec<Literal>),
}

/// A membership is `key, value in collection`.
#[derive(Clone, Debug)]
pub struct Membership {
    pub key: Option<Term>,
    pub value: Term,
    pub collection: Term,
}

/// A term is an expression that has a value.
#[derive(Clone, Debug)]
pub struct Term {
    pub at: usize,
    pub kind: Kind,
}

/// This is the form of a [`Term`].
#[derive(Clone, Debug)]
pub enum Kind {
    Null,
    Bool(bool),
    /// A number keeps the text that it was written as.
    Number(String),
    String(String),
    /// This is a template string, with its texts and expressions in order.
    Template(Vec<Term>),
    Name(String),
    /// This is a term with the keys that follow it. A `.field` is a string.
    Reference(Box<Term>, Vec<Term>),
    /// This is the path of a function, and its operands.
    Call(Vec<String>, Vec<Term>),
    /// This is an infix operator, by the name of its built-in function.
    Operator(&'static str, Vec<Term>),
    Array(Vec<Term>),
    Set(Vec<Term>),
    Object(Vec<[Term; 2]>),
    /// An object's head has two terms, and the others have one.
    Comprehension(Collection, Vec<Term>, Vec<Literal>),
}

/// This names the type of collection that a comprehension makes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Collection {
    Array,
    Set,
    Object,
}

impl Term {
    pub fn as_name(&self) -> Option<&str> {
        if let Kind::Name(name) = &self.kind { Some(name) } else { None }
    }

    pub fn as_string(&self) -> Option<&str> {
        if let Kind::String(text) = &self.kind { Some(text) } else { None }
    }

    /// Splits a reference into its root and its keys. Any other term is its own root.
    pub fn split(&self) -> (&Term, &[Term]) {
        if let Kind::Reference(root, keys) = &self.kind { (root, keys) } else { (self, &[]) }
    }

    /// Gives the parts of a name that is followed only by strings, such as `data.lib["a"]`.
    pub fn as_path(&self) -> Option<Vec<String>> {
        let (root, keys) = self.split();
        let parts = [root.as_name()].into_iter().chain(keys.iter().map(Term::as_string));
        parts.map(|part| part.map(str::to_owned)).collect()
    }
}

/// A mistake is a compile error that does not know its module yet.
#[derive(Debug)]
pub(crate) struct Mistake {
    pub at: usize,
    pub message: String,
}

impl Mistake {
    pub fn new(at: usize, message: impl Into<String>) -> Self {
        Self { at, message: message.into() }
    }
}

/// Parses a module of Rego v0 or v1. One that is valid in both means the same in both. `position` is the module's place
/// among a policy's sources, for errors. The stack must be large enough for a parser.
pub fn parse(position: usize, text: &str) -> Result<Module, CompileError> {
    let read = || {
        let tokens = lexer::tokens(text)?;
        let as_version = |is_v1| Parser::new(text, &tokens, is_v1).module();
        as_version(true).or_else(|as_v1| match as_version(false) {
            // Without its import, the keyword `if` starts a rule of that name.
            Ok(module) if module.rules.iter().all(|rule| rule.name != "if") => Ok(module),
            Err(as_v0) if as_v0.at > as_v1.at => Err(as_v0),
            _ => Err(as_v1),
        })
    };
    read().map_err(|mistake| CompileError::new(position, text, mistake))
}

/// Gives the names and strings in a module, without its comments. A field's name has its dot in front.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    let tokens = lexer::tokens(text).unwrap_or_default().into_iter();
    let words = tokens.filter(|it| matches!(it.kind, TokenKind::Word | TokenKind::String | TokenKind::TemplateText));
    words.map(|word| &text[word.start - usize::from(text[..word.start].ends_with('.'))..word.end])
}

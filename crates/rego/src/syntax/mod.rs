//! Parsing Rego. The compiler starts from these syntax trees, and the translation of a ConstraintTemplate reads them to
//! learn what the code is about.

mod layout;

pub use self::layout::words;

use std::num::NonZeroU32;

use regorus::Source;
use regorus::unstable::{Expr, Module, Parser, Rule, RuleHead};

/// This error says why a text is not a Rego module.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct RegoError {
    /// The position of the module among a policy's sources.
    pub module: usize,
    pub line: usize,
    pub message: String,
}

impl RegoError {
    /// Reads an error of regorus, which quotes the line under `--> file:line:column`, and gives the cause last. The
    /// files are named by their positions.
    pub fn locate(error: impl std::fmt::Display) -> Self {
        let text = error.to_string();
        let place = text.split_once("--> ").and_then(|(_, rest)| rest.lines().next()).unwrap_or_default();
        let mut numbers = place.split(':').map(|it| it.parse().ok());
        let (module, line) = (numbers.next().flatten().unwrap_or(0), numbers.next().flatten().unwrap_or(1));
        let cause = text.rsplit_once("\nerror: ").map_or(&*text, |(_, cause)| cause);
        Self { module, line, message: cause.lines().find(|it| !it.is_empty()).unwrap_or_default().to_owned() }
    }
}

/// Parses a module of Rego v0 or v1. A module that is valid in both versions means the same in both.
pub fn parse_rego(position: usize, text: &str) -> Result<Module, RegoError> {
    let parse_as = |is_v1| {
        let parsed = Source::from_contents(position.to_string(), layout::mend(text)).and_then(|source| {
            let mut parser = Parser::new(&source)?;
            parser.set_max_col(NonZeroU32::MAX);
            if is_v1 {
                parser.enable_rego_v1()?;
            }
            parser.parse()
        });
        parsed.map_err(|error| RegoError { module: position, ..RegoError::locate(error) })
    };
    parse_as(true).or_else(|as_v1| match parse_as(false) {
        // Without its import, `if` would start a rule of that name.
        Ok(module) if module.policy.iter().all(|rule| path(head(rule).0) != ["if"]) => Ok(module),
        Err(as_v0) if as_v0.line >= as_v1.line => Err(as_v0),
        _ => Err(as_v1),
    })
}

/// This is one step of a Rego reference. A constant string in brackets counts as a field.
pub enum Step<'a> {
    Field(&'a str),
    Index(&'a Expr),
}

/// Splits a reference such as `root.a[b]` into its root and its steps.
pub fn steps(mut tree: &Expr) -> (&Expr, Vec<Step<'_>>) {
    let mut found = Vec::new();
    loop {
        match tree {
            Expr::RefDot { refr, field, .. } => {
                found.push(Step::Field(field.0.text()));
                tree = refr;
            }
            Expr::RefBrack { refr, index, .. } => {
                found.push(string(index).map_or(Step::Index(index), Step::Field));
                tree = refr;
            }
            root => return (root, found.into_iter().rev().collect()),
        }
    }
}

/// The text of a string literal.
pub fn string(tree: &Expr) -> Option<&str> {
    let (Expr::String { value, .. } | Expr::RawString { value, .. }) = tree else { return None };
    value.as_string().ok().map(|text| &**text)
}

/// The name of a variable.
pub fn variable(tree: &Expr) -> Option<&str> {
    let Expr::Var { value, .. } = tree else { return None };
    value.as_string().ok().map(|text| &**text)
}

/// A reference up to its first step that is not constant.
pub fn path(tree: &Expr) -> Vec<String> {
    let (root, steps) = steps(tree);
    let fields = steps.into_iter().map_while(|step| if let Step::Field(name) = step { Some(name) } else { None });
    variable(root).into_iter().chain(fields).map(str::to_owned).collect()
}

/// The reference that names a rule, and the number of its parameters.
pub fn head(rule: &Rule) -> (&Expr, usize) {
    match rule {
        Rule::Default { refr, args, .. } | Rule::Spec { head: RuleHead::Func { refr, args, .. }, .. } => {
            (refr, args.len())
        }
        Rule::Spec { head: RuleHead::Compr { refr, .. } | RuleHead::Set { refr, .. }, .. } => (refr, 0),
    }
}

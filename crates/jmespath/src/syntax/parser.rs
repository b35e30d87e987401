//! Building the tree from tokens, by the precedence of operators.
//!
//! Kyverno's parser is lax about commas: it needs none between arguments or between the fields of an object. Policies may
//! rely on that, so this parser is as lax.

use bumpalo::collections::Vec as ArenaVec;
use tollgate_value::{Arena, Value};

use super::lexer::{self, Kind, Token};
use super::{MAX_LENGTH, MAX_NESTING, Members, Node, Projection, SyntaxError, mistake, read_json};
use crate::{Expression, functions};

type Parsed<'a, T = Node<'a>> = Result<T, SyntaxError>;

/// Gives how tightly a token binds to what stands before it.
fn precedence(kind: Kind) -> u8 {
    match kind {
        Kind::Pipe => 1,
        Kind::Or => 2,
        Kind::And => 3,
        Kind::Compare(_) => 4,
        Kind::Flatten => 5,
        Kind::Star => 6,
        Kind::Filter => 7,
        Kind::Dot => 8,
        Kind::Not => 9,
        Kind::Lbrace => 10,
        Kind::Lbracket => 11,
        Kind::Lparen => 12,
        _ => 0,
    }
}

pub(crate) fn parse<'a>(arena: &'a Arena, text: &'a str) -> Result<Expression<'a>, SyntaxError> {
    if text.len() > MAX_LENGTH {
        return mistake(format!("the expression is longer than {MAX_LENGTH} bytes"));
    }
    let tokens = lexer::tokens(arena, text)?;
    let mut parser = Parser { arena, rest: &tokens, depth: 0, height: 0, unknown_function: None };
    let root = parser.whole()?;
    match parser.peek(0) {
        Kind::End => Ok(Expression { root: arena.alloc(root), unknown_function: parser.unknown_function }),
        kind => mistake(format!("Unexpected token at the end of the expression: {kind}")),
    }
}

struct Parser<'t, 'a> {
    arena: &'a Arena,
    rest: &'t [Token<'a>],
    /// This many expressions are being read, one inside another. It bounds the parser's stack.
    depth: usize,
    /// This is the height of the tree of the innermost of them so far. It bounds the stack of a search.
    height: usize,
    unknown_function: Option<&'a str>,
}

/// Counts one more level.
fn deepen(levels: &mut usize) -> Result<(), SyntaxError> {
    *levels += 1;
    if *levels > MAX_NESTING {
        return mistake(format!("the expression is nested more than {MAX_NESTING} levels deep"));
    }
    Ok(())
}

impl<'a> Parser<'_, 'a> {
    fn peek(&self, ahead: usize) -> Kind {
        self.rest.get(ahead).map_or(Kind::End, |(kind, _)| *kind)
    }

    fn take(&mut self) -> Token<'a> {
        self.rest.split_off_first().copied().unwrap_or((Kind::End, ""))
    }

    fn eat(&mut self, kind: Kind) -> bool {
        self.peek(0) == kind && self.take().0 == kind
    }

    fn expect(&mut self, kind: Kind) -> Result<(), SyntaxError> {
        if self.eat(kind) { Ok(()) } else { mistake(format!("Expected {kind}, received: {}", self.peek(0))) }
    }

    fn whole(&mut self) -> Parsed<'a> {
        self.expression(Kind::End)
    }

    /// Reads up to the first token that binds no tighter than `after`.
    fn expression(&mut self, after: Kind) -> Parsed<'a> {
        deepen(&mut self.depth)?;
        let siblings = std::mem::take(&mut self.height);
        let mut node = self.operand()?;
        deepen(&mut self.height)?;
        while precedence(self.peek(0)) > precedence(after) {
            node = if self.is_at_step(after) { self.path(node, after) } else { self.operator(node) }?;
            deepen(&mut self.height)?;
        }
        (self.depth, self.height) = (self.depth - 1, self.height.max(siblings));
        Ok(node)
    }

    fn operand(&mut self) -> Parsed<'a> {
        let (kind, text) = self.take();
        match kind {
            Kind::UnquotedIdentifier if self.eat(Kind::Lparen) => self.call(text),
            Kind::UnquotedIdentifier => Ok(Node::Field(text.into())),
            Kind::QuotedIdentifier if self.eat(Kind::Lparen) => {
                mistake("Can't have quoted identifier as function Name.")
            }
            Kind::QuotedIdentifier => Ok(Node::Field(text.into())),
            Kind::StringLiteral => Ok(Node::Literal(Value::String(self.unquoted(text, "\\'")))),
            Kind::JsonLiteral => read_json(self.arena, self.unquoted(text, "\\`")).map(Node::Literal),
            Kind::Current => Ok(Node::Current),
            Kind::Star => self.projection(Node::Current, Members::Values, kind),
            Kind::Lbracket if matches!(self.peek(0), Kind::Number | Kind::Colon) => self.brackets(Node::Current),
            Kind::Lbracket if [self.peek(0), self.peek(1)] == [Kind::Star, Kind::Rbracket] => {
                self.brackets(Node::Current)
            }
            Kind::Lbracket => self.list(),
            Kind::Lbrace => self.object(),
            Kind::Flatten => self.projection(Node::Current, Members::Flattened, kind),
            Kind::Filter => self.filter(Node::Current),
            Kind::Expref => self.whole().map(|node| Node::Reference(self.arena.alloc(node))),
            Kind::Not => self.expression(kind).map(|node| Node::Not(self.arena.alloc(node))),
            Kind::Lparen => self.whole().and_then(|node| self.expect(Kind::Rparen).map(|()| node)),
            Kind::End => mistake("Incomplete expression"),
            _ => mistake(format!("Invalid token: {kind}")),
        }
    }

    fn operator(&mut self, left: Node<'a>) -> Parsed<'a> {
        let (kind, _) = self.take();
        match kind {
            Kind::Pipe => self.run(left, kind).map(Node::Pipe),
            Kind::Or => self.run(left, kind).map(Node::Or),
            Kind::And => self.run(left, kind).map(Node::And),
            Kind::Compare(which) => {
                self.expression(kind).map(|right| Node::Compare(which, self.arena.alloc([left, right])))
            }
            Kind::Dot if self.eat(Kind::Star) => self.projection(left, Members::Values, kind),
            Kind::Flatten => self.projection(left, Members::Flattened, kind),
            Kind::Filter => self.filter(left),
            Kind::Lbracket => self.brackets(left),
            _ => mistake(format!("Unexpected token: {kind}")),
        }
    }

    /// Reads the further operands of an operator that may be repeated.
    fn run(&mut self, first: Node<'a>, operator: Kind) -> Parsed<'a, &'a [Node<'a>]> {
        let mut operands = bumpalo::vec![in self.arena; first, self.expression(operator)?];
        while self.eat(operator) {
            operands.push(self.expression(operator)?);
        }
        Ok(operands.into_bump_slice())
    }

    fn is_at_step(&self, after: Kind) -> bool {
        self.peek(0) == Kind::Dot && self.peek(1) != Kind::Star && precedence(Kind::Dot) > precedence(after)
    }

    /// Reads a run of steps that each start with a dot, into one flat path.
    fn path(&mut self, first: Node<'a>, after: Kind) -> Parsed<'a> {
        let mut steps = ArenaVec::with_capacity_in(4, self.arena);
        steps.extend_from_slice(steps_of(&first));
        while self.is_at_step(after) {
            self.take();
            steps.extend_from_slice(steps_of(&self.after_dot(Kind::Dot)?));
        }
        Ok(Node::Path(steps.into_bump_slice()))
    }

    fn after_dot(&mut self, after: Kind) -> Parsed<'a> {
        let siblings = match self.peek(0) {
            Kind::UnquotedIdentifier | Kind::QuotedIdentifier | Kind::Star => return self.expression(after),
            Kind::Lbracket | Kind::Lbrace => std::mem::take(&mut self.height),
            _ => return mistake("Expected identifier, lbracket, or lbrace"),
        };
        let node = if self.take().0 == Kind::Lbracket { self.list() } else { self.object() }?;
        self.height = siblings.max(self.height + 1);
        Ok(node)
    }

    /// Reads an index, a slice or a `*`, after the opening bracket.
    fn brackets(&mut self, source: Node<'a>) -> Parsed<'a> {
        let then = |arena: &'a Arena, step| Node::Path(arena.alloc([source, step]));
        match [self.peek(0), self.peek(1)] {
            [Kind::Colon, _] | [Kind::Number, Kind::Colon] => {
                let slice = self.slice()?;
                deepen(&mut self.height)?;
                self.projection(then(self.arena, slice), Members::Items, Kind::Star)
            }
            [Kind::Number, _] => {
                let index = self.integer()?;
                self.expect(Kind::Rbracket).map(|()| then(self.arena, Node::Index(index)))
            }
            _ => {
                self.expect(Kind::Star)?;
                self.expect(Kind::Rbracket)?;
                self.projection(source, Members::Items, Kind::Star)
            }
        }
    }

    fn slice(&mut self) -> Parsed<'a> {
        let mut bounds = [None; 3];
        for bound in &mut bounds {
            while self.peek(0) == Kind::Number {
                *bound = Some(self.integer()?);
            }
            match self.peek(0) {
                Kind::Rbracket => break,
                Kind::Colon => _ = self.take(),
                kind => return mistake(format!("Expected tColon or tNumber, received: {kind}")),
            }
        }
        self.expect(Kind::Rbracket).map(|()| Node::Slice(self.arena.alloc(bounds)))
    }

    fn filter(&mut self, source: Node<'a>) -> Parsed<'a> {
        let condition = self.whole()?;
        self.expect(Kind::Rbracket)?;
        self.projection(source, Members::Filtered(condition), Kind::Filter)
    }

    /// Reads what is applied to each member. It ends at a token that binds no tighter than `after`.
    fn projection(&mut self, source: Node<'a>, members: Members<'a>, after: Kind) -> Parsed<'a> {
        let each = match self.peek(0) {
            Kind::Lbracket | Kind::Filter => self.expression(after)?,
            _ if self.eat(Kind::Dot) => self.after_dot(after)?,
            kind if precedence(kind) <= precedence(Kind::Flatten) => Node::Current,
            _ => return mistake("Error"),
        };
        Ok(Node::Projection(self.arena.alloc(Projection { source, members, each })))
    }

    fn list(&mut self) -> Parsed<'a> {
        let mut items = bumpalo::vec![in self.arena; self.whole()?];
        while !self.eat(Kind::Rbracket) {
            self.expect(Kind::Comma)?;
            items.push(self.whole()?);
        }
        Ok(Node::List(items.into_bump_slice()))
    }

    fn object(&mut self) -> Parsed<'a> {
        let mut fields = ArenaVec::new_in(self.arena);
        loop {
            let name = match self.take() {
                (Kind::UnquotedIdentifier | Kind::QuotedIdentifier, name) => name,
                _ => return mistake("Expected tQuotedIdentifier or tUnquotedIdentifier"),
            };
            self.expect(Kind::Colon)?;
            fields.push((name, self.whole()?));
            if self.eat(Kind::Rbrace) {
                return Ok(Node::Object(fields.into_bump_slice()));
            }
            self.eat(Kind::Comma);
        }
    }

    fn call(&mut self, name: &'a str) -> Parsed<'a> {
        let (function, mut arguments) = (functions::named(name).ok_or(name), ArenaVec::new_in(self.arena));
        self.unknown_function = self.unknown_function.or(function.err());
        while !self.eat(Kind::Rparen) {
            arguments.push(self.whole()?);
            self.eat(Kind::Comma);
        }
        Ok(Node::Call(function, arguments.into_bump_slice()))
    }

    fn integer(&mut self) -> Parsed<'a, i64> {
        let (_, text) = self.take();
        text.parse().or_else(|_| mistake(format!("{text} is not an integer of 64 bits")))
    }

    /// Gives the text between two quotes, in which `escaped` stands for the quote.
    fn unquoted(&self, text: &'a str, escaped: &str) -> &'a str {
        let inner = &text[1..text.len() - 1];
        if inner.contains(escaped) { self.arena.alloc_str(&inner.replace(escaped, &escaped[1..])) } else { inner }
    }
}

/// A long path stays one step, so that nested parentheses do not copy it again and again.
fn steps_of<'n, 'a>(node: &'n Node<'a>) -> &'n [Node<'a>] {
    match node {
        Node::Path(steps) if steps.len() <= 8 => steps,
        _ => std::slice::from_ref(node),
    }
}

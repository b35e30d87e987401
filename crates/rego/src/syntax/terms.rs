//! Parsing terms.

use super::lexer::Kind as TokenKind;
use super::parser::{Parsed, Parser};
use super::{Collection, Kind, Literal, Mistake, Statement, Term};

pub(super) const MEMBER: &str = "internal.member_2";
pub(super) const MEMBER_WITH_KEY: &str = "internal.member_3";

/// Each operator has its sign, its function and its precedence. `in` is below them all.
const OPERATORS: [(&str, &str, u8); 13] = [
    ("==", "equal", 1),
    ("!=", "neq", 1),
    ("<", "lt", 1),
    ("<=", "lte", 1),
    (">", "gt", 1),
    (">=", "gte", 1),
    ("|", "or", 2),
    ("&", "and", 3),
    ("+", "plus", 4),
    ("-", "minus", 4),
    ("*", "mul", 5),
    ("/", "div", 5),
    ("%", "rem", 5),
];

fn operation(name: &'static str, operands: Vec<Term>) -> Term {
    Term { at: operands[0].at, kind: Kind::Operator(name, operands) }
}

/// Reads the escapes of JSON, and in a template string also `\{`.
fn unescape(at: usize, text: &str, is_template: bool) -> Parsed<String> {
    let pieces = text.split("\\\\").map(|piece| if is_template { piece.replace("\\{", "{") } else { piece.to_owned() });
    let quoted = format!("\"{}\"", Vec::from_iter(pieces).join("\\\\"));
    serde_json::from_str(&quoted)
        .map_err(|_| Mistake::new(at, "this string has an invalid escape or a control character"))
}

impl Parser<'_> {
    /// Reads a term with any operators, where `key, value in collection` may stand.
    pub fn expression(&mut self) -> Parsed<Term> {
        let first = self.term()?;
        self.operators_after(first, true)
    }

    /// Reads a term with any operators, up to a comma.
    fn item(&mut self) -> Parsed<Term> {
        let first = self.term()?;
        self.operators_after(first, false)
    }

    fn operators_after(&mut self, first: Term, may_have_key: bool) -> Parsed<Term> {
        self.nested(|parser| {
            let mut left = parser.binary(first, 1)?;
            loop {
                let before = parser.next;
                let value = if may_have_key && parser.eat(",") { parser.operand(1).ok() } else { None };
                if (value.is_none() && parser.next != before) || !parser.eat_keyword("in") {
                    parser.next = before;
                    return Ok(left);
                }
                parser.descend()?;
                left = match value {
                    Some(value) => operation(MEMBER_WITH_KEY, vec![left, value, parser.operand(1)?]),
                    None => operation(MEMBER, vec![left, parser.operand(1)?]),
                };
            }
        })
    }

    fn operand(&mut self, precedence: u8) -> Parsed<Term> {
        let first = self.term()?;
        self.nested(|parser| parser.binary(first, precedence))
    }

    fn binary(&mut self, mut left: Term, least: u8) -> Parsed<Term> {
        while let Some((_, name, precedence)) = OPERATORS.iter().find(|(sign, _, own)| *own >= least && self.is(sign)) {
            self.take();
            self.descend()?;
            left = operation(name, vec![left, self.operand(precedence + 1)?]);
        }
        Ok(left)
    }

    /// Reads a term without operators, but with the keys and operands that follow it.
    pub fn term(&mut self) -> Parsed<Term> {
        self.nested(|parser| {
            parser.descend()?;
            let at = parser.at();
            let term = if parser.eat("(") {
                let inner = parser.expression()?;
                parser.expect(")").map(|()| inner)?
            } else {
                Term { at, kind: parser.simple()? }
            };
            parser.suffixes(term)
        })
    }

    fn simple(&mut self) -> Parsed<Kind> {
        let at = self.at();
        Ok(match self.token().kind {
            TokenKind::Number => self.number("")?,
            TokenKind::String => match self.take().split_at(1) {
                ("`", rest) => Kind::String(rest[..rest.len() - 1].to_owned()),
                (_, rest) => Kind::String(unescape(at, &rest[..rest.len() - 1], false)?),
            },
            TokenKind::TemplateStart => self.template()?,
            // `contains` is a keyword only in a rule's head.
            TokenKind::Word if self.is_name() || self.text() == "contains" => Kind::Name(self.take().to_owned()),
            _ if self.eat_keyword("null") => Kind::Null,
            _ if self.eat_keyword("true") => Kind::Bool(true),
            _ if self.eat_keyword("false") => Kind::Bool(false),
            _ if self.eat("-") => self.number("-")?,
            _ if self.eat("[") => self.array()?,
            _ if self.eat("{") => self.set_or_object()?,
            _ => return Err(self.expected("a term")),
        })
    }

    fn number(&mut self, sign: &str) -> Parsed<Kind> {
        if self.token().kind != TokenKind::Number {
            return Err(self.expected("a number"));
        }
        if !crate::values::is_in_range(self.text()) {
            return Err(Mistake::new(self.at(), "this number is too large or too small"));
        }
        Ok(Kind::Number(format!("{sign}{}", self.take())))
    }

    fn template(&mut self) -> Parsed<Kind> {
        let (is_raw, mut parts) = (self.take() == "$`", Vec::new());
        loop {
            if self.token().kind != TokenKind::TemplateText {
                return Err(self.expected("the rest of the template string"));
            }
            let (at, text) = (self.at(), self.take());
            let text = if is_raw { text.replace("\\{", "{") } else { unescape(at, text, true)? };
            parts.push(Term { at, kind: Kind::String(text) });
            if !self.eat("{") {
                self.take();
                return Ok(Kind::Template(parts));
            }
            parts.push(self.template_expression()?);
            self.expect("}")?;
        }
    }

    /// No term can have a `with`, so `a with b as c` is read as `[$ | $ := a with b as c][_]`.
    fn template_expression(&mut self) -> Parsed<Term> {
        let (value, with) = (self.expression()?, self.withs()?);
        if with.is_empty() {
            return Ok(value);
        }
        let at = value.at;
        let [own, any] = ["$", "_"].map(|name| Term { at, kind: Kind::Name(name.into()) });
        let body = vec![Literal { at, is_negated: false, statement: Statement::Assign(own.clone(), value), with }];
        let values = Term { at, kind: Kind::Comprehension(Collection::Array, vec![own], body) };
        Ok(Term { at, kind: Kind::Reference(values.into(), vec![any]) })
    }

    pub fn suffixes(&mut self, mut term: Term) -> Parsed<Term> {
        while [".", "[", "("].iter().any(|sign| self.touches(sign)) {
            term = self.suffix(term)?;
        }
        Ok(term)
    }

    /// Reads the `.field`, `[key]` or `(operands)` that comes next.
    pub fn suffix(&mut self, term: Term) -> Parsed<Term> {
        let (at, own) = (term.at, self.at());
        let key = match self.take() {
            "(" => {
                let path = term.as_path().ok_or_else(|| Mistake::new(at, "only a name can be called"))?;
                let operands = self.items(Vec::new(), ")")?;
                let is_empty_set = path == ["set"] && operands.is_empty();
                return Ok(Term {
                    at,
                    kind: if is_empty_set { Kind::Set(operands) } else { Kind::Call(path, operands) },
                });
            }
            "[" => {
                let key = self.expression()?;
                self.expect("]").map(|()| key)?
            }
            _ if self.token().kind == TokenKind::Word && !self.token().follows_space => {
                Term { at: own, kind: Kind::String(self.take().to_owned()) }
            }
            _ => return Err(self.expected("the name of a field")),
        };
        let (root, mut keys) = match term.kind {
            Kind::Reference(root, keys) => (root, keys),
            Kind::Null | Kind::Bool(_) | Kind::Number(_) | Kind::String(_) | Kind::Template(_) => {
                return Err(Mistake::new(own, "a scalar has no keys"));
            }
            _ => (Box::new(term), Vec::new()),
        };
        // A long path makes a deep document, as in `with input.a.a.a as 1`.
        self.descend()?;
        keys.push(key);
        Ok(Term { at, kind: Kind::Reference(root, keys) })
    }

    /// Reads the items that follow those given, up to the bracket `end`.
    fn items(&mut self, mut items: Vec<Term>, end: &str) -> Parsed<Vec<Term>> {
        while (items.is_empty() || self.eat(",")) && !self.is(end) {
            items.push(self.item()?);
        }
        if self.eat(end) { Ok(items) } else { Err(self.expected(&format!("`,` or `{end}`"))) }
    }

    /// Reads a comprehension's body if `|` comes next. In `[a | b, c]`, that sign is the union of two sets.
    fn comprehension(&mut self, kind: Collection, head: &[&Term], end: &str) -> Parsed<Option<Kind>> {
        let before = self.next;
        if !self.eat("|") {
            return Ok(None);
        }
        match self.body(end) {
            Ok(body) => Ok(Some(Kind::Comprehension(kind, head.iter().copied().cloned().collect(), body))),
            Err(_) if self.is(",") => {
                self.next = before;
                Ok(None)
            }
            Err(mistake) => Err(mistake),
        }
    }

    fn array(&mut self) -> Parsed<Kind> {
        if self.is("]") || self.eat(",") {
            return self.items(Vec::new(), "]").map(Kind::Array);
        }
        let first = self.term()?;
        if let Some(comprehension) = self.comprehension(Collection::Array, &[&first], "]")? {
            return Ok(comprehension);
        }
        let first = self.operators_after(first, false)?;
        self.items(vec![first], "]").map(Kind::Array)
    }

    fn set_or_object(&mut self) -> Parsed<Kind> {
        if self.eat("}") {
            return Ok(Kind::Object(Vec::new()));
        }
        // A comma in front says that this is no comprehension.
        let may_have_body = !self.eat(",");
        let first = self.term()?;
        if may_have_body && let Some(comprehension) = self.comprehension(Collection::Set, &[&first], "}")? {
            return Ok(comprehension);
        }
        let key = self.operators_after(first, false)?;
        if !self.eat(":") {
            return self.items(vec![key], "}").map(Kind::Set);
        }
        let value = self.term()?;
        if may_have_body && let Some(comprehension) = self.comprehension(Collection::Object, &[&key, &value], "}")? {
            return Ok(comprehension);
        }
        let mut entries = vec![[key, self.operators_after(value, false)?]];
        while self.eat(",") && !self.is("}") {
            let key = self.item()?;
            self.expect(":")?;
            entries.push([key, self.item()?]);
        }
        self.expect("}").map(|()| Kind::Object(entries))
    }
}

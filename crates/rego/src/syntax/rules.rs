//! Parsing modules, rules and bodies.

use super::lexer::Kind as TokenKind;
use super::parser::{NEWER_KEYWORDS, Parsed, Parser};
use super::terms::{MEMBER, MEMBER_WITH_KEY};
use super::{Branch, Import, Kind, Literal, Membership, Mistake, Module, Rule, Statement, Term};

fn membership(term: Term) -> Option<Membership> {
    let Kind::Operator(MEMBER | MEMBER_WITH_KEY, mut operands) = term.kind else { return None };
    Some(Membership { collection: operands.pop()?, value: operands.pop()?, key: operands.pop() })
}

/// Tells whether a default rule may have this value, which must not depend on anything outside a comprehension.
fn is_self_contained(term: &Term) -> bool {
    match &term.kind {
        Kind::Name(_) | Kind::Reference(..) | Kind::Call(..) | Kind::Operator(..) => false,
        Kind::Array(items) | Kind::Set(items) => items.iter().all(is_self_contained),
        Kind::Object(entries) => entries.as_flattened().iter().all(is_self_contained),
        _ => true,
    }
}

impl Parser<'_> {
    pub fn module(mut self) -> Parsed<Module> {
        if !self.eat_keyword("package") {
            return Err(self.expected("`package`"));
        }
        let mut module = Module { package: self.path()?, ..Module::default() };
        while self.token().kind != TokenKind::End {
            if self.eat_keyword("import") {
                module.imports.extend(self.import()?);
            } else {
                self.nested(|parser| parser.rule(&mut module.rules))?;
            }
            self.eat(";");
        }
        Ok(Module { is_v1: self.needs_v1, ..module })
    }

    fn path(&mut self) -> Parsed<Vec<String>> {
        let at = self.at();
        self.term()?.as_path().ok_or_else(|| Mistake::new(at, "expected a name, followed only by strings"))
    }

    fn import(&mut self) -> Parsed<Option<Import>> {
        let (at, path) = (self.at(), self.path()?);
        match Vec::from_iter(path.iter().map(String::as_str))[..] {
            ["rego", "v1"] => (self.is_v1, self.needs_v1) = (true, true),
            ["future", "keywords"] => self.imported.extend(NEWER_KEYWORDS),
            ["future", "keywords", "not"] => self.imported.push("not"),
            ["future", "keywords", "every"] => self.imported.extend(["every", "in"]),
            ["future", "keywords", word] if let Some(known) = NEWER_KEYWORDS.into_iter().find(|it| *it == word) => {
                self.imported.push(known)
            }
            ["data" | "input", ..] => {
                let name = if self.eat_keyword("as") { self.name()? } else { path[path.len() - 1].clone() };
                if self.is_reserved(&name) {
                    return Err(Mistake::new(at, format!("the keyword `{name}` cannot name an import; use `as`")));
                }
                return Ok(Some(Import { at, name, path }));
            }
            _ => {
                let allowed = "a path under `data` or `input`, `rego.v1`, or a known keyword of `future.keywords`";
                return Err(Mistake::new(at, format!("an import must be {allowed}")));
            }
        }
        Ok(None)
    }

    fn name(&mut self) -> Parsed<String> {
        if self.is_name() { Ok(self.take().to_owned()) } else { Err(self.expected("a name")) }
    }

    /// Reads a rule's name, keys and parameters. The flag tells whether it has parentheses.
    fn head(&mut self) -> Parsed<(Rule, bool)> {
        let (at, is_default) = (self.at(), self.eat_keyword("default"));
        let mut head = Term { at: self.at(), kind: Kind::Name(self.name()?) };
        if self.is("(") || self.is("[") {
            head = self.suffix(head)?;
        }
        let head = self.suffixes(head)?;
        let (name, keys, parameters) = match &head.kind {
            Kind::Call(path, parameters) => {
                let keys = path[1..].iter().map(|key| Term { at, kind: Kind::String(key.clone()) });
                (Some(&*path[0]), keys.collect(), Some(parameters.clone()))
            }
            _ => (head.split().0.as_name(), head.split().1.to_vec(), None),
        };
        let name = name.ok_or_else(|| Mistake::new(at, "this cannot be the head of a rule"))?.to_owned();
        let (is_call, parameters) = (parameters.is_some(), parameters.unwrap_or_default());
        Ok((Rule { at, name, keys, parameters, is_default, is_member: false, branches: Vec::new() }, is_call))
    }

    fn assigned_value(&mut self) -> Parsed<Option<Term>> {
        if self.eat(":=") || self.eat("=") { self.expression().map(Some) } else { Ok(None) }
    }

    /// Reads a rule, which is several if more bodies follow its first.
    fn rule(&mut self, rules: &mut Vec<Rule>) -> Parsed<()> {
        let (mut rule, is_call) = self.head()?;
        let (at, truth) = (rule.at, Term { at: rule.at, kind: Kind::Bool(true) });
        rule.is_member = !is_call && self.eat_keyword("contains");
        let mut value = if rule.is_member { Some(self.expression()?) } else { self.assigned_value()? };
        if rule.is_default {
            if rule.is_member || !value.as_ref().is_some_and(is_self_contained) {
                return Err(Mistake::new(at, "a default rule needs a value without variables, references or calls"));
            }
            if !rule.parameters.iter().all(|parameter| parameter.as_name().is_some()) {
                return Err(Mistake::new(at, "the parameters of a default function must be variables"));
            }
            rules.push(Rule { branches: vec![Branch { value: value.unwrap_or(truth), body: Vec::new() }], ..rule });
            return Ok(());
        }
        if value.is_none() && self.keyword() != Some("if") {
            if self.is_v1 || (!self.is("{") && !is_call && rule.keys.is_empty()) {
                return Err(self.expected("`if`, `contains` or `:=`"));
            }
            // In Rego v0, `name[value]` adds to a set.
            if !is_call && rule.keys.len() == 1 {
                (rule.is_member, value) = (true, rule.keys.pop());
            }
        }
        let value = value.unwrap_or_else(|| truth.clone());
        let Some(body) = self.rule_body()? else {
            rules.push(Rule { branches: vec![Branch { value, body: Vec::new() }], ..rule });
            return Ok(());
        };
        let mut branches = vec![Branch { value: value.clone(), body }];
        while self.keyword() == Some("else") {
            if rule.is_member || !rule.keys.iter().all(is_self_contained) {
                return Err(Mistake::new(self.at(), "`else` can only follow a rule that has a single value"));
            }
            self.take();
            let (value, body) = (self.assigned_value()?, self.rule_body()?);
            if value.is_none() && body.is_none() {
                return Err(self.expected("a value or a body"));
            }
            branches.push(Branch { value: value.unwrap_or_else(|| truth.clone()), body: body.unwrap_or_default() });
        }
        let (has_else, head_length) = (branches.len() > 1, self.at() - at);
        rules.push(Rule { branches, ..rule.clone() });
        while !has_else && self.eat("{") {
            if rules.len() * head_length > 16 * super::MAX_SOURCE_BYTES {
                return Err(Mistake::new(self.at(), "too many bodies share this head"));
            }
            rules.push(Rule { branches: vec![Branch { value: value.clone(), body: self.body("}")? }], ..rule.clone() });
        }
        Ok(())
    }

    fn rule_body(&mut self) -> Parsed<Option<Vec<Literal>>> {
        if self.eat_keyword("if") {
            return self.body_or_literal().map(Some);
        }
        if self.is("{") && self.is_v1 {
            return Err(self.expected("`if` before the body"));
        }
        if self.eat("{") { self.body("}").map(Some) } else { Ok(None) }
    }

    /// A brace may open a body, or a term that starts a single literal. A set by itself is a body.
    fn body_or_literal(&mut self) -> Parsed<Vec<Literal>> {
        let (before, has_brace) = (self.next, self.is("{"));
        match self.literal() {
            Ok(Literal { statement: Statement::Term(Term { kind: Kind::Set(_), .. }), .. }) | Err(_) if has_brace => {
                self.next = before + 1;
                self.body("}")
            }
            literal => Ok(vec![literal?]),
        }
    }

    /// Reads literals up to and with the bracket `end`.
    pub fn body(&mut self, end: &str) -> Parsed<Vec<Literal>> {
        let mut body = vec![self.literal()?];
        while !self.eat(end) {
            if !self.eat(";") && !self.token().starts_line {
                return Err(self.expected(&format!("a line break, `;` or `{end}`")));
            }
            body.push(self.literal()?);
        }
        Ok(body)
    }

    fn literal(&mut self) -> Parsed<Literal> {
        self.nested(|parser| {
            parser.descend()?;
            let (at, mut is_negated) = (parser.at(), parser.eat_keyword("not"));
            let statement = if is_negated && parser.imported.contains(&"not") {
                is_negated = false;
                Statement::Not(parser.body_or_literal()?)
            } else if !is_negated && parser.eat_keyword("some") {
                parser.some()?
            } else if !is_negated && parser.eat_keyword("every") {
                parser.every()?
            } else {
                parser.equation()?
            };
            Ok(Literal { at, is_negated, statement, with: parser.withs()? })
        })
    }

    pub fn withs(&mut self) -> Parsed<Vec<[Term; 2]>> {
        let mut all = Vec::new();
        while self.eat_keyword("with") {
            let target = self.term()?;
            if !self.eat_keyword("as") {
                return Err(self.expected("`as`"));
            }
            all.push([target, self.expression()?]);
        }
        Ok(all)
    }

    fn equation(&mut self) -> Parsed<Statement> {
        let left = self.expression()?;
        Ok(if self.eat(":=") {
            Statement::Assign(left, self.expression()?)
        } else if self.eat("=") {
            Statement::Unify(left, self.expression()?)
        } else {
            Statement::Term(left)
        })
    }

    fn some(&mut self) -> Parsed<Statement> {
        let before = self.next;
        if let Some(membership) = membership(self.expression()?) {
            return Ok(Statement::SomeIn(membership));
        }
        self.next = before;
        let mut names = Vec::new();
        while names.is_empty() || self.eat(",") {
            names.push(Term { at: self.at(), kind: Kind::Name(self.name()?) });
        }
        Ok(Statement::Declare(names))
    }

    fn every(&mut self) -> Parsed<Statement> {
        let at = self.at();
        let has_names = |it: &Membership| it.key.iter().chain([&it.value]).all(|term| term.as_name().is_some());
        let membership = membership(self.expression()?).filter(has_names);
        let membership = membership.ok_or_else(|| Mistake::new(at, "expected `x in xs` or `k, x in xs`"))?;
        self.expect("{")?;
        Ok(Statement::Every(membership, self.body("}")?))
    }
}

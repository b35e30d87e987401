//! Terms: references, calls, operators and collections.

use regorus::unstable::{ArithOp, BUILTINS, BinOp, BoolOp, Expr, Query, Ref};

use super::names::{MARK, Meaning, Step, field, in_data, path, steps, variable};
use super::rules::{PARAMETER, collected};
use super::statements::has_object;
use super::{INPUT, INVENTORY, Rewritten, Writer, problem};
use crate::builtins;
use crate::builtins::results::COLLECT;

const PRELUDE: &str = "data.tollgate_prelude";
/// The field of the review that has its Namespace.
const NAMESPACE: &str = "namespaceObject";
/// A field that the input never has.
const UNSET: &str = "u";
/// The operators that take only some types, with their functions in the prelude.
const TYPED: [(&str, &str); 7] =
    [("+", "plus"), ("-", "minus"), ("*", "mul"), ("/", "div"), ("%", "rem"), ("&", "and"), ("|", "or")];

/// Where the statements go that compute a term's operands ahead, if they are to be.
pub(super) type Before<'a> = Option<&'a mut Vec<String>>;

pub(super) fn is_scalar(tree: &Expr) -> bool {
    matches!(
        tree,
        Expr::String { .. } | Expr::RawString { .. } | Expr::Number { .. } | Expr::Bool { .. } | Expr::Null { .. }
    )
}

fn infix(tree: &Expr) -> Option<(&Expr, &'static str, &Expr)> {
    let (lhs, rhs, sign) = match tree {
        Expr::BinExpr { op, lhs, rhs, .. } => (lhs, rhs, if *op == BinOp::Union { "|" } else { "&" }),
        Expr::BoolExpr { op, lhs, rhs, .. } => (
            lhs,
            rhs,
            match op {
                BoolOp::Lt => "<",
                BoolOp::Le => "<=",
                BoolOp::Eq => "==",
                BoolOp::Ge => ">=",
                BoolOp::Gt => ">",
                BoolOp::Ne => "!=",
            },
        ),
        Expr::ArithExpr { op, lhs, rhs, .. } => (
            lhs,
            rhs,
            match op {
                ArithOp::Add => "+",
                ArithOp::Sub => "-",
                ArithOp::Mul => "*",
                ArithOp::Div => "/",
                ArithOp::Mod => "%",
            },
        ),
        Expr::Membership { key: None, value, collection, .. } => (value, collection, "in"),
        _ => return None,
    };
    Some((lhs, sign, rhs))
}

impl Writer<'_> {
    /// Fit to stand anywhere.
    pub(super) fn term(&mut self, tree: &Expr) -> Rewritten {
        if let Some((member, "in", collection)) = infix(tree) {
            self.uses.prelude = true;
            return Ok(format!("{PRELUDE}.is_member({}, {})", self.term(member)?, self.term(collection)?));
        }
        let text = self.bare(tree, &mut None)?;
        Ok(if infix(tree).is_some() || matches!(tree, Expr::Membership { .. }) { format!("({text})") } else { text })
    }

    pub(super) fn terms<'t>(
        &mut self,
        trees: impl IntoIterator<Item = &'t Ref<Expr>>,
        before: &mut Before<'_>,
    ) -> Rewritten {
        Ok(trees.into_iter().map(|tree| self.operand(tree, before)).collect::<Rewritten<Vec<_>>>()?.join(", "))
    }

    /// Without parentheses around it.
    pub(super) fn bare(&mut self, tree: &Expr, before: &mut Before<'_>) -> Rewritten {
        Ok(match tree {
            _ if let Some((lhs, sign, rhs)) = infix(tree) => {
                let may_be_sets = self.uses.interpreter && sign == "-" && !is_scalar(lhs) && !is_scalar(rhs);
                let (lhs, rhs) = (self.operand(lhs, before)?, self.operand(rhs, before)?);
                match TYPED.iter().find(|(own, _)| *own == sign && self.is_for_interpreter) {
                    Some((_, name)) => {
                        self.uses.prelude = true;
                        format!("{PRELUDE}.{name}({lhs}, {rhs})")
                    }
                    // The interpreter makes the difference of two sets in no function that could count it.
                    None => collected(format!("{lhs} {sign} {rhs}"), may_be_sets),
                }
            }
            Expr::String { value, .. } | Expr::RawString { value, .. } => {
                self.uses.namespace |= *value == NAMESPACE.into();
                serde_json::json!(value).to_string()
            }
            Expr::Number { span, .. } | Expr::Bool { span, .. } | Expr::Null { span, .. } => span.text().to_owned(),
            Expr::Var { .. } | Expr::RefDot { .. } | Expr::RefBrack { .. } => self.reference(tree, before)?,
            Expr::Array { items, .. } => format!("[{}]", self.terms(items, before)?),
            Expr::Set { items, .. } if items.is_empty() => "set()".into(),
            Expr::Set { items, .. } => format!("{{{}}}", self.terms(items, before)?),
            Expr::Object { fields, .. } => {
                let entries =
                    fields.iter().map(|(_, key, value)| Ok(format!("{}: {}", self.term(key)?, self.term(value)?)));
                format!("{{{}}}", entries.collect::<Rewritten<Vec<_>>>()?.join(", "))
            }
            Expr::ArrayCompr { term, query, .. } => format!("[{}]", self.comprehension(&[term], query)?),
            Expr::SetCompr { term, query, .. } => format!("{{{}}}", self.comprehension(&[term], query)?),
            Expr::ObjectCompr { key, value, query, .. } => {
                self.uses.interpreter = true;
                format!("{{{}}}", self.comprehension(&[key, value], query)?)
            }
            Expr::Call { fcn, params, .. } => self.call(fcn, params, before)?,
            Expr::UnaryExpr { expr, .. } => format!("(0 - {})", self.term(expr)?),
            Expr::Membership { key, value, collection, .. } => {
                format!("{} in {}", self.terms(key.iter().chain([value]), before)?, self.operand(collection, before)?)
            }
            _ => return Err(problem(tree.span(), "an assignment must be a statement of its own")),
        })
    }

    fn comprehension(&mut self, heads: &[&Ref<Expr>], query: &Query) -> Rewritten {
        let mut names = Vec::new();
        let lines = self.nested(self.names.locals.len(), |this, lines| {
            this.statements(query, lines)?;
            heads.iter().try_for_each(|head| {
                let name = this.simple(head, lines)?;
                names.push(collected(name, this.iterates));
                Ok(())
            })
        })?;
        Ok(format!("{} | {}", names.join(": "), Self::sequence(lines)))
    }

    fn index(&mut self, tree: &Expr, before: &mut Before<'_>) -> Rewritten {
        if has_object(tree) && before.is_none() {
            let (key, text) = (self.names.fresh("key"), self.pattern(tree)?);
            self.checks.extend(Self::unification(tree, text, &key));
            self.iterates = true;
            return Ok(key);
        }
        let text = self.operand(tree, before)?;
        let is_bound = before.is_some() || self.names.bound.contains(&text);
        self.iterates |= matches!(tree, Expr::Var { .. } | Expr::Array { .. }) && !is_bound;
        // regorus takes a variable that stands as an index for one that the reference may bind, and can put that first.
        let is_variable =
            text.strip_prefix(MARK).is_some_and(|rest| !rest.starts_with(PARAMETER) && !rest.contains(['.', '[']));
        Ok(if is_bound && is_variable { format!("[{text}][0]") } else { text })
    }

    fn reference(&mut self, tree: &Expr, before: &mut Before<'_>) -> Rewritten {
        let (root, steps) = steps(tree);
        self.uses.namespace |= steps.iter().any(|step| matches!(step, Step::Field(NAMESPACE)));
        let mut steps = steps.into_iter().peekable();
        let mut text = match variable(root).map(|name| self.names.meaning(name)) {
            Some(Meaning::Local(name)) => name,
            Some(Meaning::Path(mut path)) => {
                self.uses.namespace |= path.iter().any(|name| name == NAMESPACE);
                while let Some(Step::Field(name)) = steps.next_if(|step| matches!(step, Step::Field(_))) {
                    path.push(name.to_owned());
                }
                let under =
                    |root, rest: &[String]| rest.iter().fold(format!("input.{root}"), |text, name| text + &field(name));
                match &path[..] {
                    [root, rest @ ..] if root == "input" => under(INPUT, rest),
                    [_, first, rest @ ..] if first == "inventory" => {
                        self.uses.inventory = true;
                        under(INVENTORY, rest)
                    }
                    [_] => return Err(problem(tree.span(), "`data` must be followed by `inventory` or a package")),
                    _ => {
                        let is_rule = |length: &usize| self.arities.contains_key(&in_data(&path[1..*length]));
                        let (rule, rest) = path.split_at((2..path.len()).find(is_rule).unwrap_or(path.len()));
                        let index =
                            if let (Some(Step::Index(it)), []) = (steps.peek(), rest) { Some(*it) } else { None };
                        self.found.is_open |= !is_rule(&rule.len());
                        self.found.add(in_data(&rule[1..]), index);
                        rest.iter().fold(in_data(&rule[1..]), |text, name| text + &field(name))
                    }
                }
            }
            None => self.operand(root, before)?,
        };
        for step in steps {
            text += &match step {
                Step::Field(name) => field(name),
                Step::Index(index) => format!("[{}]", self.index(index, before)?),
            };
        }
        Ok(text)
    }

    fn is_bound(&self, tree: &Expr) -> bool {
        variable(tree).is_some_and(|name| self.names.locals.iter().any(|(own, _)| own == name))
    }

    /// One operand too many is where the result goes.
    fn call(&mut self, function: &Expr, operands: &[Ref<Expr>], before: &mut Before<'_>) -> Rewritten {
        let written = path(function);
        let name = written.join(".");
        let own = written.first().and_then(|first| self.names.global(first));
        let own = own.map(|path| in_data(&[&path[1..], &written[1..]].concat()));
        let in_prelude = format!("{PRELUDE}.{}", name.replace('.', "_"));
        let (callee, arity) = match own.and_then(|path| self.arities.get_key_value(&path)) {
            Some((path, arity)) => (path.clone(), *arity),
            None if name == "print" || name == "trace" => return Ok("true".into()),
            None if let Some(reason) = builtins::refusal(&name) => {
                return Err(problem(function.span(), format!("{name} is not supported, since {reason}")));
            }
            None if let Some((_, arity)) = BUILTINS.get(&*name).filter(|_| name != COLLECT) => {
                (name.clone(), usize::from(*arity))
            }
            None if let Some(arity) = self.arities.get(&in_prelude) => {
                self.uses.prelude = true;
                (in_prelude, *arity)
            }
            None => {
                return Err(problem(function.span(), format!("the function {name} is not defined, or not supported")));
            }
        };
        match operands.split_at_checked(arity) {
            Some((_, [])) if callee == "walk" => {
                Err(problem(function.span(), "walk must be a statement, or be assigned"))
            }
            Some(([], [])) if BUILTINS.contains_key(&*callee) => Ok(format!("{callee}()")),
            Some(([], [])) => {
                self.found.add(callee.clone(), None);
                Ok(callee)
            }
            Some((inputs, [])) if self.idle.contains(&callee) && inputs.iter().all(|it| self.is_bound(it)) => {
                Ok(format!("input.{UNSET}"))
            }
            Some((inputs, [])) => Ok(format!("{callee}({})", self.terms(inputs, before)?)),
            Some((_, [_])) if callee == "walk" => {
                self.iterates = true;
                Ok(format!("walk({})", self.terms(operands, &mut None)?))
            }
            Some((inputs, [output])) => {
                Ok(format!("{} = {callee}({})", self.term(output)?, self.terms(inputs, before)?))
            }
            _ => Err(problem(function.span(), format!("{name} takes {arity} arguments"))),
        }
    }
}

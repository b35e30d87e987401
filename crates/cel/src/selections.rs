//! Which fields of `object` and `oldObject` an expression selects, as far as that can be told without running it.

use std::collections::HashMap;

use cel::IdedExpr;
use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators as op};
use tollgate_value::with_parser_stack;

use crate::syntax::Syntax;

/// Past these, where a value comes from counts as unknown.
const MAX_ORIGINS: usize = 32;
const MAX_STEPS: usize = 32;

/// A step is one part of the path from an object to one of its fields.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Field(String),
    /// Any item of a list.
    Item,
    /// Any item, if the value is a list; else the value itself.
    ItemIfList,
}

/// A selection is one field that an expression reads, with the path that leads to it.
#[derive(Clone, Debug, PartialEq)]
pub struct Selection {
    /// The paths from the object to what the field is selected from. It is one of them, unless `is_partial`.
    pub parents: Vec<Vec<Step>>,
    pub is_partial: bool,
    pub field: String,
}

#[derive(Clone, PartialEq)]
enum Origin {
    At(Vec<Step>),
    /// With how many lists are around it.
    Listed(Vec<Step>, usize),
    Unknown,
}

type Origins = Vec<Origin>;

/// A tracer finds the fields that the expressions of one policy select.
#[derive(Default)]
pub struct Tracer {
    variables: HashMap<String, Origins>,
    locals: Vec<(String, Origins)>,
    found: Vec<Selection>,
}

fn unknown() -> Origins {
    vec![Origin::Unknown]
}

fn union(mut all: Origins, more: Origins) -> Origins {
    for origin in more {
        if !all.contains(&origin) {
            all.push(origin);
        }
    }
    if all.len() > MAX_ORIGINS { unknown() } else { all }
}

fn step(origins: Origins, step: &Step) -> Origins {
    let next = |origin| match (origin, step) {
        (Origin::At(path), _) if path.len() < MAX_STEPS => Origin::At([path, vec![step.clone()]].concat()),
        (Origin::Listed(path, 1), Step::Item) => Origin::At(path),
        (Origin::Listed(path, depth), Step::Item) => Origin::Listed(path, depth - 1),
        _ => Origin::Unknown,
    };
    origins.into_iter().map(next).collect()
}

fn listed(origins: Origins) -> Origins {
    let wrap = |origin| match origin {
        Origin::At(path) => Origin::Listed(path, 1),
        Origin::Listed(path, depth) => Origin::Listed(path, depth + 1),
        Origin::Unknown => Origin::Unknown,
    };
    origins.into_iter().map(wrap).collect()
}

impl Tracer {
    /// `source` must compile. With `variable`, later expressions can name its result.
    pub fn trace(&mut self, source: &str, variable: Option<&str>) -> Vec<Selection> {
        let origins =
            with_parser_stack(|| Syntax::parse(source).map_or_else(|_| unknown(), |syntax| self.visit(syntax.tree())));
        self.variables.extend(variable.map(|name| (name.to_owned(), origins)));
        std::mem::take(&mut self.found)
    }

    fn visit(&mut self, tree: &IdedExpr) -> Origins {
        match &tree.expr {
            Expr::Ident(name) => match self.locals.iter().rfind(|(local, _)| local == name) {
                Some((_, origins)) => origins.clone(),
                None if name == "object" || name == "oldObject" => vec![Origin::At(Vec::new())],
                None => unknown(),
            },
            Expr::Select(select) => self.select(&select.operand, &select.field),
            Expr::Call(call) => self.call(call),
            Expr::Literal(_) => Vec::new(),
            Expr::List(list) => list.elements.iter().fold(Vec::new(), |all, item| union(all, listed(self.visit(item)))),
            Expr::Map(map) if map.entries.is_empty() => Vec::new(),
            Expr::Map(cel::common::ast::MapExpr { entries })
            | Expr::Struct(cel::common::ast::StructExpr { entries, .. }) => {
                for entry in entries {
                    match (&entry.expr, &tree.expr) {
                        (EntryExpr::MapEntry(entry), _) => drop([self.visit(&entry.key), self.visit(&entry.value)]),
                        (EntryExpr::StructField(field), literal) => {
                            self.initialise(literal, &field.field);
                            self.visit(&field.value);
                        }
                    }
                }
                unknown()
            }
            Expr::Comprehension(_) | Expr::Unspecified => unknown(),
        }
    }

    /// The type of `Object.spec.containers{...}` spells its path.
    fn initialise(&mut self, literal: &Expr, field: &str) {
        let Expr::Struct(literal) = literal else { return };
        let mut names = literal.type_name.split('.');
        if names.next() == Some("Object") {
            let path = names.flat_map(|name| [Step::Field(name.to_owned()), Step::ItemIfList]).collect();
            self.found.push(Selection { parents: vec![path], is_partial: false, field: field.to_owned() });
        }
    }

    fn select(&mut self, operand: &IdedExpr, field: &str) -> Origins {
        if matches!(&operand.expr, Expr::Ident(name) if name == "variables") {
            return self.variables.get(field).cloned().unwrap_or_else(unknown);
        }
        let origins = self.visit(operand);
        let parents: Vec<_> = origins
            .iter()
            .filter_map(|origin| if let Origin::At(path) = origin { Some(path.clone()) } else { None })
            .collect();
        if !parents.is_empty() {
            self.found.push(Selection { is_partial: parents.len() < origins.len(), parents, field: field.to_owned() });
        }
        step(origins, &Step::Field(field.to_owned()))
    }

    /// Visits `bodies` with `names` in scope, and gives the last.
    fn within(&mut self, names: &[IdedExpr], values: Vec<Origins>, bodies: &[IdedExpr]) -> Origins {
        let outer = self.locals.len();
        for (name, origins) in names.iter().zip(values) {
            if let Expr::Ident(name) = &name.expr {
                self.locals.push((name.clone(), origins));
            }
        }
        let last = bodies.iter().fold(unknown(), |_, body| self.visit(body));
        self.locals.truncate(outer);
        last
    }

    fn call(&mut self, CallExpr { func_name, target, args }: &CallExpr) -> Origins {
        if let (op::OPT_SELECT | op::INDEX | op::OPT_INDEX, [operand, key]) = (func_name.as_str(), &args[..])
            && let Expr::Literal(LiteralValue::String(field)) = &key.expr
        {
            return self.select(operand, field);
        }
        let target = target.as_ref().map(|target| self.visit(target));
        let items = |list: &Origins| step(list.clone(), &Step::Item);
        let variables = match (func_name.as_str(), args.len()) {
            ("all" | "exists" | "exists_one" | "existsOne", n @ (2 | 3)) => n - 1,
            ("filter" | "sortBy" | "optMap" | "optFlatMap", 2) | ("map", 2 | 3) => 1,
            ("transformList" | "transformMap" | "transformMapEntry", 3 | 4) => 2,
            _ => 0,
        };
        match (func_name.as_str(), target, &args[..]) {
            ("bind", Some(_), [_, value, _]) => {
                let value = self.visit(value);
                self.within(&args[..1], vec![value], &args[2..])
            }
            ("optMap" | "optFlatMap", Some(value), [_, _]) => self.within(&args[..1], vec![value], &args[1..]),
            (name, Some(range), _) if variables > 0 => {
                let values = if variables == 1 { vec![items(&range)] } else { vec![unknown(), items(&range)] };
                let body = self.within(&args[..variables], values, &args[variables..]);
                match name {
                    "filter" | "sortBy" => range,
                    "map" | "transformList" => listed(body),
                    _ => unknown(),
                }
            }
            (name, target, _) => {
                let mut values: Vec<_> = args.iter().map(|argument| self.visit(argument)).collect();
                match (name, target, &mut values[..]) {
                    (op::ADD, None, [a, b]) | (op::CONDITIONAL, None, [_, a, b]) => union(a.clone(), b.clone()),
                    ("or" | "orValue", Some(value), [other]) => union(value, other.clone()),
                    ("dyn", None, [value]) => value.clone(),
                    ("value" | "distinct" | "reverse" | "slice", Some(value), _) => value,
                    ("flatten", Some(lists), []) => items(&lists),
                    (op::INDEX | op::OPT_INDEX, None, [list, _]) => items(list),
                    ("first" | "last", Some(list), []) => items(&list),
                    _ => unknown(),
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paths(tracer: &mut Tracer, source: &str) -> Vec<String> {
        let word = |step: &Step| if let Step::Field(name) = step { format!(".{name}") } else { "[]".to_owned() };
        let text = |it: Selection| {
            let parents: Vec<String> = it.parents.iter().map(|path| path.iter().map(word).collect()).collect();
            format!("{}{}.{}", parents.join("|"), if it.is_partial { "|?" } else { "" }, it.field)
        };
        tracer.trace(source, None).into_iter().map(text).collect()
    }

    #[test]
    fn fields_are_followed_through_variables_loops_optionals_and_sums() {
        let mut tracer = Tracer::default();
        tracer.trace("object.spec.containers + oldObject.spec.?initContainers.orValue([])", Some("all"));
        for (source, last) in [
            ("variables.all.all(c, has(c.image))", ".spec.containers[]|.spec.initContainers[].image"),
            ("object.a.map(x, x.b).flatten().exists(i, y, y.c)", ".a[].b[].c"),
            ("cel.bind(s, dyn(object['a']), s.filter(x, true)[0].b)", ".a[].b"),
            ("(true ? object.a : params.a).b", ".a|?.b"),
            ("object.a.all(object, object.b)", ".a[].b"),
            ("Object.spec.volumes{nam: 'a'}", ".spec[].volumes[].nam"),
        ] {
            assert_eq!(paths(&mut tracer, source).last().map(String::as_str), Some(last), "{source}");
        }
        assert_eq!(paths(&mut tracer, "params.a.all(x, x.b) && {'k': 1}.k == 1"), [""; 0]);
    }
}

//! Values with `{{ variables }}` in them. They are parsed at load, so what a variable gives is never searched for
//! further variables.

use tollgate_jmespath::{Error, Expression};
use tollgate_value::{Arena, Map, Value, json};

use super::read::{Field, Read};
use super::scope::Scope;
use super::{MAX_TEXT_BYTES, Outcome, Stop, references};
use crate::outside::escape;

/// Variables may stand inside each other this deep.
const MAX_NESTING: usize = 8;

/// A template gives a value once its variables are known.
#[derive(Clone, Copy)]
pub(super) enum Template<'a> {
    Constant(Value<'a>),
    /// A text that is nothing but a variable has the variable's type.
    Variable(&'a Variable<'a>),
    Text(&'a [Template<'a>]),
    List(&'a [Template<'a>]),
    Map(&'a [[Template<'a>; 2]]),
    /// Kyverno loads a reference that leads nowhere, and fails with this message when it is used.
    Broken(&'a str),
}

pub(super) struct Variable<'a> {
    source: Source<'a>,
    /// This is where it stands in its template, for messages.
    path: &'a str,
}

enum Source<'a> {
    /// The second query is for deletions, in which `request.object` stands for the old object.
    Fixed([Query<'a>; 2]),
    /// This is `{{@}}`. The second query is for a rule that has a target.
    Own([Query<'a>; 2]),
    /// The expression has variables in it.
    Computed(Template<'a>),
}

/// A query is a JMESPath expression with its text, which tells the entries of a `context` that it needs.
#[derive(Clone, Copy)]
pub(super) struct Query<'a> {
    pub text: &'a str,
    pub expression: Expression<'a>,
}

impl<'a> Query<'a> {
    pub fn new(arena: &'a Arena, text: &str) -> Result<Self, String> {
        let text = &*arena.alloc_str(text.trim());
        let expression =
            Expression::parse(arena, text).map_err(|error| format!("incorrect query {text:.200}: {error}"))?;
        match expression.unknown_function() {
            Some(name) => Err(format!("unknown function: {name:.200}")),
            None => Ok(Self { text, expression }),
        }
    }
}

fn for_deletion(expression: &str) -> String {
    expression.replace("request.object", "request.oldObject")
}

/// A piece is a byte of a text, or a variable that has been found in it.
#[derive(Clone, Copy)]
enum Piece<'a> {
    Byte(u8),
    Variable(&'a Variable<'a>),
}

/// Gives the length of the variable at the start, if one is there with no other inside it. It may hold pairs of single
/// braces.
fn variable_length(pieces: &[Piece<'_>]) -> Option<usize> {
    let [Piece::Byte(b'{'), Piece::Byte(b'{'), rest @ ..] = pieces else { return None };
    let mut is_open = false;
    for (at, piece) in rest.iter().enumerate() {
        match (piece, is_open) {
            (Piece::Byte(b'{'), false) | (Piece::Byte(b'}'), true) => is_open = !is_open,
            (Piece::Byte(b'{'), true) => return None,
            (Piece::Byte(b'}'), false) => return matches!(rest.get(at + 1), Some(Piece::Byte(b'}'))).then_some(at + 4),
            _ => {}
        }
    }
    None
}

struct Parser<'a> {
    arena: &'a Arena,
    whole: Value<'a>,
    path: Vec<&'a str>,
    /// This many steps of the path lead to `whole`.
    start: usize,
}

impl<'a> Parser<'a> {
    fn value(&mut self, value: Value<'a>) -> Result<Template<'a>, String> {
        let is_kept = |template: &Template<'a>, value: &Value<'a>| match template {
            Template::Constant(own) => own.same_json(value),
            _ => false,
        };
        Ok(match value {
            Value::String(text) => self.text(text)?,
            Value::List(items) => {
                let arena = self.arena;
                let item = |(i, item): (usize, &Value<'a>)| self.under(arena.alloc_str(&i.to_string()), *item);
                let parsed = items.iter().enumerate().map(item).collect::<Result<Vec<_>, _>>()?;
                match parsed.iter().zip(items).all(|(template, item)| is_kept(template, item)) {
                    true => Template::Constant(value),
                    false => Template::List(arena.alloc_slice_copy(&parsed)),
                }
            }
            Value::Map(map) => {
                let field = |(key, value)| Ok([self.text(key)?, self.under(key, value)?]);
                let parsed = value.fields().map(field).collect::<Result<Vec<_>, String>>()?;
                let mut pairs = parsed.iter().zip(map.entries());
                match pairs.all(|([key, value], entry)| is_kept(key, &entry.0) && is_kept(value, &entry.1)) {
                    true => Template::Constant(value),
                    false => Template::Map(self.arena.alloc_slice_copy(&parsed)),
                }
            }
            _ => Template::Constant(value),
        })
    }

    fn under(&mut self, step: &'a str, value: Value<'a>) -> Result<Template<'a>, String> {
        self.path.push(step);
        let template = self.value(value);
        self.path.pop();
        template
    }

    fn text(&self, text: &'a str) -> Result<Template<'a>, String> {
        if !text.contains("{{") && !text.contains("$(") {
            return Ok(Template::Constant(Value::String(text)));
        } else if text.len() > MAX_TEXT_BYTES {
            return Err(format!("a text with variables may have at most {MAX_TEXT_BYTES} bytes"));
        }
        let mut pieces = match references::resolve(text, self.whole, &self.path[self.start..]) {
            Ok(text) => Vec::from_iter(text.bytes().map(Piece::Byte)),
            Err(problem) => return Ok(Template::Broken(self.arena.alloc_str(&problem))),
        };
        // Each round finds the innermost variables that are left.
        for _ in 0..=MAX_NESTING {
            let (mut found, mut rest) = (Vec::new(), &pieces[..]);
            while let Some(first) = rest.first() {
                let length = variable_length(rest).filter(|_| !matches!(found.last(), Some(Piece::Byte(b'\\'))));
                found.push(
                    length.map_or(Ok(*first), |length| self.variable(&rest[2..length - 2]).map(Piece::Variable))?,
                );
                rest = &rest[length.unwrap_or(1)..];
            }
            if found.len() == pieces.len() {
                return Ok(self.joined(&found));
            }
            pieces = found;
        }
        Err(format!("variables are nested more than {MAX_NESTING} levels deep"))
    }

    fn joined(&self, pieces: &[Piece<'a>]) -> Template<'a> {
        let runs = pieces.chunk_by(|a, b| matches!((a, b), (Piece::Byte(_), Piece::Byte(_))));
        let parts = Vec::from_iter(runs.map(|run| match run {
            [Piece::Variable(variable)] => Template::Variable(variable),
            _ => {
                let bytes = Vec::from_iter(
                    run.iter().filter_map(|it| if let Piece::Byte(byte) = it { Some(*byte) } else { None }),
                );
                let text = String::from_utf8_lossy(&bytes).replace("\\{{", "{{");
                Template::Constant(Value::String(self.arena.alloc_str(&text)))
            }
        }));
        if let [only] = parts[..] { only } else { Template::Text(self.arena.alloc_slice_copy(&parts)) }
    }

    fn variable(&self, inside: &[Piece<'a>]) -> Result<&'a Variable<'a>, String> {
        let is_blank = |piece: &&Piece<'a>| matches!(piece, Piece::Byte(byte) if byte.is_ascii_whitespace());
        let inside = match &inside[inside.iter().take_while(is_blank).count()..] {
            // `{{- name}}` asks that the value be left as it is, which it always is here.
            [Piece::Byte(b'-'), rest @ ..] | rest => rest,
        };
        let source = match self.joined(inside) {
            Template::Constant(Value::String(text)) if text.trim() == "@" => {
                let [own, of_target] =
                    ["request.object", "target"].map(|root| Query::new(self.arena, &self.own_value(root)));
                Source::Own([own?, of_target?])
            }
            Template::Constant(Value::String(text)) => {
                let (query, other) = (Query::new(self.arena, text)?, for_deletion(text));
                Source::Fixed([query, if other == text { query } else { Query::new(self.arena, &other)? }])
            }
            computed => Source::Computed(computed),
        };
        let path = String::from_iter(self.path.iter().map(|step| format!("/{}", step.replace('/', "\\/"))));
        Ok(self.arena.alloc(Variable { source, path: self.arena.alloc_str(&path) }))
    }

    /// `{{@}}` is the object's value at the place where it stands in a patch.
    fn own_value(&self, root: &str) -> String {
        let steps = self.path.iter().skip(2).map(|step| match step.parse::<usize>() {
            Ok(index) => format!("[{index}]"),
            Err(_) => format!(".{}", serde_json::Value::from(*step)),
        });
        steps.fold(root.into(), |path, step| path + &step)
    }
}

impl<'a> Template<'a> {
    pub fn new(arena: &'a Arena, field: &Field<'_>) -> Read<Self> {
        Self::at(arena, field, &[])
    }

    /// `path` leads to the field from where Kyverno begins to substitute.
    pub fn at(arena: &'a Arena, field: &Field<'_>, path: &[&'a str]) -> Read<Self> {
        let whole = json::copy(arena, field.json);
        Parser { arena, whole, path: path.to_vec(), start: path.len() }.value(whole).or_else(|it| field.invalid(it))
    }

    /// A message may have braces that are no variable. Kyverno then gives a message of its own.
    pub fn message(arena: &'a Arena, field: &Field<'_>) -> Read<Option<Self>> {
        let template = || Self::new(arena, field).unwrap_or(Self::Broken("the message has a malformed variable"));
        Ok((!field.text()?.is_empty()).then(template))
    }

    #[inline]
    pub fn value(&self, scope: &mut Scope<'a>) -> Outcome<Value<'a>> {
        match *self {
            Self::Constant(value) => Ok(value),
            Self::Variable(variable) => variable.value(scope),
            _ => self.assembled(scope),
        }
    }

    fn assembled(&self, scope: &mut Scope<'a>) -> Outcome<Value<'a>> {
        let arena = scope.heap.arena;
        Ok(match *self {
            Self::Text(parts) => {
                let texts = parts.iter().map(|part| part.text(scope)).collect::<Outcome<Vec<_>>>()?;
                scope.heap.room(2 * texts.iter().map(|text| text.len()).sum::<usize>())?;
                Value::String(arena.alloc_str(&texts.concat()))
            }
            Self::List(items) => {
                scope.heap.room(size_of_val(items))?;
                Value::List(arena.alloc_slice_try_fill_iter(items.iter().map(|item| item.value(scope)))?)
            }
            Self::Map(fields) => {
                scope.heap.room(size_of_val(fields))?;
                let entries = fields.iter().map(|[key, value]| match key.value(scope)? {
                    key @ Value::String(_) => Ok((key, value.value(scope)?)),
                    _ => Err(Stop::error("expected string after substituting variables in key")),
                });
                Value::Map(Map::distinct(arena.alloc_slice_try_fill_iter(entries)?))
            }
            Self::Broken(problem) => return Err(Stop::error(problem)),
            Self::Constant(_) | Self::Variable(_) => self.value(scope)?,
        })
    }

    /// Gives a URL or a path, in which each variable stays inside its own part. One at the very start is taken as it is.
    pub fn address(&self, scope: &mut Scope<'a>) -> Outcome<String> {
        let mut address = String::new();
        let parts = if let Self::Text(parts) = self { parts } else { std::slice::from_ref(self) };
        for (position, part) in parts.iter().enumerate() {
            let text = part.text(scope)?;
            scope.heap.room(address.len() + 3 * text.len())?;
            match text.split_once('/') {
                _ if position == 0 || matches!(part, Self::Constant(_)) => address += text,
                // An `apiVersion` is two parts.
                Some((group, version)) if address == "/apis/" => address += &[group, version].map(escape).join("/"),
                _ => address += &escape(text),
            }
        }
        Ok(address)
    }

    /// Gives the value as a text. Any other value than a string is written as JSON.
    pub fn text(&self, scope: &mut Scope<'a>) -> Outcome<&'a str> {
        match self.value(scope)? {
            Value::String(text) => Ok(text),
            other => Ok(scope.heap.to_json(other)?),
        }
    }
}

impl<'a> Variable<'a> {
    fn value(&self, scope: &mut Scope<'a>) -> Outcome<Value<'a>> {
        let query = match &self.source {
            Source::Fixed(queries) => queries[usize::from(scope.is_deletion)],
            Source::Own(queries) if scope.is_deletion => scope.parse(&for_deletion(queries[0].text))?,
            Source::Own(queries) => queries[usize::from(scope.has_target)],
            Source::Computed(template) => {
                let text = template.text(scope)?;
                if scope.is_deletion { scope.parse(&for_deletion(text))? } else { scope.parse(text)? }
            }
        };
        let found = scope.search(query).and_then(|found| found.map_err(query_failure));
        found.map_err(|stop| stop.after(format_args!("failed to resolve {} at path {}", query.text, self.path)))
    }
}

pub(super) fn query_failure(error: Error<'_>) -> Stop {
    Stop::from(error).after("JMESPath query failed")
}

//! `strings.render_template`, which has Go's text templates: fields, variables, pipelines, `if`, `with`, `range`, and the
//! functions for logic, comparing, indexing and printing. A template that uses anything else fails the policy.

use tollgate_value::Value::{self, Bool, Int};

use super::{Answer, Builtin, OrUndefined, builtin, format, require};
use crate::values::{Heap, Outcome, Stop, entries, is_number, is_object, members, type_name};

const KEYWORDS: [&str; 5] = ["if", "with", "range", "else", "end"];
/// Go refuses a template with an unknown name, even where that never runs.
const NAMES: &str = "true false and or not eq ne lt le gt ge len index print printf println";

pub(super) const ALL: &[Builtin] = &[builtin("strings.render_template", |heap, [template, variables, ..]| {
    require(is_object(variables))?;
    let template = heap.text(template)?;
    heap.room(64 * template.len())?;
    let (nodes, end) = Parser { rest: template }.nodes(heap)?;
    let data = as_data(heap, variables)?;
    let mut renderer = Renderer { variables: vec![("$", data)], out: String::new() };
    require(end.is_empty()).and_then(|()| renderer.nodes(heap, &nodes, data))?;
    heap.string(&renderer.out.replace("<no value>", "<undefined>"))
})];

/// A number of the data is a string to Go's templates. The data must be JSON as it stands.
fn as_data<'a>(heap: &mut Heap<'a>, value: &Value<'a>) -> Answer<'a> {
    heap.nested(0, |heap| match value {
        _ if is_number(value) => heap.shown(value).and_then(|text| heap.string(&text)),
        Value::Set(_) => Err(Stop::Undefined),
        Value::List(items) => heap.map(*items, as_data).map(|items| Value::List(items)),
        _ if is_object(value) => {
            let fields = heap.map(entries(value)?, |heap, (key, value)| {
                Ok((Value::String(heap.text(key)?), as_data(heap, value)?))
            })?;
            heap.object(fields, false)
        }
        _ => Ok(*value),
    })
}

/// These are the words of one action.
type Words<'a> = Vec<&'a str>;

enum Node<'a> {
    Text(&'a str),
    Action(Words<'a>),
    /// This is `if`, `with` or `range` with its pipeline, its body, and what follows its `else`.
    Control(Words<'a>, Vec<Node<'a>>, Vec<Node<'a>>),
}

struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    /// Reads up to the end of the action that has been opened.
    fn words(&mut self) -> Outcome<Words<'a>> {
        let mut words = Vec::new();
        loop {
            let rest = self.rest.trim_ascii_start();
            if let Some(after) = rest
                .strip_prefix("}}")
                .or(rest.strip_prefix("-}}").filter(|_| rest.len() < self.rest.len()).map(str::trim_ascii_start))
            {
                self.rest = after;
                return Ok(words);
            }
            let mut is_escaped = false;
            let length = match rest.as_bytes() {
                [b'/', b'*', ..] => rest.find("*/").map(|at| at + 2),
                [b'`', ..] => rest[1..].find('`').map(|at| at + 2),
                [b'"', ..] => rest[1..]
                    .find(|c| {
                        !std::mem::replace(&mut is_escaped, false) && {
                            is_escaped = c == '\\';
                            c == '"'
                        }
                    })
                    .map(|at| at + 2),
                [b':', b'=', ..] => Some(2),
                // A name ends where a field or a variable starts, as in `range.items`.
                [b'a'..=b'z', ..] => rest.find(|c: char| !c.is_alphanumeric() && c != '_'),
                [b'(' | b')' | b'|' | b',' | b'=', ..] => Some(1),
                _ => rest.find(|c: char| c.is_ascii_whitespace() || "()|,:=}".contains(c)).filter(|length| *length > 0),
            };
            let word;
            (word, self.rest) = rest.split_at(length.or_undefined()?);
            let (is_name, has_field) = (word.starts_with(|c: char| c.is_alphabetic()), self.rest.starts_with('.'));
            let is_known = KEYWORDS.contains(&word) || !has_field && NAMES.split(' ').any(|name| name == word);
            if word == ")" && has_field || is_name && !is_known || word.starts_with('{') {
                return Err(Stop::Unreadable);
            }
            words.extend((!word.starts_with("/*")).then_some(word));
        }
    }

    /// Reads nodes up to an `else` or an `end`, whose words it gives too.
    fn nodes(&mut self, heap: &mut Heap<'a>) -> Outcome<(Vec<Node<'a>>, Words<'a>)> {
        let mut nodes = Vec::new();
        while let Some((text, after)) = self.rest.split_once("{{") {
            let trimmed = after.strip_prefix('-').filter(|rest| rest.starts_with(|c: char| c.is_ascii_whitespace()));
            nodes.push(Node::Text(if trimmed.is_some() { text.trim_ascii_end() } else { text }));
            self.rest = trimmed.unwrap_or(after);
            let (is_comment, words) = (self.rest.trim_ascii_start().starts_with("/*"), self.words()?);
            match words[..] {
                [] => require(is_comment)?,
                ["else" | "end", ..] => return Ok((nodes, words)),
                ["if" | "with" | "range", ..] => nodes.push(self.control(heap, words)?),
                _ => nodes.push(Node::Action(words)),
            }
        }
        nodes.push(Node::Text(std::mem::take(&mut self.rest)));
        Ok((nodes, Vec::new()))
    }

    fn control(&mut self, heap: &mut Heap<'a>, words: Words<'a>) -> Outcome<Node<'a>> {
        heap.nested(0, |heap| {
            let (body, end) = self.nodes(heap)?;
            let otherwise = match end[..] {
                ["end"] => Vec::new(),
                ["else"] => self.nodes(heap).and_then(|(nodes, end)| require(end == ["end"]).map(|()| nodes))?,
                ["else", "if" | "with", ..] => vec![self.control(heap, end[1..].to_vec())?],
                _ => return Err(Stop::Undefined),
            };
            Ok(Node::Control(words, body, otherwise))
        })
    }
}

fn is_true(value: &Value<'_>) -> bool {
    !matches!(value, Value::Null | Bool(false) | Int(0) | Value::String("") | Value::List([]))
        && !entries(value).is_ok_and(|it| it.len() == 0)
}

/// Writes a value as Go's `%v` does.
fn write<'a>(heap: &mut Heap<'a>, out: &mut String, value: &Value<'a>) -> Outcome<()> {
    let Some(pairs) = super::attempt(heap.pairs(value))? else {
        let text = if value.is_null() { "<nil>".into() } else { heap.shown(value)? };
        return heap.append(out, &text);
    };
    heap.append(out, if is_object(value) { "map[" } else { "[" })?;
    for (position, (key, item)) in pairs.iter().enumerate() {
        heap.append(out, if position == 0 { "" } else { " " })?;
        key.as_str().into_iter().flat_map(|name| [name, ":"]).try_for_each(|part| heap.append(out, part))?;
        heap.nested(0, |heap| write(heap, out, item))?;
    }
    heap.append(out, "]")
}

struct Renderer<'a> {
    variables: Vec<(&'a str, Value<'a>)>,
    out: String,
}

impl<'a> Renderer<'a> {
    fn nodes(&mut self, heap: &mut Heap<'a>, nodes: &[Node<'a>], dot: Value<'a>) -> Outcome<()> {
        let outer = self.variables.len();
        heap.nested(nodes.len(), |heap| nodes.iter().try_for_each(|node| self.node(heap, node, dot)))?;
        self.variables.truncate(outer);
        Ok(())
    }

    fn node(&mut self, heap: &mut Heap<'a>, node: &Node<'a>, dot: Value<'a>) -> Outcome<()> {
        let words = match node {
            Node::Text(text) => return heap.append(&mut self.out, text),
            Node::Action(words) => &words[..],
            Node::Control(words, ..) => &words[1..],
        };
        let (names, mut pipeline) = match *words {
            [key, ",", name, ":=", ref rest @ ..] => (vec![name, key], rest),
            [name, ":=" | "=", ref rest @ ..] => (vec![name], rest),
            _ => (Vec::new(), words),
        };
        let (value, outer) = (self.pipeline(heap, &mut pipeline, dot)?, self.variables.len());
        require(pipeline.is_empty())?;
        if let [name, "=", ..] = words {
            self.variables.iter_mut().rfind(|(own, _)| own == name).or_undefined()?.1 = value;
        } else {
            self.variables.extend(names.iter().map(|name| (*name, value)));
        }
        match node {
            Node::Control(words, body, _) if words[0] == "range" && (is_true(&value) || is_number(&value)) => {
                for (key, item) in
                    heap.pairs(&value).map_err(|stop| if is_number(&value) { Stop::Unreadable } else { stop })?
                {
                    self.variables[outer..]
                        .iter_mut()
                        .zip([item, key])
                        .for_each(|(variable, value)| variable.1 = *value);
                    self.nodes(heap, body, *item)?;
                }
            }
            Node::Control(words, body, _) if is_true(&value) => {
                self.nodes(heap, body, if words[0] == "with" { value } else { dot })?
            }
            Node::Control(_, _, otherwise) => self.nodes(heap, otherwise, dot)?,
            _ if !names.is_empty() => return Ok(()),
            _ if value.is_null() => heap.append(&mut self.out, "<no value>")?,
            _ => write(heap, &mut self.out, &value)?,
        }
        self.variables.truncate(outer);
        Ok(())
    }

    /// Evaluates commands up to the end of the words, or up to a closing parenthesis.
    fn pipeline(&mut self, heap: &mut Heap<'a>, words: &mut &[&'a str], dot: Value<'a>) -> Answer<'a> {
        let mut piped = None;
        loop {
            let is_name =
                |word: &&str| word.starts_with(char::is_alphabetic) && !["true", "false", "nil"].contains(word);
            let (function, mut operands) = (words.first().copied().filter(is_name), Vec::new());
            *words = &words[usize::from(function.is_some())..];
            while let Some((word, rest)) = words.split_first().filter(|(word, _)| !["|", ")"].contains(word)) {
                *words = rest;
                operands.push(if *word == "(" {
                    heap.nested(1, |heap| self.pipeline(heap, words, dot))?
                } else {
                    self.operand(heap, word, dot)?
                });
                if *word == "(" {
                    *words = words.strip_prefix(&[")"]).or_undefined()?;
                }
            }
            operands.extend(piped);
            let value = match (function, &operands[..]) {
                (Some(name), _) => call(heap, name, &operands)?,
                (None, [only]) => *only,
                _ => return Err(Stop::Undefined),
            };
            let Some(rest) = words.strip_prefix(&["|"]) else { return Ok(value) };
            (*words, piped) = (rest, Some(value));
        }
    }

    fn operand(&self, heap: &mut Heap<'a>, word: &'a str, dot: Value<'a>) -> Answer<'a> {
        heap.work(1 + self.variables.len() + word.len())?;
        let (root, fields) = word.split_at(word.find('.').unwrap_or(word.len()));
        let start = match word.as_bytes() {
            [b'`', ..] => return Ok(Value::String(&word[1..word.len() - 1])),
            [b'"', ..] => return heap.string(&serde_json::from_str::<String>(word).or(Err(Stop::Unreadable))?),
            b"true" | b"false" => return Ok(Bool(word == "true")),
            [b'$', ..] => self.variables.iter().rfind(|(name, _)| *name == root).or_undefined()?.1,
            [b'.'] | [b'.', b'A'..=u8::MAX, ..] => dot,
            [b'0', _, ..] => return Err(Stop::Unreadable),
            _ => return word.parse().map(Int).or(Err(Stop::Unreadable)),
        };
        let mut names = fields.split('.').filter(|name| !name.is_empty());
        require(fields.chars().all(|c| c.is_alphanumeric() || "._".contains(c)))?;
        require(word == "." || !(fields.ends_with('.') || fields.contains("..")))?;
        names.try_fold(start, |value, name| require(is_object(&value) || value.is_null()).map(|()| value.get(name)))
    }
}

fn call<'a>(heap: &mut Heap<'a>, name: &str, operands: &[Value<'a>]) -> Answer<'a> {
    let compare = |heap: &mut Heap<'a>, a: &Value<'a>, b: &Value<'a>| {
        let is_comparable =
            (type_name(a) == type_name(b) && members(a).is_err() && !is_object(a)) || a.is_null() || b.is_null();
        require(is_comparable).and_then(|()| heap.compare(a, b))
    };
    Ok(match (name, operands) {
        ("and" | "or", [.., last]) => *operands.iter().find(|it| is_true(it) == (name == "or")).unwrap_or(last),
        ("not", [value]) => Bool(!is_true(value)),
        ("eq", [first, others @ ..]) if !others.is_empty() => {
            Bool(heap.any(others, |heap, it| Ok(compare(heap, first, it)?.is_eq()))?)
        }
        ("ne", [a, b]) => Bool(compare(heap, a, b)?.is_ne()),
        ("lt" | "le" | "gt" | "ge", [a @ (Int(_) | Value::String(_)), b]) if !b.is_null() => {
            let order = compare(heap, a, b)?;
            Bool(if order.is_eq() { name.ends_with('e') } else { order.is_lt() == name.starts_with('l') })
        }
        ("len", [Value::String(text)]) => super::size(text.len()),
        ("len", [collection]) => super::size(heap.pairs(collection)?.len()),
        ("index", [Value::Null]) => return Err(Stop::Undefined),
        ("index", [start, keys @ ..]) => keys.iter().try_fold(*start, |value, key| match value {
            Value::String(_) => Err(Stop::Unreadable),
            _ => heap
                .get(&value, key)?
                .or((is_object(&value) && key.as_str().is_some()).then_some(Value::Null))
                .or_undefined(),
        })?,
        ("print" | "println", _) => {
            let mut out = String::new();
            for (at, operand) in operands.iter().enumerate() {
                let has_gap = at > 0
                    && (name == "println" || (operand.as_str().is_none() && operands[at - 1].as_str().is_none()));
                heap.append(&mut out, if has_gap { " " } else { "" })?;
                write(heap, &mut out, operand)?;
            }
            heap.string(&(out + if name == "println" { "\n" } else { "" }))?
        }
        ("printf", [Value::String(template), values @ ..])
            if values.iter().all(|it| matches!(it, Int(_) | Value::String(_))) =>
        {
            format::sprintf(heap, template, values).and_then(|text| heap.string(&text))?
        }
        _ => return Err(Stop::Unreadable),
    })
}

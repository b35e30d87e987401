//! From decoded text to its documents, with lists unpacked.

use std::ops::ControlFlow::{self, Continue};

use serde::de::IgnoredAny;
use serde_json::Value;

use super::yaml::{self, Parsed};
use super::{Purpose, spelling};
use crate::document::Lines;
use crate::{Document, Error, Origin};

/// A list that is larger is read twice, first for its kind and then item by item, and is never held whole.
const LARGE_BYTES: usize = 1 << 20;

/// A piece is what comes of parsing, before anyone has decided whether it is another tool's.
pub(super) enum Piece {
    /// It need not be an object.
    Value(Document),
    /// A key has two values.
    Ambiguity(Error),
    Remark(Error),
    Unreadable(Error),
}

type Visitor<'a> = &'a mut dyn FnMut(Piece) -> ControlFlow<()>;

/// The text between two `---` lines of a file.
#[derive(Clone, Copy)]
pub(super) struct Part<'a> {
    pub origin: &'a Origin,
    pub text: &'a str,
    pub lines_before: usize,
    pub purpose: Purpose,
}

impl Part<'_> {
    /// `copied` is how much of the file's alias budget has been used.
    pub fn visit(&self, copied: &mut usize, visitor: Visitor<'_>) -> ControlFlow<()> {
        if let Some(list) = self.large_list(*copied) {
            return self.visit_large(&list, copied, visitor);
        }
        match self.parse(copied) {
            Err(_) if self.text.trim_start().starts_with('{') => self.json_stream(copied, visitor),
            parsed => self.hand_over(parsed, visitor),
        }
    }

    fn parse(&self, copied: &mut usize) -> Result<Vec<Parsed>, yaml::Error> {
        let parsed = yaml::parse_as_kubectl(self.text, self.lines_before, copied)?;
        self.hidden_line_break().map_or(Ok(parsed), Err)
    }

    fn hidden_line_break(&self) -> Option<yaml::Error> {
        let line = (self.purpose == Purpose::Manifests).then(|| spelling::hidden_line_break(self.text))??;
        let problem = "the line has an invisible character (U+0085, U+2028 or U+2029) that kubectl takes for a line break; remove it";
        Some(yaml::invalid(self.lines_before + line, problem))
    }

    fn hand_over(&self, parsed: Result<Vec<Parsed>, yaml::Error>, visitor: Visitor<'_>) -> ControlFlow<()> {
        match parsed {
            Ok(documents) => documents.into_iter().try_for_each(|Parsed { json, lines, ambiguity }| {
                ambiguity.into_iter().try_for_each(|error| visitor(Piece::Ambiguity(self.at(error))))?;
                self.unpack(json, lines, true, visitor)
            }),
            Err(error) => visitor(Piece::Unreadable(self.at(error))),
        }
    }

    fn at(&self, error: yaml::Error) -> Error {
        Error::new(format!("{}:{}", self.origin.source(), error.line), error.message)
    }

    /// The list without its items, if the text is one large list.
    fn large_list(&self, mut copied: usize) -> Option<Value> {
        if self.text.len() <= LARGE_BYTES || !self.text.contains("items") || self.hidden_line_break().is_some() {
            return None;
        }
        let parsed = yaml::parse(self.text, 0, &mut copied, Some(&mut |_, _| true)).ok()?;
        let [Parsed { json: list, .. }] = parsed.try_into().ok()?;
        (is_list(&list) && list["items"].as_array().is_some_and(Vec::is_empty)).then_some(list)
    }

    fn visit_large(&self, list: &Value, copied: &mut usize, visitor: Visitor<'_>) -> ControlFlow<()> {
        let mut flow = Continue(());
        let mut take = |item, lines| {
            flow = self.unpack(typed(item, list), lines, false, visitor);
            flow.is_continue()
        };
        let emptied = yaml::parse(self.text, self.lines_before, copied, Some(&mut take));
        flow?;
        self.hand_over(emptied, visitor)
    }

    /// JSON objects one after another, which kubectl accepts and YAML does not. Once one is broken, each line that starts
    /// with `{` is taken to start an object.
    fn json_stream(&self, copied: &mut usize, visitor: Visitor<'_>) -> ControlFlow<()> {
        let (mut rest, mut lines_before, mut is_json) = (self.text, self.lines_before, true);
        while let Some(start) = rest.find(|c: char| !c.is_whitespace()) {
            let mut values = serde_json::Deserializer::from_str(rest).into_iter::<IgnoredAny>();
            is_json = is_json && matches!(values.next(), Some(Ok(_)));
            let next_line = || rest[start..].find("\n{").map_or(rest.len(), |at| start + at + 1);
            let text;
            (text, rest) = rest.split_at(if is_json { values.byte_offset() } else { next_line() });
            // Each is read as YAML after all, for its lines and for the same checks.
            self.hand_over(Part { text, lines_before, ..*self }.parse(copied), visitor)?;
            lines_before += text.matches('\n').count();
        }
        Continue(())
    }

    fn unpack(&self, mut json: Value, mut lines: Lines, is_outermost: bool, visitor: Visitor<'_>) -> ControlFlow<()> {
        if json.is_null() {
            return Continue(());
        }
        if !is_list(&json) {
            if !(is_outermost && self.purpose == Purpose::Manifests && has_items(&json)) {
                return visitor(Piece::Value(Document { json, origin: self.origin.with_lines(lines) }));
            }
            let line = lines.child("items").map_or(lines.line, |items| items.line);
            let remark = "kubectl takes any object with `items` for a list, and applies only the items";
            visitor(Piece::Remark(self.at(yaml::invalid(line, remark))))?;
        }
        let Value::Array(items) = json["items"].take() else { return Continue(()) };
        let of_items = lines.children.iter_mut().rfind(|(key, _)| *key == Lines::key("items"));
        let mut of_items = of_items.map(|(_, it)| std::mem::take(&mut it.children)).unwrap_or_default().into_iter();
        items.into_iter().try_for_each(|item| {
            let own = of_items.next().map_or(Lines { line: lines.line, children: Vec::new() }, |(_, lines)| lines);
            self.unpack(typed(item, &json), own, false, visitor)
        })
    }
}

fn has_items(json: &Value) -> bool {
    json["kind"].is_string() && matches!(json.get("items"), Some(Value::Array(_) | Value::Null))
}

fn is_list(json: &Value) -> bool {
    // A custom kind may end in `List` too, but then it has a name.
    let is_custom = json["kind"] != "List" && json["metadata"]["name"].as_str().is_some_and(|name| !name.is_empty());
    json["kind"].as_str().is_some_and(|kind| kind.ends_with("List")) && has_items(json) && !is_custom
}

/// The items of a `PodList` need no type of their own.
fn typed(mut item: Value, list: &Value) -> Value {
    let kind = list["kind"].as_str().map(|kind| kind.strip_suffix("List").unwrap_or(kind));
    if let (Some(fields), Some(kind)) = (item.as_object_mut(), kind.filter(|kind| !kind.is_empty())) {
        fields.entry("kind").or_insert_with(|| kind.into());
        fields.entry("apiVersion").or_insert_with(|| list["apiVersion"].clone());
    }
    item
}

//! From decoded text to its documents, with `List`s unpacked.

use serde::de::IgnoredAny;
use serde_json::Value;

use super::yaml;
use crate::document::Lines;
use crate::{Document, Error, Origin};

/// A `List` that is larger is read twice, first for its kind and then item by item, and is never held whole.
const LARGE_BYTES: usize = 1 << 20;

/// An error ends the reading.
pub(super) type Visitor<'a> = &'a mut dyn FnMut(Document) -> Result<(), Error>;

/// One or more whole documents of a file.
pub(super) struct Part<'a> {
    pub origin: &'a Origin,
    pub text: &'a str,
    pub lines_before: usize,
}

impl Part<'_> {
    /// `copied` is how much of the file's alias budget has been used.
    pub fn visit(&self, copied: &mut usize, visitor: Visitor<'_>) -> Result<(), Error> {
        if let Some(list) = self.large_list(*copied) {
            let mut result = Ok(());
            let mut take = |item, lines| {
                result = self.unpack(typed(item, &list), lines, visitor);
                result.is_ok()
            };
            let parsed = yaml::parse(self.text, self.lines_before, copied, Some(&mut take));
            return result.and(parsed.map(drop).map_err(|error| self.at(error)));
        }
        match yaml::parse(self.text, self.lines_before, copied, None) {
            Ok(nodes) => nodes.into_iter().try_for_each(|(json, lines)| self.unpack(json, lines, visitor)),
            Err(error) if error.syntax && self.is_json_stream() => self.json_stream(visitor),
            Err(error) => Err(self.at(error)),
        }
    }

    fn at(&self, error: yaml::Error) -> Error {
        Error::new(format!("{}:{}", self.origin.source(), error.line), error.message)
    }

    /// The list without its items, if the text is one large list.
    fn large_list(&self, mut copied: usize) -> Option<Value> {
        if self.text.len() <= LARGE_BYTES || !self.text.contains("items") {
            return None;
        }
        let parsed = yaml::parse(self.text, 0, &mut copied, Some(&mut |_, _| true)).ok()?;
        let [(list, _)] = parsed.try_into().ok()?;
        (is_list(&list) && list["items"].as_array().is_some_and(Vec::is_empty)).then_some(list)
    }

    /// JSON objects one after another, which kubectl accepts and YAML does not.
    fn is_json_stream(&self) -> bool {
        self.text.trim_start().starts_with('{')
            && serde_json::Deserializer::from_str(self.text).into_iter::<IgnoredAny>().all(|json| json.is_ok())
    }

    fn json_stream(&self, visitor: Visitor<'_>) -> Result<(), Error> {
        let mut stream = serde_json::Deserializer::from_str(self.text).into_iter::<IgnoredAny>();
        let (mut start, mut lines_before) = (0, self.lines_before);
        while stream.next().is_some() {
            // Each is read as YAML after all, for its lines and for the same checks.
            let text = &self.text[std::mem::replace(&mut start, stream.byte_offset())..start];
            let nodes = yaml::parse(text, lines_before, &mut 0, None).map_err(|error| self.at(error))?;
            nodes.into_iter().try_for_each(|(json, lines)| self.unpack(json, lines, visitor))?;
            lines_before += text.matches('\n').count();
        }
        Ok(())
    }

    fn unpack(&self, mut json: Value, mut lines: Lines, visitor: Visitor<'_>) -> Result<(), Error> {
        if json.is_null() {
            return Ok(());
        }
        if !json.is_object() {
            let origin = self.origin.with_lines(lines);
            return Err(Error::new(origin, "expected a Kubernetes object, with apiVersion and kind"));
        }
        if !is_list(&json) {
            return visitor(Document { json, origin: self.origin.with_lines(lines) });
        }
        let Value::Array(items) = json["items"].take() else { return Ok(()) };
        let of_items = lines.children.iter_mut().find(|(key, _)| *key == Lines::key("items"));
        let mut of_items = of_items.map(|(_, it)| std::mem::take(&mut it.children)).unwrap_or_default().into_iter();
        items.into_iter().try_for_each(|item| {
            let own = of_items.next().map_or(Lines { line: lines.line, children: Vec::new() }, |(_, lines)| lines);
            self.unpack(typed(item, &json), own, visitor)
        })
    }
}

fn is_list(json: &Value) -> bool {
    // A custom kind may end in `List` too, but then it has a name.
    let is_custom = json["kind"] != "List" && json["metadata"]["name"].as_str().is_some_and(|name| !name.is_empty());
    json["kind"].as_str().is_some_and(|kind| kind.ends_with("List"))
        && matches!(json.get("items"), Some(Value::Array(_) | Value::Null))
        && !is_custom
}

/// The items of a `PodList` need no type of their own.
fn typed(mut item: Value, list: &Value) -> Value {
    let kind = list["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).filter(|kind| !kind.is_empty());
    if let (Some(fields), Some(kind)) = (item.as_object_mut(), kind) {
        fields.entry("kind").or_insert_with(|| kind.into());
        fields.entry("apiVersion").or_insert_with(|| list["apiVersion"].clone());
    }
    item
}

//! Builds JSON from YAML events, and keeps the line of every field for error messages.

use std::collections::HashMap;

use granit_parser::{Event, Options, Parser, ScalarStyle, StrInput};
use serde_json::{Map, Value};

use super::scalar;
use crate::document::Lines;

const MAX_DEPTH: usize = 200;
/// Bytes that anchors and aliases may copy in one file, with each node counted as `NODE_WEIGHT`.
const ALIAS_BUDGET: usize = 32 << 20;
const NODE_WEIGHT: usize = 128;

pub(super) struct Error {
    pub line: usize,
    pub message: String,
    /// The text is not YAML at all.
    pub syntax: bool,
}

fn invalid(line: usize, message: impl Into<String>) -> Error {
    Error { line, message: message.into(), syntax: false }
}

#[derive(Clone)]
struct Node {
    json: Value,
    lines: Lines,
    weight: usize,
    height: usize,
}

impl Node {
    fn new(json: Value, line: usize) -> Self {
        let weight = NODE_WEIGHT + json.as_str().map_or(0, str::len);
        Self { json, lines: Lines { line, children: Vec::new() }, weight, height: 0 }
    }

    /// Accounts for `child`, and hands back its value.
    fn adopt(&mut self, key: String, child: Node) -> Value {
        self.weight += child.weight + key.len();
        self.height = self.height.max(child.height + 1);
        self.lines.children.push((key, child.lines));
        child.json
    }
}

struct Builder<'a> {
    events: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    copied: usize,
}

pub(super) fn parse(text: &str) -> Result<Vec<(Value, Lines)>, Error> {
    let mut options = Options::default();
    options.block_scalar_eof_without_line_feed = true;
    let events = Parser::new_from_str_with_options(text, options);
    let mut builder = Builder { events, anchors: HashMap::new(), copied: 0 };
    let mut documents = Vec::new();
    loop {
        match builder.next()? {
            (Event::StreamEnd { .. }, _) => return Ok(documents),
            (Event::DocumentStart { .. }, _) => {
                builder.anchors.clear();
                documents.extend(builder.node(0)?.map(|node| (node.json, node.lines)));
            }
            _ => {}
        }
    }
}

impl<'a> Builder<'a> {
    fn next(&mut self) -> Result<(Event<'a>, usize), Error> {
        match self.events.next() {
            Some(Ok((event, span))) => Ok((event, span.start.line())),
            Some(Err(error)) => {
                Err(Error { line: error.marker().line(), message: error.kind().to_string(), syntax: true })
            }
            None => Ok((Event::stream_end(), 0)),
        }
    }

    /// The next node, or `None` at the end of the enclosing list or map.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, Error> {
        let (event, line) = self.next()?;
        let too_deep = || invalid(line, format!("the document is nested more than {MAX_DEPTH} levels deep"));
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        let (node, anchor) = match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let json = match (tag.as_deref().map(|tag| tag.core_suffix().unwrap_or(tag.suffix())), style) {
                    (Some(tag), _) => scalar::tagged(tag, &value),
                    (None, ScalarStyle::Plain { .. }) => scalar::plain(&value),
                    (None, _) => Ok(value.as_ref().into()),
                };
                (Node::new(json.map_err(|message| invalid(line, message))?, line), anchor_id)
            }
            Event::SequenceStart { anchor_id, .. } => (self.list(line, depth)?, anchor_id),
            Event::MappingStart { anchor_id, .. } => (self.map(line, depth)?, anchor_id),
            Event::Alias { anchor_id, .. } => {
                let node = self.anchors.get(&anchor_id).ok_or_else(|| invalid(line, "an anchor contains itself"))?;
                if depth + node.height > MAX_DEPTH {
                    return Err(too_deep());
                }
                (Self::copy(&mut self.copied, node, line)?, 0)
            }
            _ => return Ok(None),
        };
        if anchor != 0 {
            self.anchors.insert(anchor, Self::copy(&mut self.copied, &node, line)?);
        }
        Ok(Some(node))
    }

    fn copy(copied: &mut usize, node: &Node, line: usize) -> Result<Node, Error> {
        *copied += node.weight;
        if *copied > ALIAS_BUDGET {
            return Err(invalid(line, "anchors and aliases expand to more than 32 MiB"));
        }
        Ok(node.clone())
    }

    fn list(&mut self, line: usize, depth: usize) -> Result<Node, Error> {
        let (mut list, mut items) = (Node::new(Value::Null, line), Vec::new());
        while let Some(item) = self.node(depth + 1)? {
            items.push(list.adopt(items.len().to_string(), item));
        }
        Ok(Node { json: items.into(), ..list })
    }

    fn map(&mut self, line: usize, depth: usize) -> Result<Node, Error> {
        let (mut map, mut fields, mut merged) = (Node::new(Value::Null, line), Map::new(), Vec::new());
        while let Some(key) = self.node(depth + 1)? {
            let line = key.lines.line;
            let key = match key.json {
                Value::String(key) => key,
                Value::Bool(_) | Value::Number(_) => key.json.to_string(),
                _ => return Err(invalid(line, "a key must be a string; is this an unrendered template?")),
            };
            let mut value = self.node(depth + 1)?.ok_or_else(|| invalid(line, "a key has no value"))?;
            value.lines.line = line;
            match (key.as_str(), map.adopt(key.clone(), value)) {
                ("<<", Value::Array(sources)) => merged.extend(sources),
                ("<<", source) => merged.push(source),
                _ if fields.contains_key(&key) => return Err(invalid(line, format!("the key {key:?} is given twice"))),
                (_, value) => drop(fields.insert(key, value)),
            }
        }
        for source in merged {
            let Value::Object(source) = source else { return Err(invalid(line, "`<<` takes a map or a list of maps")) };
            for (key, value) in source {
                fields.entry(key).or_insert(value);
            }
        }
        Ok(Node { json: fields.into(), ..map })
    }
}

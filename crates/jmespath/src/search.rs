//! Evaluating the tree of an expression.
//!
//! A missing key is an error, but most operators read it as null. It only reaches the caller through a path, an index or
//! the last operand of `&&`.

use std::cmp::Ordering::{Equal, Greater, Less};

use tollgate_value::{Value, prefetch};

use crate::error::{Error, Outcome, UNSUPPORTED};
use crate::heap::Heap;
use crate::syntax::{Comparison, Members, Node, Projection};
use crate::values::{as_number, compare_numbers, is_true};

impl<'a> Heap<'a> {
    /// The steps that paths are made of are done in place.
    #[inline]
    pub(crate) fn evaluate(&mut self, node: &'a Node<'a>, current: Value<'a>) -> Outcome<'a> {
        match (node, current) {
            (Node::Field(name), Value::Map(map)) => {
                self.work(1 + name.as_str().len() / 16)?;
                map.named(name).copied().ok_or(Error::MissingKey(name.as_str()))
            }
            (Node::Current, _) => Ok(current),
            (Node::Literal(value), _) => Ok(*value),
            _ => self.evaluate_compound(node, current),
        }
    }

    /// Evaluates a node, and gives null for a missing key.
    #[inline]
    pub(crate) fn or_null(&mut self, node: &'a Node<'a>, current: Value<'a>) -> Outcome<'a> {
        match self.evaluate(node, current) {
            Err(Error::MissingKey(_)) => Ok(Value::Null),
            result => result,
        }
    }

    fn evaluate_compound(&mut self, node: &'a Node<'a>, current: Value<'a>) -> Outcome<'a> {
        self.work(match node {
            Node::Path(parts) | Node::Pipe(parts) | Node::Or(parts) | Node::And(parts) => parts.len(),
            _ => 1,
        })?;
        match *node {
            Node::Path(steps) => steps.iter().try_fold(current, |value, step| self.evaluate(step, value)),
            Node::Pipe(stages) => stages.iter().try_fold(current, |value, stage| self.or_null(stage, value)),
            Node::Index(index) => {
                let items = current.items();
                let place = usize::try_from(if index < 0 { index + items.len() as i64 } else { index });
                Ok(place.ok().and_then(|place| items.get(place)).copied().unwrap_or(Value::Null))
            }
            Node::Slice(bounds) if let Value::List(items) = current => self.slice(items, bounds),
            Node::Or([first @ .., last]) => {
                self.first_that_is(true, first, current)?.map_or_else(|| self.or_null(last, current), Ok)
            }
            Node::And([first @ .., last]) => {
                self.first_that_is(false, first, current)?.map_or_else(|| self.evaluate(last, current), Ok)
            }
            Node::Not(operand) => self.or_null(operand, current).map(|value| Value::Bool(!is_true(&value))),
            Node::Compare(comparison, operands) => self.compare(comparison, operands, current),
            Node::Projection(projection) => self.project(projection, current),
            Node::List(items) if !current.is_null() => self.evaluate_all(items, current).map(Value::List),
            Node::Object(fields) if !current.is_null() => self.select(fields, current),
            Node::Call(function, arguments) => self.call(function, arguments, current),
            Node::Reference(_) => Err(self.cannot("use `&` outside the arguments of map, max_by, min_by and sort_by")),
            // What remains was applied to a value of the wrong type.
            _ => Ok(Value::Null),
        }
    }

    fn first_that_is(
        &mut self,
        truth: bool,
        operands: &'a [Node<'a>],
        current: Value<'a>,
    ) -> Outcome<'a, Option<Value<'a>>> {
        for operand in operands {
            let value = self.or_null(operand, current)?;
            if is_true(&value) == truth {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    fn compare(&mut self, comparison: Comparison, [a, b]: &'a [Node<'a>; 2], current: Value<'a>) -> Outcome<'a> {
        let (a, b) = (self.or_null(a, current)?, self.or_null(b, current)?);
        Ok(Value::Bool(match comparison {
            Comparison::Equal => self.equal(&a, &b)?,
            Comparison::NotEqual => !self.equal(&a, &b)?,
            _ if as_number(&a).and(as_number(&b)).is_none() => return Ok(Value::Null),
            Comparison::Less => compare_numbers(&a, &b) == Some(Less),
            Comparison::LessOrEqual => matches!(compare_numbers(&a, &b), Some(Less | Equal)),
            Comparison::Greater => compare_numbers(&a, &b) == Some(Greater),
            Comparison::GreaterOrEqual => matches!(compare_numbers(&a, &b), Some(Greater | Equal)),
        }))
    }

    fn evaluate_all(&mut self, nodes: &'a [Node<'a>], current: Value<'a>) -> Outcome<'a, &'a [Value<'a>]> {
        let mut values = self.buffer(nodes.len())?;
        for node in nodes {
            values.push(self.or_null(node, current)?);
        }
        Ok(values.into_bump_slice())
    }

    fn select(&mut self, fields: &'a [(&'a str, Node<'a>)], current: Value<'a>) -> Outcome<'a> {
        let mut entries = self.buffer(fields.len())?;
        for (name, node) in fields {
            entries.push((Value::String(name), self.or_null(node, current)?));
        }
        self.object(entries.into_bump_slice_mut())
    }

    fn slice(&mut self, items: &'a [Value<'a>], [start, end, step]: &[Option<i64>; 3]) -> Outcome<'a> {
        let (step, length) = (step.unwrap_or(1), items.len() as i64);
        // Going backwards, the slice reaches from just after its end to just after its start.
        let place = |bound: &Option<i64>, default: i64| {
            let absolute = bound.map(|bound| if bound < 0 { bound + length } else { bound });
            absolute.map_or(default, |bound| bound.saturating_add((step < 0).into()).clamp(0, length)) as usize
        };
        let (low, high) = if step < 0 { (end, start) } else { (start, end) };
        let (part, stride) =
            (items.get(place(low, 0)..place(high, length)).unwrap_or_default(), step.unsigned_abs() as usize);
        match step {
            0 => Err(Error::Failed("Invalid slice, step cannot be 0")),
            1 => Ok(Value::List(part)),
            2.. => self.list(part.len().div_ceil(stride), part.iter().step_by(stride).copied()),
            _ => self.list(part.len().div_ceil(stride), part.iter().rev().step_by(stride).copied()),
        }
    }

    fn project(&mut self, projection: &'a Projection<'a>, current: Value<'a>) -> Outcome<'a> {
        let source = match self.or_null(&projection.source, current) {
            // Kyverno reads any failure before `[]`, `[?` or `.*` as null.
            Err(Error::Failed(why))
                if !matches!(projection.members, Members::Items) && !why.starts_with(UNSUPPORTED) =>
            {
                Value::Null
            }
            source => source?,
        };
        match (&projection.members, source) {
            (Members::Values, Value::Map(map)) => {
                let values = self.fields(map)?.map(|(_, value)| value);
                self.collect(projection, map.entries().len(), values)
            }
            (Members::Flattened, Value::List(items)) => {
                let inner = |item: &'a Value<'a>| {
                    if let Value::List(inner) = item { *inner } else { std::slice::from_ref(item) }
                };
                self.work(items.len())?;
                let count = items.iter().map(|item| inner(item).len()).sum();
                self.collect(projection, count, prefetch::each(items).flat_map(inner).copied())
            }
            (Members::Items | Members::Filtered(_), Value::List(items)) => {
                self.collect(projection, items.len(), prefetch::each(items).copied())
            }
            _ => Ok(Value::Null),
        }
    }

    /// Nothing is allocated until there is a result, since most filters in policies select nothing.
    fn collect(
        &mut self,
        projection: &'a Projection<'a>,
        count: usize,
        members: impl Iterator<Item = Value<'a>>,
    ) -> Outcome<'a> {
        let mut results = self.buffer(0)?;
        for (position, member) in members.enumerate() {
            self.work(1)?;
            if let Members::Filtered(condition) = &projection.members
                && !is_true(&self.or_null(condition, member)?)
            {
                continue;
            }
            let result = self.or_null(&projection.each, member)?;
            if result.is_null() {
                continue;
            }
            if results.len() == results.capacity() {
                // A filter may select few members of a long list, so its list grows by doubling.
                let most = if let Members::Filtered(_) = projection.members { results.len().max(8) } else { count };
                let more = most.min(count - position);
                self.room((results.len() + more).saturating_mul(size_of::<Value<'_>>()))?;
                results.reserve_exact(more);
            }
            results.push(result);
        }
        Ok(Value::List(results.into_bump_slice()))
    }
}

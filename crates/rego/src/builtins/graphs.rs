//! Walking a value, and following the edges of a graph.

use std::collections::HashSet;

use bumpalo::collections::Vec as ArenaVec;
use tollgate_value::Value;

use super::{Builtin, attempt, builtin, require};
use crate::values::{Heap, Outcome, is_object, members};

pub(super) const ALL: &[Builtin] = &[
    builtin("walk", |heap, [value, ..]| {
        let mut found = heap.list();
        walk(heap, &[], value, &mut found).map(|()| Value::List(found.into_bump_slice()))
    }),
    builtin("graph.reachable", |heap, [graph, start, ..]| {
        let mut graph = Graph::new(heap, graph)?;
        let (mut pending, mut found) = (vec![members(start)?], heap.list());
        while let Some(vertices) = pending.pop() {
            for vertex in vertices {
                if let Some((key, edges)) = graph.find(heap, vertex)?.filter(|(key, _)| graph.reached.insert(*key)) {
                    heap.push(&mut found, *graph.key(key))?;
                    pending.push(edges);
                }
            }
        }
        heap.set(found.into_bump_slice_mut())
    }),
    builtin("graph.reachable_paths", |heap, [graph, start, ..]| {
        let (mut graph, mut found) = (Graph::new(heap, graph)?, heap.list());
        for vertex in members(start)? {
            let Some((key, edges)) = graph.find(heap, vertex)? else { continue };
            if edges.is_empty() {
                keep(heap, &[*vertex], &mut found)?;
            }
            for next in edges {
                graph.reached = HashSet::from([key]);
                graph.paths(heap, &mut vec![*vertex], next, &mut found)?;
            }
        }
        heap.set(found.into_bump_slice_mut())
    }),
];

type Found<'a> = ArenaVec<'a, Value<'a>>;

fn keep<'a>(heap: &mut Heap<'a>, items: &[Value<'a>], found: &mut Found<'a>) -> Outcome<()> {
    let array = heap.array(items.iter().copied())?;
    heap.push(found, array)
}

fn walk<'a>(heap: &mut Heap<'a>, path: &'a [Value<'a>], value: &Value<'a>, found: &mut Found<'a>) -> Outcome<()> {
    keep(heap, &[Value::List(path), *value], found)?;
    for (key, child) in attempt(heap.pairs(value))?.unwrap_or_default() {
        let path = heap.collect(path.iter().chain([key]).copied())?;
        heap.nested(1, |heap| walk(heap, path, child, found))?;
    }
    Ok(())
}

/// A graph is an object that has each vertex with its neighbours.
struct Graph<'a> {
    /// Each entry has its own position too.
    entries: &'a [(usize, (Value<'a>, Value<'a>))],
    reached: HashSet<usize>,
}

impl<'a> Graph<'a> {
    fn new(heap: &mut Heap<'a>, object: &Value<'a>) -> Outcome<Self> {
        require(is_object(object))?;
        let pairs = heap.pairs(object)?;
        Ok(Self { entries: heap.collect(pairs.iter().copied().enumerate())?, reached: HashSet::new() })
    }

    fn key(&self, position: usize) -> &'a Value<'a> {
        &self.entries[position].1.0
    }

    /// Gives a vertex's position and its neighbours.
    fn find(&self, heap: &mut Heap<'a>, vertex: &Value<'a>) -> Outcome<Option<(usize, &'a [Value<'a>])>> {
        heap.work(4)?;
        let found = heap.search(self.entries, |(_, (key, _))| key, vertex)?;
        Ok(found.map(|(position, (_, edges))| (*position, members(edges).unwrap_or_default())))
    }

    /// A path ends where it would leave the graph or meet itself. `reached` holds the vertices of the current path.
    fn paths(
        &mut self,
        heap: &mut Heap<'a>,
        path: &mut Vec<Value<'a>>,
        vertex: &Value<'a>,
        found: &mut Found<'a>,
    ) -> Outcome<()> {
        let Some((key, edges)) = self.find(heap, vertex)? else { return keep(heap, path, found) };
        path.push(*vertex);
        if edges.is_empty() {
            keep(heap, path, found)?;
        }
        let is_new = self.reached.insert(key);
        for next in edges {
            if self.find(heap, next)?.is_some_and(|(other, _)| self.reached.contains(&other)) {
                keep(heap, path, found)?;
            } else {
                heap.nested(0, |heap| self.paths(heap, path, next, found))?;
            }
        }
        if is_new {
            self.reached.remove(&key);
        }
        path.pop();
        Ok(())
    }
}

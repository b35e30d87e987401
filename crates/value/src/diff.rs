//! The smallest JSON Patch between two objects. `json_patch::diff` compares lists by position, so that one item inserted
//! at the front rewrites every other.

use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, Patch, PatchOperation, RemoveOperation, ReplaceOperation};
use serde_json::Value as Json;

use crate::{Arena, Map, Value, json};

/// The most pairs of items that are compared to align two lists. Beyond it, items are paired by position.
const MAX_PAIRS: usize = 10_000;

/// Gives the patch from `old` to `new`, which must have only JSON's types. Parts that they share are not visited.
pub fn diff(old: Value<'_>, new: Value<'_>) -> Patch {
    let mut differ = Differ { path: PointerBuf::new(), operations: Vec::new() };
    differ.values(old, new);
    Patch(differ.operations)
}

/// Like [`diff`], for two `serde_json` trees.
pub fn diff_trees(old: &Json, new: &Json) -> Patch {
    let arena = Arena::new();
    diff(json::borrow_exactly(&arena, old), json::borrow_exactly(&arena, new))
}

struct Differ {
    path: PointerBuf,
    operations: Vec<PatchOperation>,
}

/// Every JSON value that was parsed or patched is within the limit on nesting, so writing it cannot fail.
fn tree(value: Value<'_>) -> Json {
    json::write(value, &mut { usize::MAX }).unwrap_or_default()
}

impl Differ {
    fn member(&mut self, token: &str, old: Option<&Value<'_>>, new: Option<&Value<'_>>) {
        self.path.push_back(token);
        let path = || self.path.clone();
        match (old, new) {
            (Some(old), Some(new)) => self.values(*old, *new),
            (None, Some(new)) => {
                self.operations.push(PatchOperation::Add(AddOperation { path: path(), value: tree(*new) }))
            }
            (_, None) => self.operations.push(PatchOperation::Remove(RemoveOperation { path: path() })),
        }
        self.path.pop_back();
    }

    fn values(&mut self, old: Value<'_>, new: Value<'_>) {
        match (old, new) {
            _ if old.shares_memory(&new) => {}
            (Value::Map(old), Value::Map(new)) => self.maps(old, new),
            (Value::List(old), Value::List(new)) => self.lists(old, new),
            _ if old.same_json(&new) => {}
            _ => self
                .operations
                .push(PatchOperation::Replace(ReplaceOperation { path: self.path.clone(), value: tree(new) })),
        }
    }

    /// The operations come in the order of the fields' names, with removals last.
    fn maps(&mut self, old: Map<'_>, new: Map<'_>) {
        let differs = |(name, value): &(&str, Value<'_>)| !old.field(name).is_some_and(|old| old.same_json(value));
        let mut changed: Vec<_> = new.fields().filter(differs).collect();
        changed.sort_by_key(|(name, _)| *name);
        for (name, value) in changed {
            self.member(name, old.field(name), Some(&value));
        }
        let mut removed: Vec<_> = old.fields().map(|(name, _)| name).filter(|name| new.field(name).is_none()).collect();
        removed.sort_unstable();
        for name in removed {
            self.member(name, None, None);
        }
    }

    fn lists(&mut self, old: &[Value<'_>], new: &[Value<'_>]) {
        let same_start = old.iter().zip(new).take_while(|(a, b)| a.same_json(b)).count();
        let (old, new) = (&old[same_start..], &new[same_start..]);
        let same_end = old.iter().rev().zip(new.iter().rev()).take_while(|(a, b)| a.same_json(b)).count();
        let (old, new) = (&old[..old.len() - same_end], &new[..new.len() - same_end]);
        // Everything before `j` is as it should be already.
        let (mut i, mut j) = (0, 0);
        for (next_i, next_j) in alignment(old, new).into_iter().chain([(old.len(), new.len())]) {
            while i < next_i || j < next_j {
                let (from, to) = (old[..next_i].get(i), new[..next_j].get(j));
                self.member(&(same_start + j).to_string(), from, to);
                (i, j) = (i + usize::from(from.is_some()), j + usize::from(to.is_some()));
            }
            if let (from @ Some(_), to) = (old.get(i), new.get(j)) {
                self.member(&(same_start + j).to_string(), from, to);
                (i, j) = (i + 1, j + 1);
            }
        }
    }
}

/// The positions of the longest run of items, in order, that are equal or have the same name.
fn alignment(old: &[Value<'_>], new: &[Value<'_>]) -> Vec<(usize, usize)> {
    if old.len() * new.len() > MAX_PAIRS || old.len().min(new.len()) == 0 {
        return Vec::new();
    }
    let is_same = |i: usize, j: usize| match old[i].get("name") {
        Value::Null => old[i].same_json(&new[j]),
        name => name.same_json(&new[j].get("name")),
    };
    let mut longest = vec![vec![0u16; new.len() + 1]; old.len() + 1];
    for (i, j) in (0..old.len()).rev().flat_map(|i| (0..new.len()).rev().map(move |j| (i, j))) {
        longest[i][j] =
            if is_same(i, j) { longest[i + 1][j + 1] + 1 } else { longest[i + 1][j].max(longest[i][j + 1]) };
    }
    let (mut pairs, mut i, mut j) = (Vec::new(), 0, 0);
    while longest[i][j] > 0 {
        (i, j) = match is_same(i, j) {
            true => {
                pairs.push((i, j));
                (i + 1, j + 1)
            }
            false if longest[i + 1][j] >= longest[i][j + 1] => (i + 1, j),
            false => (i, j + 1),
        };
    }
    pairs
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use serde_json::json;

    use super::*;

    #[test]
    fn an_item_inserted_before_one_that_changed_takes_two_operations() {
        let old = json!({"a/b": [{"name": "app", "image": "1"}, {"name": "logs"}, 7]});
        let new = json!({"a/b": [{"name": "proxy"}, {"name": "app", "image": "2"}, {"name": "logs"}, 7]});
        let expected = json!([{"op": "add", "path": "/a~1b/0", "value": {"name": "proxy"}}, {"op": "replace", "path": "/a~1b/1/image", "value": "2"}]);
        assert_eq!(json!(diff_trees(&old, &new)), expected);
        assert_eq!(
            json!(diff_trees(&json!([1, 2, 3, 4]), &json!([2, 4]))),
            json!([{"op": "remove", "path": "/0"}, {"op": "remove", "path": "/1"}])
        );
    }

    fn any_tree() -> impl Strategy<Value = Json> {
        (0..3).prop_map(Json::from).prop_recursive(3, 40, 6, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..7).prop_map(Json::from),
                prop::collection::btree_map("name|~|/|-|0|", inner, 0..3).prop_map(|map| json!(map)),
            ]
        })
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 3000, ..Config::default() })]

        #[test]
        fn the_patch_turns_the_one_into_the_other(old in prop::collection::vec(any_tree(), 0..6), new in prop::collection::vec(any_tree(), 0..6)) {
            let (mut old, new) = (json!(old), json!(new));
            let patch = diff_trees(&old, &new);
            json_patch::patch(&mut old, &patch).unwrap();
            prop_assert_eq!(old, new);
        }
    }
}

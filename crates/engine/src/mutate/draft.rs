//! The object as the policies so far have left it.

use serde_json::Value as Json;
use tollgate_value::diff::diff_trees;
use tollgate_value::{Arena, Value, json, memory};

use crate::evaluation::Failure;
use crate::weight;

/// A tree of many small maps takes a hundred times the bytes of its JSON.
const MAX_TREE_BYTES: usize = 56 << 20;
/// The trees that may exist at once: as it was sent, as it is, as a mutation would leave it, and as the last round left it.
pub(super) const COPIES: usize = 4;
pub(crate) const MAX_PATCH_BYTES: usize = 32 << 20;

/// Sets a value, or appends one to a list. What is missing on the way is made.
pub(crate) struct Edit {
    pub path: Vec<String>,
    pub value: Json,
    pub appends: bool,
}

impl Edit {
    /// About the memory that it takes.
    pub fn footprint(&self) -> usize {
        fn of(value: &Json) -> usize {
            32 + match value {
                Json::String(text) => text.len(),
                Json::Array(items) => items.iter().map(of).sum(),
                Json::Object(fields) => 600 + fields.iter().map(|(key, value)| key.len() + of(value)).sum::<usize>(),
                _ => 0,
            }
        }
        self.path.iter().map(|step| 32 + step.len()).sum::<usize>() + of(&self.value)
    }

    /// Whether it changed anything; `None` if the object has another shape.
    fn apply(self, mut at: &mut Json) -> Option<bool> {
        for step in self.path {
            at = match at {
                Json::Array(items) => items.get_mut(step.parse::<usize>().ok()?)?,
                Json::Object(_) | Json::Null => &mut at[step],
                _ => return None,
            };
        }
        match (self.appends, at) {
            (true, Json::Array(items)) => items.push(self.value),
            (true, at @ Json::Null) => *at = Json::Array(vec![self.value]),
            (true, _) => return None,
            (false, at) if *at == self.value => return Some(false),
            (false, at) => *at = self.value,
        }
        Some(true)
    }
}

/// A checkpoint holds a draft's object and budget, so that later changes can be taken back.
pub(super) struct Checkpoint {
    /// `None` if no policy had given a patch yet.
    object: Option<Json>,
    budget: usize,
}

pub(crate) struct Draft<'a> {
    pub sent: Value<'a>,
    /// The object as it was sent and as it is now. Neither is built until a policy gives a patch.
    trees: Option<(Json, Json)>,
    /// Bytes that patches may still add.
    pub budget: usize,
    /// The review is too small for its copies to be worth counting.
    is_tiny: bool,
}

impl<'a> Draft<'a> {
    pub fn new(sent: Value<'a>, is_tiny: bool) -> Self {
        Self { sent, trees: None, budget: MAX_PATCH_BYTES, is_tiny }
    }

    pub fn view<'v>(&'v self, arena: &'v Arena) -> Value<'v> {
        self.trees.as_ref().map_or(self.sent, |(_, current)| json::borrow(arena, current))
    }

    pub fn current(&mut self) -> Result<&Json, Failure> {
        let (_, current) = match &mut self.trees {
            Some(trees) => trees,
            none => {
                let too_large = || "the object has too many parts to be patched".to_owned();
                let bytes = if self.is_tiny { 0 } else { weight::as_tree(self.sent, MAX_TREE_BYTES) };
                if bytes > MAX_TREE_BYTES {
                    return Err(too_large().into());
                }
                weight::reserve(COPIES * bytes)?;
                let sent = json::write(self.sent, &mut { MAX_TREE_BYTES }).map_err(|_| too_large())?;
                memory::keep(COPIES * bytes);
                none.insert((sent.clone(), sent))
            }
        };
        Ok(current)
    }

    /// Takes on what a mutation made of [`Draft::current`], with the budget that it left. Returns whether that differs.
    pub fn replace(&mut self, next: Json, budget: usize) -> bool {
        let Some((_, current)) = self.trees.as_mut().filter(|(_, current)| *current != next) else { return false };
        memory::keep(COPIES * self.budget.saturating_sub(budget));
        (*current, self.budget) = (next, budget);
        true
    }

    /// Makes all of the edits or none, and returns whether the object changed.
    pub fn edit(&mut self, edits: Vec<Edit>) -> Result<bool, Failure> {
        if edits.is_empty() {
            return Ok(false);
        }
        let mut next = self.current()?.clone();
        let changed = edits.into_iter().try_fold(false, |changed, edit| Some(edit.apply(&mut next)? || changed));
        Ok(changed.ok_or_else(|| "the object does not have the shape of its kind".to_owned())?
            && self.replace(next, self.budget))
    }

    pub(super) fn checkpoint(&self) -> Checkpoint {
        Checkpoint { object: self.trees.as_ref().map(|(_, current)| current.clone()), budget: self.budget }
    }

    pub(super) fn restore(&mut self, Checkpoint { object, budget }: Checkpoint) {
        if let Some((sent, current)) = &mut self.trees {
            (*current, self.budget) = (object.unwrap_or_else(|| sent.clone()), budget);
        }
    }

    pub fn is_changed(&self) -> bool {
        self.trees.as_ref().is_some_and(|(sent, current)| sent != current)
    }

    pub fn into_patch(self) -> Option<Vec<u8>> {
        let (sent, current) = self.trees?;
        Some(diff_trees(&sent, &current)).filter(|patch| !patch.is_empty()).map(|patch| patch.to_string().into_bytes())
    }
}

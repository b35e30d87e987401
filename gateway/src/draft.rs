//! The object as the pools so far have left it.
//!
//! Most requests get one patch. A worker's own diff is passed on as it is, and any other patch is checked against a borrowed
//! view of the object. The object is read into a tree that
//! can be written out again only if another call follows.

use std::ops::Range;

use bytes::Bytes;
use json_patch::{Patch, PatchOperation};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use tollgate_value::diff::{diff, diff_trees};
use tollgate_value::edit::Node;
use tollgate_value::{Arena, Value, json, patch, scan};

use crate::pool::Failure;
use tollgate_proto::MAX_REVIEW_BYTES;

const MALFORMED: Failure = Failure::BadAnswer("its patch is malformed");
const UNFIT: Failure = Failure::BadAnswer("its patch does not apply");

pub(crate) struct Draft<'a> {
    body: &'a Bytes,
    object: Range<usize>,
    /// This is the first change, until there are trees.
    first: Bytes,
    /// These are its paths, each with whether it is added.
    first_paths: Vec<(String, bool)>,
    /// These are the object as it was sent, and as it is now.
    trees: Option<(Json, Json)>,
    pub changes: usize,
}

fn not_json() -> Failure {
    Failure::InvalidReview("request.object is not valid JSON".into())
}

impl<'a> Draft<'a> {
    /// `object` is the place of the object in the review's `body`.
    pub fn new(body: &'a Bytes, object: Range<usize>) -> Self {
        Self { body, object, first: Bytes::new(), first_paths: Vec::new(), trees: None, changes: 0 }
    }

    fn tree(&mut self) -> Result<&mut Json, Failure> {
        let trees = match self.trees.take() {
            Some(trees) => trees,
            None => {
                let sent: Json = parse(&self.body[self.object.clone()]).ok_or_else(not_json)?;
                let mut current = sent.clone();
                json_patch::patch(&mut current, &parse::<Patch>(&self.first).ok_or(MALFORMED)?).or(Err(UNFIT))?;
                (sent, current)
            }
        };
        Ok(&mut self.trees.insert(trees).1)
    }

    /// Gives the review with the object as it is now.
    pub fn review(&mut self) -> Result<Bytes, Failure> {
        if self.changes == 0 {
            return Ok(self.body.clone());
        }
        let current = self.tree()?.to_string();
        let review = [&self.body[..self.object.start], current.as_bytes(), &self.body[self.object.end..]].concat();
        if review.len() > MAX_REVIEW_BYTES || !is_json(&review) {
            return Err(Failure::BadAnswer("the patches so far make the review too large"));
        }
        Ok(review.into())
    }

    /// A patch that fails changes nothing.
    pub fn apply(&mut self, patch: &Bytes, is_diff: bool) -> Result<(), Failure> {
        if patch.is_empty() {
            return Ok(());
        }
        let whole = || parse::<Patch>(patch).ok_or(MALFORMED);
        if self.changes > 0 {
            let patch = whole()?;
            json_patch::patch(self.tree()?, &patch).or(Err(UNFIT))?;
        } else if is_diff {
            let heads = parse::<Vec<Head>>(patch).ok_or(MALFORMED)?;
            self.first_paths = heads.into_iter().map(|Head { op, path }| (path, op == Verb::Add)).collect();
            self.first = patch.clone();
        } else {
            (self.first, self.first_paths) = written(&smallest(&self.body[self.object.clone()], &whole()?)?);
        }
        self.changes += 1;
        Ok(())
    }

    /// Gives one patch for all changes, with its paths, or none if the changes cancel out.
    pub fn into_patch(self, has_private_keys: bool) -> Option<(Bytes, Vec<String>)> {
        let (patch, paths) =
            self.trees.map_or((self.first, self.first_paths), |(sent, current)| written(&diff_trees(&sent, &current)));
        let shown = |(path, is_added): (String, bool)| match path.rsplit_once('/') {
            Some((parent, _)) if is_added && has_private_keys => format!("{parent}/*"),
            _ => path,
        };
        (!paths.is_empty()).then(|| (patch, paths.into_iter().map(shown).collect()))
    }
}

/// This is an operation of a diff, without its value.
#[derive(Deserialize)]
struct Head {
    op: Verb,
    path: String,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Verb {
    Add,
    Remove,
    Replace,
    Move,
    Copy,
}

fn written(patch: &Patch) -> (Bytes, Vec<(String, bool)>) {
    let paths = patch.iter().map(|it| (it.path().to_string(), matches!(it, PatchOperation::Add(_))));
    (serde_json::to_vec(patch).expect("a patch has only JSON values").into(), paths.collect())
}

/// Gives the smallest patch that changes `object` as `patch` does.
fn smallest(object: &[u8], patch: &Patch) -> Result<Patch, Failure> {
    let arena = Arena::with_capacity(4 * object.len().min(64 << 10));
    let sent = str::from_utf8(object).ok().and_then(|text| json::parse(&arena, text).ok()).ok_or_else(not_json)?;
    let operations = patch.iter().map(|operation| {
        let (name, from, value) = match operation {
            PatchOperation::Add(it) => ("add", "", Some(&it.value)),
            PatchOperation::Remove(_) => ("remove", "", None),
            PatchOperation::Replace(it) => ("replace", "", Some(&it.value)),
            PatchOperation::Move(it) => ("move", it.from.as_str(), None),
            PatchOperation::Copy(it) => ("copy", it.from.as_str(), None),
            PatchOperation::Test(it) => ("test", "", Some(&it.value)),
        };
        let value = value.map_or(Value::Null, |value| json::borrow_exactly(&arena, value));
        patch::Operation::new(&arena, name, operation.path().as_str(), from, value)
    });
    let operations = operations.collect::<Result<Vec<_>, _>>().or(Err(UNFIT))?;
    let patched = patch::apply(Node::Kept(sent), &operations, false, &mut { 2 * patch::MAX_PATCH_BYTES });
    Ok(diff(sent, patched.ok().flatten().ok_or(UNFIT)?.view(&arena)))
}

/// Whether it is JSON, and not nested too deep.
fn is_json(bytes: &[u8]) -> bool {
    str::from_utf8(bytes).is_ok_and(|text| scan::explain(text).is_none())
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Option<T> {
    let mut deserializer = serde_json::Deserializer::from_slice(json);
    deserializer.disable_recursion_limit();
    is_json(json).then(|| T::deserialize(&mut deserializer).ok())?
}

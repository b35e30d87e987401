//! Setting what is at a location, as Gatekeeper's mutators do.

use serde_json::{Value as Json, json};
use tollgate_policy::assign::{Assign, Condition, MetadataField, Plan, Step};
use tollgate_policy::matching::Attributes;

use super::Draft;
use super::draft::COPIES;
use super::patch::measure;
use crate::evaluation::Failure;
use crate::weight;

struct Setter<'a> {
    assign: &'a Assign,
    value: Json,
    /// What each use takes of `budget`.
    size: usize,
    budget: usize,
}

/// Returns whether the object changed.
pub(super) fn apply(
    assign: &Assign,
    plan: &Plan,
    request: &Attributes<'_>,
    draft: &mut Draft<'_>,
) -> Result<bool, Failure> {
    let mut next = draft.current()?.clone();
    let value = match assign.from_metadata {
        Some(MetadataField::Name) => json!(next["metadata"]["name"].as_str().unwrap_or_default()),
        Some(MetadataField::Namespace) => json!(if request.is_namespaced() { request.namespace } else { "" }),
        None => assign.merge.as_ref().map_or_else(|| assign.value.clone(), |items| json!(items)),
    };
    let mut setter = Setter { assign, size: measure(&value).0, value, budget: draft.budget };
    let is_set = setter.walk(&mut next, plan).map_err(|problem| format!("at {}, {problem}", assign.location))?;
    weight::reserve(COPIES * (draft.budget - setter.budget))?;
    Ok(is_set && draft.replace(next, setter.budget))
}

fn allows(condition: Option<Condition>, exists: bool) -> bool {
    condition != Some(if exists { Condition::MustNotExist } else { Condition::MustExist })
}

impl Setter<'_> {
    /// Returns whether anything was set. What had to be made on the way stays only then.
    fn walk(&mut self, at: &mut Json, plan: &[(Step, Option<Condition>)]) -> Result<bool, &'static str> {
        let [(step, condition), rest @ ..] = plan else { return self.set(at) };
        let mut made = match (step, &mut *at) {
            (Step::Field(name), Json::Object(fields)) => match fields.get_mut(name).filter(|it| !it.is_null()) {
                found if !allows(*condition, found.is_some()) => return Ok(false),
                Some(found) => return self.walk(found, rest),
                None => match rest.first() {
                    Some((Step::Field(_), _)) => json!({}),
                    Some((Step::Items(..), _)) => json!([]),
                    None => Json::Null,
                },
            },
            (Step::Items(key, wanted), Json::Array(items)) => {
                let (mut is_set, mut exists) = (false, false);
                for item in items.iter_mut().filter(|item| wanted.as_ref().is_none_or(|it| item.get(key) == Some(it))) {
                    exists = true;
                    is_set |= allows(*condition, true) && self.walk(item, rest)?;
                }
                match wanted {
                    Some(wanted) if !exists && allows(*condition, false) => json!({key: wanted}),
                    _ => return Ok(is_set),
                }
            }
            (Step::Field(_), _) => return Err("the object has something that is no map"),
            (Step::Items(..), _) => return Err("the object has something that is no list"),
        };
        let is_set = self.walk(&mut made, rest)?;
        match (step, at) {
            _ if !is_set => {}
            (Step::Field(name), at) => at[name] = made,
            (_, at) => at.as_array_mut().into_iter().for_each(|items| items.push(made.take())),
        }
        Ok(is_set)
    }

    /// `at` is null if there is nothing yet.
    fn set(&mut self, at: &mut Json) -> Result<bool, &'static str> {
        self.budget = self.budget.checked_sub(self.size).ok_or("the patches add more than 32 MiB")?;
        match (self.assign, at) {
            (Assign { image: Some(image), .. }, at @ (Json::String(_) | Json::Null)) => {
                *at = image.apply(at.as_str().unwrap_or_default()).into()
            }
            (Assign { image: Some(_), .. }, _) => return Err("the object has something that is no string"),
            (Assign { merge: Some(wanted), .. }, Json::Array(items)) => {
                wanted.iter().for_each(|item| items.extend((!items.contains(item)).then(|| item.clone())));
            }
            (Assign { prune: Some(unwanted), .. }, Json::Array(items)) => items.retain(|item| !unwanted.contains(item)),
            (Assign { prune: Some(_), .. }, Json::Null) => return Ok(false),
            (Assign { merge: None, prune: None, .. }, at) | (_, at @ Json::Null) => *at = self.value.clone(),
            _ => return Err("the object has something that is no list"),
        }
        Ok(true)
    }
}

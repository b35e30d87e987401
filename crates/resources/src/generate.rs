//! Bringing a trigger's objects in line with what its task wants.

use std::collections::HashMap;

use serde_json::Value as Json;
use tollgate_engine::{Acted, Effect};
use tollgate_value::{Arena, json::borrow};
use twox_hash::XxHash3_64;

use crate::desired::{Desired, has_all_of, has_same_content};
use crate::inventory::Owned;
use crate::labels;
use crate::place::{Place, metadata};
use crate::run::{Run, Trigger, Visit};
use crate::write::{Refusal, Verb, Write};

impl Run<'_> {
    /// `missing` are the objects that the evaluation asked for by name, and that do not exist.
    pub(crate) async fn generate(&self, trigger: &Trigger<'_>, acted: Acted, missing: Vec<Place>, visit: &mut Visit) {
        let (uid, prunes) =
            (metadata(trigger.object.value(), "uid"), self.task.task.generation().is_some_and(|it| it.prunes));
        let (effects, wanted) = match acted {
            Acted::Spared => return,
            Acted::NoMatch => return self.remover().remove_all(self.inventory.of_trigger(uid).collect(), visit).await,
            // In CEL, a source that is gone is an error. A copy has the name of its source.
            Acted::Failed(_) => {
                let is_of = |place: &Place, source: &Place| {
                    (&place.served.kind, &place.name) == (&source.served.kind, &source.name)
                };
                let orphans = self
                    .inventory
                    .of_trigger(uid)
                    .filter(|(place, owned)| owned.is_copy && missing.iter().any(|it| is_of(place, it)));
                return self.remover().remove_all(Vec::from_iter(orphans.filter(|_| prunes)), visit).await;
            }
            Acted::Wants(effects) => {
                let wanted = self.place_all(trigger, &effects, visit).await;
                (effects, wanted)
            }
        };
        // If some object could not be placed, it is not known which of the stored ones are left over.
        let is_complete = !visit.is_unfinished;
        let Wanted { objects, positions } = wanted;
        for (place, desired) in objects {
            if let Err(refusal) = self.keep(trigger, &place, desired, visit).await {
                visit.note_refusal(&place, refusal, self.has_secret(trigger));
            }
            visit.interests.insert(place);
        }
        let mut without_copies = Vec::new();
        for effect in &effects {
            let Effect::NoCopies { kind, namespace, name, missing_source } = effect else { continue };
            without_copies.push((kind, namespace, name));
            missing_source.iter().for_each(|source| visit.fail(format!("the source {source:.600} does not exist")));
        }
        let is_left_over = |(place, owned): &(&Place, &Owned)| {
            let is_named = |(kind, namespace, name): &(&String, &String, &Option<String>)| {
                (*kind, *namespace) == (&place.served.kind, &place.namespace)
                    && name.as_ref().is_none_or(|it| *it == place.name)
            };
            is_complete
                && !positions.contains_key(*place)
                && (prunes || (owned.is_copy && without_copies.iter().any(is_named)))
        };
        self.remover().remove_all(Vec::from_iter(self.inventory.of_trigger(uid).filter(is_left_over)), visit).await;
    }

    /// Of two objects for one place, the later counts.
    async fn place_all(&self, trigger: &Trigger<'_>, effects: &[Effect], visit: &mut Visit) -> Wanted {
        let mut wanted = Wanted::default();
        for effect in effects {
            let Some(desired) = Desired::new(effect, &self.inventory.owner, trigger.object.value()) else { continue };
            let placed = async {
                let mut desired = desired?;
                let served = self.site.kinds.one(&desired.kind()).await?;
                if !served.namespaced {
                    desired.leave_namespace();
                }
                let [namespace, name] = desired.names();
                let place = Place::new(&served, namespace, name);
                self.check_reach(&place).map(|()| (place, desired))
            };
            match placed.await {
                Ok((place, _)) if self.task.task.synchronizes() && !self.inventory.has_kind(&place.served) => {
                    visit.unlisted.push(place.served);
                    visit.is_unfinished = true;
                }
                Ok((place, desired)) => wanted.insert(place, desired),
                Err(trouble) => visit.fail(trouble),
            }
        }
        wanted
    }

    async fn keep(
        &self,
        trigger: &Trigger<'_>,
        place: &Place,
        desired: Desired,
        visit: &mut Visit,
    ) -> Result<(), Refusal> {
        let (hash, known) = (XxHash3_64::oneshot(desired.object.to_string().as_bytes()), self.inventory.get(place));
        if known.is_some_and(|it| it.verified == Some(hash)) {
            return Ok(());
        }
        let generation = self.task.task.generation().cloned().unwrap_or_default();
        let stored = match self.site.api.get(&place.path()).await? {
            None => {
                let verb = if generation.are_applied { Verb::Apply } else { Verb::Create };
                self.write(Write::new(verb, place, desired.object), visit).await?
            }
            Some(stored) => {
                if !self.may_replace(trigger, place, &stored, visit) || !generation.synchronizes {
                    return Ok(());
                }
                self.change(place, &desired, stored, known.is_some_and(|it| it.verified.is_some()), visit).await?
            }
        };
        let owned = Owned { verified: Some(hash), is_confirmed: true, ..Owned::of(borrow(&Arena::new(), &stored)) };
        visit.owned.extend(generation.synchronizes.then(|| (place.clone(), Some(owned))));
        Ok(())
    }

    fn may_replace(&self, trigger: &Trigger<'_>, place: &Place, stored: &Json, visit: &mut Visit) -> bool {
        let arena = Arena::new();
        let stored = borrow(&arena, stored);
        let was_own = self.inventory.get(place).filter(|it| it.is_confirmed && it.uid == metadata(stored, "uid"));
        if !metadata(stored, "deletionTimestamp").is_empty() {
            visit.is_unfinished = true;
            return false;
        } else if was_own.is_none() && !self.inventory.owner.owns(stored) {
            visit.troubles.push(format!("{place} exists and is left as it is, since {}", labels::maker(stored)));
            return false;
        }
        let other = was_own.map_or(labels::trigger_of(stored), |it| &it.trigger);
        trigger.is_changed
            || other == metadata(trigger.object.value(), "uid")
            || other.is_empty()
            || !(trigger.exists)(other)
    }

    /// Gives the object as it is stored afterwards. Unless it `is_outdated` for sure, a dry run tells whether the
    /// difference is only what kube-apiserver and its webhooks add.
    async fn change(
        &self,
        place: &Place,
        desired: &Desired,
        stored: Json,
        is_outdated: bool,
        visit: &mut Visit,
    ) -> Result<Json, Refusal> {
        let (verb, mut body) = match self.task.task.generation().is_some_and(|it| it.are_applied) {
            true => (Verb::Apply, desired.object.clone()),
            false => (Verb::Replace, desired.in_place_of(&stored)),
        };
        body["metadata"]["resourceVersion"] = stored["metadata"]["resourceVersion"].clone();
        let is_same = verb == Verb::Replace && has_same_content(&body, &stored);
        let write = Write { before: Some(&stored), ..Write::new(verb, place, body) };
        if is_same {
            return Ok(stored);
        } else if !is_outdated {
            match write.send(&self.site.api, true).await {
                Ok(result) if has_same_content(&result, &stored) => return Ok(stored),
                // Some kinds, such as Job, get fields that cannot be taken out again.
                Err(error) if error.has_code(422) && has_all_of(&stored, &desired.object) => return Ok(stored),
                _ => {}
            }
        }
        self.write(write, visit).await
    }

    pub(crate) async fn write(&self, write: Write<'_>, visit: &mut Visit) -> Result<Json, Refusal> {
        visit.writes += 1;
        self.writer.write(write).await
    }
}

/// These are the objects of one trigger. They keep their order, since one may be the Namespace of the next.
#[derive(Default)]
struct Wanted {
    objects: Vec<(Place, Desired)>,
    positions: HashMap<Place, usize>,
}

impl Wanted {
    fn insert(&mut self, place: Place, desired: Desired) {
        match self.positions.get(&place) {
            Some(position) => self.objects[*position].1 = desired,
            None => {
                self.positions.insert(place.clone(), self.objects.len());
                self.objects.push((place, desired));
            }
        }
    }
}

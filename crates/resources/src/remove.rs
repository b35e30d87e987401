//! Deleting generated objects.

use serde_json::json;
use tollgate_cluster::Api;
use tollgate_value::{Arena, json::borrow};

use crate::inventory::Owned;
use crate::labels::{self, Owner};
use crate::place::{Place, metadata};
use crate::run::{Run, Visit};
use crate::write::{Refusal, Verb, Write, Writer};

/// A remover deletes the objects of an owner, whose task may be gone.
pub struct Remover<'a> {
    pub api: &'a Api,
    pub owner: &'a Owner,
    pub writer: &'a dyn Writer,
}

impl Run<'_> {
    pub fn remover(&self) -> Remover<'_> {
        Remover { api: &self.site.api, owner: &self.inventory.owner, writer: self.writer }
    }
}

impl Remover<'_> {
    /// Deletes objects of the inventory, each only if it is still the task's own.
    pub async fn remove_all(&self, all: Vec<(&Place, &Owned)>, visit: &mut Visit) {
        for (place, owned) in all {
            match self.remove(place, owned, visit).await {
                Ok(()) => visit.owned.push((place.clone(), None)),
                Err(refusal) => visit.note_refusal(place, refusal, false),
            }
        }
    }

    async fn remove(&self, place: &Place, owned: &Owned, visit: &mut Visit) -> Result<(), Refusal> {
        let Some(stored) = self.api.get(&place.path()).await? else { return Ok(()) };
        let is_due = {
            let arena = Arena::new();
            let stored = borrow(&arena, &stored);
            let is_same = metadata(stored, "uid") == owned.uid && labels::trigger_of(stored) == owned.trigger;
            if is_same && !owned.is_confirmed && !labels::has_own_labels(stored) {
                return Err(Refusal::Declined("it has the policy's labels, but somebody else has set them".into()));
            }
            is_same && self.owner.owns(stored) && metadata(stored, "deletionTimestamp").is_empty()
        };
        if is_due {
            let preconditions = json!({"uid": owned.uid, "resourceVersion": stored["metadata"]["resourceVersion"]});
            let options = json!({"preconditions": preconditions, "propagationPolicy": "Background"});
            visit.writes += 1;
            match self.writer.write(Write::new(Verb::Delete, place, options)).await {
                Err(Refusal::Api(error)) if error.has_code(404) => {}
                result => drop(result?),
            }
        }
        Ok(())
    }
}

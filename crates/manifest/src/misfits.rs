//! Sets aside the values for which kube-apiserver would refuse an object, so that the rest can be given its defaults.

use serde_json::Value as Json;
use tollgate_policy::shapes::{Holds, Place};

use super::Kind;
use super::decode::{fits, is_base64, metadata};

/// These are the values that were taken out of one value, by where they stood in it.
pub(super) enum Misfits {
    Whole(Json),
    InFields(Vec<(String, Misfits)>),
    /// The positions are those before anything was taken out, in ascending order.
    InItems(Vec<(usize, Misfits)>),
}

impl Misfits {
    /// Takes out of an object all that keeps it from being decoded.
    pub fn take(object: &mut Json, kind: &Kind) -> Option<Self> {
        match Place::built_in(&kind.api_version(), &kind.kind) {
            Some(place) => Self::within(object, place, false),
            None => Self::in_fields(object, |name, value| {
                Self::within(value, metadata().filter(|_| name == "metadata")?, false)
            }),
        }
    }

    /// With `is_encoded`, the strings must be base64. The caller removes a value that is given back whole.
    fn within(value: &mut Json, place: Place<'_>, is_encoded: bool) -> Option<Self> {
        if !fits(value, place) || (is_encoded && !is_base64(value)) {
            return Some(Self::Whole(value.take()));
        }
        match (place.holds(), &mut *value) {
            (Holds::List(item), Json::Array(items)) => {
                let (mut taken, mut positions) = (Vec::new(), 0..);
                items.retain_mut(|value| note(&mut taken, positions.next().zip(Self::within(value, item, false))));
                (!taken.is_empty()).then_some(Self::InItems(taken))
            }
            (Holds::Entries, _) => {
                Self::in_fields(value, |name, value| Self::within(value, place.field(name)?, is_encoded))
            }
            // A field that is null counts as absent.
            (Holds::Fields, _) => Self::in_fields(value, |name, value| {
                let inner = place.field(name).filter(|_| !value.is_null())?;
                Self::within(value, inner, (place.name(), name) == ("core.v1.Secret", "data"))
            }),
            _ => None,
        }
    }

    fn in_fields(value: &mut Json, take: impl Fn(&str, &mut Json) -> Option<Self>) -> Option<Self> {
        let mut taken = Vec::new();
        value.as_object_mut()?.retain(|name, value| note(&mut taken, take(name, value).map(|it| (name.clone(), it))));
        (!taken.is_empty()).then_some(Self::InFields(taken))
    }

    /// Puts each value back where it stood, in place of any default. A list or map that was dropped as empty comes back.
    pub fn restore(self, value: &mut Json) {
        match self {
            Self::Whole(written) => *value = written,
            Self::InFields(fields) => {
                if !value.is_object() {
                    *value = Json::Object(Default::default());
                }
                fields.into_iter().for_each(|(name, inner)| inner.restore(&mut value[name]));
            }
            Self::InItems(taken) => {
                let mut items = value.as_array_mut().map(std::mem::take).unwrap_or_default().into_iter();
                let mut all = Vec::new();
                for (position, inner) in taken {
                    all.extend(items.by_ref().take(position - all.len()));
                    let stayed = if matches!(inner, Self::Whole(_)) { None } else { items.next() };
                    let mut item = stayed.unwrap_or_default();
                    inner.restore(&mut item);
                    all.push(item);
                }
                *value = all.into_iter().chain(items).collect();
            }
        }
    }
}

/// Adds what was found in a field or an item to `taken`, and tells whether that field or item stays.
fn note<Step>(taken: &mut Vec<(Step, Misfits)>, found: Option<(Step, Misfits)>) -> bool {
    let stays = !matches!(found, Some((_, Misfits::Whole(_))));
    taken.extend(found);
    stays
}

//! What becomes of JSON that kube-apiserver reads into its types and writes out again: wrong types are refused, empty
//! values go, quantities take their canonical form, and defaults appear.

use base64::Engine;
use serde_json::Value as Json;
use tollgate_policy::FieldError;
use tollgate_policy::shapes::{Holds, Place};
use tollgate_policy::spelling::suggestion;
use tollgate_value::{quantity, secrets};

use super::custom::Pruner;
use super::{Kind, defaults};

const MAX_UNKNOWN: usize = 10;
const QUANTITY: &str = "api.resource.Quantity";
/// The fields that are left out when they are false or 0. Most others of their types tell that from being absent.
const PLAIN: [&str; 19] = [
    "failureThreshold",
    "globalDefault",
    "healthCheckNodePort",
    "hostIPC",
    "hostNetwork",
    "hostPID",
    "hostPort",
    "initialDelaySeconds",
    "minReadySeconds",
    "nodePort",
    "paused",
    "periodSeconds",
    "publishNotReadyAddresses",
    "readOnly",
    "stdin",
    "stdinOnce",
    "successThreshold",
    "tty",
    "unschedulable",
];
/// The fields that stay when they are empty strings.
const KEPT_EMPTY: [&str; 4] = ["ingressClassName", "runtimeClassName", "storageClassName", "volumeAttributesClassName"];

/// An unknown field is one that the object's kind does not have. No error here quotes a value.
#[derive(Clone)]
pub struct UnknownField {
    pub error: FieldError,
    /// The kind has a field with nearly this name.
    pub is_misspelt: bool,
}

/// Gives the fields that the kind does not have. kube-apiserver drops them, and so does this, apart from those that a
/// later Kubernetes may have.
pub(super) fn decode(object: &mut Json, kind: &Kind) -> Result<Vec<UnknownField>, FieldError> {
    let mut decoder = Decoder { path: String::new(), unknown: Vec::new(), is_secret: secrets::is_kind(&kind.kind) };
    if let Some(place) = Place::built_in(&kind.api_version(), &kind.kind) {
        decoder.value(object, place)?;
        return Ok(decoder.unknown);
    }
    if let (Some(value), Some(place)) = (object.get_mut("metadata").filter(|it| !it.is_null()), metadata()) {
        decoder.path.push_str(".metadata");
        decoder.value(value, place)?;
    }
    if let Some(schema) = kind.schema.as_deref().filter(|schema| schema.is_object()) {
        let mut on_dropped = |path: &[String], parent: &Json| {
            if decoder.unknown.len() < MAX_UNKNOWN {
                let known = parent["properties"].as_object().into_iter().flat_map(|it| it.keys()).map(String::as_str);
                let hint = suggestion(path.last().map_or("", String::as_str), known);
                // The object may have a Secret inside, whose value a typing mistake has made a part of a key.
                let is_plain = |step: &&String| secrets::is_plain_key(step.trim_matches(['[', ']']));
                let steps: Vec<_> =
                    path.iter().map(|step| Some(step).filter(is_plain).map_or("*", String::as_str)).collect();
                let problem = format!("the CustomResourceDefinition has no such field, so it is dropped{hint}");
                let error = FieldError::new(steps.join(".").replace(".[", "["), problem);
                decoder.unknown.push(UnknownField { error, is_misspelt: !hint.is_empty() });
            }
        };
        Pruner { on_dropped: &mut on_dropped, path: Vec::new() }.object(object, schema);
    }
    Ok(decoder.unknown)
}

struct Decoder {
    path: String,
    unknown: Vec<UnknownField>,
    is_secret: bool,
}

impl Decoder {
    /// A key as messages show it. A typing mistake can make a Secret's value a part of its key.
    fn shown<'a>(&self, key: &'a str) -> &'a str {
        if self.is_secret && !secrets::is_plain_key(key) { "*" } else { key }
    }

    fn problem(&self, message: impl Into<String>) -> FieldError {
        FieldError::new(self.path.trim_start_matches('.'), message.into())
    }

    fn under(
        &mut self,
        step: [&str; 2],
        job: impl FnOnce(&mut Self) -> Result<(), FieldError>,
    ) -> Result<(), FieldError> {
        let length = self.path.len();
        self.path.extend(step);
        job(self).map(|()| self.path.truncate(length))
    }

    fn value(&mut self, value: &mut Json, place: Place<'_>) -> Result<(), FieldError> {
        match (place.holds(), &mut *value) {
            (Holds::Anything, _) if place.name() == QUANTITY => {
                *value =
                    canonical(value).ok_or_else(|| self.problem("must be a quantity, such as 500m or 2Gi"))?.into();
            }
            (Holds::String, Json::Null) => *value = "".into(),
            (Holds::List(item), Json::Array(items)) => {
                for (i, value) in items.iter_mut().enumerate() {
                    self.under([&format!("[{i}"), "]"], |this| this.value(value, item))?;
                }
            }
            (Holds::Fields | Holds::Entries, Json::Object(_)) => self.map(value, place)?,
            (Holds::Fields, Json::Null) => {
                *value = Json::Object(Default::default());
                self.map(value, place)?;
            }
            _ => return wanted_type(value, place).map_or(Ok(()), |it| Err(self.problem(format!("must be {it}")))),
        }
        Ok(())
    }

    /// Notes a field that `place` lacks, and tells whether it stays. One that is misspelt or in the wrong place does not.
    fn unknown_field(&mut self, name: &str, place: Place<'_>) -> bool {
        let hint = suggestion(name, place.field_names());
        let stays = hint.is_empty() && !Place::is_built_in_field(name) && place.name() != "meta.v1.ObjectMeta";
        if self.unknown.len() < MAX_UNKNOWN {
            let field = format!("{}.{}", self.path, self.shown(name)).trim_start_matches('.').to_owned();
            let fate = if stays { "" } else { ", so it is dropped" };
            let error = FieldError::new(field, format!("Kubernetes 1.34 has no such field{fate}{hint}"));
            self.unknown.push(UnknownField { error, is_misspelt: !hint.is_empty() });
        }
        stays
    }

    fn map(&mut self, value: &mut Json, place: Place<'_>) -> Result<(), FieldError> {
        let Some(fields) = value.as_object_mut() else { return Ok(()) };
        let (is_struct, mut result) = (matches!(place.holds(), Holds::Fields), Ok(()));
        fields.retain(|name, value| {
            let inner = place.field(name);
            if result.is_err() || (is_struct && value.is_null()) {
                return result.is_err();
            }
            let Some(inner) = inner else { return self.unknown_field(name, place) };
            result = self.under([".", self.shown(name)], |this| this.value(value, inner));
            !(is_struct && is_left_out(name, value, inner, place))
        });
        result?;
        if place.name() == "core.v1.Secret" {
            let data = fields.get("data").and_then(Json::as_object).into_iter().flatten();
            if let Some((key, _)) = data.into_iter().find(|(_, value)| !is_base64(value)) {
                return Err(FieldError::new(format!("data.{}", self.shown(key)), "must be base64"));
            }
        }
        defaults::of_built_in(place.name(), value);
        Ok(())
    }
}

/// Gives the type of `metadata`, which custom resources share with the built-in kinds.
pub(super) fn metadata() -> Option<Place<'static>> {
    Place::built_in("v1", "Pod")?.field("metadata")
}

/// Tells whether a value can stand in a place. What is inside the value is not looked at.
pub(super) fn fits(value: &Json, place: Place<'_>) -> bool {
    if place.name() == QUANTITY { canonical(value).is_some() } else { wanted_type(value, place).is_none() }
}

pub(super) fn is_base64(value: &Json) -> bool {
    base64::engine::general_purpose::STANDARD.decode(super::text(value).replace(['\n', '\r'], "")).is_ok()
}

/// Names the type that a place holds, if the value has another.
fn wanted_type(value: &Json, place: Place<'_>) -> Option<&'static str> {
    Some(match (place.holds(), value) {
        (Holds::Anything, _)
        | (Holds::String, Json::String(_) | Json::Null)
        | (Holds::Number, Json::Number(_))
        | (Holds::Boolean, Json::Bool(_))
        | (Holds::List(_), Json::Array(_))
        | (Holds::Fields, Json::Object(_) | Json::Null)
        | (Holds::Entries, Json::Object(_)) => return None,
        (Holds::String, Json::Bool(_) | Json::Number(_)) => "a string; put it in quotes",
        (Holds::String, _) => "a string",
        (Holds::Number, _) => "a number",
        (Holds::Boolean, _) => "true or false",
        (Holds::List(_), _) => "a list",
        (Holds::Fields | Holds::Entries, _) => "a map",
    })
}

fn canonical(quantity: &Json) -> Option<String> {
    match quantity {
        Json::String(text) => quantity::canonical(text.trim()).ok(),
        Json::Number(number) => quantity::canonical(&number.to_string()).ok(),
        Json::Null => Some("0".into()),
        _ => None,
    }
}

fn is_left_out(name: &str, value: &Json, place: Place<'_>, parent: Place<'_>) -> bool {
    match (place.holds(), value) {
        (Holds::String, Json::String(text)) => text.is_empty() && !KEPT_EMPTY.contains(&name),
        (Holds::List(_), Json::Array(items)) => {
            items.is_empty() && !(name == "rules" && parent.name().ends_with("Role"))
        }
        // A definition's empty `subresources.status` switches the subresource on.
        (Holds::Entries, Json::Object(entries)) => entries.is_empty() && name != "status",
        (Holds::Boolean, Json::Bool(false)) => PLAIN.contains(&name) && parent.name() != "core.v1.CSIVolumeSource",
        (Holds::Number, _) => {
            *value == 0 && (PLAIN.contains(&name) || parent.name() == "core.v1.Probe" && name == "timeoutSeconds")
        }
        _ => false,
    }
}

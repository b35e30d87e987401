//! Decoding a plugin's configuration.

use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use tollgate_policy::FieldError;

/// This is one plugin's configuration, as the user wrote it.
pub(crate) struct Config<'a> {
    pub name: &'a str,
    /// This is null if there is none.
    pub json: &'a Json,
    /// This is where the configuration stands in its file.
    pub field: &'a str,
}

impl Config<'_> {
    pub fn error(&self, field: &str, message: impl ToString) -> FieldError {
        FieldError {
            field: format!("{}.{field}", self.field).trim_matches('.').to_owned(),
            message: message.to_string(),
        }
    }

    /// `apiVersion` and `kind` may be left out. If they are given, they must be of this `group` and among these `kinds`.
    pub fn decode<T: DeserializeOwned>(&self, group: &str, kinds: &[&str]) -> Result<T, FieldError> {
        let mut fields = match self.json {
            Json::Null => Default::default(),
            Json::Object(fields) => fields.clone(),
            _ => return Err(self.error("", "must be an object")),
        };
        fields.retain(|_, value| !value.is_null());
        let is_of_group =
            |version: &str| version.split_once('/').is_some_and(|(own, _)| group.split(' ').any(|it| it == own));
        if !kinds.is_empty()
            && fields.remove("apiVersion").is_some_and(|version| !version.as_str().is_some_and(is_of_group))
        {
            return Err(self.error("apiVersion", format!("must be a version of {}", group.replace(' ', " or "))));
        }
        if !kinds.is_empty() && fields.remove("kind").is_some_and(|kind| !kinds.iter().any(|known| kind == *known)) {
            return Err(self.error("kind", format!("must be {}", kinds[0])));
        }
        serde_path_to_error::deserialize(Json::Object(fields))
            .map_err(|error| self.error(&error.path().to_string(), error.inner()))
    }
}

//! One write to the cluster.

use async_trait::async_trait;
use hyper::Method;
use serde_json::Value as Json;
use tollgate_cluster::{Api, Error};

use crate::place::Place;

/// A verb says how an object is written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Create,
    Replace,
    /// This is a server-side apply.
    Apply,
    Delete,
}

impl Verb {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Replace | Self::Apply => "change",
            Self::Delete => "delete",
        }
    }
}

/// A write fails if the stored object is no longer the one that it was made for.
pub struct Write<'a> {
    pub verb: Verb,
    pub place: &'a Place,
    pub subresource: &'a str,
    /// This is the object, or the options of a deletion.
    pub body: Json,
    /// This is the stored object that a change replaces.
    pub before: Option<&'a Json>,
    /// A mutation changes these JSON pointers.
    pub paths: Vec<String>,
}

/// A refusal says why a write was not made.
pub enum Refusal {
    Api(Error),
    /// The writer will not make it, for this reason.
    Declined(String),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Api(error)
    }
}

/// A writer makes the writes that a task wants, or only takes note of them.
#[async_trait]
pub trait Writer: Sync {
    /// Gives the object as it was stored.
    async fn write(&self, write: Write<'_>) -> Result<Json, Refusal>;
}

impl<'a> Write<'a> {
    pub(crate) fn new(verb: Verb, place: &'a Place, body: Json) -> Self {
        Self { verb, place, subresource: "", body, before: None, paths: Vec::new() }
    }

    pub async fn send(&self, api: &Api, is_dry_run: bool) -> Result<Json, Error> {
        let Place { served, namespace, .. } = self.place;
        let (method, path, query) = match self.verb {
            Verb::Create if served.namespaced => {
                (Method::POST, served.collection_in(namespace), "fieldManager=tollgate")
            }
            Verb::Create => (Method::POST, served.collection(), "fieldManager=tollgate"),
            Verb::Replace => (Method::PUT, self.place.path(), "fieldManager=tollgate"),
            // Under Kyverno's name, a field that it applied and the policy no longer has is removed.
            Verb::Apply => (Method::PATCH, self.place.path(), "fieldManager=kyverno-generate&force=true"),
            Verb::Delete => (Method::DELETE, self.place.path(), ""),
        };
        let (slash, dry_run) =
            (if self.subresource.is_empty() { "" } else { "/" }, if is_dry_run { "dryRun=All&" } else { "" });
        let path = format!("{path}{slash}{}?{dry_run}{query}", self.subresource);
        serde_json::from_slice(&api.write_and_read(method, &path, &self.body).await?).or(Err(Error::Malformed))
    }
}

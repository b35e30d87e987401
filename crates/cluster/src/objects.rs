//! Single reads that go past every cache, and the one write that admission makes.

use std::sync::Arc;

use futures_util::TryStreamExt;
use hyper::Method;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use tollgate_policy::ParamKind;
use tollgate_policy::built_in::BuiltInKind;
use tollgate_value::{Document, footprint};

use crate::api::{CALL_TIMEOUT, JSON, escape, found};
use crate::discovery::Served;
use crate::watch::{METADATA, decode};
use crate::{Api, Error, Wanted};

const MAX_LISTED_BYTES: usize = 32 << 20;

#[derive(Deserialize)]
struct Page<'a> {
    metadata: Rest,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rest {
    #[serde(default)]
    remaining_item_count: usize,
}

fn served(BuiltInKind { api_version, kind, plural }: &BuiltInKind, namespace: &str) -> Served {
    let [api_version, kind, plural] = [api_version, kind, plural].map(|text| (*text).to_owned());
    Served { api_version, kind, plural, namespaced: !namespace.is_empty() }
}

impl Api {
    pub async fn object(&self, kind: &BuiltInKind, namespace: &str, name: &str) -> Result<Option<Document>, Error> {
        self.stored(&served(kind, namespace), namespace, name).await
    }

    /// Reads an object past every cache, in the form in which a watch gives it.
    pub async fn stored(&self, served: &Served, namespace: &str, name: &str) -> Result<Option<Document>, Error> {
        if !served.can_have(namespace, name) {
            return Ok(None);
        }
        let body = found(self.read(&served.object(namespace, name), JSON, CALL_TIMEOUT).await)?;
        body.map(|body| decode(served, str::from_utf8(&body).or(Err(Error::Malformed))?)).transpose()
    }

    /// Reads all objects of a kind, or those of one namespace or name. An empty namespace has the cluster-scoped ones.
    pub async fn objects(
        &self,
        kind: &ParamKind,
        namespace: Option<&str>,
        name: Option<&str>,
    ) -> Result<Vec<Arc<Document>>, Error> {
        let wanted = Wanted::Kind { api_version: kind.api_version.clone(), kind: kind.kind.clone() };
        let missing = || Error::Status { code: 404, message: format!("the cluster does not serve {wanted}") };
        let served = self.discover(&wanted).await?.ok_or_else(missing)?;
        if let Some((namespace, name)) = namespace.zip(name) {
            return Ok(Vec::from_iter(self.stored(&served, namespace, name).await?.map(Arc::new)));
        } else if namespace.is_some_and(|namespace| !served.can_have(namespace, "any")) {
            return Ok(Vec::new());
        }
        let (mut all, mut bytes) = (Vec::new(), 0);
        let mut list = self.list(served, namespace.filter(|it| !it.is_empty()));
        while let Some(object) = list.try_next().await? {
            bytes += footprint(&object.value(), usize::MAX);
            if bytes > MAX_LISTED_BYTES {
                let message = format!("the list of {wanted} is larger than {} MiB", MAX_LISTED_BYTES >> 20);
                return Err(Error::Status { code: 413, message });
            } else if name.is_none_or(|name| object.value().get("metadata").get("name").as_str() == Some(name)) {
                all.push(Arc::new(object));
            }
        }
        Ok(all)
    }

    /// Reads an object past every cache. The result may have only its metadata.
    pub async fn metadata(&self, served: &Served, namespace: &str, name: &str) -> Result<Option<Document>, Error> {
        let body = found(self.read(&served.object(namespace, name), METADATA, CALL_TIMEOUT).await)?;
        body.map(|body| decode(served, str::from_utf8(&body).or(Err(Error::Malformed))?)).transpose()
    }

    /// The first `limit` pods of a namespace, and how many more it has.
    pub async fn pods(&self, namespace: &str, limit: usize) -> Result<(Vec<Document>, usize), Error> {
        let served = served(BuiltInKind::POD, namespace);
        let body = self
            .read(&format!("/api/v1/namespaces/{}/pods?limit={limit}", escape(namespace)), JSON, CALL_TIMEOUT)
            .await?;
        let parsed = tokio::task::spawn_blocking(move || {
            let page: Page<'_> = serde_json::from_slice(&body).or(Err(Error::Malformed))?;
            let pods = page.items.into_iter().flatten().map(|pod| decode(&served, pod.get()));
            Ok((pods.collect::<Result<_, _>>()?, page.metadata.remaining_item_count))
        });
        parsed.await.or(Err(Error::Malformed))?
    }

    /// It is no error if the namespace exists.
    pub async fn create_namespace(&self, name: &str) -> Result<(), Error> {
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        let result = self.write(Method::POST, "/api/v1/namespaces", &namespace).await;
        result.or_else(|error| if error.has_code(409) { Ok(()) } else { Err(error) })
    }

    /// The resource of a kind, and whether it is namespaced.
    pub async fn resource_of(&self, api_version: &str, kind: &str) -> Result<Option<(String, bool)>, Error> {
        let served = self.discover(&Wanted::Kind { api_version: api_version.into(), kind: kind.into() }).await?;
        Ok(served.map(|served| (served.plural, served.namespaced)))
    }
}

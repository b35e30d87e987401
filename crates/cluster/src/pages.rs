//! Listing a collection with one page in memory.

use std::time::Duration;

use futures_util::stream::BoxStream;
use hyper::body::Bytes;
use hyper::{Method, StatusCode};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio_stream::wrappers::ReceiverStream;
use tollgate_value::Document;

use crate::api::{JSON, escape, within};
use crate::watch::decode;
use crate::{Api, Error, Served};

const TIMEOUT: Duration = Duration::from_secs(60);
/// Pages grow from the first size towards this many bytes, since an object may have a megabyte.
const PAGE_BYTES: usize = 2 << 20;
const FIRST_ITEMS: usize = 50;
const MAX_ITEMS: usize = 500;
const TRIES: u32 = 5;

/// This lists a collection, and holds only one page of it in memory.
pub struct Pages<'a> {
    api: &'a Api,
    path: String,
    /// `None` after the last page.
    token: Option<String>,
    limit: usize,
    body: Bytes,
}

/// A page is one part of a listed collection.
pub struct Page<'a> {
    pub items: Vec<&'a RawValue>,
    /// An estimate of what follows.
    pub left: u64,
}

#[derive(Deserialize)]
struct List<'a> {
    #[serde(default)]
    metadata: Rest,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rest {
    r#continue: String,
    remaining_item_count: u64,
}

impl<'a> Pages<'a> {
    pub fn new(api: &'a Api, path: String) -> Self {
        Self { api, path, token: Some(String::new()), limit: FIRST_ITEMS, body: Bytes::new() }
    }

    pub async fn next(&mut self) -> Result<Option<Page<'_>>, Error> {
        let Some(token) = self.token.take() else { return Ok(None) };
        self.body = Bytes::new();
        self.body = self.fetch(token).await?;
        let List { metadata, items } = serde_json::from_slice(&self.body).or(Err(Error::Malformed))?;
        let items = items.unwrap_or_default();
        self.token = Some(metadata.r#continue).filter(|token| !token.is_empty());
        self.limit = (items.len() * PAGE_BYTES / self.body.len()).clamp(5, MAX_ITEMS);
        Ok(Some(Page { items, left: metadata.remaining_item_count }))
    }

    async fn fetch(&self, mut token: String) -> Result<Bytes, Error> {
        let mut tries = 0;
        loop {
            tries += 1;
            let sign = if self.path.contains('?') { '&' } else { '?' };
            let path = format!("{}{sign}limit={}&continue={}", self.path, self.limit, escape(&token));
            let call = async {
                let (code, body) = self.api.send(Method::GET, &path, JSON, Vec::new()).await?;
                Ok((code, body.collect_bytes().await.map_err(Error::transport)?))
            };
            let error = match within(TIMEOUT, call).await {
                Ok((code, body)) if code.is_success() => return Ok(body),
                // The snapshot has been compacted away. The answer says where to go on among the objects of now.
                Ok((StatusCode::GONE, body))
                    if let Ok(List { metadata, .. }) = serde_json::from_slice(&body)
                        && !metadata.r#continue.is_empty()
                        && tries < TRIES =>
                {
                    token = metadata.r#continue;
                    continue;
                }
                Ok((code, body)) => Error::from_status(code.as_u16(), &body),
                Err(error) => error,
            };
            if tries >= TRIES || !matches!(error, Error::Transport(_) | Error::Status { code: 429 | 500.., .. }) {
                return Err(error);
            }
            tokio::time::sleep(Duration::from_millis(100) * 2u32.pow(tries)).await;
        }
    }
}

impl Api {
    /// Lists the objects of one namespace or of all, in the form in which a watch gives them. An error ends the list.
    pub fn list(&self, served: Served, namespace: Option<&str>) -> BoxStream<'static, Result<Document, Error>> {
        self.list_labelled(served, namespace, "")
    }

    /// Like [`Api::list`], for the objects that a label selector has.
    pub fn list_labelled(
        &self,
        served: Served,
        namespace: Option<&str>,
        selector: &str,
    ) -> BoxStream<'static, Result<Document, Error>> {
        let mut path = namespace.map_or_else(|| served.collection(), |name| served.collection_in(name));
        path.extend((!selector.is_empty()).then(|| format!("?labelSelector={}", escape(selector))));
        let (api, (objects, receiver)) = (self.clone(), tokio::sync::mpsc::channel(32));
        tokio::spawn(async move {
            let mut pages = Pages::new(&api, path);
            let list = async {
                while let Some(page) = pages.next().await? {
                    for item in page.items {
                        _ = objects.send(Ok(decode(&served, item.get())?)).await;
                    }
                }
                Ok(())
            };
            if let Err(error) = tokio::select! { biased; () = objects.closed() => Ok(()), result = list => result } {
                _ = objects.send(Err(error)).await;
            }
        });
        Box::pin(ReceiverStream::new(receiver))
    }
}

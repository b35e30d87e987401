//! Requests to kube-apiserver, as JSON and with deadlines. kube gives the connection and the credentials.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Bytes;
use hyper::header::{ACCEPT, CONTENT_TYPE, HeaderValue, USER_AGENT};
use hyper::{Method, Request, StatusCode};
use kube::client::Body;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value as Json;
use tokio::time::timeout;
use tollgate_value::text::truncate;

use crate::watch::history::History;

pub(crate) const JSON: &str = "application/json";
pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Api {
    client: Client,
    pub(crate) history: Arc<History>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("{message}")]
    Status { code: u16, message: String },
    #[error("cannot reach kube-apiserver: {0}")]
    Transport(String),
    #[error("kube-apiserver's answer has an unexpected form")]
    Malformed,
    #[error(
        "kube-apiserver's watch cache disagrees with etcd, as it does after a restore; restart every kube-apiserver"
    )]
    StaleCache,
}

impl Error {
    pub(crate) fn has_code(&self, wanted: u16) -> bool {
        matches!(self, Self::Status { code, .. } if *code == wanted)
    }

    pub(crate) fn transport(error: impl std::error::Error) -> Self {
        let root = std::iter::successors(error.source(), |error| error.source()).last();
        Self::Transport(root.map_or_else(|| error.to_string(), ToString::to_string))
    }

    pub(crate) fn from_status(code: u16, body: &[u8]) -> Self {
        let status = serde_json::from_slice::<Json>(body).unwrap_or_default();
        let message = status["message"]
            .as_str()
            .map_or_else(|| format!("HTTP status {code}"), |text| truncate(text, 1024).to_owned());
        Self::Status { code: status["code"].as_u64().and_then(|code| code.try_into().ok()).unwrap_or(code), message }
    }
}

/// Turns "not found" into `None`.
pub(crate) fn found<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    result.map(Some).or_else(|error| if error.has_code(404) { Ok(None) } else { Err(error) })
}

/// One segment of a path, or one value in a query.
pub(crate) fn escape(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    utf8_percent_encode(text, RESERVED).to_string()
}

pub(crate) async fn within<T>(time: Duration, call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    timeout(time, call).await.unwrap_or_else(|_| Err(Error::Transport(format!("no answer in {time:?}"))))
}

impl Api {
    pub async fn from_kubeconfig(path: &Path) -> Result<Self, String> {
        Self::from_kubeconfig_with(path, |_| ()).await
    }

    pub(crate) async fn from_kubeconfig_with(path: &Path, adjust: impl FnOnce(&mut Config)) -> Result<Self, String> {
        Self::connect(Some(path), None, adjust).await
    }

    /// For tools. Without a path it finds the kubeconfig as kubectl does.
    pub async fn from_context(path: Option<&Path>, context: Option<String>) -> Result<Self, String> {
        Self::connect(path, context, |_| ()).await
    }

    async fn connect(
        path: Option<&Path>,
        context: Option<String>,
        adjust: impl FnOnce(&mut Config),
    ) -> Result<Self, String> {
        let name = path.map_or("of $KUBECONFIG or ~/.kube/config".into(), |path| path.display().to_string());
        let failed = |error: &dyn std::fmt::Display| format!("cannot use the kubeconfig {name}: {error}");
        let file = path.map_or_else(Kubeconfig::read, Kubeconfig::read_from).map_err(|error| match error {
            kube::config::KubeconfigError::ReadConfig(cause, _) => failed(&cause),
            // The parser's own words may quote a token.
            _ => failed(&"it is not a valid kubeconfig"),
        })?;
        let config = Config::from_custom_kubeconfig(file, &KubeConfigOptions { context, ..Default::default() }).await;
        let mut config = config.map_err(|error| failed(&error))?;
        adjust(&mut config);
        Self::new(config).map_err(|error| failed(&error))
    }

    pub fn in_cluster() -> Result<Self, String> {
        let config = Config::incluster().map_err(|error| error.to_string());
        config.and_then(Self::new).map_err(|error| format!("--in-cluster needs a pod with a service account: {error}"))
    }

    fn new(mut config: Config) -> Result<Self, String> {
        config.connect_timeout = Some(CALL_TIMEOUT);
        config.default_retry = false;
        config.headers.push((USER_AGENT, HeaderValue::from_static(concat!("tollgate/", env!("CARGO_PKG_VERSION")))));
        Client::try_from(config)
            .map(|client| Self { client, history: Arc::default() })
            .map_err(|error| error.to_string())
    }

    /// The pod's namespace, or that of the kubeconfig's context.
    pub fn own_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// Gives the body of a successful answer, unread. It has no deadline.
    pub(crate) async fn open(&self, method: Method, path: &str, accept: &str, body: Vec<u8>) -> Result<Body, Error> {
        let (code, body) = self.send(method, path, accept, body).await?;
        if code.is_success() {
            return Ok(body);
        }
        Err(Error::from_status(code.as_u16(), &body.collect_bytes().await.unwrap_or_default()))
    }

    /// Like [`Api::open`], whatever the status.
    pub(crate) async fn send(
        &self,
        method: Method,
        path: &str,
        accept: &str,
        body: Vec<u8>,
    ) -> Result<(StatusCode, Body), Error> {
        let media_type = if method == Method::PATCH { "application/apply-patch+yaml" } else { JSON };
        let request =
            Request::builder().method(method).uri(path).header(ACCEPT, accept).header(CONTENT_TYPE, media_type);
        let request = request.body(body.into()).map_err(Error::transport)?;
        let (head, body) = self.client.send(request).await.map_err(Error::transport)?.into_parts();
        Ok((head.status, body))
    }

    pub(crate) async fn read(&self, path: &str, accept: &str, time: Duration) -> Result<Bytes, Error> {
        within(time, async {
            self.open(Method::GET, path, accept, Vec::new()).await?.collect_bytes().await.map_err(Error::transport)
        })
        .await
    }

    pub(crate) async fn get(&self, path: &str) -> Result<Option<Json>, Error> {
        let body = found(self.read(path, JSON, CALL_TIMEOUT).await)?;
        body.map(|body| serde_json::from_slice(&body).or(Err(Error::Malformed))).transpose()
    }

    /// Updates an object that has a `resourceVersion`, and creates any other. That is done by applying, since only then
    /// can RBAC limit `create` to one name.
    pub(crate) async fn save(&self, path: &str, object: &Json) -> Result<(), Error> {
        match object["metadata"].get("resourceVersion") {
            Some(_) => self.write(Method::PUT, path, object).await,
            None => self.write(Method::PATCH, &format!("{path}?fieldManager=tollgate"), object).await,
        }
    }

    pub(crate) async fn write(&self, method: Method, path: &str, object: &Json) -> Result<(), Error> {
        self.write_and_read(method, path, object).await.map(drop)
    }

    /// Gives the object as it was stored.
    pub(crate) async fn write_and_read(&self, method: Method, path: &str, object: &Json) -> Result<Bytes, Error> {
        let call = async {
            self.open(method, path, JSON, object.to_string().into())
                .await?
                .collect_bytes()
                .await
                .map_err(Error::transport)
        };
        within(CALL_TIMEOUT, call).await
    }
}

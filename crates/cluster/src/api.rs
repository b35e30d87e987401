//! Requests to kube-apiserver, as JSON and with deadlines. kube gives the connection and the credentials.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Bytes;
use hyper::header::{ACCEPT, CONTENT_TYPE, HeaderValue, USER_AGENT};
use hyper::http::uri::PathAndQuery;
use hyper::{Method, Request, StatusCode, Uri};
use kube::client::Body;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value as Json;
use tokio::time::timeout;
use tollgate_value::text::truncate;

use crate::watch::history::History;

pub const JSON: &str = "application/json";
pub const CALL_TIMEOUT: Duration = Duration::from_secs(5);

/// An `Api` is a connection to kube-apiserver. Its clones share that connection.
#[derive(Clone)]
pub struct Api {
    client: Client,
    pub(crate) history: Arc<History>,
    /// Requests are made as this user.
    impersonated: Option<HeaderValue>,
}

/// This error says why a request to kube-apiserver failed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("{message}")]
    Status { code: u16, message: String },
    #[error("cannot reach kube-apiserver: {0}")]
    Transport(String),
    #[error("kube-apiserver's answer has an unexpected form")]
    Malformed,
    #[error("the server answers 404 for /api/v1, so it is not a kube-apiserver; check its address in the kubeconfig")]
    NotKubernetes,
    #[error(
        "kube-apiserver's watch cache disagrees with etcd, as it does after a restore; restart every kube-apiserver"
    )]
    StaleCache,
}

impl Error {
    pub fn has_code(&self, wanted: u16) -> bool {
        matches!(self, Self::Status { code, .. } if *code == wanted)
    }

    pub fn transport(error: impl std::error::Error) -> Self {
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
pub fn found<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    result.map(Some).or_else(|error| if error.has_code(404) { Ok(None) } else { Err(error) })
}

/// One segment of a path, or one value in a query.
pub fn escape(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    utf8_percent_encode(text, RESERVED).to_string()
}

pub async fn within<T>(time: Duration, call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    timeout(time, call).await.unwrap_or_else(|_| Err(Error::Transport(format!("no answer in {time:?}"))))
}

/// This error says why no client could be made. It never quotes a kubeconfig, which may have a token.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("cannot use the kubeconfig {file}: {cause}")]
    Kubeconfig { file: String, cause: String },
    #[error("--in-cluster needs a pod with a service account: {0}")]
    InCluster(String),
}

impl Api {
    pub async fn from_kubeconfig(path: &Path) -> Result<Self, ConnectError> {
        Self::connect(Some(path), None, |_| ()).await
    }

    /// Connects to a webhook that a kubeconfig describes, and also gives the path of its URL.
    pub async fn of_webhook(kubeconfig: &Path) -> Result<(Self, String), ConnectError> {
        let mut path = String::from("/");
        // kube would take the URL's path for a prefix, and put a slash after it.
        let api = Self::connect(Some(kubeconfig), None, |config| {
            let mut parts = config.cluster_url.clone().into_parts();
            if let Some(own) = parts.path_and_query.replace(PathAndQuery::from_static("/")) {
                path = own.to_string();
            }
            config.cluster_url = Uri::from_parts(parts).unwrap_or_default();
        });
        Ok((api.await?, path))
    }

    /// Connects as a tool does. Without a path it finds the kubeconfig as kubectl does.
    pub async fn from_context(path: Option<&Path>, context: Option<String>) -> Result<Self, ConnectError> {
        Self::connect(path, context, |_| ()).await
    }

    async fn connect(
        path: Option<&Path>,
        context: Option<String>,
        adjust: impl FnOnce(&mut Config),
    ) -> Result<Self, ConnectError> {
        let name = path.map_or("of $KUBECONFIG or ~/.kube/config".into(), |path| path.display().to_string());
        let failed =
            |cause: &dyn std::fmt::Display| ConnectError::Kubeconfig { file: name.clone(), cause: cause.to_string() };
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

    pub fn in_cluster() -> Result<Self, ConnectError> {
        let config = Config::incluster().map_err(|error| ConnectError::InCluster(error.to_string()))?;
        Self::new(config).map_err(|error| ConnectError::InCluster(error.to_string()))
    }

    fn new(mut config: Config) -> Result<Self, kube::Error> {
        config.connect_timeout = Some(CALL_TIMEOUT);
        config.default_retry = false;
        config.headers.push((USER_AGENT, HeaderValue::from_static(concat!("tollgate/", env!("CARGO_PKG_VERSION")))));
        Client::try_from(config).map(|client| Self { client, history: Arc::default(), impersonated: None })
    }

    /// Gives a client on the same connection that impersonates a user, unless no user can have that name.
    pub fn acting_as(&self, user: &str) -> Option<Self> {
        Some(Self { impersonated: Some(user.try_into().ok()?), ..self.clone() })
    }

    /// Counts the times that the cluster was found to have gone back in time, as after a restore of etcd.
    pub fn rewinds(&self) -> tokio::sync::watch::Receiver<u64> {
        self.history.rewinds()
    }

    /// Tells every watch that the cluster has gone back. `known` is the count of rewinds from when the evidence was last
    /// true, so that one restore counts once however many find it.
    pub fn report_rewind(&self, known: u64, evidence: &str) {
        self.history.went_back(known, &evidence);
    }

    /// The pod's namespace, or that of the kubeconfig's context.
    pub fn own_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// Gives the body of a successful answer, unread. It has no deadline.
    pub async fn open(&self, method: Method, path: &str, accept: &str, body: Vec<u8>) -> Result<Body, Error> {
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
        let request = self.impersonated.iter().fold(request, |request, user| request.header("impersonate-user", user));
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

    pub async fn get(&self, path: &str) -> Result<Option<Json>, Error> {
        let body = found(self.read(path, JSON, CALL_TIMEOUT).await)?;
        body.map(|body| serde_json::from_slice(&body).or(Err(Error::Malformed))).transpose()
    }

    /// Updates an object that has a `resourceVersion`, and creates any other. That is done by applying, since only then
    /// can RBAC limit `create` to one name.
    pub async fn save(&self, path: &str, object: &Json) -> Result<(), Error> {
        match object["metadata"].get("resourceVersion") {
            Some(_) => self.write(Method::PUT, path, object).await,
            None => self.write(Method::PATCH, &format!("{path}?fieldManager=tollgate"), object).await,
        }
    }

    pub async fn write(&self, method: Method, path: &str, object: &Json) -> Result<(), Error> {
        self.write_and_read(method, path, object).await.map(drop)
    }

    /// Gives the object as it was stored.
    pub async fn write_and_read(&self, method: Method, path: &str, object: &Json) -> Result<Bytes, Error> {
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

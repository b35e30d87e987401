//! The gRPC hop from the outside: a client of tollgate's worker, and a worker of another make behind its gateway.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::{FutureExt, StreamExt, stream};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::{Value, json};
use tollgate_proto::*;
use tollgate_rig::fixtures::*;
use tollgate_rig::{Authority, Protocol, Signal, Site, connect_tls, eventually};
use tollgate_serve::{Drain, listener, tls};
use tonic::body::Body;
use tonic::codegen::{BoxStream, Service};
use tonic::{Request, Response, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::{assert_contains, site};

pub async fn connect(address: SocketAddr, trust: &Path, identity: Option<&Path>) -> Option<http2::SendRequest<Body>> {
    let stream = connect_tls(address, trust, identity, Protocol::Http2).await.ok()?;
    let (sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await.ok()?;
    tokio::spawn(connection);
    Some(sender)
}

pub async fn health(address: SocketAddr, trust: &Path, identity: Option<&Path>) -> Option<ServingStatus> {
    let sender = connect(address, trust, identity).await?;
    let service = tower::service_fn(|request| sender.clone().send_request(request));
    let mut client = HealthClient::with_origin(service, format!("https://{address}").parse().unwrap());
    Some(client.check(HealthCheckRequest::default()).await.ok()?.into_inner().status())
}

#[tokio::test]
async fn a_worker_judges_nothing_for_a_version_that_is_not_its_own() {
    let site = site(&[validating("never", "false", json!({}))]);
    let worker = site.start("worker", &[]).await;
    let sender = connect(worker.address, &site.tls(), Some(&site.tls())).await.unwrap();
    let service = tower::service_fn(|request| sender.clone().send_request(request));
    let mut client = PolicyWorkerClient::with_origin(service, format!("https://{}", worker.address).parse().unwrap());
    let table = client.watch_routes(WatchRoutesRequest {}).await.unwrap().into_inner().next().await.unwrap().unwrap();
    assert!(table.checks_version);
    for (version, verdict) in [(&*table.version, Verdict::Deny), ("", Verdict::Deny), ("older", Verdict::Unspecified)] {
        let request = ReviewRequest {
            review: create(&pod("web")).to_string().into(),
            phase: Phase::Validate.into(),
            pool: "default".into(),
            timeout_micros: 2_000_000,
            version: version.into(),
            ..ReviewRequest::default()
        };
        let response = client.review(request).await.unwrap().into_inner();
        assert_eq!((response.verdict(), response.other_version), (verdict, version == "older"));
    }
}

#[tokio::test]
async fn a_worker_serves_standard_health_only_to_clients_of_its_authority() {
    let site = site(&[]);
    let worker = site.start("worker", &["--shutdown-delay=1m"]).await;
    let (ours, stranger) = (site.tls(), site.path("stranger"));
    Authority::new("stranger").issue(&stranger, "gateway");
    assert_eq!(health(worker.address, &ours, Some(&ours)).await, Some(ServingStatus::Serving));
    assert_eq!(health(worker.address, &ours, None).await, None);
    assert_eq!(health(worker.address, &ours, Some(&stranger)).await, None);

    let gateway = site
        .spawn("gateway", &["--workers", &worker.address.to_string(), "--tls-dir", stranger.to_str().unwrap()])
        .await;
    gateway.wait_for_log("invalid peer certificate").await;
    assert!(!gateway.is_ready().await);

    worker.signal(Signal::TERM);
    eventually("the worker drains", async || {
        health(worker.address, &ours, Some(&ours)).await == Some(ServingStatus::NotServing)
    })
    .await;
}

/// It has no health service.
pub async fn serve_foreign(site: &Site, worker: Arc<impl PolicyWorker>) -> SocketAddr {
    serve_aging(site, worker, None).await
}

async fn serve_aging(site: &Site, worker: Arc<impl PolicyWorker>, max_age: Option<Duration>) -> SocketAddr {
    let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, tls) = (
        socket.local_addr().unwrap(),
        tls::Acceptor::new(&site.tls(), Some(tls::Peers::of(&site.tls(), Vec::new()))).unwrap(),
    );
    let options = listener::Options {
        name: "foreign",
        tls: Some(tls),
        max_connections: 8,
        max_http2_connections: 8,
        max_age,
        max_streams: 8,
        window: 1 << 20,
    };
    listener::serve(socket, options, Drain::default(), move |request| {
        PolicyWorkerServer::from_arc(worker.clone()).call(request).map(Result::unwrap)
    });
    address
}

/// Knows nothing but the .proto, and answers as the name of the object says.
struct Foreign;

#[tonic::async_trait]
impl PolicyWorker for Foreign {
    async fn watch_routes(&self, _: Request<WatchRoutesRequest>) -> Result<Response<BoxStream<RoutingTable>>, Status> {
        let routes = vec![Route { policy: "Custom/check".into(), pool: "custom".into(), ..Route::default() }];
        let table = RoutingTable { pool: "custom".into(), routes, ..RoutingTable::default() };
        Ok(Response::new(Box::pin(stream::iter([Ok(table)]).chain(stream::pending()))))
    }

    async fn review(&self, request: Request<ReviewRequest>) -> Result<Response<ReviewResponse>, Status> {
        let review: Value = serde_json::from_slice(&request.get_ref().review).unwrap();
        let allow = ReviewResponse { verdict: Verdict::Allow.into(), ..ReviewResponse::default() };
        let patch = |path| json!([{"op": "add", "path": path, "value": 1}]).to_string().into();
        Ok(Response::new(match review["request"]["name"].as_str().unwrap() {
            "patch" => ReviewResponse { patch: patch("/spec/priority"), ..allow },
            "bad-patch" => ReviewResponse { patch: patch("/no/parent"), ..allow },
            "bad-diff" => ReviewResponse { patch: r#"[{"op": "add"}]"#.into(), patch_is_diff: true, ..allow },
            "deny" => ReviewResponse { verdict: Verdict::Deny.into(), ..allow },
            "empty" => ReviewResponse::default(),
            _ => return Err(Status::internal("broken")),
        }))
    }
}

#[tokio::test]
async fn a_worker_of_another_make_is_obeyed_but_cannot_admit_by_accident() {
    let site = site(&[]);
    Authority::new("shared").issue(&site.tls(), "worker");
    let target = format!("--workers=custom={}", serve_foreign(&site, Arc::new(Foreign)).await);
    let gateway = site.start("gateway", &[&target]).await;

    let review = |name| create(&pod(name));
    assert_eq!(
        patch(&gateway.mutate(&review("patch")).await),
        json!([{"op": "add", "path": "/spec/priority", "value": 1}])
    );
    assert_eq!(patch(&gateway.validate(&review("patch")).await), Value::Null);
    for (name, expected) in [
        ("bad-patch", "Custom 'check' denied request: pool 'custom' gave an unusable answer: its patch does not apply"),
        ("bad-diff", "its patch is malformed"),
        ("deny", "pool 'custom' denied the request without explanation"),
        ("empty", "it has no verdict"),
        ("broken", "failed with gRPC status Internal"),
    ] {
        assert_contains(denial(&gateway.mutate(&review(name)).await), expected);
    }
}

#[tokio::test]
async fn a_worker_that_retires_a_connection_and_keeps_its_stream_of_tables_open_is_dialled_again() {
    let site = site(&[]);
    Authority::new("shared").issue(&site.tls(), "worker");
    let address = serve_aging(&site, Arc::new(Foreign), Some(Duration::from_secs(1))).await;
    let gateway = site.start("gateway", &[&format!("--workers=custom={address}")]).await;
    gateway.wait_for_log("its connection takes no more calls").await;
    eventually("it is called again", async || gateway.validate(&create(&pod("patch"))).await["allowed"] == true).await;
}

/// Keeps the version and the policy ids of each call. Its version is never the one that a call has.
struct Changing {
    checks_version: bool,
    calls: Mutex<Vec<(String, Vec<u64>)>>,
}

#[tonic::async_trait]
impl PolicyWorker for Changing {
    async fn watch_routes(&self, _: Request<WatchRoutesRequest>) -> Result<Response<BoxStream<RoutingTable>>, Status> {
        let (pool, checks_version) = ("default".to_owned(), self.checks_version);
        let routes =
            vec![Route { policy: "Custom/check".into(), policy_id: 7, pool: pool.clone(), ..Route::default() }];
        let table =
            RoutingTable { pool, version: "one".into(), routes, checks_version, holdings: None, draining: false };
        Ok(Response::new(Box::pin(stream::iter([Ok(table)]).chain(stream::pending()))))
    }

    async fn review(&self, request: Request<ReviewRequest>) -> Result<Response<ReviewResponse>, Status> {
        let ReviewRequest { version, policy_ids, .. } = request.into_inner();
        let (other_version, verdict) = if version.is_empty() { (false, Verdict::Allow.into()) } else { (true, 0) };
        self.calls.lock().unwrap().push((version, policy_ids));
        Ok(Response::new(ReviewResponse { other_version, verdict, ..ReviewResponse::default() }))
    }
}

#[tokio::test]
async fn a_call_names_its_policies_unless_the_worker_accepts_a_version_in_their_place() {
    let site = site(&[]);
    Authority::new("shared").issue(&site.tls(), "worker");
    let calls = [("one".to_owned(), vec![]), (String::new(), vec![7])];
    for (checks_version, expected) in [(true, &calls[..]), (false, &calls[1..])] {
        let worker = Arc::new(Changing { checks_version, calls: Mutex::default() });
        let target = format!("--workers={}", serve_foreign(&site, worker.clone()).await);
        let gateway = site.start("gateway", &[&target]).await;
        assert_eq!(gateway.validate(&create(&pod("web"))).await["allowed"], true);
        assert_eq!(*worker.calls.lock().unwrap(), expected);
    }
}

//! `ReviewMany` from each end: a client of tollgate's worker, and a worker of another make behind its gateway.

use std::sync::{Arc, Mutex};

use futures_util::{StreamExt, future, stream};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tollgate_proto::*;
use tollgate_rig::fixtures::*;
use tollgate_rig::{Authority, Site, Tollgate, eventually};
use tonic::codegen::BoxStream;
use tonic::{Code, Request, Response, Status, Streaming};

use crate::grpc::{connect, serve_foreign};
use crate::{assert_contains, site};

fn numbered(number: u64, review: String) -> NumberedRequest {
    let request = ReviewRequest {
        review: review.into(),
        phase: Phase::Validate.into(),
        pool: "default".into(),
        timeout_micros: 20_000_000,
        ..ReviewRequest::default()
    };
    NumberedRequest { number, request: Some(request) }
}

#[tokio::test]
async fn a_slow_review_holds_up_no_other_and_a_cancelled_one_gets_no_answer() {
    let mut policies = endless("endless", json!({}), json!({}));
    policies.push(validating("named", "object.metadata.name != 'bad'", json!({})));
    let site = site(&policies);
    let worker = site.start("worker", &["--budget=20s"]).await;
    let sender = connect(worker.address, &site.tls(), Some(&site.tls())).await.unwrap();
    let service = tower::service_fn(|request| sender.clone().send_request(request));
    let mut client = PolicyWorkerClient::with_origin(service, format!("https://{}", worker.address).parse().unwrap());
    let (requests, mut queue) = mpsc::unbounded_channel();
    let answers = client.review_many(stream::poll_fn(move |context| queue.poll_recv(context))).await;
    let mut answers = answers.unwrap().into_inner();

    let review = |name| create(&pod(name)).to_string();
    for (number, review) in (1..).zip([review("slow"), review("web"), review("bad"), "{".into()]) {
        requests.send(numbered(number, review)).unwrap();
    }
    let told = |it: NumberedResponse| (it.number, Code::from(it.code), it.response.map(|it| it.verdict()));
    let mut first: Vec<_> = (&mut answers).take(3).map(|answer| told(answer.unwrap())).collect().await;
    first.sort_by_key(|(number, ..)| *number);
    let expected =
        [(2, Code::Ok, Some(Verdict::Allow)), (3, Code::Ok, Some(Verdict::Deny)), (4, Code::InvalidArgument, None)];
    assert_eq!(first, expected);

    // What is still running when the gateway ends its side is answered.
    requests.send(NumberedRequest { number: 1, request: None }).unwrap();
    let mut last = numbered(5, review("slow"));
    last.request.as_mut().unwrap().timeout_micros = 300_000;
    requests.send(last).unwrap();
    drop(requests);
    let rest: Vec<_> = answers.map(|answer| told(answer.unwrap())).collect().await;
    assert_eq!(rest, [(5, Code::Ok, Some(Verdict::Deny))]);
}

#[tokio::test]
async fn a_small_review_whose_answer_is_too_large_for_the_stream_gets_all_of_it() {
    let value = "lists.range(3000).map(n, object.metadata.annotations.seed).join()";
    let expression = format!("[JSONPatch{{op: 'add', path: '/metadata/annotations/long', value: {value}}}]");
    let site = site(&[mutating("long", &expression, json!({}))]);
    let worker = site.start("worker", &[]).await;
    let gateway = site.start("gateway", &[&format!("--workers={}", worker.address)]).await;
    let object = with(pod("web"), json!({"metadata": {"annotations": {"seed": "x".repeat(100)}}}));
    for _ in 0..3 {
        let changed = patched(&object, &gateway.mutate(&create(&object)).await);
        assert_eq!(changed["metadata"]["annotations"]["long"], "x".repeat(300_000));
    }
}

/// It allows every call of `Review`. On the stream it answers as the name of the object says.
#[derive(Default)]
struct Streamer {
    cancelled: Arc<Mutex<Vec<u64>>>,
    ignored: Arc<Mutex<Vec<u64>>>,
}

fn allowed_by(way: &str) -> ReviewResponse {
    ReviewResponse { verdict: Verdict::Allow.into(), warnings: vec![way.into()], ..ReviewResponse::default() }
}

#[tonic::async_trait]
impl PolicyWorker for Streamer {
    async fn watch_routes(&self, _: Request<WatchRoutesRequest>) -> Result<Response<BoxStream<RoutingTable>>, Status> {
        let routes = vec![Route { policy: "Custom/check".into(), pool: "default".into(), ..Route::default() }];
        let table = RoutingTable { pool: "default".into(), routes, ..RoutingTable::default() };
        Ok(Response::new(Box::pin(stream::iter([Ok(table)]).chain(stream::pending()))))
    }

    async fn review(&self, _: Request<ReviewRequest>) -> Result<Response<ReviewResponse>, Status> {
        Ok(Response::new(allowed_by("call")))
    }

    async fn review_many(
        &self,
        requests: Request<Streaming<NumberedRequest>>,
    ) -> Result<Response<BoxStream<NumberedResponse>>, Status> {
        let (cancelled, ignored) = (self.cancelled.clone(), self.ignored.clone());
        let answer = move |NumberedRequest { number, request }| {
            let Some(request) = request else {
                cancelled.lock().unwrap().push(number);
                return None;
            };
            let review: Value = serde_json::from_slice(&request.review).unwrap();
            let allow = NumberedResponse { number, response: Some(allowed_by("stream")), ..Default::default() };
            Some(Ok(match review["request"]["name"].as_str().unwrap() {
                "empty" => NumberedResponse { response: None, ..allow },
                "broken" => NumberedResponse { code: Code::Internal.into(), ..allow },
                "long-answer" => NumberedResponse { code: Code::OutOfRange.into(), ..allow },
                "misnumbered" => {
                    ignored.lock().unwrap().push(number);
                    NumberedResponse { number: number - 1, ..allow }
                }
                "end" => return Some(Err(Status::internal("the stream is broken"))),
                _ => allow,
            }))
        };
        let answers = requests.into_inner().filter_map(move |request| future::ready(request.ok().and_then(&answer)));
        Ok(Response::new(Box::pin(answers)))
    }
}

async fn way_of(gateway: &Tollgate, object: &Value) -> Value {
    gateway.validate(&create(object)).await["warnings"][0].take()
}

async fn streaming(site: &Site, worker: Arc<Streamer>) -> Tollgate {
    Authority::new("shared").issue(&site.tls(), "worker");
    let target = format!("--workers={}", serve_foreign(site, worker).await);
    let gateway = site.start("gateway", &[&target, "--budget=1s"]).await;
    eventually("the stream is open", async || way_of(&gateway, &pod("web")).await == "stream").await;
    gateway
}

#[tokio::test]
async fn what_does_not_fit_the_stream_gets_a_call_and_so_does_all_once_it_has_ended() {
    let site = site(&[]);
    let gateway = streaming(&site, Arc::default()).await;
    let padded = |bytes| with(pod("web"), json!({"metadata": {"annotations": {"padding": "x".repeat(bytes)}}}));
    assert_eq!(way_of(&gateway, &padded(60 << 10)).await, "stream");
    assert_eq!(way_of(&gateway, &padded(64 << 10)).await, "call");
    assert_eq!(way_of(&gateway, &pod("long-answer")).await, "call");
    assert_contains(denial(&gateway.validate(&create(&pod("end"))).await), "failed with gRPC status Unavailable");
    assert_eq!(way_of(&gateway, &pod("web")).await, "call");
}

#[tokio::test]
async fn a_stream_admits_nothing_by_accident_and_a_review_that_is_given_up_is_cancelled() {
    let (site, worker) = (site(&[]), Arc::<Streamer>::default());
    let gateway = streaming(&site, worker.clone()).await;
    for (name, expected) in [
        ("empty", "it has no verdict"),
        ("broken", "failed with gRPC status Internal"),
        ("misnumbered", "did not answer before the deadline"),
    ] {
        assert_contains(denial(&gateway.validate(&create(&pod(name))).await), expected);
    }
    eventually("the worker is told", async || !worker.cancelled.lock().unwrap().is_empty()).await;
    assert_eq!(*worker.cancelled.lock().unwrap(), *worker.ignored.lock().unwrap());
}

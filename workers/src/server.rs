//! The worker and the standard health service on a socket.

use futures_util::FutureExt;
use tokio::net::TcpListener;
use tollgate_proto::{MAX_MESSAGE_BYTES, MAX_STREAMED_REQUEST_BYTES, PolicyWorkerServer, SERVICE_NAME};
use tollgate_serve::listener::{self, Options};
use tollgate_serve::{Drain, tls};
use tonic_health::ServingStatus;
use tower_service::Service;

use crate::Worker;
use crate::intake::Intake;

pub async fn serve(worker: Worker, socket: TcpListener, tls: tls::Acceptor, drain: Drain) {
    let (reporter, health) = tonic_health::server::health_reporter();
    let report = async move |status| {
        for service in ["", SERVICE_NAME] {
            reporter.set_service_status(service, status).await;
        }
    };
    report(if worker.loaded().now_or_never().is_some() { ServingStatus::Serving } else { ServingStatus::NotServing })
        .await;
    let reviews = PolicyWorkerServer::new(worker.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let streamed = reviews.clone().max_decoding_message_size(MAX_STREAMED_REQUEST_BYTES);
    // A stream gets an eighth of the window, so a few large reviews leave room for the small ones.
    let options = Options {
        name: "grpc",
        tls: Some(tls),
        max_connections: 1024,
        max_http2_connections: 1024,
        max_age: None,
        max_streams: 1024,
        window: 32 << 20,
    };
    let intake = Intake::new();
    listener::serve(socket, options, drain.clone(), move |request| {
        let is_health = request.uri().path().starts_with("/grpc.health.v1.Health/");
        // A stream counts each of its reviews itself.
        let (response, claim) = if request.uri().path().ends_with("/ReviewMany") {
            (streamed.clone().call(request), None)
        } else {
            let (request, claim) = intake.count(request);
            (if is_health { health.clone().call(request) } else { reviews.clone().call(request) }, Some(claim))
        };
        async move {
            let _held_until_the_answer = claim;
            response.await.unwrap_or_else(|never| match never {})
        }
    });
    tokio::spawn(async move {
        tokio::select! { () = worker.loaded() => report(ServingStatus::Serving).await, () = drain.draining() => {} }
        drain.draining().await;
        worker.announce_draining();
        report(ServingStatus::NotServing).await;
    });
}

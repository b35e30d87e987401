//! Clients that connect and do nothing useful.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tollgate_rig::fixtures::*;
use tollgate_rig::{Protocol, connect_tls};

use super::owner_policy;
use crate::{assert_contains, site};

#[tokio::test]
async fn a_flood_of_silent_connections_displaces_neither_a_client_in_use_nor_a_new_one() {
    tollgate_serve::listener::raise_descriptor_limit();
    let site = site(&[owner_policy()]);
    let (server, review) = (site.start("serve", &[]).await, create(&pod("web")));
    let mut in_use = server.client(Protocol::Http1).await;
    in_use.review("/validate", &review).await;
    let mut flood = Vec::new();
    for (address, connections) in [(server.address, 4400), (server.ops, 200)] {
        for _ in 0..connections {
            flood.push(TcpStream::connect(address).await.unwrap());
        }
    }
    assert_contains(denial(&server.validate(&review).await), "owner says no");
    assert_contains(denial(&in_use.review("/validate", &review).await), "owner says no");
    assert!(server.metric("tollgate_dropped_connections_total", &["\"https\"", "evicted"]).await > Some(0.0));
    assert_eq!(flood[4399].read(&mut [0]).await.unwrap(), 0, "a handshake that never starts is cut");
}

#[tokio::test]
async fn a_client_may_take_as_long_over_a_handshake_as_kube_apiserver_does() {
    let site = site(&[owner_policy()]);
    let server = site.start("serve", &[]).await;
    let mut stream = TcpStream::connect(server.address).await.unwrap();
    let closed = tokio::time::timeout(Duration::from_secs(10), stream.read(&mut [0])).await;
    assert!(closed.is_err(), "the gateway gave up first: {closed:?}");
}

#[tokio::test]
async fn stalled_bodies_time_out_and_do_not_keep_out_a_small_review() {
    let site = site(&[owner_policy()]);
    let server = site.start("serve", &["--budget=4s"]).await;
    // Together they want more than both allowances.
    let stall = async |(declared, sent): (usize, usize)| {
        let mut stream = connect_tls(server.address, &site.tls(), None, Protocol::Http1).await.unwrap();
        let head = format!(
            "POST /validate HTTP/1.1\r\nhost: a\r\ncontent-type: application/json\r\ncontent-length: {declared}\r\n\r\n"
        );
        stream.write_all((head + &" ".repeat(sent)).as_bytes()).await.unwrap();
        stream.flush().await.map(|()| stream).unwrap()
    };
    let stalled = join_all([(256 << 10, 255 << 10); 290].into_iter().chain([(30 << 20, 1); 5]).map(stall)).await;
    assert_contains(denial(&server.validate(&create(&pod("web"))).await), "owner says no");
    let statuses = join_all(stalled.into_iter().map(async |mut stream| {
        let mut line = [0; 12];
        stream.read_exact(&mut line).await.map(|_| String::from_utf8_lossy(&line[9..]).into_owned()).unwrap()
    }));
    let statuses: std::collections::BTreeSet<_> = statuses.await.into_iter().collect();
    assert_eq!(statuses, ["408".to_owned(), "503".to_owned()].into());
}

//! After a loss of data, gateways put their holds back, and the leader waits only for those that cannot.

use std::time::Duration;

use tollgate_ledger::{Charge, Ledger, Muster, Opening, Settings, Standing};
use tollgate_rig::{Redis, eventually};

use crate::{LEADER, ask, claim, connect, open, seen, settings, used};

const HOUR: Duration = Duration::from_secs(3600);
const MEMBERS: &str = "tollgate:v1:{a}:members";

async fn controller(server: &Redis) -> tollgate_ledger::Redis {
    tollgate_ledger::Redis::connect(&Settings { is_gateway: false, ..settings(server.url(), "a") }).await.unwrap()
}

async fn begin_again(leader: &dyn Ledger, epoch: &str) {
    eventually("Redis answers", async || leader.lead(LEADER).await.is_ok()).await;
    leader.reset(LEADER, epoch, HOUR).await.unwrap();
}

async fn wait_for(leader: &dyn Ledger, wanted: impl Fn(&Muster) -> bool) {
    eventually("the muster is as expected", async || wanted(&leader.muster(LEADER, false).await.unwrap())).await;
}

async fn reopen(leader: &dyn Ledger) {
    wait_for(leader, |muster| matches!(muster, Muster::Over { .. })).await;
    leader.define(LEADER, "q", Some(&Opening::under("d"))).await.unwrap();
}

/// Waits until every member has called a few more times.
async fn rounds(server: &Redis) {
    for _ in 0..3 {
        let before: Vec<Vec<u8>> = server.call(&["HVALS", MEMBERS]).await;
        eventually("all have called", async || {
            server.call::<Vec<Vec<u8>>>(&["HVALS", MEMBERS]).await.iter().all(|record| !before.contains(record))
        })
        .await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn holds_that_were_not_released_come_back_after_each_loss() {
    let mut server = Redis::start(&[]).await;
    let (leader, first, second) =
        (controller(&server).await, connect(server.url(), "a").await, connect(server.url(), "a").await);
    open(&leader).await;
    for (gateway, object, amount) in [(&first, "a", 1), (&second, "b", 2), (&second, "released", 4)] {
        assert_eq!(ask(gateway, claim(object, amount, 9)).await, Standing::Fits);
    }
    leader.confirm(LEADER, "q", &[seen("released", 0, 1)]).await.unwrap();
    rounds(&server).await;
    server.call::<()>(&["FLUSHALL"]).await;
    begin_again(&leader, "second").await;
    reopen(&leader).await;
    assert_eq!(used(&leader).await, 3);

    server.restart().await;
    begin_again(&leader, "third").await;
    reopen(&leader).await;
    assert_eq!(used(&leader).await, 3);
    assert_ne!(ask(&first, claim("c", 7, 9)).await, Standing::Fits);
    assert_eq!(ask(&first, claim("c", 6, 9)).await, Standing::Fits);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_gateway_that_died_is_waited_for_and_one_that_left_is_not() {
    let server = Redis::start(&[]).await;
    let leader = controller(&server).await;
    open(&leader).await;
    connect(server.url(), "a").await.leave().await;
    rounds(&server).await;
    server.call::<()>(&["FLUSHALL"]).await;
    begin_again(&leader, "second").await;
    reopen(&leader).await;

    // It grants as soon as it has joined, and goes down with the data.
    assert_eq!(ask(&connect(server.url(), "a").await, claim("a", 1, 9)).await, Standing::Fits);
    for epoch in ["third", "fourth"] {
        server.call::<()>(&["FLUSHALL"]).await;
        begin_again(&leader, epoch).await;
        wait_for(&leader, |muster| *muster == Muster::Waiting { missing: 1 }).await;
    }
    assert_eq!(leader.muster(LEADER, true).await, Ok(Muster::Over { quotas: Vec::new() }));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn members_that_all_started_after_the_loss_cannot_end_the_wait() {
    let server = Redis::start(&[]).await;
    let (leader, _gateway) = (controller(&server).await, connect(server.url(), "a").await);
    begin_again(&leader, "first").await;
    rounds(&server).await;
    assert_eq!(leader.muster(LEADER, false).await, Ok(Muster::Waiting { missing: 0 }));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_gateways_of_a_ledger_in_the_first_layout_are_waited_for() {
    let server = Redis::start(&[]).await;
    server.call::<()>(&["EVAL", include_str!("layout_v1.lua"), "0"]).await;
    let leader = controller(&server).await;
    server.call::<()>(&["FLUSHALL"]).await;
    begin_again(&leader, "second").await;
    wait_for(&leader, |muster| *muster == Muster::Waiting { missing: 1 }).await;
}

async fn wait_until_closed(gateway: &dyn Ledger) {
    let charge = Charge { claims: vec![claim("b", 1, 1)], ..Charge::default() };
    eventually("Redis answers", async || {
        gateway.charge(&charge).await.map(|receipt| assert_eq!(receipt.standings, [Standing::Closed])).is_ok()
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn without_info_a_restart_from_an_older_snapshot_is_still_a_loss() {
    let mut server = Redis::start(&["--rename-command", "INFO", ""]).await;
    let (leader, gateway) = (controller(&server).await, connect(server.url(), "a").await);
    open(&leader).await;
    let late = connect(server.url(), "a").await;
    assert_eq!(used(&late).await, 0, "a member that joins the living ends no epoch");
    late.leave().await;
    rounds(&server).await;
    server.call::<()>(&["SAVE"]).await;
    assert_eq!(ask(&gateway, claim("a", 1, 1)).await, Standing::Fits);
    server.restart().await;
    wait_until_closed(&gateway).await;
    begin_again(&leader, "second").await;
    reopen(&leader).await;
    assert_eq!(used(&gateway).await, 1);

    // Nobody is left who had a connection to lose.
    server.call::<()>(&["SAVE"]).await;
    drop((leader, gateway));
    server.restart().await;
    wait_until_closed(&connect(server.url(), "a").await).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn without_info_a_loss_that_keeps_the_connection_is_noticed_by_whoever_lost_a_write() {
    let server = Redis::start(&["--rename-command", "INFO", "", "--enable-debug-command", "yes"]).await;
    let gateway = connect(server.url(), "a").await;
    open(&gateway).await;
    assert_eq!(ask(&gateway, claim("nothing", 0, 1)).await, Standing::Fits);
    server.call::<()>(&["SAVE"]).await;
    assert_eq!(ask(&gateway, claim("a", 1, 1)).await, Standing::Fits);
    server.call::<()>(&["DEBUG", "RELOAD", "NOSAVE"]).await;
    wait_until_closed(&gateway).await;
}

//! Every way in which Redis loses data closes the quotas, and what it stores stays readable.

use std::collections::BTreeMap;

use tollgate_ledger::{Charge, Claim, Error, Found, Ledger, Observation, Opening, Standing};
use tollgate_rig::{Redis, eventually};

use crate::{LEADER, ask, claim, connect, open, seen, used, used_in};

async fn standing_once_connected(ledger: &dyn Ledger) -> Standing {
    let probe = Charge { claims: vec![claim("probe", 1, 9)], dry_run: true, ..Charge::default() };
    eventually("Redis answers", async || ledger.charge(&probe).await.is_ok()).await;
    ledger.charge(&probe).await.unwrap().standings.remove(0)
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_restart_from_an_older_snapshot_is_a_loss() {
    let mut server = Redis::start(&[]).await;
    let ledger = connect(server.url(), "a").await;
    open(&ledger).await;
    server.call::<()>(&["SAVE"]).await;
    ask(&ledger, claim("a", 1, 1)).await;
    server.restart().await;
    assert_eq!(standing_once_connected(&ledger).await, Standing::Closed);
    assert_eq!(ledger.confirm(LEADER, "q", &[]).await, Err(Error::Deposed));
    assert_eq!(ledger.lead("next").await, Ok(Found::Damaged));
    assert_eq!(standing_once_connected(&ledger).await, Standing::Closed, "until the quota is counted again");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_promoted_replica_is_a_loss_and_a_new_replica_is_none() {
    let (primary, replica) = (Redis::start(&[]).await, Redis::start(&[]).await);
    let ledger = connect(primary.url(), "a").await;
    open(&ledger).await;
    replica.follow(&primary).await;
    assert_eq!(ask(&ledger, claim("a", 1, 9)).await, Standing::Fits);
    replica.call::<()>(&["REPLICAOF", "NO", "ONE"]).await;
    assert_eq!(ask(&connect(replica.url(), "a").await, claim("b", 1, 9)).await, Standing::Closed);
    // The first server comes back as the primary, with the other's data.
    primary.follow(&replica).await;
    primary.call::<()>(&["REPLICAOF", "NO", "ONE"]).await;
    assert_eq!(standing_once_connected(&ledger).await, Standing::Closed);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn any_one_key_that_is_evicted_is_a_loss() {
    let server = Redis::start(&[]).await;
    let ledger = connect(server.url(), "a").await;
    for key in ["root", "quota:q", "holds:q"] {
        open(&ledger).await;
        ask(&ledger, claim("a", 1, 1)).await;
        assert_eq!(server.call::<u8>(&["DEL", &format!("tollgate:v1:{{a}}:{key}")]).await, 1);
        assert_ne!(ask(&ledger, claim("b", 1, 1)).await, Standing::Fits, "{key}");
        assert_eq!(ledger.survey(LEADER, &[("q", 0)], Default::default()).await, Err(Error::Deposed), "{key}");
        assert!(!matches!(ledger.lead("next").await, Ok(Found::Intact { .. })), "{key}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_full_server_grants_nothing_and_can_still_release() {
    let server = Redis::start(&[]).await;
    let ledger = connect(server.url(), "a").await;
    open(&ledger).await;
    ask(&ledger, claim("a", 1, 9)).await;
    server.call::<()>(&["CONFIG", "SET", "maxmemory", "1"]).await;
    assert!(ledger.charge(&Charge { claims: vec![claim("b", 1, 9)], ..Charge::default() }).await.is_err());
    ledger.confirm(LEADER, "q", &[seen("a", 0, 1)]).await.unwrap();
    server.call::<()>(&["CONFIG", "SET", "maxmemory", "0"]).await;
    assert_eq!(used(&ledger).await, 0);
}

/// What is written here by hand is the documented layout. A release that cannot open it needs a new version.
#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_ledger_in_the_first_layout_opens_whole() {
    let server = Redis::start(&[]).await;
    let ledger = connect(server.url(), "a").await;
    server.call::<()>(&["EVAL", include_str!("layout_v1.lua"), "0"]).await;
    assert_eq!(
        ledger.lead(LEADER).await,
        Ok(Found::Intact {
            epoch: "e".into(),
            wait: Default::default(),
            quotas: vec![("q".into(), Some(Opening::under("d")))]
        })
    );
    assert_eq!((used(&ledger).await, used_in(&ledger, "q", "abc").await), (2, 5));
    assert_eq!(ask(&ledger, Claim { partition: "abc".into(), ..claim("ns/pods/b", 5, 5) }).await, Standing::Fits);
    assert_eq!(
        ledger.survey(LEADER, &[("q", 0)], Default::default()).await.unwrap().objects,
        [(0, "ns/pods/b".to_owned())]
    );
    let gone = |object| Observation { settles: vec![("uid".into(), 1), ("ns/pods/b".into(), 1)], ..seen(object, 0, 0) };
    ledger.confirm(LEADER, "q", &[gone("ns/pods/a"), gone("ns/pods/b")]).await.unwrap();
    let left: BTreeMap<String, String> = server.call(&["HGETALL", "tollgate:v1:{a}:quota:q"]).await;
    assert_eq!(left, [(String::new(), "1".to_owned())].into());
}

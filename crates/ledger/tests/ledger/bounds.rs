//! Requests cannot fill Redis.

use std::time::Duration;

use tollgate_ledger::{Bucket, Charge, Error, Ledger, Standing};
use tollgate_rig::Redis;

use crate::{ask, claim, connect, open};

/// Adds `ARGV[1]` members with the score `ARGV[2]` to a sorted set, which is quicker than as many charges.
const FILL: &str = "for i = 1, ARGV[1] do redis.call('ZADD', KEYS[1], ARGV[2], i) end";

#[tokio::test]
#[ignore = "needs redis-server"]
async fn buckets_that_last_are_bounded_and_their_index_expires() {
    let server = Redis::start(&[]).await;
    let (ledger, index) = (connect(server.url(), "a").await, "tollgate:v1:{a}:lasting");
    let take = async |key: &str, seconds| {
        let bucket = Bucket { key: key.into(), interval: Duration::from_secs(seconds), burst: 5 };
        ledger.charge(&Charge { buckets: vec![bucket], ..Charge::default() }).await.map(drop)
    };
    assert_eq!(take("known", 3600).await, Ok(()));
    assert!((3000..=3601).contains(&server.call::<i64>(&["TTL", index]).await));
    server.call::<()>(&["EVAL", FILL, "1", index, "199999", "9e15"]).await;
    assert_eq!(take("new", 3600).await, Err(Error::Full));
    assert_eq!((take("known", 3600).await, take("brief", 1).await), (Ok(()), Ok(())));

    server.call::<()>(&["EVAL", FILL, "1", index, "5", "1"]).await;
    assert_eq!(take("new", 3600).await, Ok(()), "buckets that have filled make room");
    assert_eq!(server.call::<u32>(&["ZCARD", index]).await, 199_996);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_objects_with_holds_are_bounded_for_each_quota() {
    let server = Redis::start(&[]).await;
    let ledger = connect(server.url(), "a").await;
    open(&ledger).await;
    server.call::<()>(&["EVAL", FILL, "1", "tollgate:v1:{a}:holds:q", "99999", "1"]).await;
    assert_eq!(ask(&ledger, claim("last", 1, 9)).await, Standing::Fits);
    let more = Charge { claims: vec![claim("more", 1, 9)], ..Charge::default() };
    assert_eq!(ledger.charge(&more).await, Err(Error::Full));
    assert_eq!(ask(&ledger, claim("last", 2, 9)).await, Standing::Fits);
}

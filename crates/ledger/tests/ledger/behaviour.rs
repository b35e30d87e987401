//! What every ledger does.

use std::time::Duration;

use futures_util::future::join_all;
use tollgate_ledger::{
    Amount, BATCH, Bucket, Charge, Claim, Error, Excess, Found, Ledger, MAX_AMOUNT, MAX_NOTICES, Observation, Opening,
    Standing, stored_name,
};
use tollgate_rig::eventually;

use crate::{LEADER, ask, claim, open, seen, used, used_in};

/// Each behaviour gets a ledger of its own.
pub async fn check_all<L: Ledger>(new: impl AsyncFn(&str) -> L) {
    macro_rules! check {
        ($($behaviour:ident),* $(,)?) => {
            let mut count = 0;
            $(
                count += 1;
                let ledger = new(&format!("ledger-{count}")).await;
                assert_eq!(ledger.lead(LEADER).await, Ok(Found::Empty));
                open(&ledger).await;
                $behaviour(&ledger).await;
            )*
        };
    }
    check!(
        notices_add_up_are_bounded_and_are_taken_once,
        a_burst_gets_exactly_the_limit,
        all_quotas_are_held_or_none,
        long_names_and_uids_are_stored_short_and_stay_apart,
        a_survey_can_skip_the_oldest_holds,
        rival_writes_of_one_name_cost_the_largest,
        a_hold_outlasts_observations_of_earlier_versions,
        an_overdrawn_quota_refuses_only_growth,
        a_dry_run_changes_nothing,
        a_closed_quota_is_unknown_and_not_zero,
        partitions_count_apart_and_an_object_can_move,
        a_quota_whose_limits_changed_takes_claims_on_those_that_are_counted,
        a_key_has_one_owner_until_its_last_object_lets_go,
        only_holds_older_than_the_cutoff_expire,
        a_large_hold_expires_although_its_name_is_retried,
        totals_stay_exact_past_the_range_of_a_double,
        an_earlier_leader_is_fenced_off,
        a_scan_names_every_entry,
        a_bucket_gives_its_burst_and_refills,
        an_empty_bucket_takes_no_other_token_and_holds_no_quota,
    );
}

fn bucket(key: &str, interval: Duration, burst: u32) -> Bucket {
    Bucket { key: key.into(), interval, burst }
}

const HOUR: Duration = Duration::from_secs(3600);

async fn a_burst_gets_exactly_the_limit(ledger: &dyn Ledger) {
    let standings = join_all((0..200).map(|i| ask(ledger, claim(&format!("pod-{i}"), 1, 12)))).await;
    assert_eq!(standings.iter().filter(|standing| **standing == Standing::Fits).count(), 12);
    assert!(standings.contains(&Standing::Exceeds(vec![Excess { position: 0, requested: 1, used: 12 }])));
}

async fn all_quotas_are_held_or_none(ledger: &dyn Ledger) {
    for (limit, expected) in [(4, 0), (5, 5)] {
        let claims = vec![claim("a", 5, 10), Claim { quota: "r".into(), ..claim("a", 5, limit) }];
        ledger.charge(&Charge { claims, ..Charge::default() }).await.unwrap();
        assert_eq!((used(ledger).await, used_in(ledger, "r", "").await), (expected, expected));
    }
}

async fn rival_writes_of_one_name_cost_the_largest(ledger: &dyn Ledger) {
    for i in 0..50 {
        assert_eq!(
            ask(ledger, Claim { uid: format!("uid-{i}"), ..claim("a", if i == 1 { 5 } else { 2 }, 5) }).await,
            Standing::Fits
        );
    }
    ledger
        .confirm(LEADER, "q", &[Observation { settles: vec![("uid-49".into(), 7)], ..seen("a", 2, 7) }])
        .await
        .unwrap();
    assert_eq!(used(ledger).await, 5);
    assert_eq!(
        ask(ledger, claim("a", 6, 5)).await,
        Standing::Exceeds(vec![Excess { position: 0, requested: 1, used: 5 }])
    );
}

async fn a_hold_outlasts_observations_of_earlier_versions(ledger: &dyn Ledger) {
    ledger.confirm(LEADER, "q", &[seen("a", 5, 1)]).await.unwrap();
    // Version 2 has shrunk, unseen, and now grows again.
    assert_eq!(ask(ledger, Claim { base_version: 2, ..claim("a", 5, 5) }).await, Standing::Fits);
    for (amount, version, expected) in [(1, 2, 5), (3, 3, 3), (0, u64::MAX, 0)] {
        ledger.confirm(LEADER, "q", &[seen("a", amount, version)]).await.unwrap();
        assert_eq!(used(ledger).await, expected);
    }
}

async fn an_overdrawn_quota_refuses_only_growth(ledger: &dyn Ledger) {
    ledger.confirm(LEADER, "q", &[seen("a", 9, 1)]).await.unwrap();
    // `a` may be long gone, so its charge is no credit for a new one.
    assert_ne!(ask(ledger, claim("a", 1, 5)).await, Standing::Fits);
    assert_ne!(ask(ledger, claim("b", 1, 5)).await, Standing::Fits);
    let mut unrefusable = claim("b", 1, 5);
    unrefusable.amounts[0].limit = None;
    assert_eq!((ask(ledger, unrefusable).await, used(ledger).await), (Standing::Fits, 10));
}

async fn a_dry_run_changes_nothing(ledger: &dyn Ledger) {
    let charge =
        |object, dry_run| Charge { buckets: vec![bucket("k", HOUR, 1)], claims: vec![claim(object, 1, 1)], dry_run };
    for (object, dry_run, granted) in [("a", true, true), ("b", true, true), ("c", false, true), ("d", true, false)] {
        let receipt = ledger.charge(&charge(object, dry_run)).await.unwrap();
        assert_eq!((receipt.waits[0].is_zero(), receipt.standings[0] == Standing::Fits), (granted, granted));
    }
}

async fn a_closed_quota_is_unknown_and_not_zero(ledger: &dyn Ledger) {
    assert_eq!(ask(ledger, Claim { definition: "other".into(), ..claim("a", 1, 9) }).await, Standing::Closed);
    ledger.define(LEADER, "r", None).await.unwrap();
    for (quota, optional, expected) in [("r", false, 0), ("absent", false, 0), ("r", true, 1)] {
        let claims = vec![claim("a", 1, 9), Claim { quota: quota.into(), optional, ..claim("a", 1, 9) }];
        let receipt = ledger.charge(&Charge { claims, ..Charge::default() }).await.unwrap();
        assert_eq!((receipt.standings, used(ledger).await), (vec![Standing::Fits, Standing::Closed], expected));
    }
    ledger.remove(LEADER, "q").await.unwrap();
    assert_eq!(ask(ledger, claim("a", 1, 9)).await, Standing::Closed);
    ledger.define(LEADER, "q", Some(&Opening::under("d"))).await.unwrap();
    assert_eq!(used(ledger).await, 0);
}

async fn partitions_count_apart_and_an_object_can_move(ledger: &dyn Ledger) {
    let awkward = "b\r\n}{ \"\\ \u{0} é";
    ledger.confirm(LEADER, "q", &[Observation { partition: "a".into(), ..seen(awkward, 3, 1) }]).await.unwrap();
    assert_eq!(
        ask(ledger, Claim { partition: awkward.into(), base_version: 1, ..claim(awkward, 3, 3) }).await,
        Standing::Fits
    );
    assert_eq!((used_in(ledger, "q", "a").await, used_in(ledger, "q", awkward).await), (3, 3));
    ledger.confirm(LEADER, "q", &[Observation { partition: awkward.into(), ..seen(awkward, 3, 2) }]).await.unwrap();
    assert_eq!((used_in(ledger, "q", "a").await, used_in(ledger, "q", awkward).await), (0, 3));
}

async fn only_holds_older_than_the_cutoff_expire(ledger: &dyn Ledger) {
    ask(ledger, claim("a", 5, 9)).await;
    assert_eq!(ledger.survey(LEADER, &[("r", 0), ("q", 0)], HOUR).await.unwrap().objects, []);
    let survey = async || ledger.survey(LEADER, &[("r", 0), ("q", 0)], Duration::ZERO).await.unwrap();
    eventually("the hold is overdue", async || survey().await.objects == [(1, "a".to_owned())]).await;
    assert_eq!(survey().await.held, [0, 1]);
    let expires = survey().await.cutoff;
    ask(ledger, Claim { uid: "later".into(), ..claim("a", 2, 9) }).await;
    ledger
        .confirm(LEADER, "q", &[Observation { object: "a".into(), expires, ..Observation::default() }])
        .await
        .unwrap();
    assert_eq!(used(ledger).await, 2);
}

async fn a_large_hold_expires_although_its_name_is_retried(ledger: &dyn Ledger) {
    ask(ledger, claim("a", 8, 9)).await;
    eventually("the hold is overdue", async || {
        !ledger.survey(LEADER, &[("q", 0)], Duration::ZERO).await.unwrap().objects.is_empty()
    })
    .await;
    let expires = ledger.survey(LEADER, &[("q", 0)], Duration::ZERO).await.unwrap().cutoff;
    for i in 0..30 {
        ask(ledger, Claim { uid: "a".repeat(i + 1), ..claim("a", 1, 9) }).await;
    }
    ledger
        .confirm(LEADER, "q", &[Observation { object: "a".into(), expires, ..Observation::default() }])
        .await
        .unwrap();
    assert_eq!(used(ledger).await, 1);
}

async fn totals_stay_exact_past_the_range_of_a_double(ledger: &dyn Ledger) {
    assert_eq!(ask(ledger, claim("a", MAX_AMOUNT - 1, MAX_AMOUNT)).await, Standing::Fits);
    assert_ne!(ask(ledger, claim("b", 2, MAX_AMOUNT)).await, Standing::Fits);
    assert_eq!(ask(ledger, claim("b", 1, MAX_AMOUNT)).await, Standing::Fits);
    let all = |amount| (0..BATCH).map(|i| seen(&format!("huge-{i}"), amount, 1)).collect::<Vec<_>>();
    ledger.confirm(LEADER, "q", &all(MAX_AMOUNT)).await.unwrap();
    assert_eq!(used(ledger).await, u128::from(MAX_AMOUNT) * (BATCH as u128 + 1));
    ledger.confirm(LEADER, "q", &all(0)).await.unwrap();
    ledger.confirm(LEADER, "q", &[seen("a", 0, 1)]).await.unwrap();
    assert_eq!(used(ledger).await, 1);
}

async fn an_earlier_leader_is_fenced_off(ledger: &dyn Ledger) {
    ask(ledger, claim("a", 1, 9)).await;
    ledger.define(LEADER, "r", None).await.unwrap();
    let Ok(Found::Intact { epoch, wait, mut quotas }) = ledger.lead("next").await else { panic!("not intact") };
    quotas.sort_by(|a, b| a.0.cmp(&b.0));
    assert_eq!(
        (&*epoch, wait, quotas),
        ("epoch", Duration::ZERO, vec![("q".into(), Some(Opening::under("d"))), ("r".into(), None)])
    );
    assert_eq!(ledger.confirm(LEADER, "q", &[seen("a", 0, 1)]).await, Err(Error::Deposed));
    assert_eq!(ledger.remove(LEADER, "q").await, Err(Error::Deposed));
    assert_eq!(ledger.reset(LEADER, "late", HOUR).await, Err(Error::Deposed));
    assert_eq!(used(ledger).await, 1);
    assert_eq!(ledger.renew(LEADER, "again").await, Err(Error::Deposed));
    assert_eq!((ledger.renew("next", "renewed").await, ledger.renew("next", "renewed").await), (Ok(()), Ok(())));
    assert_eq!(ledger.remove("next", "q").await, Err(Error::Deposed));
    ledger.reset("renewed", "second", HOUR).await.unwrap();
    assert!(
        matches!(ledger.lead("third").await, Ok(Found::Intact { wait, quotas, .. }) if wait > HOUR / 2 && quotas.is_empty())
    );
}

async fn long_names_and_uids_are_stored_short_and_stay_apart(ledger: &dyn Ledger) {
    let [first, second] = ["1", "2"].map(|end| "x".repeat(100_000) + end);
    for name in [&first, &second, &first] {
        assert_eq!(ask(ledger, claim(name, 1, 2)).await, Standing::Fits);
    }
    assert_eq!(used(ledger).await, 2);
    let gone = Observation { object: stored_name(&first).into(), ..seen(&first, 0, 1) };
    ledger.confirm(LEADER, "q", &[gone]).await.unwrap();
    assert_eq!(used(ledger).await, 1);
    assert_eq!(ledger.scan(LEADER, "q", "").await.unwrap().0, [stored_name(&second)]);
}

async fn a_survey_can_skip_the_oldest_holds(ledger: &dyn Ledger) {
    let names: Vec<_> = (100..102 + BATCH).map(|i| (0, i.to_string())).collect();
    for (_, name) in &names {
        ask(ledger, claim(name, 1, 100)).await;
    }
    let survey = async |skip| ledger.survey(LEADER, &[("q", skip)], Duration::ZERO).await.unwrap();
    eventually("all are overdue", async || survey(BATCH).await.objects == names[BATCH..]).await;
    let (first, last) = (survey(0).await, survey(2).await);
    assert_eq!((&first.objects[..], first.more), (&names[..BATCH], true));
    assert_eq!((&last.objects[..], last.more), (&names[2..], false));
}

async fn a_scan_names_every_entry(ledger: &dyn Ledger) {
    let observations: Vec<_> = (1000..2000).map(|i| seen(&i.to_string(), 1, 1)).collect();
    for batch in observations.chunks(BATCH) {
        ledger.confirm(LEADER, "q", batch).await.unwrap();
    }
    let (mut found, mut cursor) = ledger.scan(LEADER, "q", "").await.unwrap();
    while !cursor.is_empty() {
        let (more, next) = ledger.scan(LEADER, "q", &cursor).await.unwrap();
        found.extend(more);
        cursor = next;
    }
    found.sort();
    found.dedup();
    assert_eq!(found, observations.into_iter().map(|observation| observation.object).collect::<Vec<_>>());
}

async fn a_bucket_gives_its_burst_and_refills(ledger: &dyn Ledger) {
    let wait = async |key, interval, burst| {
        ledger.charge(&Charge { buckets: vec![bucket(key, interval, burst)], ..Charge::default() }).await.unwrap().waits
            [0]
    };
    let waits = join_all((0..20).map(|_| wait("slow", HOUR, 7))).await;
    assert_eq!(waits.iter().filter(|wait| wait.is_zero()).count(), 7);
    assert!(waits.iter().all(|wait| wait.is_zero() || (HOUR / 2..=HOUR).contains(wait)));
    let quick = async || wait("quick", Duration::from_millis(200), 1).await;
    eventually("the bucket is empty", async || !quick().await.is_zero()).await;
    tokio::time::sleep(quick().await.max(Duration::from_millis(200))).await;
    assert_eq!(quick().await, Duration::ZERO);
}

async fn an_empty_bucket_takes_no_other_token_and_holds_no_quota(ledger: &dyn Ledger) {
    let charge = async |keys: &[&str], claim| {
        let buckets = keys.iter().map(|key| bucket(key, HOUR, 1)).collect();
        let receipt = ledger.charge(&Charge { buckets, claims: vec![claim], dry_run: false }).await.unwrap();
        receipt.waits.iter().map(Duration::is_zero).collect::<Vec<_>>()
    };
    assert_eq!(charge(&["a"], claim("refused", 2, 1)).await, [true], "a refused attempt takes its token");
    assert_eq!((charge(&["b", "a"], claim("x", 1, 1)).await, used(ledger).await), (vec![true, false], 0));
    assert_eq!((charge(&["b"], claim("x", 1, 1)).await, used(ledger).await), (vec![true], 1));
}

async fn notices_add_up_are_bounded_and_are_taken_once(ledger: &dyn Ledger) {
    let notices = Vec::from_iter((0..MAX_NOTICES + 5).map(|i| (format!("{{\"é {i}\"}}"), 2)));
    for _ in 0..2 {
        ledger.post(&notices).await.unwrap();
    }
    let taken = ledger.collect().await.unwrap();
    assert!(taken.len() == MAX_NOTICES && taken.contains(&(notices[0].0.clone(), 4)));
    assert_eq!(ledger.collect().await.unwrap(), []);
}

async fn a_quota_whose_limits_changed_takes_claims_on_those_that_are_counted(ledger: &dyn Ledger) {
    let opening = Opening { definition: "d".into(), basis: "b".into(), limits: ["cpu".to_owned()].into() };
    ledger.define(LEADER, "q", Some(&opening)).await.unwrap();
    let changed = |object, basis: &str, memory: Option<Option<u64>>| {
        let mut claim =
            Claim { definition: "e".into(), basis: basis.into(), partition: "p".into(), ..claim(object, 1, 2) };
        claim.amounts.extend(memory.map(|limit| Amount { name: "memory".into(), amount: 1, limit }));
        claim
    };
    assert_eq!(ask(ledger, changed("a", "b", Some(Some(9)))).await, Standing::Closed);
    assert_eq!(ask(ledger, changed("a", "other", None)).await, Standing::Closed);
    assert_eq!(ask(ledger, changed("a", "b", None)).await, Standing::Fits);
    assert_eq!(ask(ledger, changed("b", "b", Some(None))).await, Standing::Fits);
    assert!(matches!(ask(ledger, changed("c", "b", None)).await, Standing::Exceeds(_)));
    let Ok(Found::Intact { quotas, .. }) = ledger.lead(LEADER).await else { panic!("not intact") };
    assert!(quotas.contains(&("q".into(), Some(opening))));
    ledger.define(LEADER, "q", None).await.unwrap();
    assert_eq!(ask(ledger, changed("a", "b", None)).await, Standing::Closed);
}

async fn a_key_has_one_owner_until_its_last_object_lets_go(ledger: &dyn Ledger) {
    let fits = async |object, owner: &str| {
        ask(ledger, Claim { partition: owner.into(), is_exclusive: true, ..claim(object, 1, 0) }).await
            == Standing::Fits
    };
    let release = async |object| ledger.confirm(LEADER, "q", &[seen(object, 0, 1)]).await.unwrap();
    assert_eq!([fits("a", "red").await, fits("b", "blue").await, fits("c", "red").await], [true, false, true]);
    assert!(!fits("a", "blue").await, "it cannot take the key away from its neighbour");
    release("c").await;
    assert!(fits("a", "blue").await);
    assert_eq!(
        [fits("b", "red").await, fits("b", "blue").await],
        [false; 2],
        "either write of `a` can still be stored"
    );
    release("a").await;
    assert!(fits("b", "").await);
}

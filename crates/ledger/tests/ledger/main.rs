//! One suite of behaviour for every ledger, and what is particular to Redis.
#![allow(clippy::unwrap_used)]

mod behaviour;
mod bounds;
mod loss;
mod members;
mod rights;
mod twins;

use std::time::Duration;

use tollgate_ledger::{Amount, Charge, Claim, Ledger, Memory, Observation, Opening, Settings, Standing};

const LEADER: &str = "leader";

fn settings(url: String, name: &str) -> Settings {
    Settings {
        url,
        password_file: None,
        tls_dir: None,
        name: name.into(),
        timeout: Duration::from_secs(10),
        is_gateway: true,
    }
}

async fn connect(url: String, name: &str) -> tollgate_ledger::Redis {
    tollgate_ledger::Redis::connect(&settings(url, name)).await.unwrap()
}

/// Leads, and opens the quotas `q` and `r`.
async fn open(ledger: &dyn Ledger) {
    ledger.lead(LEADER).await.unwrap();
    ledger.reset(LEADER, "epoch", Duration::ZERO).await.unwrap();
    for quota in ["q", "r"] {
        ledger.define(LEADER, quota, Some(&Opening::under("d"))).await.unwrap();
    }
}

/// The create of an object, whose uid is its name, under `q`.
fn claim(object: &str, amount: u64, limit: u64) -> Claim {
    let amounts = vec![Amount { name: "cpu".into(), amount, limit: Some(limit) }];
    Claim {
        quota: "q".into(),
        definition: "d".into(),
        object: object.into(),
        uid: object.into(),
        amounts,
        ..Claim::default()
    }
}

fn seen(object: &str, amount: u64, version: u64) -> Observation {
    let amounts = Vec::from_iter((amount > 0).then(|| ("cpu".to_owned(), amount)));
    Observation { object: object.into(), amounts, settles: vec![(object.into(), version)], ..Observation::default() }
}

async fn ask(ledger: &dyn Ledger, claim: Claim) -> Standing {
    ledger.charge(&Charge { claims: vec![claim], ..Charge::default() }).await.unwrap().standings.remove(0)
}

async fn used_in(ledger: &dyn Ledger, quota: &str, partition: &str) -> u128 {
    let probe = Claim { quota: quota.into(), partition: partition.into(), ..claim("probe", 1, 0) };
    match &ledger.charge(&Charge { claims: vec![probe], dry_run: true, ..Charge::default() }).await.unwrap().standings
        [0]
    {
        Standing::Exceeds(excesses) => excesses[0].used,
        other => panic!("{other:?}"),
    }
}

async fn used(ledger: &dyn Ledger) -> u128 {
    used_in(ledger, "q", "").await
}

#[tokio::test]
async fn memory_that_nobody_vouches_for_closes_and_forgets_nothing() {
    let memory = Memory::default();
    open(&memory).await;
    ask(&memory, claim("a", 1, 9)).await;
    memory.close_after(Duration::ZERO);
    assert_eq!(ask(&memory, claim("b", 1, 9)).await, Standing::Closed);
    memory.close_after(Duration::MAX);
    assert_eq!(used(&memory).await, 1);
}

#[tokio::test]
async fn memory_behaves() {
    behaviour::check_all(async |_| Memory::default()).await;
}

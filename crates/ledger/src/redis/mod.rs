//! The ledger that gateways share. Each call is one script, and all keys are in one hash slot.

mod address;
mod charge;
mod connect;
mod error;
mod journal;
mod link;
mod member;
mod roster;
mod sentinels;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

pub use address::Settings;
pub use error::InvalidSettings;
use redis::{FromRedisValue, Script};
use serde::Serialize;
use tokio::task::AbortHandle;

use self::address::Address;
use self::link::Link;
use self::member::Member;
use crate::{
    Charge, Counters, Error, Found, Ledger, MAX_AMOUNT, MAX_NOTICES, Muster, Observation, Opening, Overdue, Receipt,
    Time, async_trait, micros, stored_uid,
};

/// The version of the key layout. Ledgers of different versions do not see each other.
const LAYOUT: &str = "v1";

/// The leader must be able to free memory when there is none left.
static LEADER: LazyLock<Script> = LazyLock::new(|| {
    let parts = [include_str!("entry.lua"), include_str!("books.lua"), include_str!("leader.lua")];
    Script::new(&["#!lua flags=allow-oom\n", &parts.concat()].concat())
});

/// Like a charge, it is refused when Redis is full, so notices never take the last memory.
static NOTICES: LazyLock<Script> = LazyLock::new(|| Script::new(concat!("#!lua\n", include_str!("notices.lua"))));
/// Notices that no leader has taken go after this long.
const NOTICES_LIFETIME: Duration = Duration::from_secs(60);

/// This is a ledger in Redis, which all gateways share.
pub struct Redis {
    member: Arc<Member>,
    rounds: AbortHandle,
    prefix: String,
    timeout: Duration,
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.rounds.abort();
    }
}

fn unexpected() -> Error {
    Error::Unavailable("its reply has an unexpected form".into())
}

fn encode(arguments: impl Serialize) -> Vec<u8> {
    // Strings, numbers and lists of them always serialize.
    serde_json::to_vec(&arguments).unwrap_or_default()
}

impl Redis {
    /// Only wrong settings are an error. A Redis that cannot be reached is tried again in the background.
    pub async fn connect(settings: &Settings) -> Result<Self, InvalidSettings> {
        crate::check_name(&settings.name)?;
        let prefix = format!("tollgate:{LAYOUT}:{{{}}}:", settings.name);
        let link = Link::start(Address::new(settings)?, format!("{prefix}probe"), settings.timeout).await;
        let member = Arc::new(Member::new(link, format!("{prefix}root"), settings.is_gateway));
        let rounds = tokio::spawn(member.clone().run()).abort_handle();
        let ledger = Self { member, rounds, prefix, timeout: settings.timeout };
        ledger.member.join().await;
        Ok(ledger)
    }

    /// Tells the ledger that this process is stopping, so that nobody waits for its holds after a later loss of data.
    pub async fn leave(&self) {
        self.member.leave().await;
    }

    async fn exchange_notices(&self, posted: &[(String, u32)]) -> Result<Vec<(String, u32)>, Error> {
        let arguments = encode((MAX_NOTICES, NOTICES_LIFETIME.as_millis(), posted));
        let reply = self.member.link.run(NOTICES.key(format!("{}notices", self.prefix)).arg(arguments)).await?;
        FromRedisValue::from_redis_value(reply).map_err(|_| unexpected())
    }

    async fn command<T: FromRedisValue>(&self, arguments: impl Serialize) -> Result<T, Error> {
        self.member.run_script(&LEADER, encode(arguments)).await
    }
}

/// This is the field `l:<quota>` of the root: the state that it belongs to, the basis, and the limits that are counted.
type Counted = (String, String, BTreeMap<String, bool>);

fn opening(state: &str, counted: Option<&String>) -> Option<Opening> {
    let counted = counted.and_then(|text| serde_json::from_str::<Counted>(text).ok()).filter(|it| it.0 == state);
    let (_, basis, limits) = counted.unwrap_or_default();
    Some(Opening { definition: state.strip_prefix('=')?.to_owned(), basis, limits: limits.into_keys().collect() })
}

#[async_trait]
impl Ledger for Redis {
    fn system(&self) -> &'static str {
        "redis"
    }

    async fn charge(&self, charge: &Charge) -> Result<Receipt, Error> {
        self.take(charge).await
    }

    async fn lead(&self, leader: &str) -> Result<Found, Error> {
        let reply: Vec<String> = self.command(("lead", leader)).await?;
        let (now, fields) = reply.split_first().ok_or_else(unexpected)?;
        let fields: HashMap<_, _> = fields.as_chunks().0.iter().map(|[field, value]| (field.as_str(), value)).collect();
        let time = |text: Option<&String>| text.and_then(|text| text.parse::<Time>().ok()).ok_or_else(unexpected);
        let quotas = fields.iter().filter_map(|(field, state)| {
            let quota = field.strip_prefix("q:")?;
            Some((quota.to_owned(), opening(state, fields.get(&*format!("l:{quota}")).copied())))
        });
        Ok(match fields.get("epoch") {
            Some(epoch) => {
                let wait =
                    Duration::from_micros(time(fields.get("opens_at").copied())?.saturating_sub(time(Some(now))?));
                Found::Intact { epoch: (*epoch).clone(), wait, quotas: quotas.collect() }
            }
            None if fields.contains_key("damaged") => Found::Damaged,
            None => Found::Empty,
        })
    }

    async fn renew(&self, leader: &str, next: &str) -> Result<(), Error> {
        match self.command(("renew", leader, next)).await {
            Err(Error::Deposed) => self.command(("renew", next, next)).await,
            result => result,
        }
    }

    async fn reset(&self, leader: &str, epoch: &str, wait: Duration) -> Result<(), Error> {
        while !self.command::<bool>(("reset", leader, epoch, micros(wait))).await? {}
        Ok(())
    }

    async fn muster(&self, leader: &str, is_late: bool) -> Result<Muster, Error> {
        let (is_over, missing, quotas) = self.command(("muster", leader, is_late)).await?;
        Ok(if is_over { Muster::Over { quotas } } else { Muster::Waiting { missing } })
    }

    async fn define(&self, leader: &str, quota: &str, opening: Option<&Opening>) -> Result<(), Error> {
        let state = opening.map_or(String::new(), |it| format!("={}", it.definition));
        let counted = opening.map_or(String::new(), |Opening { basis, limits, .. }| {
            serde_json::json!([state, basis, BTreeMap::from_iter(limits.iter().map(|name| (name, true)))]).to_string()
        });
        self.command(("define", leader, quota, state, counted)).await
    }

    async fn remove(&self, leader: &str, quota: &str) -> Result<(), Error> {
        self.command(("remove", leader, quota)).await
    }

    async fn confirm(&self, leader: &str, quota: &str, observations: &[Observation]) -> Result<(), Error> {
        let observations =
            observations.iter().map(|Observation { object, partition, is_exclusive, amounts, settles, expires }| {
                let counters = Counters::new(partition, *is_exclusive);
                let amounts: HashMap<_, _> =
                    amounts.iter().map(|(name, amount)| (counters.field(name), MAX_AMOUNT.min(*amount))).collect();
                let settles: Vec<_> =
                    settles.iter().map(|(uid, version)| (stored_uid(uid), MAX_AMOUNT.min(*version))).collect();
                (object, amounts, settles, expires)
            });
        self.command(("confirm", leader, quota, observations.collect::<Vec<_>>())).await
    }

    async fn scan(&self, leader: &str, quota: &str, cursor: &str) -> Result<(Vec<String>, String), Error> {
        let reply: Vec<String> =
            self.command(("scan", leader, quota, if cursor.is_empty() { "0" } else { cursor })).await?;
        let mut reply = reply.into_iter();
        let cursor = reply.next().ok_or_else(unexpected)?;
        Ok((reply.collect(), if cursor == "0" { String::new() } else { cursor }))
    }

    async fn survey(&self, leader: &str, quotas: &[(&str, usize)], age: Duration) -> Result<Overdue, Error> {
        let (cutoff, objects, more, held) = self.command(("survey", leader, quotas, micros(age))).await?;
        Ok(Overdue { cutoff, objects, more, held })
    }

    async fn post(&self, notices: &[(String, u32)]) -> Result<(), Error> {
        if notices.is_empty() { Ok(()) } else { self.exchange_notices(notices).await.map(drop) }
    }

    async fn collect(&self) -> Result<Vec<(String, u32)>, Error> {
        self.exchange_notices(&[]).await
    }
}

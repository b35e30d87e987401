//! The ledger that gateways share. Each call is one script, and all keys are in one hash slot.

mod address;
mod connect;
mod error;
mod link;

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::Duration;

pub use address::Settings;
pub use error::InvalidSettings;
use redis::{FromRedisValue, Script, Value};
use serde::Serialize;

use self::address::Address;
use self::link::Link;
use crate::{
    Charge, Error, Excess, Found, Ledger, MAX_AMOUNT, MAX_NOTICES, Observation, Overdue, Receipt, Standing, Time,
    async_trait, digest, micros, stored_name, stored_uid, suffix,
};

/// The version of the key layout. Ledgers of different versions do not see each other.
const LAYOUT: &str = "v1";

/// A script with a `#!` line is refused whole where it could not write, and so never stops half-way.
static CHARGE: LazyLock<Script> =
    LazyLock::new(|| Script::new(concat!("#!lua\n", include_str!("entry.lua"), include_str!("charge.lua"))));
/// The leader must be able to free memory when there is none left.
static LEADER: LazyLock<Script> = LazyLock::new(|| {
    Script::new(concat!("#!lua flags=allow-oom\n", include_str!("entry.lua"), include_str!("leader.lua")))
});

/// Like a charge, it is refused when Redis is full, so notices never take the last memory.
static NOTICES: LazyLock<Script> = LazyLock::new(|| Script::new(concat!("#!lua\n", include_str!("notices.lua"))));
/// Notices that no leader has taken go after this long.
const NOTICES_LIFETIME: Duration = Duration::from_secs(60);

/// This is a ledger in Redis, which all gateways share.
pub struct Redis {
    link: Link,
    prefix: String,
    root: String,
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
        let root = format!("{prefix}root");
        Ok(Self { link: Link::start(Address::new(settings)?, root.clone(), settings.timeout).await, prefix, root })
    }

    async fn exchange_notices(&self, posted: &[(String, u32)]) -> Result<Vec<(String, u32)>, Error> {
        let arguments = encode((MAX_NOTICES, NOTICES_LIFETIME.as_millis(), posted));
        let reply = self.link.run(NOTICES.key(format!("{}notices", self.prefix)).arg(arguments)).await?;
        FromRedisValue::from_redis_value(reply).map_err(|_| unexpected())
    }

    async fn command<T: FromRedisValue>(&self, arguments: impl Serialize) -> Result<T, Error> {
        match self.link.run(LEADER.key(&self.root).arg(encode(arguments))).await? {
            Value::Nil => Err(Error::Deposed),
            reply => T::from_redis_value(reply).map_err(|_| unexpected()),
        }
    }
}

fn receipt(charge: &Charge, reply: Value) -> Option<Receipt> {
    let mut numbers = Vec::<i128>::from_redis_value(reply).ok()?.into_iter();
    let waits = charge.buckets.iter().map(|_| Some(Duration::from_micros(numbers.next()?.try_into().ok()?)));
    let waits = waits.collect::<Option<_>>()?;
    let standings = charge.claims.iter().map(|claim| match numbers.next()? {
        -1 => Some(Standing::Closed),
        0 => Some(Standing::Fits),
        count => {
            let mut next = || u128::try_from(numbers.next()?).ok();
            let mut excess = || Some(Excess { position: next()? as usize, requested: next()? as u64, used: next()? });
            (0..count)
                .map(|_| excess().filter(|it| it.position < claim.amounts.len()))
                .collect::<Option<_>>()
                .map(Standing::Exceeds)
        }
    });
    Some(Receipt { waits, standings: standings.collect::<Option<_>>()? })
}

#[async_trait]
impl Ledger for Redis {
    fn system(&self) -> &'static str {
        "redis"
    }

    async fn charge(&self, charge: &Charge) -> Result<Receipt, Error> {
        let (prefix, mut script) = (&self.prefix, CHARGE.key(&self.root));
        let buckets = charge.buckets.iter().map(|bucket| {
            script.key(format!("{prefix}rate:{}", digest(&bucket.key)));
            bucket.micros()
        });
        let buckets: Vec<_> = buckets.collect();
        let claims = charge.claims.iter().map(|claim| {
            script.key(format!("{prefix}quota:{}", claim.quota)).key(format!("{prefix}holds:{}", claim.quota));
            let suffix = suffix(&claim.partition);
            let columns = claim.amounts.iter().map(|it| {
                (
                    format!("u:{}{suffix}", it.name),
                    it.amount.min(MAX_AMOUNT),
                    it.limit.map_or(-1, |limit| limit.min(MAX_AMOUNT) as i64),
                )
            });
            let (counters, amounts, limits): (Vec<_>, Vec<_>, Vec<_>) = columns.collect();
            let base_version = claim.base_version.min(MAX_AMOUNT);
            (
                &claim.quota,
                &claim.definition,
                claim.optional,
                stored_name(&claim.object),
                stored_uid(&claim.uid),
                base_version,
                counters,
                amounts,
                limits,
            )
        });
        let arguments = encode((charge.dry_run, buckets, claims.collect::<Vec<_>>()));
        match self.link.run(script.arg(arguments)).await? {
            Value::Nil => Err(Error::Full),
            reply => receipt(charge, reply).ok_or_else(unexpected),
        }
    }

    async fn lead(&self, leader: &str) -> Result<Found, Error> {
        let reply: Vec<String> = self.command(("lead", leader)).await?;
        let (now, fields) = reply.split_first().ok_or_else(unexpected)?;
        let fields: HashMap<_, _> = fields.as_chunks().0.iter().map(|[field, value]| (field.as_str(), value)).collect();
        let time = |text: Option<&String>| text.and_then(|text| text.parse::<Time>().ok()).ok_or_else(unexpected);
        let quotas = fields.iter().filter_map(|(field, state)| {
            Some((field.strip_prefix("q:")?.to_owned(), state.strip_prefix('=').map(str::to_owned)))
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

    async fn define(&self, leader: &str, quota: &str, definition: Option<&str>) -> Result<(), Error> {
        self.command(("define", leader, quota, definition.map_or(String::new(), |definition| format!("={definition}"))))
            .await
    }

    async fn remove(&self, leader: &str, quota: &str) -> Result<(), Error> {
        self.command(("remove", leader, quota)).await
    }

    async fn confirm(&self, leader: &str, quota: &str, observations: &[Observation]) -> Result<(), Error> {
        let observations = observations.iter().map(|Observation { object, partition, amounts, settles, expires }| {
            let suffix = suffix(partition);
            let amounts: HashMap<_, _> =
                amounts.iter().map(|(name, amount)| (format!("u:{name}{suffix}"), MAX_AMOUNT.min(*amount))).collect();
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

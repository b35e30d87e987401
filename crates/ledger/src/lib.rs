//! This crate keeps the counters of quotas and rate limits, in [`Memory`] or in [`Redis`]. It knows nothing of Kubernetes.
//!
//! A quota has one *entry* for each object: the usage that was last *confirmed*, and a *hold* for each write that was
//! admitted and has not been seen yet. An entry is charged the largest of these, counter by counter, since only one
//! object of a name can exist. [`Ledger::charge`] only ever raises a charge, and only [`Ledger::confirm`], by the one
//! leader, lowers it.
//!
//! A claim can also be *exclusive*. Its amounts are then keys, which only the objects of one owner may have at a time.

mod memory;
mod names;
mod redis;

use std::collections::BTreeSet;
use std::time::Duration;

pub use async_trait::async_trait;
pub use memory::Memory;

use crate::names::{Counters, digest, stored_uid};
pub use crate::names::{SHORTENED_BYTES, stored_name};
pub use crate::redis::{InvalidSettings, Redis, Settings};

/// The largest amount or limit. Redis scripts count in doubles, which are exact up to here.
pub const MAX_AMOUNT: u64 = (1 << 53) - 1;
/// Holds in one entry. To make room the two newest become one, which only its age can release.
/// Merging the oldest would keep them young for as long as a name is retried.
const MAX_HOLDS: usize = 8;
/// The entries that one call of the leader may name. It bounds how long Redis is blocked.
pub const BATCH: usize = 64;

/// This many different notices may wait for the leader.
pub const MAX_NOTICES: usize = 500;

/// A time is a number of microseconds on the ledger's clock.
pub type Time = u64;

/// This error says why the ledger did not take a call.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("Redis is unavailable: {0}")]
    Unavailable(String),
    #[error("the ledger is full")]
    Full,
    #[error("the ledger has lost data or has another leader")]
    Deposed,
}

/// A charge is all that one request wants from quotas and rate limits.
#[derive(Clone, Debug, Default)]
pub struct Charge {
    pub buckets: Vec<Bucket>,
    pub claims: Vec<Claim>,
    /// Answer as usual, and change nothing.
    pub dry_run: bool,
}

/// A bucket is the token bucket of one rate limit for one key.
#[derive(Clone, Debug)]
pub struct Bucket {
    /// Of any length. Only a digest is stored.
    pub key: Vec<u8>,
    /// The time in which one token comes back.
    pub interval: Duration,
    pub burst: u32,
}

/// A claim is what an object will use of one quota if a write is stored.
#[derive(Clone, Debug, Default)]
pub struct Claim {
    pub quota: String,
    /// The quota must be open under this definition, or else under this basis and for each amount that has a limit.
    pub definition: String,
    pub basis: String,
    /// Of any length. The entry has its [`stored_name`].
    pub object: String,
    /// Of any length. A long one is stored as a digest.
    pub uid: String,
    /// The version that the write replaces; 0 if it creates the object.
    pub base_version: u64,
    pub partition: String,
    /// The amounts name different keys, and the partition is their owner. A key with any limit must have no other owner.
    pub is_exclusive: bool,
    pub amounts: Vec<Amount>,
    /// If the quota is not open, the other claims go ahead without this one.
    pub optional: bool,
}

/// An amount is one counter's part of a [`Claim`], with the limit that it must stay within.
#[derive(Clone, Debug)]
pub struct Amount {
    pub name: String,
    pub amount: u64,
    /// Given wherever the write would use more than the object does. The total must then fit even if the entry's charge
    /// does not grow, since a watch that lags can leave a charge for an object that is gone.
    pub limit: Option<u64>,
}

/// A receipt is the ledger's answer to a [`Charge`]. Tokens were taken if no bucket has a wait. Claims were held if,
/// besides, each fits or is optional and closed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Receipt {
    /// For each bucket, how long until it has a token.
    pub waits: Vec<Duration>,
    /// For each claim.
    pub standings: Vec<Standing>,
}

impl Receipt {
    /// Tells whether the claims that fit were held.
    fn holds(&self, charge: &Charge) -> bool {
        let passes = |(standing, claim): (&Standing, &Claim)| {
            *standing == Standing::Fits || (*standing == Standing::Closed && claim.optional)
        };
        !charge.dry_run
            && self.waits.iter().all(Duration::is_zero)
            && self.standings.iter().zip(&charge.claims).all(passes)
    }
}

/// A standing says whether a [`Claim`] fits within its quota.
#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    Fits,
    /// The quota has not been counted under this definition, so its usage is unknown.
    Closed,
    Exceeds(Vec<Excess>),
}

/// An excess names an amount that would pass its limit.
#[derive(Clone, Debug, PartialEq)]
pub struct Excess {
    /// A position in the claim's amounts.
    pub position: usize,
    /// By how much the entry's charge would grow.
    pub requested: u64,
    pub used: u128,
}

/// An opening says which claims a quota takes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Opening {
    /// It names all that the quota counts. It is empty while only some of that has been counted.
    pub definition: String,
    /// It names how objects are chosen and partitioned, whatever the limits are. An empty one matches no claim.
    pub basis: String,
    /// These are the names of the limits that have been counted.
    pub limits: BTreeSet<String>,
}

impl Opening {
    /// Makes one that takes only claims of the same definition.
    pub fn under(definition: &str) -> Self {
        Self { definition: definition.to_owned(), ..Self::default() }
    }

    fn takes(&self, claim: &Claim) -> bool {
        let is_counted = |amount: &Amount| amount.limit.is_none() || self.limits.contains(&amount.name);
        self.definition == claim.definition
            || (!self.basis.is_empty() && self.basis == claim.basis && claim.amounts.iter().all(is_counted))
    }
}

/// A muster tells whether the leader can stop waiting after a reset.
#[derive(Clone, Debug, PartialEq)]
pub enum Muster {
    /// This many gateways have not put their holds back. If none is missing, nobody is left who knows which there were.
    Waiting { missing: u64 },
    /// These are the ledger's quotas, which the gateways have begun.
    Over { quotas: Vec<String> },
}

/// This is what a new leader finds in the ledger.
#[derive(Clone, Debug, PartialEq)]
pub enum Found {
    Empty,
    /// There is data, and some of it may be missing.
    Damaged,
    Intact {
        epoch: String,
        /// What is left of the wait that the last reset asked for.
        wait: Duration,
        /// Each quota, with its opening unless it is closed.
        quotas: Vec<(String, Option<Opening>)>,
    },
}

/// An observation is what the leader has seen of one object.
#[derive(Clone, Debug, Default)]
pub struct Observation {
    /// The entry's name exactly as the ledger has it, which for a new entry is the object's [`stored_name`].
    pub object: String,
    pub partition: String,
    /// As in a [`Claim`].
    pub is_exclusive: bool,
    /// Replaces the confirmed usage.
    pub amounts: Vec<(String, u64)>,
    /// Uids with their versions. A hold on one of them with an earlier base version is released.
    pub settles: Vec<(String, u64)>,
    /// Holds granted before this are released.
    pub expires: Time,
}

/// This lists the objects whose holds have lasted too long without being seen in the cluster.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Overdue {
    /// The time before which a hold is overdue.
    pub cutoff: Time,
    /// Up to [`BATCH`] objects that have such a hold, each with the position of its quota.
    pub objects: Vec<(usize, String)>,
    /// There are more such objects after these.
    pub more: bool,
    /// For each quota, how many objects have a hold of any age.
    pub held: Vec<u64>,
}

/// A ledger keeps the counters of quotas and rate limits.
///
/// Every call with a `leader` fails with [`Error::Deposed`] unless that is the latest token given to [`Ledger::lead`]
/// and no loss of data has been noticed since. A call that fails otherwise may have taken effect.
#[async_trait]
pub trait Ledger: Send + Sync {
    /// What keeps the counters, as traces name it.
    fn system(&self) -> &'static str {
        "memory"
    }

    /// One atomic step. A quota may appear in one claim only, and a key in one bucket.
    async fn charge(&self, charge: &Charge) -> Result<Receipt, Error>;

    async fn lead(&self, leader: &str) -> Result<Found, Error>;

    /// Gives the leader a new token, so that a call which timed out can no longer take effect. It can be repeated.
    async fn renew(&self, leader: &str, next: &str) -> Result<(), Error>;

    /// Forgets every quota, and begins an epoch.
    async fn reset(&self, leader: &str, epoch: &str, wait: Duration) -> Result<(), Error>;

    /// Ends the wait of the last reset, if every gateway has put its holds back or the leader says that it `is_late`.
    async fn muster(&self, leader: &str, is_late: bool) -> Result<Muster, Error>;

    /// Opens a quota, or closes it. A quota that is new starts empty.
    async fn define(&self, leader: &str, quota: &str, opening: Option<&Opening>) -> Result<(), Error>;

    async fn remove(&self, leader: &str, quota: &str) -> Result<(), Error>;

    async fn confirm(&self, leader: &str, quota: &str, observations: &[Observation]) -> Result<(), Error>;

    /// Some of the objects that have entries, and the cursor for the rest. The first cursor and the last are empty.
    async fn scan(&self, leader: &str, quota: &str, cursor: &str) -> Result<(Vec<String>, String), Error>;

    /// Checks that the quotas' data is all there, and finds the objects with holds older than `age`, oldest first. Each
    /// quota comes with the number of such objects to skip.
    async fn survey(&self, leader: &str, quotas: &[(&str, usize)], age: Duration) -> Result<Overdue, Error>;

    /// Leaves texts for the leader, each with a count. Those past [`MAX_NOTICES`] are dropped. They have no bearing on counters.
    async fn post(&self, notices: &[(String, u32)]) -> Result<(), Error>;

    /// Takes all notices, each with the sum of its counts.
    async fn collect(&self) -> Result<Vec<(String, u32)>, Error>;
}

/// This error says that a text cannot be a ledger's name.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("a name has 1 to 40 lower-case letters, digits or '-', and does not end in '-'")]
pub struct InvalidName;

/// Checks a ledger's name, which is part of its keys and of a Kubernetes name.
pub fn check_name(name: &str) -> Result<(), InvalidName> {
    let is_label = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-')) && !name.ends_with('-');
    if is_label && (1..=40).contains(&name.len()) { Ok(()) } else { Err(InvalidName) }
}

impl Bucket {
    /// The interval and the time that an empty bucket takes to fill.
    fn micros(&self) -> (Time, Time) {
        // Sums with the clock must stay exact in a double.
        const LONGEST: Time = 1 << 50;
        let interval = micros(self.interval).clamp(1, LONGEST);
        (interval, interval.saturating_mul(self.burst.into()).min(LONGEST))
    }
}

fn micros(duration: Duration) -> Time {
    duration.as_micros().try_into().unwrap_or(Time::MAX)
}

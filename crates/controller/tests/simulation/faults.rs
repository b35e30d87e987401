//! A ledger at the end of a bad network.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tollgate_ledger::{Charge, Error, Found, Ledger, Memory, Muster, Observation, Opening, Overdue, Receipt};

use crate::world::World;

pub struct Distant {
    pub world: Arc<World>,
    pub ledger: Arc<Memory>,
}

impl Distant {
    /// A call may be late, fail before it runs, or run and lose its reply.
    async fn call<T>(&self, call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let cut =
            || if self.world.mishap(300) { Err(Error::Unavailable("the connection broke".into())) } else { Ok(()) };
        self.world.lag(400).await;
        cut()?;
        let result = call.await;
        cut().and(result)
    }
}

#[async_trait]
impl Ledger for Distant {
    async fn charge(&self, charge: &Charge) -> Result<Receipt, Error> {
        self.call(self.ledger.charge(charge)).await
    }

    async fn lead(&self, leader: &str) -> Result<Found, Error> {
        self.call(self.ledger.lead(leader)).await
    }

    async fn renew(&self, leader: &str, next: &str) -> Result<(), Error> {
        self.call(self.ledger.renew(leader, next)).await
    }

    async fn reset(&self, leader: &str, epoch: &str, wait: Duration) -> Result<(), Error> {
        self.call(self.ledger.reset(leader, epoch, wait)).await
    }

    async fn muster(&self, leader: &str, is_late: bool) -> Result<Muster, Error> {
        self.call(self.ledger.muster(leader, is_late)).await
    }

    async fn define(&self, leader: &str, quota: &str, opening: Option<&Opening>) -> Result<(), Error> {
        self.call(self.ledger.define(leader, quota, opening)).await
    }

    async fn remove(&self, leader: &str, quota: &str) -> Result<(), Error> {
        self.call(self.ledger.remove(leader, quota)).await
    }

    async fn confirm(&self, leader: &str, quota: &str, observations: &[Observation]) -> Result<(), Error> {
        if self.world.mishap(40) {
            // It times out, and arrives after later calls.
            let (world, ledger, call) =
                (self.world.clone(), self.ledger.clone(), (leader.to_owned(), quota.to_owned(), observations.to_vec()));
            tokio::spawn(async move {
                world.up_to(crate::HORIZON).await;
                ledger.confirm(&call.0, &call.1, &call.2).await
            });
            return Err(Error::Unavailable("no answer".into()));
        }
        self.call(self.ledger.confirm(leader, quota, observations)).await
    }

    async fn scan(&self, leader: &str, quota: &str, cursor: &str) -> Result<(Vec<String>, String), Error> {
        self.call(self.ledger.scan(leader, quota, cursor)).await
    }

    async fn survey(&self, leader: &str, quotas: &[(&str, usize)], age: Duration) -> Result<Overdue, Error> {
        self.call(self.ledger.survey(leader, quotas, age)).await
    }

    async fn post(&self, notices: &[(String, u32)]) -> Result<(), Error> {
        self.call(self.ledger.post(notices)).await
    }

    async fn collect(&self) -> Result<Vec<(String, u32)>, Error> {
        self.call(self.ledger.collect()).await
    }
}

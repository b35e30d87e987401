//! The leader's calls to the ledger, which outlast a short outage without a new count.

use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep};
use tollgate_ledger::{Error, Ledger, Muster, Observation, Opening, Overdue};

const PATIENCE: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_millis(200);

pub(super) struct Leader<'a> {
    pub ledger: &'a dyn Ledger,
    pub token: String,
}

pub(super) fn random() -> String {
    format!("{:032x}", fastrand::u128(..))
}

impl<'a> Leader<'a> {
    /// A call that failed may still be on its way, and would undo later ones. So the token changes before a retry.
    async fn call<'b, T>(
        &mut self,
        call: impl Fn(&'a dyn Ledger, String) -> BoxFuture<'b, Result<T, Error>>,
    ) -> Result<T, Error> {
        let (give_up, mut next) = (Instant::now() + PATIENCE, None::<String>);
        loop {
            let result = match &next {
                None => call(self.ledger, self.token.clone()).await.map(Some),
                Some(next) => self.ledger.renew(&self.token, next).await.map(|()| None),
            };
            match result {
                Ok(Some(reply)) => return Ok(reply),
                Ok(None) => self.token = next.take().unwrap_or_default(),
                Err(Error::Unavailable(_)) if Instant::now() < give_up => {
                    next.get_or_insert_with(random);
                    sleep(RETRY_INTERVAL).await;
                }
                Err(error) => return Err(error),
            }
        }
    }

    pub async fn muster(&mut self, is_late: bool) -> Result<Muster, Error> {
        self.call(|ledger, token| Box::pin(async move { ledger.muster(&token, is_late).await })).await
    }

    pub async fn define(&mut self, quota: &str, opening: Option<&Opening>) -> Result<(), Error> {
        self.call(|ledger, token| Box::pin(async move { ledger.define(&token, quota, opening).await })).await
    }

    pub async fn remove(&mut self, quota: &str) -> Result<(), Error> {
        self.call(|ledger, token| Box::pin(async move { ledger.remove(&token, quota).await })).await
    }

    pub async fn confirm(&mut self, quota: &str, observations: &[Observation]) -> Result<(), Error> {
        self.call(|ledger, token| Box::pin(async move { ledger.confirm(&token, quota, observations).await })).await
    }

    pub async fn scan(&mut self, quota: &str, cursor: &str) -> Result<(Vec<String>, String), Error> {
        self.call(|ledger, token| Box::pin(async move { ledger.scan(&token, quota, cursor).await })).await
    }

    pub async fn survey(&mut self, quotas: &[(&str, usize)], age: Duration) -> Result<Overdue, Error> {
        self.call(|ledger, token| Box::pin(async move { ledger.survey(&token, quotas, age).await })).await
    }
}

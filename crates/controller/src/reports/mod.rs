//! The job that keeps policy reports true to the stored objects.
//!
//! The `follower` watches the resources that policies are about, and judges each object as it arrives. It lists again only
//! what the `changes` to policies and to their inputs call for. Of an object, the `book` keeps only its findings, and
//! `render` makes reports of those in one of the two `formats`.

mod book;
mod changes;
mod follower;
mod formats;
mod meters;
mod render;

use std::convert::Infallible;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::sleep;
use tollgate_cluster::Api;
use tollgate_engine::Engines;
use tollgate_serve::logging::Throttle;

use self::book::Book;
use self::follower::Follower;
use self::formats::Formats;
use self::meters::Meters;
use crate::job::{Job, Leadership, Troubles};
use crate::keeper::{Keeper, Place, Wish};

/// Findings are gathered for this long before the reports are looked at.
const GATHERING: Duration = Duration::from_millis(500);
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

/// These are the limits within which the leader writes reports.
#[derive(Clone)]
pub struct Reporting {
    /// All reports together list results of at most this size.
    pub max_bytes: usize,
    /// Everything is judged again this often, for the policies that depend on the time or on a registry.
    pub interval: Duration,
    /// This is for one object.
    pub budget: Duration,
}

/// This is what the job's thread takes from the leadership.
#[derive(Clone)]
struct Context {
    api: Api,
    engines: Engines,
    settings: Reporting,
    instance: String,
    exempt_namespaces: Vec<String>,
    troubles: tokio::sync::watch::Sender<Troubles>,
}

#[async_trait]
impl Job for Reporting {
    /// The work has a thread of its own, so that no policy can hold up the Lease or a review.
    async fn run(&self, leadership: &Leadership) -> Infallible {
        loop {
            let context = Context {
                api: leadership.api.clone(),
                engines: leadership.engines.clone(),
                settings: self.clone(),
                instance: leadership.instance.clone(),
                exempt_namespaces: leadership.exempt_namespaces.clone(),
                troubles: leadership.of_reports.clone(),
            };
            // The thread stops when this future is dropped.
            let (_is_leading, has_stopped) = oneshot::channel::<()>();
            let work = async move {
                tokio::select! { _ = has_stopped => {}, never = context.report() => match never {} }
            };
            if let Err(error) = tokio::task::spawn_blocking(|| tokio::runtime::Handle::current().block_on(work)).await {
                tracing::error!(%error, "the reports' thread ended; starting again");
            }
            sleep(RETRY_INTERVAL).await;
        }
    }
}

impl Context {
    /// It starts afresh if the cluster loses the format's definitions.
    async fn report(&self) -> Infallible {
        static THROTTLE: Throttle = Throttle::new();
        loop {
            match Formats::find(&self.api).await {
                Ok(formats) => self.report_in(formats).await,
                Err(error) if THROTTLE.allows() => {
                    tracing::error!(%error, "cannot define the kinds of reports; trying again")
                }
                Err(_) => {}
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    async fn report_in(&self, Formats { chosen, other }: Formats) {
        let (book, burst) = (Mutex::new(Book::new(self.settings.max_bytes)), self.settings.max_bytes);
        let keeper = |kinds| Keeper::new(self.api.clone(), &self.instance, kinds);
        let (current, outdated) = (keeper(chosen), other.map(keeper));
        let clear_outdated = async {
            if let Some(keeper) = &outdated {
                keeper.run(burst, |_| Wish::Absent).await;
            }
            std::future::pending().await
        };
        let publish = async {
            let (mut meters, mut was_whole) = (Meters::default(), false);
            loop {
                sleep(GATHERING).await;
                let book = &mut *book.lock();
                for (namespace, shards) in book.settle() {
                    (0..shards).for_each(|shard| current.touch((namespace.clone(), self.name(shard)), Duration::ZERO));
                }
                if book.is_whole && !std::mem::replace(&mut was_whole, true) {
                    current.touch_stored(|_| true);
                }
                meters.export(book);
            }
        };
        let wish = |(namespace, name): &Place| {
            let (book, shard) = (book.lock(), (0..book::MAX_SHARDS).find(|shard| self.name(*shard) == *name));
            match shard {
                _ if !book.is_whole => Wish::Unknown,
                Some(shard) => render::report(&book, namespace, shard),
                None => Wish::Absent,
            }
        };
        tokio::select! {
            () = Follower::run(self, &book) => {}
            () = current.run(burst, wish) => {}
            () = clear_outdated => {}
            () = publish => {}
        }
    }

    fn name(&self, shard: usize) -> String {
        if shard == 0 { self.instance.clone() } else { format!("{}.{}", self.instance, shard + 1) }
    }
}

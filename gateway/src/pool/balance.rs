//! One pool's workers and capacity: which worker gets a call, and whether a call may be repeated.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::time::Instant;
use tollgate_serve::gate::{Gate, Limits};

use super::link::Link;
use super::meters::Meters;

/// Calls that a pool is sent at once, for each worker. It is below a worker's limit on streams, and above what its queue
/// for slow reviews holds, so that slow ones alone cannot fill it.
const CALLS_PER_WORKER: usize = 512;
const MAX_WAITING: usize = 1024;

/// Differences in latency below this, or below a factor of three, are noise.
const NOISE: Duration = Duration::from_millis(3);

/// Retries are paid for in credit: a fifth of one with each call, and a few each second. The reserve covers every call
/// that one worker can have when it dies.
const RESERVE: f64 = 2.0 * CALLS_PER_WORKER as f64;
const CREDIT_PER_CALL: f64 = 0.2;
const CREDIT_PER_SECOND: f64 = 10.0;

pub(super) struct Pool {
    pub meters: Meters,
    pub gate: Arc<Gate>,
    links: ArcSwap<Vec<Arc<Link>>>,
    turn: AtomicUsize,
    credit: Mutex<(f64, Instant)>,
}

fn limits(workers: usize) -> Limits {
    let running = CALLS_PER_WORKER * workers.max(1);
    Limits { running, running_per_key: running, waiting: MAX_WAITING }
}

impl Pool {
    /// The name is empty for the pools that `--workers` does not list.
    pub fn new(name: &str) -> Self {
        Self {
            meters: Meters::new(name),
            gate: Gate::new(limits(0)),
            links: ArcSwap::default(),
            turn: AtomicUsize::new(0),
            credit: Mutex::new((RESERVE, Instant::now())),
        }
    }

    pub fn replace(&self, links: Vec<Arc<Link>>) {
        self.gate.resize(limits(links.len()));
        self.links.store(links.into());
    }

    /// The cheapest worker that has not been tried. Its cost is its calls in flight, times how much slower it is than
    /// the fastest; equals take turns. A draining one comes after all that are not. If every one is ejected and `desperate`, an ejected one is better than none.
    pub fn pick(&self, tried: &[Arc<Link>], desperate: bool) -> Option<Arc<Link>> {
        let links = self.links.load();
        if let ([only], [], true) = (&links[..], tried, desperate) {
            return Some(only.clone());
        }
        let (first, now) = (self.turn.fetch_add(1, Ordering::Relaxed).checked_rem(links.len())?, Instant::now());
        let untried = links[first..]
            .iter()
            .chain(&links[..first])
            .filter(|link| !tried.iter().any(|other| Arc::ptr_eq(link, other)));
        let states = untried.map(|link| {
            let health = link.health.lock();
            (
                link,
                (!health.is_usable(now), health.is_silent, health.is_draining),
                health.in_flight,
                health.latency(now),
            )
        });
        let states: Vec<_> = states.filter(|(_, (is_ejected, ..), ..)| desperate || !is_ejected).collect();
        let usual = 3 * states.iter().map(|(_, unfit, _, latency)| (*unfit, *latency)).min()?.1 + NOISE;
        let cheapest = states.iter().min_by_key(|(_, unfit, in_flight, latency)| {
            (*unfit, (*in_flight as u128 + 1) * (1 + latency.as_nanos() / usual.as_nanos()))
        });
        cheapest.map(|(link, ..)| Arc::clone(link))
    }

    pub fn export_load(&self) {
        let ((running, waiting), now) = (self.gate.load(), Instant::now());
        self.meters.in_flight.set(running as f64);
        self.meters.queued.set(waiting as f64);
        self.meters
            .ejected
            .set(self.links.load().iter().filter(|link| !link.health.lock().is_usable(now)).count() as f64);
    }

    pub fn earn_credit(&self) {
        let (credit, _) = &mut *self.credit.lock();
        *credit = RESERVE.min(*credit + CREDIT_PER_CALL);
    }

    /// A retry that only `hopes` for a less busy worker leaves half the reserve to those that replace a lost call.
    pub fn pay_for_retry(&self, hopes: bool) -> bool {
        let (credit, since) = &mut *self.credit.lock();
        *credit =
            RESERVE.min(*credit + std::mem::replace(since, Instant::now()).elapsed().as_secs_f64() * CREDIT_PER_SECOND);
        let can_pay = *credit >= 1.0 + if hopes { RESERVE / 2.0 } else { 0.0 };
        *credit -= f64::from(u8::from(can_pay));
        can_pay
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn retries_stay_a_fifth_of_calls_and_overload_cannot_use_up_the_reserve() {
        let pool = Pool::new("");
        let retries = |calls, hopes| {
            (0..calls)
                .inspect(|_| pool.earn_credit())
                .map(|_| (0..2).filter(|_| pool.pay_for_retry(hopes)).count())
                .sum::<usize>()
        };
        assert!((20_500..20_520).contains(&retries(100_000, true)));
        assert_eq!(retries(200, false), 400);
        assert!((20_140..20_160).contains(&retries(100_000, false)));
        tokio::time::advance(Duration::from_secs(1)).await;
        assert!((0..10).all(|_| pool.pay_for_retry(false)));
    }
}

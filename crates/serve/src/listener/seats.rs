//! A bound on open connections that a flood cannot turn against the clients that matter. When all seats are taken, a
//! newcomer gets that of an idle connection: the oldest that never sent a request if there are many such, and else the
//! longest unused. A few that have not sent one yet are only new.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// Orders arrivals and requests.
static CLOCK: AtomicU64 = AtomicU64::new(1);

fn tick() -> u64 {
    CLOCK.fetch_add(1, Ordering::Relaxed)
}

pub(super) struct Seats {
    limit: usize,
    /// By time of arrival.
    taken: Mutex<HashMap<u64, Arc<Activity>>>,
}

/// What one connection is doing.
#[derive(Default)]
pub(super) struct Activity {
    requests: AtomicUsize,
    /// 0 before its first request.
    last_used: AtomicU64,
    pub evicted: Notify,
}

pub(super) struct Seat {
    seats: Arc<Seats>,
    arrival: u64,
}

/// Keeps its connection from being evicted.
pub(super) struct Busy(Arc<Activity>);

impl Seats {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, taken: Mutex::default() })
    }

    /// `None` if every connection has a request under way.
    pub fn take(self: &Arc<Self>, activity: &Arc<Activity>) -> Option<Seat> {
        let mut taken = self.taken.lock();
        if taken.len() >= self.limit {
            let idle = taken.iter().filter(|(_, other)| other.requests.load(Ordering::Relaxed) == 0);
            let idle = idle.map(|(arrival, other)| (other.last_used.load(Ordering::Relaxed), *arrival));
            let is_flood = idle.clone().filter(|(last_used, _)| *last_used == 0).count() > self.limit / 4;
            let (_, arrival) =
                idle.min_by_key(|(last_used, arrival)| (is_flood && *last_used > 0, *last_used.max(arrival)))?;
            taken.remove(&arrival)?.evicted.notify_one();
        }
        let arrival = tick();
        taken.insert(arrival, activity.clone());
        Some(Seat { seats: self.clone(), arrival })
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.seats.taken.lock().remove(&self.arrival);
    }
}

impl Activity {
    pub fn busy(self: &Arc<Self>) -> Busy {
        self.requests.fetch_add(1, Ordering::Relaxed);
        self.last_used.store(tick(), Ordering::Relaxed);
        Busy(self.clone())
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.requests.fetch_sub(1, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use super::*;

    fn is_evicted(activity: &Activity) -> bool {
        pin!(activity.evicted.notified()).enable()
    }

    #[test]
    fn a_flood_displaces_itself_a_newcomer_the_longest_idle_and_nobody_the_busy() {
        let (seats, connections) = (Seats::new(4), [(); 8].map(|()| Arc::<Activity>::default()));
        let mut taken: Vec<_> = connections[..3].iter().map(|activity| seats.take(activity)).collect();
        let mut busy = vec![connections[0].busy()];
        drop((connections[2].busy(), connections[1].busy()));
        taken.push(seats.take(&connections[3]));
        // 3 is only new. With 4 beside it, they are a flood.
        for (newcomer, evicted) in [(4, 2), (5, 3), (6, 4)] {
            taken.push(seats.take(&connections[newcomer]));
            assert!(is_evicted(&connections[evicted]));
        }
        busy.extend([1, 5, 6].map(|i| connections[i].busy()));
        assert!(seats.take(&connections[7]).is_none());
    }
}

//! A bounded queue in front of limited capacity, which serves the least demanding first and sheds the most.
//!
//! Each caller has two keys, such as its user and its namespace. Its *weight* is how many callers, running or waiting,
//! share either. Keys are hashed into a fixed table, so a collision only makes two callers share a fate.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

const SLOTS: usize = 1024;

/// These limits say how many requests a [`Gate`] lets run, and how many it lets wait.
#[derive(Clone, Copy)]
pub struct Limits {
    pub running: usize,
    pub running_per_key: usize,
    pub waiting: usize,
}

/// A gate is a bounded, fair queue in front of limited capacity.
pub struct Gate(Mutex<State>);

struct State {
    limits: Limits,
    running: usize,
    /// The first half is for first keys, and the second for second ones.
    slots: Box<[Slot]>,
    waiters: VecDeque<Waiter>,
    next_id: u64,
    /// A moving mean of how long callers run.
    usual_time: Duration,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    present: usize,
    running: usize,
}

type Keys = [usize; 2];

struct Waiter {
    id: u64,
    keys: Keys,
    grant: oneshot::Sender<()>,
}

/// A ticket is the right to run behind a [`Gate`]. It is given up when it is dropped.
pub struct Ticket {
    gate: Arc<Gate>,
    keys: Keys,
    since: Instant,
    waiting: Option<(u64, oneshot::Receiver<()>)>,
}

impl Gate {
    pub fn new(limits: Limits) -> Arc<Self> {
        let slots = vec![Slot::default(); 2 * SLOTS].into();
        Arc::new(Self(
            State { limits, running: 0, slots, waiters: VecDeque::new(), next_id: 0, usual_time: Duration::ZERO }
                .into(),
        ))
    }

    pub fn resize(&self, limits: Limits) {
        let mut state = self.0.lock();
        state.limits = limits;
        state.dispatch();
    }

    /// How many are running, and how many waiting.
    pub fn load(&self) -> (usize, usize) {
        let state = self.0.lock();
        (state.running, state.waiters.len())
    }

    /// `None` at once if the wait would be longer than `patience`, and else when it turns out to be.
    pub async fn enter(self: &Arc<Self>, keys: [u64; 2], patience: Duration) -> Option<Ticket> {
        let keys = [keys[0] as usize % SLOTS, SLOTS + keys[1] as usize % SLOTS];
        let waiting = self.0.lock().arrive(keys, patience).ok()?;
        let mut ticket = Ticket { gate: self.clone(), keys, since: Instant::now(), waiting };
        if let Some((_, granted)) = &mut ticket.waiting {
            timeout(patience, granted).await.ok()?.ok()?;
            (ticket.waiting, ticket.since) = (None, Instant::now());
        }
        Some(ticket)
    }
}

struct Shed;

impl State {
    fn weight(&self, keys: Keys) -> usize {
        keys.iter().map(|key| self.slots[*key].present).sum()
    }

    fn may_run(&self, keys: Keys) -> bool {
        self.running < self.limits.running
            && keys.iter().all(|key| self.slots[*key].running < self.limits.running_per_key)
    }

    fn start(&mut self, keys: Keys) {
        self.running += 1;
        keys.iter().for_each(|key| self.slots[*key].running += 1);
    }

    fn arrive(&mut self, keys: Keys, patience: Duration) -> Result<Option<(u64, oneshot::Receiver<()>)>, Shed> {
        let mut waiting = None;
        if self.may_run(keys) {
            self.start(keys);
        } else {
            let weight = self.weight(keys);
            let ahead = self.waiters.iter().filter(|waiter| self.weight(waiter.keys) <= weight).count();
            if self.usual_time.saturating_mul(ahead as u32 + 1) / self.running.max(1) as u32 > patience {
                return Err(Shed);
            }
            if self.waiters.len() >= self.limits.waiting {
                let weights = self.waiters.iter().map(|waiter| self.weight(waiter.keys)).enumerate();
                let (heaviest, _) =
                    weights.max_by_key(|(_, weight)| *weight).filter(|(_, other)| *other > weight + 2).ok_or(Shed)?;
                self.waiters.remove(heaviest);
            }
            let (grant, granted) = oneshot::channel();
            self.next_id += 1;
            self.waiters.push_back(Waiter { id: self.next_id, keys, grant });
            waiting = Some((self.next_id, granted));
        }
        keys.iter().for_each(|key| self.slots[*key].present += 1);
        Ok(waiting)
    }

    /// Afterwards no waiter may run, so a newcomer that may is ahead of nobody.
    fn dispatch(&mut self) {
        while self.running < self.limits.running {
            let eligible = self.waiters.iter().enumerate().filter(|(_, waiter)| self.may_run(waiter.keys));
            let lightest = eligible.min_by_key(|(_, waiter)| self.weight(waiter.keys)).map(|(position, _)| position);
            let Some(Waiter { keys, grant, .. }) = lightest.and_then(|position| self.waiters.remove(position)) else {
                return;
            };
            self.start(keys);
            // A ticket leaves the queue before its receiver goes.
            let _ = grant.send(());
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let state = &mut *self.gate.0.lock();
        self.keys.iter().for_each(|key| state.slots[*key].present -= 1);
        match &mut self.waiting {
            None => state.usual_time = (state.usual_time * 7 + self.since.elapsed()) / 8,
            Some((id, granted)) => {
                if granted.try_recv().is_err() {
                    return state.waiters.retain(|waiter| waiter.id != *id);
                }
            }
        }
        state.running -= 1;
        self.keys.iter().for_each(|key| state.slots[*key].running -= 1);
        state.dispatch();
    }
}

#[cfg(test)]
mod tests {
    use tokio::task::{JoinHandle, yield_now};
    use tokio::time::sleep;

    use super::*;

    const LONG: Duration = Duration::from_secs(60);

    fn gate(running: usize, running_per_key: usize, waiting: usize) -> Arc<Gate> {
        Gate::new(Limits { running, running_per_key, waiting })
    }

    async fn queue(gate: &Arc<Gate>, keys: [u64; 2]) -> JoinHandle<Option<Ticket>> {
        let gate = gate.clone();
        let task = tokio::spawn(async move { gate.enter(keys, LONG).await });
        yield_now().await;
        task
    }

    #[tokio::test(start_paused = true)]
    async fn a_flood_from_one_user_or_one_namespace_gives_way_in_a_full_queue() {
        for flooding in [|i| [1, i], |i| [i, 1]] {
            let gate = gate(1, 1, 8);
            let running = gate.enter(flooding(10), LONG).await;
            let mut flood = Vec::new();
            for i in 11..20 {
                flood.push(queue(&gate, flooding(i)).await);
            }
            assert!(flood.pop().unwrap().await.unwrap().is_none(), "the queue is full");
            let quiet = queue(&gate, [2, 2]).await;
            assert!(flood.pop().unwrap().await.unwrap().is_none(), "the newest makes room");
            drop(running);
            let quiet = quiet.await.unwrap();
            assert!(quiet.is_some() && gate.load() == (1, 7));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn one_key_cannot_take_every_place() {
        let gate = gate(2, 1, 8);
        let (_first, _second) = (gate.enter([1, 1], LONG).await, queue(&gate, [1, 2]).await);
        assert!(gate.enter([3, 3], Duration::ZERO).await.is_some());
        assert_eq!(gate.load(), (1, 1));
    }

    #[tokio::test(start_paused = true)]
    async fn a_wait_that_would_be_too_long_is_refused_at_once() {
        let gate = gate(1, 1, 8);
        for _ in 0..30 {
            let _ticket = gate.enter([1, 1], LONG).await;
            sleep(Duration::from_secs(1)).await;
        }
        let (_running, start) = (gate.enter([1, 1], LONG).await, Instant::now());
        assert!(gate.enter([1, 1], Duration::from_millis(500)).await.is_none() && start.elapsed().is_zero());
        assert!(gate.enter([1, 1], Duration::from_secs(2)).await.is_none() && start.elapsed().as_secs() == 2);
    }

    #[tokio::test(start_paused = true)]
    async fn callers_that_leave_at_any_moment_leave_nothing_behind() {
        let (gate, mut random, mut tasks) = (gate(3, 2, 5), fastrand::Rng::with_seed(1), Vec::new());
        for _ in 0..5000 {
            let (entered, keys, time) =
                (gate.clone(), [random.u64(..4), random.u64(..4)], Duration::from_millis(random.u64(..20)));
            tasks.push(tokio::spawn(async move {
                let _ticket = entered.enter(keys, time).await;
                sleep(time).await;
            }));
            tasks[tasks.len().saturating_sub(random.usize(1..40))].abort();
            sleep(Duration::from_millis(random.u64(..2))).await;
            assert!(gate.load().0 <= 3 && gate.load().1 <= 5);
        }
        sleep(LONG).await;
        assert_eq!(gate.load(), (0, 0));
        assert!(gate.0.lock().slots.iter().all(|slot| (slot.present, slot.running) == (0, 0)));
    }
}

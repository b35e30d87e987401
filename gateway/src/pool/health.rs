//! What a gateway has learnt of one worker from its answers, and from its silence.

use std::time::Duration;

use tokio::time::Instant;

/// Failed calls in a row that eject a worker.
const STRIKES: u32 = 3;
const MIN_EJECTION: Duration = Duration::from_millis(500);
const MAX_EJECTION: Duration = Duration::from_secs(8);
/// What a failed or shed call counts as at least, so that failing fast does not look like being fast.
const PENALTY: Duration = Duration::from_millis(100);
/// A worker that gets no calls is believed faster and faster, until it gets one.
const HALF_LIFE: Duration = Duration::from_secs(1);

pub(super) struct Health {
    pub in_flight: usize,
    /// It does not answer probes, or is no longer probed.
    pub is_silent: bool,
    pub is_draining: bool,
    /// Its connection takes no new calls, and never will again.
    is_closing: bool,
    pub heard: Instant,
    /// A moving mean, and when it was last updated.
    latency: (Duration, Instant),
    strikes: u32,
    ejection: Duration,
    ejected_until: Instant,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Conduct {
    Answered,
    Shed,
    Refused,
    Failed,
}

impl Health {
    pub fn new() -> Self {
        let now = Instant::now();
        Self {
            in_flight: 0,
            is_silent: false,
            is_draining: false,
            is_closing: false,
            heard: now,
            latency: (Duration::ZERO, now),
            strikes: 0,
            ejection: MIN_EJECTION,
            ejected_until: now,
        }
    }

    pub fn latency(&self, now: Instant) -> Duration {
        let halvings = now.saturating_duration_since(self.latency.1).as_millis() / HALF_LIFE.as_millis();
        self.latency.0 / (1 << halvings.min(30))
    }

    /// After an ejection, it gets one call at a time until one succeeds.
    pub fn is_usable(&self, now: Instant) -> bool {
        !self.is_silent
            && !self.is_closing
            && now >= self.ejected_until
            && (self.strikes < STRIKES || self.in_flight == 0)
    }

    /// Tells whether this ejects the worker.
    pub fn record(&mut self, conduct: Conduct, elapsed: Duration, now: Instant) -> bool {
        if conduct == Conduct::Refused {
            self.is_closing = true;
            return false;
        }
        let sample = if conduct == Conduct::Answered { elapsed } else { elapsed.max(PENALTY) };
        self.latency = ((self.latency(now) * 3 + sample) / 4, now);
        if conduct != Conduct::Failed {
            (self.heard, self.strikes, self.ejection, self.ejected_until) = (now, 0, MIN_EJECTION, now);
            return false;
        }
        self.strikes = self.strikes.saturating_add(1);
        let ejects = self.strikes >= STRIKES && now >= self.ejected_until;
        if ejects {
            (self.ejected_until, self.ejection) = (now + self.ejection, MAX_EJECTION.min(self.ejection * 2));
        }
        ejects
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failing_worker_is_ejected_for_longer_each_time_until_it_answers() {
        let (mut health, mut now) = (Health::new(), Instant::now());
        assert_eq!([(); 4].map(|()| health.record(Conduct::Failed, Duration::ZERO, now)), [false, false, true, false]);
        for millis in [500, 1000, 2000, 4000, 8000, 8000] {
            assert!(!health.is_usable(now + Duration::from_millis(millis - 1)));
            now += Duration::from_millis(millis);
            assert!(health.is_usable(now) && health.record(Conduct::Failed, Duration::ZERO, now));
        }
        now += MAX_EJECTION;
        health.in_flight = 1;
        assert!(!health.is_usable(now));
        health.record(Conduct::Answered, Duration::ZERO, now);
        assert!(health.is_usable(now) && !health.record(Conduct::Failed, Duration::ZERO, now));
    }
}

//! Where the time of a request went.

use std::ops::{AddAssign, Index, IndexMut};
use std::time::Duration;

use tollgate_proto::Timing;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stage {
    /// All that is no other stage: reading the body, routing, patching.
    Gateway,
    /// In the gateway and in the worker.
    Queue,
    /// A call's time that its worker does not account for.
    Grpc,
    Evaluation,
    Ledger,
}

impl Stage {
    pub const ALL: [Self; 5] = [Self::Gateway, Self::Queue, Self::Grpc, Self::Evaluation, Self::Ledger];

    pub fn as_str(self) -> &'static str {
        ["gateway", "queue", "grpc", "evaluation", "ledger"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Stages([Duration; Stage::ALL.len()]);

impl Stages {
    /// Splits a call that took `elapsed`, of which it was `queued` in the gateway. A worker cannot claim more than that.
    pub fn of_call(elapsed: Duration, queued: Duration, timing: Option<&Timing>) -> Self {
        let (mut stages, mut left) = (Self::default(), elapsed);
        let [waited, evaluated] =
            timing.map_or([0, 0], |timing| [timing.queue_nanos, timing.evaluation_nanos]).map(Duration::from_nanos);
        for (stage, time) in [(Stage::Queue, queued + waited), (Stage::Evaluation, evaluated), (Stage::Grpc, elapsed)] {
            stages[stage] = time.min(left);
            left -= stages[stage];
        }
        stages
    }

    pub fn total(&self) -> Duration {
        self.0.iter().sum()
    }

    /// Gives the gateway the part of `elapsed` that no stage has.
    pub fn completed(mut self, elapsed: Duration) -> Self {
        let rest = elapsed.saturating_sub(self.total());
        self[Stage::Gateway] += rest;
        self
    }

    pub fn longest(&self) -> Stage {
        Stage::ALL.into_iter().max_by_key(|stage| self[*stage]).unwrap_or(Stage::Gateway)
    }
}

impl Index<Stage> for Stages {
    type Output = Duration;

    fn index(&self, stage: Stage) -> &Duration {
        &self.0[stage as usize]
    }
}

impl IndexMut<Stage> for Stages {
    fn index_mut(&mut self, stage: Stage) -> &mut Duration {
        &mut self.0[stage as usize]
    }
}

impl AddAssign for Stages {
    fn add_assign(&mut self, other: Self) {
        Stage::ALL.into_iter().for_each(|stage| self[stage] += other[stage]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stages_add_up_to_the_time_whatever_a_worker_says() {
        let split = |timing: Option<[u64; 2]>| {
            let timing = timing.map(|[queue_nanos, evaluation_nanos]| Timing {
                queue_nanos,
                evaluation_nanos,
                ..Timing::default()
            });
            let call = Stages::of_call(Duration::from_nanos(100), Duration::from_nanos(10), timing.as_ref());
            call.completed(Duration::from_nanos(105)).0.map(|time| time.as_nanos())
        };
        assert_eq!(split(Some([20, 30])), [5, 30, 40, 30, 0]);
        assert_eq!(split(None), [5, 10, 90, 0, 0]);
        assert_eq!(split(Some([0, u64::MAX])), [5, 10, 0, 90, 0]);
        assert_eq!(split(Some([u64::MAX, u64::MAX])), [5, 100, 0, 0, 0]);
    }
}

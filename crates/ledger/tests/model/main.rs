//! Checks the ledger's protocol in every order of events, on a model that is small enough for that.
//!
//! Two writes compete for a quota of one, through two gateways, of which one is still joining. Replies and writes are late or
//! lost, a gateway dies, the watch lags, the leader changes with a call on its way, and Redis is flushed or fails over.
//!
//! The model assumes what docs/quotas.md lists: an admitted write is stored within the horizon or never, one server takes
//! writes, and a member that is alive is heard from while another joins.
#![allow(clippy::unwrap_used)]

mod state;
mod steps;

use stateright::{Checker, Model, Property};
use tollgate_rig::short_or_full;

use crate::state::{State, Write};
use crate::steps::Step;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Safeguard {
    /// A charge is refused on a server that has taken over.
    LossIsNoticed,
    /// Gateways put their holds back.
    HoldsAreRestored,
    /// The leader waits for every listed gateway.
    AllAreMustered,
    /// The list is believed only once a member from before the loss has added to it.
    ListIsVouchedFor,
    /// A new gateway grants nothing until the others have read its name.
    NewcomerWaits,
    /// A grant that arrives after its gateway has entered another epoch is void.
    LateGrantIsVoid,
    /// Objects are listed after the wait.
    ListFollowsWait,
    /// A call of an earlier leader has no effect.
    LeaderIsFenced,
    /// An old hold is released only if the watch has caught up with its object.
    ExpiryIsProved,
}

struct Protocol {
    losses: u8,
    without: Option<Safeguard>,
    /// The leader may stop waiting once the horizon has passed.
    may_time_out: bool,
    may_change_leader: bool,
}

const WHOLE: Protocol = Protocol { losses: 1, without: None, may_time_out: true, may_change_leader: true };

const WITHIN_LIMIT: &str = "the stored objects are within the limit";
const RECOVERS: &str = "a write is admitted after a loss, with no wait for the horizon";

impl Protocol {
    fn has(&self, safeguard: Safeguard) -> bool {
        self.without != Some(safeguard)
    }
}

impl Model for Protocol {
    type State = State;
    type Action = Step;

    fn init_states(&self) -> Vec<State> {
        vec![State::new(self.losses)]
    }

    fn actions(&self, _: &State, actions: &mut Vec<Step>) {
        actions.extend(Step::all());
    }

    fn next_state(&self, state: &State, step: Step) -> Option<State> {
        let mut next = *state;
        self.take(&mut next, step)?;
        (next != *state).then_some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let within_limit = Property::always(WITHIN_LIMIT, |_, state: &State| state.writes != [Write::Stored; 2]);
        let recovers = Property::sometimes(RECOVERS, |_, state: &State| {
            let is_new = |write: &Write| matches!(write, Write::Admitted { epoch } if *epoch > 0);
            state.writes.iter().any(is_new)
        });
        vec![if self.may_time_out { within_limit } else { recovers }]
    }
}

#[test]
fn no_order_of_events_exceeds_the_limit() {
    let twice = short_or_full(None, Some(Protocol { losses: 2, may_change_leader: false, ..WHOLE }));
    for protocol in twice.into_iter().chain([WHOLE]) {
        let checker = protocol.checker().threads(2).spawn_dfs().join();
        println!("{} states", checker.unique_state_count());
        checker.assert_properties();
    }
}

#[test]
fn growth_can_resume_without_the_wait() {
    Protocol { may_time_out: false, ..WHOLE }.checker().spawn_dfs().join().assert_properties();
}

#[test]
fn every_safeguard_is_needed() {
    use Safeguard::*;
    for safeguard in [
        LossIsNoticed,
        HoldsAreRestored,
        AllAreMustered,
        ListIsVouchedFor,
        NewcomerWaits,
        LateGrantIsVoid,
        ListFollowsWait,
        LeaderIsFenced,
        ExpiryIsProved,
    ] {
        let checker = Protocol { without: Some(safeguard), ..WHOLE }.checker().spawn_bfs().join();
        let path = checker.discovery(WITHIN_LIMIT).unwrap_or_else(|| panic!("no overshoot without {safeguard:?}"));
        println!("Without {safeguard:?}: {:?}", path.into_actions());
    }
}

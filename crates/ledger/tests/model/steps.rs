//! What can happen next. Each step is one call to Redis, one event in the cluster, or one accident.

use crate::Protocol;
use crate::Safeguard::*;
use crate::state::{CONTROLLER, Confirmation, Ledger, Member, Phase, State, Write};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Charge {
        write: usize,
        gateway: usize,
    },
    Admit(usize),
    Store(usize),
    Lose(usize),

    Attend(usize),
    Restore(usize),
    ForgetReleased(usize),
    Die(usize),
    Lead,
    Muster,
    TimeOut,
    List,
    Watch(usize),
    Confirm(usize),
    Expire(usize),
    Open,
    /// The old leader may leave a call about this write on its way.
    ChangeLeader(Option<usize>),
    DeliverLateCall,
    Flush,
    /// The new server may lack the latest counters, and the latest member.
    FailOver {
        loses_counters: bool,
        loses_member: bool,
    },
}

impl Step {
    pub fn all() -> impl Iterator<Item = Self> {
        use Step::*;
        let of_each = [0, 1].into_iter().flat_map(|i| {
            let charges = [0, 1].map(|gateway| Charge { write: i, gateway });
            let failovers = [false, true].map(|loses_member| FailOver { loses_counters: i == 1, loses_member });
            let others = [Admit, Store, Lose, Attend, Restore, ForgetReleased, Die, Watch, Confirm, Expire];
            charges.into_iter().chain(failovers).chain(others.map(|step| step(i))).chain([ChangeLeader(Some(i))])
        });
        of_each.chain([
            Attend(CONTROLLER),
            Lead,
            Muster,
            TimeOut,
            List,
            Open,
            ChangeLeader(None),
            DeliverLateCall,
            Flush,
        ])
    }
}

fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}

fn sight(write: Write) -> bool {
    write == Write::Stored
}

impl Protocol {
    /// Gives the epoch that a script trusts.
    fn epoch(&self, ledger: &Ledger) -> Option<u8> {
        ledger.epoch.filter(|_| !ledger.has_moved || !self.has(LossIsNoticed))
    }

    /// It is `None` if the step cannot be taken.
    pub fn take(&self, state: &mut State, step: Step) -> Option<()> {
        let epoch = self.epoch(&state.ledger);
        let State { writes, ledger, members, .. } = state;
        match step {
            Step::Charge { write, gateway } => {
                let member = &members[gateway];
                require(writes[write] == Write::New && !member.is_dead && member.epoch == epoch)?;
                require((member.is_known || !self.has(NewcomerWaits)) && ledger.is_open)?;
                require((ledger.holds | ledger.confirmed) & !(1 << write) == 0)?;
                ledger.holds |= 1 << write;
                writes[write] = Write::Granted { gateway, epoch: epoch? };
            }
            Step::Admit(write) => {
                let Write::Granted { gateway, epoch } = writes[write] else { return None };
                require(
                    !members[gateway].is_dead && (members[gateway].epoch == Some(epoch) || !self.has(LateGrantIsVoid)),
                )?;
                members[gateway].journal |= 1 << write;
                writes[write] = Write::Admitted { epoch };
            }
            Step::Store(write) if matches!(writes[write], Write::Admitted { .. }) => writes[write] = Write::Stored,
            Step::Lose(write) if writes[write].is_in_flight() => writes[write] = Write::New,
            Step::Attend(member) => self.attend(state, member, epoch)?,
            Step::Restore(gateway) => {
                let member = &mut members[gateway];
                require(epoch.is_some() && member.epoch == epoch && !member.has_restored)?;
                ledger.holds |= if self.has(HoldsAreRestored) { member.journal } else { 0 };
                member.has_restored = true;
            }
            Step::ForgetReleased(gateway) => {
                let member = &mut members[gateway];
                require(epoch.is_some() && member.epoch == epoch && member.has_restored)?;
                member.journal &= ledger.holds;
            }
            Step::Die(gateway) if !members[1 - gateway].is_dead => {
                members[gateway] = Member { is_dead: true, ..Member::default() }
            }
            Step::Flush | Step::FailOver { .. } => {
                state.losses_left = state.losses_left.checked_sub(1)?;
                let Step::FailOver { loses_counters, loses_member } = step else {
                    *ledger = Ledger::default();
                    return Some(());
                };
                ledger.has_moved = true;
                if loses_counters {
                    (ledger.holds, ledger.confirmed) = (0, 0);
                }
                ledger.listed &= if loses_member { 1 } else { 3 };
            }
            _ => self.lead(state, step, epoch)?,
        }
        Some(())
    }

    fn attend(&self, State { ledger, members, .. }: &mut State, position: usize, epoch: Option<u8>) -> Option<()> {
        let own = if position == CONTROLLER { 0 } else { 1 << position };
        let others = members.iter().enumerate().filter(|(i, other)| *i != position && !other.is_dead);
        let is_read_by_all = others
            .into_iter()
            .all(|(_, other)| other.roster & own == own || other.epoch.is_none() && other.roster == 0);
        let (member, is_settled) = (&mut members[position], epoch.is_some() && ledger.is_settled);
        require(!member.is_dead)?;
        let was_listed = ledger.listed & own == own;
        ledger.listed |= own;
        if epoch.is_some() && member.epoch == epoch && (member.has_restored || position == CONTROLLER) {
            ledger.reported |= own;
            if !is_settled {
                ledger.listed |= member.roster;
                ledger.is_vouched_for |= member.vouches;
            }
        }
        member.roster = ledger.listed | if is_settled { 0 } else { member.roster };
        member.vouches |= is_settled;
        member.is_known = if was_listed { member.is_known || is_read_by_all } else { member.is_known && !is_settled };
        if epoch.is_some() && member.epoch != epoch {
            (member.epoch, member.has_restored) = (epoch, position == CONTROLLER);
        }
        Some(())
    }

    fn lead(&self, state: &mut State, step: Step, epoch: Option<u8>) -> Option<()> {
        let State { writes, ledger, members, phase, census, untold, .. } = state;
        let is_in = |wanted| require(*phase == wanted && epoch.is_some());
        match step {
            Step::Lead if epoch.is_none() => {
                state.epochs += 1;
                *ledger = Ledger { epoch: Some(state.epochs), listed: ledger.listed, ..Ledger::default() };
                (*phase, *untold) = (Phase::Waiting, 3);
                *census = if self.has(ListFollowsWait) { [false; 2] } else { writes.map(sight) };
            }
            Step::Lead if *phase == Phase::Starting => {
                *phase = if ledger.is_settled { Phase::Listing } else { Phase::Waiting };
                if !self.has(ListFollowsWait) {
                    (*census, *untold) = (writes.map(sight), 3);
                }
            }
            Step::Muster | Step::TimeOut => {
                is_in(Phase::Waiting)?;
                require(match step {
                    Step::TimeOut => self.may_time_out && writes.iter().all(|write| !write.is_in_flight()),
                    _ => {
                        (ledger.listed & !ledger.reported == 0 || !self.has(AllAreMustered))
                            && (ledger.is_vouched_for || !self.has(ListIsVouchedFor))
                    }
                })?;

                (ledger.is_settled, ledger.is_vouched_for) = (true, false);
                *phase = if self.has(ListFollowsWait) { Phase::Listing } else { Phase::Counting };
            }
            Step::List => {
                is_in(Phase::Listing)?;
                (*census, *untold, *phase) = (writes.map(sight), 3, Phase::Counting);
            }
            Step::Watch(write) => {
                require(*phase == Phase::Counting && !census[write] && sight(writes[write]))?;
                census[write] = true;
                *untold |= 1 << write;
            }
            Step::Confirm(write) | Step::Expire(write) => {
                is_in(Phase::Counting)?;
                if step == Step::Expire(write) {
                    let is_proved = writes[write] != Write::Stored || census[write];
                    require(!writes[write].is_in_flight() && (is_proved || !self.has(ExpiryIsProved)))?;
                    ledger.holds &= !(1 << write);
                }
                ledger.confirm(Confirmation { write, is_seen: census[write] });
                *untold &= !(1 << write);
            }
            Step::Open => {
                is_in(Phase::Counting)?;
                require(*untold == 0)?;
                ledger.is_open = true;
            }
            Step::ChangeLeader(write) => {
                require(
                    self.may_change_leader
                        && !state.has_changed_leader
                        && (write.is_none() || *phase == Phase::Counting),
                )?;
                state.late_call = write.map(|write| Confirmation { write, is_seen: census[write] });
                (*phase, *census, *untold, members[CONTROLLER]) = (Phase::Starting, [false; 2], 0, Member::default());
                state.has_changed_leader = true;
            }
            Step::DeliverLateCall => {
                let call = state.late_call.take()?;
                if epoch.is_some() && (*phase == Phase::Starting || !self.has(LeaderIsFenced)) {
                    ledger.confirm(call);
                }
            }
            _ => return None,
        }
        if *phase != Phase::Starting && self.has(LeaderIsFenced) {
            // It can have no effect any more, so forgetting it loses no behaviour.
            state.late_call = None;
        }
        Some(())
    }
}

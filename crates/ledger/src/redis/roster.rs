//! What one member knows of the others, and whether they know of it.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::{Time, micros};

/// A gateway stops granting when it has not called for this long, so that a silent one can be forgotten. `member.lua` has the
/// same figure.
pub(super) const LAPSE: Duration = Duration::from_secs(10);
/// A member that has not called for this long is not waited for by one that joins.
const SILENCE: Duration = Duration::from_secs(2);
/// A roster that grows through many losses in a row stops vouching at this size.
const MAX_GATEWAYS: usize = 2000;

/// A roll is the ledger's answer to a member's regular call.
pub(super) struct Roll {
    /// It is empty while the ledger has none that can be trusted.
    pub epoch: String,
    /// The wait at the start of the epoch is over, so the list has every gateway that may have an unreleased hold.
    pub is_settled: bool,
    pub time: Time,
    pub horizon: Duration,
    /// The server does not say who it is.
    pub is_anonymous: bool,
    pub was_listed: bool,
    pub members: Vec<Listed>,
}

pub(super) struct Listed {
    pub id: String,
    pub last_call: Time,
    /// This is the time of the latest roll that it has read.
    pub has_read: Time,
    pub is_gateway: bool,
    pub is_known: bool,
}

#[derive(Default)]
pub(super) struct Roster {
    pub gateways: BTreeSet<String>,
    /// `gateways` has all that may have an unreleased hold.
    pub vouches: bool,
    pub has_read: Time,
    /// Every member that was alive when this one joined has read its name.
    pub is_known: bool,
    /// The ledger may have lost data before this member joined, and nobody is left who would have noticed.
    pub doubts: bool,
    joined: Option<Time>,
}

impl Roster {
    pub fn read(&mut self, own_id: &str, roll: &Roll) {
        // A list that was lost with the data has not dropped this member: the others still know of it.
        let may_be_forgotten = roll.is_settled || self.has_read.abs_diff(roll.time) > micros(LAPSE);
        self.has_read = roll.time;
        if roll.is_settled || self.gateways.len() > MAX_GATEWAYS {
            (self.gateways, self.vouches) = (BTreeSet::new(), roll.is_settled);
        }
        self.gateways.extend(roll.members.iter().filter(|it| it.is_gateway).map(|it| it.id.clone()));
        if !roll.was_listed && (may_be_forgotten || !self.is_known) {
            (self.is_known, self.joined) = (false, None);
        }
        if self.is_known || roll.members.iter().all(|it| it.id != own_id) {
            return;
        }
        // A server that has taken over may have an earlier clock.
        let joined = self.joined.map_or(roll.time, |joined| joined.min(roll.time));
        self.joined = Some(joined);
        let is_alive = |it: &&Listed| it.id != own_id && it.last_call.abs_diff(roll.time) < micros(SILENCE);
        let alive = || roll.members.iter().filter(is_alive);
        if alive().all(|it| it.has_read >= joined) {
            self.doubts = roll.is_anonymous && !roll.epoch.is_empty() && !alive().any(|it| it.is_known);
            self.is_known = !self.doubts;
        }
    }
}

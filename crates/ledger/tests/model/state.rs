//! All that the model remembers. Sets of writes and of members are bit masks.

pub const CONTROLLER: usize = 2;

/// Each write creates an object of its own. One that is lost is new again, since its client retries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Write {
    New,
    /// Redis has granted a hold, and its reply is on the way.
    Granted {
        gateway: usize,
        epoch: u8,
    },
    Admitted {
        epoch: u8,
    },
    Stored,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ledger {
    pub epoch: Option<u8>,
    /// Another server has taken over since the leader last led.
    pub has_moved: bool,
    pub is_settled: bool,
    pub is_vouched_for: bool,
    pub is_open: bool,
    pub holds: u8,
    pub confirmed: u8,
    /// These gateways are listed, and these of them have put their holds back.
    pub listed: u8,
    pub reported: u8,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Member {
    pub is_dead: bool,
    pub epoch: Option<u8>,
    pub journal: u8,
    pub has_restored: bool,
    pub roster: u8,
    pub vouches: bool,
    pub is_known: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Phase {
    Starting,
    Waiting,
    Listing,
    Counting,
}

/// This is a call of a leader on its way to Redis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Confirmation {
    pub write: usize,
    pub is_seen: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct State {
    pub writes: [Write; 2],
    pub ledger: Ledger,
    /// These are two gateways and the controller.
    pub members: [Member; 3],
    pub phase: Phase,
    /// The leader's watch has shown these objects.
    pub census: [bool; 2],
    pub untold: u8,
    /// An earlier leader sent this.
    pub late_call: Option<Confirmation>,
    pub epochs: u8,
    pub losses_left: u8,
    pub has_changed_leader: bool,
}

impl State {
    /// The quota is open and empty, and the second gateway has not called yet.
    pub fn new(losses: u8) -> Self {
        let old = Member {
            epoch: Some(0),
            has_restored: true,
            roster: 1,
            vouches: true,
            is_known: true,
            ..Member::default()
        };
        Self {
            writes: [Write::New; 2],
            ledger: Ledger {
                epoch: Some(0),
                is_settled: true,
                is_open: true,
                listed: 1,
                reported: 1,
                ..Ledger::default()
            },
            members: [old, Member::default(), old],
            phase: Phase::Counting,
            census: [false; 2],
            untold: 0,
            late_call: None,
            epochs: 0,
            losses_left: losses,
            has_changed_leader: false,
        }
    }
}

impl Write {
    pub fn is_in_flight(self) -> bool {
        matches!(self, Self::Granted { .. } | Self::Admitted { .. })
    }
}

impl Ledger {
    pub fn confirm(&mut self, Confirmation { write, is_seen }: Confirmation) {
        self.confirmed = self.confirmed & !(1 << write) | u8::from(is_seen) << write;
        self.holds &= !(u8::from(is_seen) << write);
    }
}

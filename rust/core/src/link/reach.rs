//! Whether the peer can be reached, and when to give up on it.
//!
//! All time here is counted in ticks, which stop while our own loop is blocked.

use std::fmt;
use std::time::Duration;

const LONGEST_TICK: Duration = Duration::from_millis(250);
const PING_AFTER: Duration = Duration::from_millis(500);
/// How long a subscription may be missing. nats-py tries to connect again every 2 s.
const GONE_AFTER: Duration = Duration::from_secs(4);
/// The same after an outage, where no `health_timeout` bounds the wait.
const GONE_AFTER_OUTAGE: Duration = Duration::from_secs(30);
/// A process that dies loses its subscription at once. A peer that had been silent for this long
/// by then was cut off or blocked instead, and may come back.
const CUT_OFF_AFTER: Duration = Duration::from_secs(2);

/// Why a link ended. It reads as what the peer did: "a worker …".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Closed,
    PeerClosed,
    /// From a peer that will not send it again.
    LostMessage,
    NoResponders,
    BrokerLost,
    /// These two hold the `health_timeout`.
    PeerSilent(Duration),
    BrokerSilent(Duration),
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (words, timeout) = match self {
            Self::Closed => ("was closed", None),
            Self::PeerClosed => ("closed the connection", None),
            Self::LostMessage => ("was cut off: NATS lost a message", None),
            Self::NoResponders => ("is gone: NATS has no responders on its subject", None),
            Self::BrokerLost => ("is out of reach: the connection to NATS was lost", None),
            Self::PeerSilent(timeout) => ("was silent", Some(timeout)),
            Self::BrokerSilent(timeout) => {
                ("is out of reach: the NATS server did not answer", Some(timeout))
            }
        };
        f.write_str(words)?;
        timeout.map_or(Ok(()), |it| write!(f, " for health_timeout={:?} s", it.as_secs_f64()))
    }
}

/// What has happened since the peer's last packet.
#[derive(Debug, Default)]
struct Silence {
    length: Duration,
    /// Its length at the first "no responders".
    unsubscribed_at: Option<Duration>,
    /// Our own connection to the broker has been down.
    had_outage: bool,
    /// The peer has answered a search, so its own connection is up.
    peer_is_listed: bool,
    broker_check: BrokerCheck,
}

#[derive(Debug, Default, PartialEq)]
enum BrokerCheck {
    #[default]
    NotMade,
    Unanswered,
    Answered,
}

#[derive(Debug)]
pub(super) struct Reach {
    health_timeout: Option<Duration>,
    pub tick_interval: Duration,
    /// Which of our client's connections to the broker is up, if one is.
    connection: Option<u64>,
    silence: Silence,
}

impl Reach {
    pub fn new(health_timeout: Option<Duration>, connection: Option<u64>) -> Self {
        let tick_interval = health_timeout.map_or(LONGEST_TICK, |it| LONGEST_TICK.min(it / 8));
        let tick_interval = tick_interval.max(Duration::from_millis(1));
        Self { health_timeout, tick_interval, connection, silence: Silence::default() }
    }

    pub fn has_broker(&self) -> bool {
        self.connection.is_some()
    }

    /// Why a packet would not reach the peer now, as far as is known.
    pub fn obstacle(&self) -> Option<Cause> {
        if self.silence.had_outage || !self.has_broker() {
            return Some(Cause::BrokerLost);
        }
        self.silence.unsubscribed_at.map(|_| Cause::NoResponders)
    }

    pub fn heard_peer(&mut self) {
        self.silence = Silence::default();
    }

    /// Returns whether this is news.
    pub fn see_broker(&mut self, connection: Option<u64>) -> bool {
        if std::mem::replace(&mut self.connection, connection) == connection {
            return false;
        }
        self.silence =
            Silence { length: self.silence.length, had_outage: true, ..Silence::default() };
        true
    }

    pub fn peer_is_listed(&mut self) {
        let silence = &mut self.silence;
        if silence.unsubscribed_at.is_some() && !silence.peer_is_listed {
            silence.peer_is_listed = true;
            silence.unsubscribed_at = Some(silence.length);
        }
    }

    /// Returns whether the peer is gone, and is not just still to subscribe again.
    pub fn no_responders(&mut self) -> bool {
        let silence = &mut self.silence;
        let since = *silence.unsubscribed_at.get_or_insert(silence.length);
        let is_outage = (silence.had_outage || since > CUT_OFF_AFTER) && !silence.peer_is_listed;
        let patience =
            if is_outage { self.health_timeout.unwrap_or(GONE_AFTER_OUTAGE) } else { GONE_AFTER };
        silence.length - since >= patience
    }

    /// True once, half way to the `health_timeout`.
    pub fn take_broker_check(&mut self) -> bool {
        let is_due = self.health_timeout.is_some_and(|timeout| self.silence.length >= timeout / 2)
            && self.silence.broker_check == BrokerCheck::NotMade
            && self.has_broker();
        if is_due {
            self.silence.broker_check = BrokerCheck::Unanswered;
        }
        is_due
    }

    pub fn broker_answered(&mut self) {
        if self.silence.broker_check == BrokerCheck::Unanswered {
            self.silence.broker_check = BrokerCheck::Answered;
        }
    }

    pub fn wants_ping(&self) -> bool {
        self.silence.length > PING_AFTER.min(self.tick_interval * 2) || self.obstacle().is_some()
    }

    /// Fails once the silence has lasted for the `health_timeout`.
    pub fn tick(&mut self) -> Result<(), Cause> {
        let Some(timeout) = self.health_timeout.filter(|&it| self.silence.length >= it) else {
            self.silence.length += self.tick_interval;
            return Ok(());
        };
        Err(self.obstacle().unwrap_or(match self.silence.broker_check {
            BrokerCheck::Answered => Cause::PeerSilent(timeout),
            // With no check made, even publishing is stuck.
            BrokerCheck::Unanswered | BrokerCheck::NotMade => Cause::BrokerSilent(timeout),
        }))
    }
}

//! Tracks whether the peer can be reached, and decides when to give up on it.
//!
//! All time here is counted in ticks, which stop while our own loop is blocked.

use std::time::Duration;
use std::{fmt, mem};

const LONGEST_TICK: Duration = Duration::from_millis(250);
const PING_AFTER: Duration = Duration::from_millis(500);
const CHECK_BROKER_AFTER: Duration = Duration::from_secs(2);
/// How long a subscription may be missing. nats-py tries to connect again every 2 s.
const GONE_AFTER: Duration = Duration::from_secs(4);
/// How long a subscription may be missing after an outage, if there is no `health_timeout`.
const GONE_AFTER_OUTAGE: Duration = Duration::from_secs(30);
/// A peer that was silent for this long before it lost its subscription was cut off or blocked, and
/// may come back. A process that dies loses its subscription at once.
const CUT_OFF_AFTER: Duration = Duration::from_secs(2);

/// Why a link has ended, or why its peer is out of reach for now. The text completes a sentence
/// about the peer, such as "a worker …".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DisconnectReason {
    Closed,
    PeerClosed,
    /// The peer runs a release that does not resend lost messages.
    PeerTooOld,
    /// A message was lost, and the peer ended before it could send it again.
    LostMessage,
    NoResponders,
    BrokerLost,
    BrokerSilent,
    /// The peer was silent for this `health_timeout`.
    PeerSilent(Duration),
}

impl fmt::Display for DisconnectReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Closed => "was closed",
            Self::PeerClosed => "closed the connection",
            Self::PeerTooOld => {
                "was refused: it runs a seqlane older than 0.3.0, which does not resend lost \
                 messages, and must be upgraded"
            }
            Self::LostMessage => "was cut off: NATS lost a message",
            Self::NoResponders => "is gone: NATS has no responders on its subject",
            Self::BrokerLost => "is out of reach: the connection to NATS was lost",
            Self::BrokerSilent => "is out of reach: the NATS server does not answer",
            Self::PeerSilent(timeout) => {
                return write!(f, "was silent for health_timeout={:?} s", timeout.as_secs_f64());
            }
        })
    }
}

/// What has happened since the peer's last packet.
#[derive(Debug, Default)]
struct PeerSilence {
    length: Duration,
    /// How long the silence was when the broker first reported "no responders".
    unsubscribed_at: Option<Duration>,
    /// Our own connection to the broker has been down.
    had_outage: bool,
    /// The peer has answered a service ping, so its own connection is up.
    peer_is_listed: bool,
    is_broker_check_due: bool,
    /// Whether the broker answered the last check.
    broker_answers: Option<bool>,
}

/// What a link knows of the path to its peer: our own connection, the broker, and the peer itself.
#[derive(Debug)]
pub(super) struct Reachability {
    health_timeout: Option<Duration>,
    pub tick_interval: Duration,
    /// Which of our client's connections to the broker is up, if one is.
    connection: Option<u64>,
    silence: PeerSilence,
}

impl Reachability {
    pub fn new(health_timeout: Option<Duration>, connection: Option<u64>) -> Self {
        let tick_interval = health_timeout.map_or(LONGEST_TICK, |it| LONGEST_TICK.min(it / 8));
        let tick_interval = tick_interval.max(Duration::from_millis(1));
        Self { health_timeout, tick_interval, connection, silence: PeerSilence::default() }
    }

    pub fn has_broker(&self) -> bool {
        self.connection.is_some()
    }

    /// Why a packet would not reach the peer now, as far as is known.
    pub fn obstacle(&self) -> Option<DisconnectReason> {
        if self.silence.had_outage || !self.has_broker() {
            return Some(DisconnectReason::BrokerLost);
        }
        if self.silence.broker_answers == Some(false) {
            return Some(DisconnectReason::BrokerSilent);
        }
        self.silence.unsubscribed_at.map(|_| DisconnectReason::NoResponders)
    }

    pub fn heard_peer(&mut self) {
        self.silence = PeerSilence::default();
    }

    /// Notes our client's connection, and returns whether it has changed.
    pub fn see_broker(&mut self, connection: Option<u64>) -> bool {
        if mem::replace(&mut self.connection, connection) == connection {
            return false;
        }
        self.silence =
            PeerSilence { length: self.silence.length, had_outage: true, ..PeerSilence::default() };
        true
    }

    pub fn peer_is_listed(&mut self) {
        let silence = &mut self.silence;
        if silence.unsubscribed_at.is_some() && !silence.peer_is_listed {
            silence.peer_is_listed = true;
            silence.unsubscribed_at = Some(silence.length);
        }
    }

    /// Notes that the peer's subscription is missing. Returns whether it has been missing for so
    /// long that the peer must be gone.
    pub fn no_responders(&mut self) -> bool {
        let silence = &mut self.silence;
        let since = *silence.unsubscribed_at.get_or_insert(silence.length);
        let is_outage = (silence.had_outage || since > CUT_OFF_AFTER) && !silence.peer_is_listed;
        let patience =
            if is_outage { self.health_timeout.unwrap_or(GONE_AFTER_OUTAGE) } else { GONE_AFTER };
        silence.length - since >= patience
    }

    pub fn take_broker_check(&mut self) -> bool {
        mem::take(&mut self.silence.is_broker_check_due) && self.has_broker()
    }

    pub fn broker_checked(&mut self, has_answered: bool) {
        // The result no longer matters if the peer has been heard meanwhile.
        if self.is_silence_suspect() {
            self.silence.broker_answers = Some(has_answered);
        }
    }

    pub fn wants_ping(&self) -> bool {
        self.silence.length > PING_AFTER.min(self.tick_interval * 2) || self.obstacle().is_some()
    }

    /// Counts one tick of silence. Fails once the silence has lasted for the `health_timeout`.
    pub fn tick(&mut self) -> Result<(), DisconnectReason> {
        let has_broker_answered = self.silence.broker_answers == Some(true);
        if let Some(timeout) = self.health_timeout.filter(|&it| self.silence.length >= it) {
            let cause = if has_broker_answered {
                DisconnectReason::PeerSilent(timeout)
            } else {
                DisconnectReason::BrokerSilent
            };
            return Err(self.obstacle().unwrap_or(cause));
        }
        self.silence.length += self.tick_interval;
        // A client whose socket is full cannot even ask.
        if self.silence.length >= 2 * CHECK_BROKER_AFTER {
            self.silence.broker_answers.get_or_insert(false);
        }
        self.silence.is_broker_check_due = self.is_silence_suspect() && !has_broker_answered;
        Ok(())
    }

    fn is_silence_suspect(&self) -> bool {
        let half_way = self.health_timeout.map_or(Duration::MAX, |timeout| timeout / 2);
        self.silence.length >= CHECK_BROKER_AFTER.min(half_way)
    }
}

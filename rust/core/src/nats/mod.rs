//! One end of a byte stream between a host and a worker, over a broker that may lose, repeat or
//! delay any message, and may go away for a while.
//!
//! - The peer gets an exact prefix of what was written, and all of it unless the link ends.
//! - Data is sent again only when the peer asks for it, so a peer that is slow or blocked gets
//!   nothing but pings on top of its window. A ping shows up a loss at the tail.
//! - With a peer that does not say [`flag::RESENDS`], any loss or outage ends the link.
//!
//! The owner calls [`Link::tick`] every [`Link::tick_interval`], and after any call publishes what
//! [`Link::poll_transmit`] gives.

mod incoming;
mod outgoing;
mod packet;
mod reach;

use std::borrow::Cow;
use std::mem;
use std::time::Duration;

use incoming::Incoming;
use outgoing::Outgoing;
pub use packet::{HEADER_BYTES, Header, LinkId, Packet, flag, requested_link};
pub use reach::Cause;
use reach::Reach;

pub const MAX_WINDOW: u32 = 1 << 20;
/// The windows of one client's links share this. A server drops a client that has 64 MiB pending,
/// and its framing of small packets can double their size.
const CLIENT_WINDOW: u32 = 16 << 20;
/// An account may allow less than its server's `max_payload`, which is all that nats-py knows, and
/// one message too large closes the client for good.
const MAX_PACKET_BYTES: usize = 64_000;
/// How long a close waits for its answer when no data depends on it.
const SHORTEST_LINGER: Duration = Duration::from_millis(500);

/// The window of each of this many links on one client.
pub fn window_among(links: u32) -> u32 {
    MAX_WINDOW.min(CLIENT_WINDOW / links.max(1))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Host,
    Worker,
}

/// A message that is invalid, or whose data has all been had before.
#[derive(Debug, PartialEq, Eq)]
pub struct Dropped;

#[derive(Clone, Copy, Debug)]
enum Stage {
    Open,
    /// It takes no more data, and still delivers its own.
    Closing {
        waited: Duration,
        linger: Duration,
    },
    Ended,
}

/// What is known of the other end.
#[derive(Debug, Default)]
struct Peer {
    has_answered: bool,
    resends: bool,
    is_leaving: bool,
    round: bool,
    /// Where its data ends, once it has closed.
    end: Option<u64>,
}

/// What the peer is still to be sent, besides data.
#[derive(Debug, Default)]
struct Owed {
    packet: bool,
    ping: bool,
    request: bool,
}

#[derive(Debug)]
pub struct Link {
    id: LinkId,
    role: Role,
    stage: Stage,
    cause: Option<Cause>,
    is_leaving: bool,
    peer: Peer,
    reach: Reach,
    outgoing: Outgoing,
    incoming: Incoming,
    owed: Owed,
    /// The `received` and `window` of our last packet.
    told: (u64, u32),
    queued_at_last_tick: u64,
}

impl Link {
    /// `connection` is as for [`Self::see_broker`].
    pub fn new(
        id: LinkId,
        role: Role,
        health_timeout: Option<Duration>,
        connection: Option<u64>,
    ) -> Self {
        Self {
            id,
            role,
            stage: Stage::Open,
            cause: None,
            is_leaving: false,
            peer: Peer::default(),
            reach: Reach::new(health_timeout, connection),
            outgoing: Outgoing::default(),
            incoming: Incoming::default(),
            owed: Owed { packet: true, ping: true, request: false },
            told: (0, 0),
            queued_at_last_tick: 0,
        }
    }

    /// Bytes that wait for the peer to have room.
    pub fn unsent(&self) -> u64 {
        self.outgoing.queued() - self.outgoing.written
    }

    /// While the link is open, the bytes that the peer is known to have read. After that, all that
    /// it may ever read, so that whatever lies beyond can safely go to another peer.
    pub fn consumed(&self) -> u64 {
        match self.stage {
            Stage::Open | Stage::Ended => self.outgoing.acknowledged,
            Stage::Closing { .. } => self.outgoing.queued(),
        }
    }

    /// Why the link is no longer open, if it is not.
    pub fn cause(&self) -> Option<Cause> {
        self.cause
    }

    /// Why the peer is out of reach for now, if it is.
    pub fn obstacle(&self) -> Option<Cause> {
        self.reach.obstacle()
    }

    /// Nothing is left to wait for. There may still be a last packet.
    pub fn has_ended(&self) -> bool {
        matches!(self.stage, Stage::Ended)
    }

    pub fn peer_has_answered(&self) -> bool {
        self.peer.has_answered
    }

    pub fn peer_is_leaving(&self) -> bool {
        self.peer.is_leaving
    }

    pub fn tick_interval(&self) -> Duration {
        self.reach.tick_interval
    }

    pub fn write(&mut self, data: &[u8]) {
        if let Stage::Open = self.stage {
            self.outgoing.write(data);
        }
    }

    pub fn announce_leaving(&mut self) {
        if let Stage::Open = self.stage {
            (self.is_leaving, self.owed.packet) = (true, true);
        }
    }

    /// Takes no more data, and goes on delivering what was written for up to `linger`.
    pub fn close(&mut self, linger: Duration) {
        if !self.peer.has_answered {
            self.abort();
        } else if let Stage::Open = self.stage {
            self.stage = Stage::Closing { waited: Duration::ZERO, linger };
            self.cause = Some(Cause::Closed);
            self.stop_taking();
        }
    }

    pub fn abort(&mut self) {
        self.end(Cause::Closed, self.outgoing.sent);
    }

    /// Takes a message from our subject, and gives the bytes that are now next in order.
    pub fn receive<'a>(&mut self, message: &'a [u8]) -> Result<Cow<'a, [u8]>, Dropped> {
        if self.has_ended() {
            return Ok(Cow::Borrowed(&[]));
        }
        let (header, data) =
            Header::decode(message).filter(|(it, data)| self.admits(it, data)).ok_or(Dropped)?;
        self.take_state(&header);
        if header.has(flag::MISSING) {
            self.outgoing.resend_until(header.offset, header.has(flag::ROUND_SEEN));
            return Ok(Cow::Borrowed(&[]));
        }
        if let Stage::Open = self.stage {
            return self.take_data(&header, data);
        }
        if header.has(flag::CLOSE) {
            self.end(Cause::PeerClosed, self.outgoing.acknowledged);
        }
        Ok(Cow::Borrowed(&[]))
    }

    /// The broker has said that nobody subscribes to the peer's subject.
    pub fn no_responders(&mut self) {
        if self.reach.no_responders() || !self.peer.resends {
            self.end(Cause::NoResponders, self.outgoing.sent);
        }
    }

    /// The peer has answered a search. If its subject stays empty now, it has given this link up.
    pub fn peer_is_listed(&mut self) {
        self.reach.peer_is_listed();
    }

    /// Notes our client's connection to the broker: a number that differs for each, or `None`.
    /// Returns whether this is news.
    pub fn see_broker(&mut self, connection: Option<u64>) -> bool {
        let is_news = self.reach.see_broker(connection);
        if is_news && self.peer.resends {
            self.ping();
        } else if is_news {
            self.end(Cause::BrokerLost, self.outgoing.sent);
        }
        is_news
    }

    /// Whether to make a round trip to the broker now, so that a silence is blamed on the right
    /// party. Its result goes to [`Self::broker_checked`].
    pub fn take_broker_check(&mut self) -> bool {
        self.reach.take_broker_check()
    }

    pub fn broker_checked(&mut self, has_answered: bool) {
        self.reach.broker_checked(has_answered);
    }

    pub fn tick(&mut self) {
        if let Err(cause) = self.reach.tick() {
            return self.end(cause, self.outgoing.sent);
        }
        let (acknowledged, queued) = (self.outgoing.acknowledged, self.outgoing.queued());
        let is_overdue = acknowledged < mem::replace(&mut self.queued_at_last_tick, queued);
        match &mut self.stage {
            Stage::Open if is_overdue || self.reach.wants_ping() => self.ping(),
            Stage::Open => self.owed.packet |= self.incoming.received > self.told.0,
            Stage::Closing { waited, linger } => {
                if *waited >= SHORTEST_LINGER && (*waited >= *linger || acknowledged == queued) {
                    return self.abort();
                }
                *waited += self.reach.tick_interval;
                self.ping();
            }
            Stage::Ended => {}
        }
        self.outgoing.shrink();
    }

    pub fn has_packet(&self) -> bool {
        self.reach.has_broker()
            && (self.owed.packet || self.owed.request || self.outgoing.has_data())
    }

    /// The next message to publish. `window` is from [`window_among`].
    pub fn poll_transmit(&mut self, window: u32, max_payload: usize) -> Option<Packet<'_>> {
        if !self.has_packet() {
            return None;
        }
        let received = self.incoming.received;
        self.told = (received, window);
        let mut header = Header { link_id: self.id, flags: 0, offset: 0, received, window };
        if let (true, Some(end)) = (mem::take(&mut self.owed.request), self.incoming.gap_end()) {
            header.offset = end;
            header.flags = self.flags() | flag::MISSING | bit(self.peer.round, flag::ROUND_SEEN);
            return Some(Packet { header: header.encode(), data: [&[], &[]] });
        }
        let room = max_payload.min(MAX_PACKET_BYTES).saturating_sub(HEADER_BYTES).max(1);
        let place = self.outgoing.advance(room as u64);
        let is_last = self.cause.is_some() && place.end == self.outgoing.queued();
        let is_ping = mem::take(&mut self.owed).ping;
        header.offset = place.start;
        header.flags = self.flags() | bit(is_ping, flag::PING) | bit(is_last, flag::CLOSE);
        Some(Packet { header: header.encode(), data: self.outgoing.bytes(place) })
    }

    /// The flags that every packet carries.
    fn flags(&self) -> u8 {
        // A worker takes only a bare ping as the request for a link.
        bit(!self.is_requesting_link() && !self.has_ended(), flag::RESENDS)
            | bit(self.is_leaving, flag::LEAVING)
            | bit(self.outgoing.round, flag::ROUND)
    }

    fn is_requesting_link(&self) -> bool {
        self.role == Role::Host && !self.peer.has_answered
    }

    /// Whether the peer can have sent this.
    fn admits(&self, header: &Header, data: &[u8]) -> bool {
        let furthest = self.incoming.received + u64::from(MAX_WINDOW);
        let fits = if header.has(flag::MISSING) {
            header.offset <= self.outgoing.sent && data.is_empty()
        } else {
            header.offset.saturating_add(data.len() as u64) <= self.peer.end.unwrap_or(furthest)
        };
        fits && header.link_id == self.id && header.received <= self.outgoing.sent
    }

    fn take_state(&mut self, header: &Header) {
        self.peer.has_answered = true;
        self.peer.resends |= header.has(flag::RESENDS);
        self.peer.is_leaving |= header.has(flag::LEAVING);
        self.peer.round = header.has(flag::ROUND);
        self.owed.packet |= header.has(flag::PING);
        // Otherwise a later packet has overtaken this one.
        if header.received >= self.outgoing.acknowledged {
            if self.reach.obstacle().is_some() {
                // Shows the peer at once what it has missed meanwhile.
                self.owed.packet = true;
            }
            self.reach.heard_peer();
            self.outgoing.acknowledge(header.received, header.window);
        }
    }

    fn take_data<'a>(&mut self, header: &Header, data: &'a [u8]) -> Result<Cow<'a, [u8]>, Dropped> {
        let end = header.offset + data.len() as u64;
        let is_repeat = !data.is_empty() && end <= self.incoming.received;
        let is_lost = header.offset > self.incoming.received && !header.has(flag::RESENDS);
        let next = self.incoming.take(header.offset, data);
        if header.has(flag::CLOSE) {
            self.peer.end = Some(end);
        }
        let has_all = self.peer.end.is_some_and(|end| self.incoming.received >= end);
        if has_all || is_lost {
            // A peer that has closed takes nothing more, so its last acknowledgement is exact.
            let Outgoing { acknowledged, sent, .. } = self.outgoing;
            let taken = if self.peer.end.is_some() { acknowledged } else { sent };
            self.end(if has_all { Cause::PeerClosed } else { Cause::LostMessage }, taken);
        } else {
            let (told, window) = self.told;
            self.owed.packet |= self.incoming.received - told > u64::from(window / 4);
            self.owed.request = self.incoming.gap_end().is_some();
        }
        if is_repeat { Err(Dropped) } else { Ok(next) }
    }

    fn ping(&mut self) {
        if !self.has_ended() {
            (self.owed.packet, self.owed.ping) = (true, true);
        }
    }

    /// `taken` is the most that the peer may have read.
    fn end(&mut self, cause: Cause, taken: u64) {
        if !self.has_ended() {
            self.stage = Stage::Ended;
            self.cause.get_or_insert(cause);
            self.outgoing.end(taken);
            self.stop_taking();
        }
    }

    fn stop_taking(&mut self) {
        self.incoming.drop_early();
        // A worker that has never answered has no link to be told about.
        self.owed = Owed { packet: !self.is_requesting_link(), ..Owed::default() };
    }
}

fn bit(is_set: bool, flag: u8) -> u8 {
    if is_set { flag } else { 0 }
}

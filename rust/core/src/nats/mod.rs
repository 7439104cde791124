//! A link: a reliable byte stream between a host and a worker, over a broker that may lose, repeat
//! or delay any message, and may go away for a while.
//!
//! - The peer gets an exact prefix of what was written, and all of it unless the link ends.
//! - Data is sent again only when the peer asks for it, so a peer that is slow or blocked gets
//!   nothing but pings on top of its window. A ping reveals that the last packets were lost.
//! - A peer whose first packet does not have [`flag::RESENDS`] is refused.
//!
//! The owner calls [`Link::tick`] every [`Link::tick_interval`], and after any call publishes what
//! [`Link::poll_transmit`] gives.

mod packet;
mod reachability;
mod recv_buffer;
mod send_buffer;

use std::borrow::Cow;
use std::mem;
use std::time::Duration;

pub use packet::{HEADER_BYTES, LinkId, Packet, PacketHeader, flag, requested_link};
pub use reachability::DisconnectReason;
use reachability::Reachability;
use recv_buffer::RecvBuffer;
use send_buffer::SendBuffer;

/// The most bytes that may be on their way to a peer.
pub const MAX_WINDOW: u32 = 1 << 20;
/// The sum of the windows of one NATS client's links. A server drops a client that has 64 MiB
/// pending, and its framing of small packets can double their size.
const CLIENT_WINDOW: u32 = 16 << 20;
/// The largest packet. An account may allow less than its server's `max_payload`, which is all
/// that nats-py knows, and one message that is too large closes the client for good.
const MAX_PACKET_BYTES: usize = 64_000;
/// How long a close waits for its answer when no data depends on it.
const SHORTEST_LINGER: Duration = Duration::from_millis(500);

/// The window of each link, when this many share one NATS client.
pub fn window_among(links: u32) -> u32 {
    MAX_WINDOW.min(CLIENT_WINDOW / links.max(1))
}

/// Which end of a link this is. The host is the one that asks for the link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkSide {
    Host,
    Worker,
}

/// A message was ignored, because it is invalid or only repeats earlier data.
#[derive(Debug, PartialEq, Eq)]
pub struct DroppedPacket;

#[derive(Clone, Copy, Debug)]
enum LinkStage {
    Open,
    /// The link accepts no more data from the peer, and still delivers its own.
    Closing {
        waited: Duration,
        linger: Duration,
    },
    Ended,
}

/// What is known of the other end.
#[derive(Debug, Default)]
struct PeerState {
    has_answered: bool,
    /// The [`flag::ROUND`] of its latest packet.
    round: bool,
    /// Where its data ends, once it has closed.
    end: Option<u64>,
}

/// What has to be sent to the peer next, besides data.
#[derive(Debug, Default)]
struct PendingSignals {
    /// A packet, even if it has no data, so that the peer sees our state.
    packet: bool,
    ping: bool,
    /// A request to resend what is missing.
    request: bool,
}

/// One end of a link.
#[derive(Debug)]
pub struct Link {
    id: LinkId,
    side: LinkSide,
    stage: LinkStage,
    cause: Option<DisconnectReason>,
    peer: PeerState,
    reach: Reachability,
    outgoing: SendBuffer,
    incoming: RecvBuffer,
    pending: PendingSignals,
    /// The `received` and `window` of our last packet.
    told: (u64, u32),
    queued_at_last_tick: u64,
}

impl Link {
    /// Makes an open link, whose first packet is a ping. See [`Self::see_broker`] for `connection`.
    pub fn new(
        id: LinkId,
        side: LinkSide,
        health_timeout: Option<Duration>,
        connection: Option<u64>,
    ) -> Self {
        Self {
            id,
            side,
            stage: LinkStage::Open,
            cause: None,
            peer: PeerState::default(),
            reach: Reachability::new(health_timeout, connection),
            outgoing: SendBuffer::default(),
            incoming: RecvBuffer::default(),
            pending: PendingSignals { packet: true, ping: true, request: false },
            told: (0, 0),
            queued_at_last_tick: 0,
        }
    }

    /// How many written bytes do not fit the peer's window yet.
    pub fn unsent(&self) -> u64 {
        self.outgoing.queued() - self.outgoing.written
    }

    /// How many bytes the peer is known to have read. Once the link is no longer open, this counts
    /// all that the peer may ever read, so later requests can safely go to another peer.
    pub fn consumed(&self) -> u64 {
        match self.stage {
            LinkStage::Open | LinkStage::Ended => self.outgoing.acknowledged,
            LinkStage::Closing { .. } => self.outgoing.queued(),
        }
    }

    /// Why the link is no longer open, if it is not.
    pub fn cause(&self) -> Option<DisconnectReason> {
        self.cause
    }

    /// Why the peer is out of reach for now, if it is.
    pub fn obstacle(&self) -> Option<DisconnectReason> {
        self.reach.obstacle()
    }

    /// Whether nothing is left to wait for. There may still be a last packet to publish.
    pub fn has_ended(&self) -> bool {
        matches!(self.stage, LinkStage::Ended)
    }

    pub fn peer_has_answered(&self) -> bool {
        self.peer.has_answered
    }

    pub fn tick_interval(&self) -> Duration {
        self.reach.tick_interval
    }

    pub fn write(&mut self, data: &[u8]) {
        if let LinkStage::Open = self.stage {
            self.outgoing.write(data);
        }
    }

    /// Stops accepting data, and goes on delivering what was written for up to `linger`.
    pub fn close(&mut self, linger: Duration) {
        if !self.peer.has_answered {
            self.abort();
        } else if let LinkStage::Open = self.stage {
            self.stage = LinkStage::Closing { waited: Duration::ZERO, linger };
            self.cause = Some(DisconnectReason::Closed);
            self.stop_taking();
        }
    }

    pub fn abort(&mut self) {
        self.end(DisconnectReason::Closed, self.outgoing.sent);
    }

    /// Takes a message from our subject, and returns the bytes that are now next in order.
    pub fn receive<'a>(&mut self, message: &'a [u8]) -> Result<Cow<'a, [u8]>, DroppedPacket> {
        if self.has_ended() {
            return Ok(Cow::Borrowed(&[]));
        }
        let (header, data) = PacketHeader::decode(message)
            .filter(|(it, data)| self.admits(it, data))
            .ok_or(DroppedPacket)?;
        // A link that has ended no longer offers to resend, and says so in its closing packet.
        let is_too_old = !self.peer.has_answered && !header.has(flag::RESENDS | flag::CLOSE);
        self.take_state(&header);
        if is_too_old {
            self.end(DisconnectReason::PeerTooOld, self.outgoing.sent);
            return Ok(Cow::Borrowed(&[]));
        }
        if header.has(flag::MISSING) {
            self.outgoing.resend_until(header.offset, header.has(flag::ROUND_SEEN));
            return Ok(Cow::Borrowed(&[]));
        }
        if let LinkStage::Open = self.stage {
            return self.take_data(&header, data);
        }
        if header.has(flag::CLOSE) {
            self.end(DisconnectReason::PeerClosed, self.outgoing.acknowledged);
        }
        Ok(Cow::Borrowed(&[]))
    }

    /// Notes the broker's report that nobody subscribes to the peer's subject.
    pub fn no_responders(&mut self) {
        if self.reach.no_responders() || !self.peer.has_answered {
            self.end(DisconnectReason::NoResponders, self.outgoing.sent);
        }
    }

    /// Notes that the peer has answered a service ping. If it still does not subscribe to this
    /// link's subject, it has given the link up.
    pub fn peer_is_listed(&mut self) {
        self.reach.peer_is_listed();
    }

    /// Notes which connection our client has to the broker.
    /// `connection` is a number that differs after each reconnect, or `None` while there is none.
    ///
    /// A link that the peer has not answered yet ends at a change, as a new one costs nothing.
    pub fn see_broker(&mut self, connection: Option<u64>) {
        let is_news = self.reach.see_broker(connection);
        if is_news && self.peer.has_answered {
            self.ping();
        } else if is_news {
            self.end(DisconnectReason::BrokerLost, self.outgoing.sent);
        }
    }

    /// Whether to make a round trip to the broker now, so that a silence is blamed on the right
    /// party. Its result goes to [`Self::broker_checked`].
    pub fn take_broker_check(&mut self) -> bool {
        self.reach.take_broker_check()
    }

    pub fn broker_checked(&mut self, has_answered: bool) {
        self.reach.broker_checked(has_answered);
    }

    /// Lets one [`Self::tick_interval`] pass.
    pub fn tick(&mut self) {
        if let Err(cause) = self.reach.tick() {
            return self.end(cause, self.outgoing.sent);
        }
        let (acknowledged, queued) = (self.outgoing.acknowledged, self.outgoing.queued());
        let is_overdue = acknowledged < mem::replace(&mut self.queued_at_last_tick, queued);
        match &mut self.stage {
            LinkStage::Open if is_overdue || self.reach.wants_ping() => self.ping(),
            LinkStage::Open => self.pending.packet |= self.incoming.received > self.told.0,
            LinkStage::Closing { waited, linger } => {
                if *waited >= SHORTEST_LINGER && (*waited >= *linger || acknowledged == queued) {
                    return self.abort();
                }
                *waited += self.reach.tick_interval;
                self.ping();
            }
            LinkStage::Ended => {}
        }
        self.outgoing.shrink();
    }

    /// Whether [`Self::poll_transmit`] would return a packet.
    pub fn has_packet(&self) -> bool {
        self.reach.has_broker()
            && (self.pending.packet || self.pending.request || self.outgoing.has_data())
    }

    /// Takes the next message to publish. `window` is from [`window_among`].
    pub fn poll_transmit(&mut self, window: u32, max_payload: usize) -> Option<Packet<'_>> {
        if !self.has_packet() {
            return None;
        }
        let received = self.incoming.received;
        self.told = (received, window);
        let mut header = PacketHeader { link_id: self.id, flags: 0, offset: 0, received, window };
        if let (true, Some(end)) = (mem::take(&mut self.pending.request), self.incoming.gap_end()) {
            header.offset = end;
            header.flags = self.flags() | flag::MISSING | bit(self.peer.round, flag::ROUND_SEEN);
            return Some(Packet { header: header.encode(), data: [&[], &[]] });
        }
        let room = max_payload.min(MAX_PACKET_BYTES).saturating_sub(HEADER_BYTES).max(1);
        let place = self.outgoing.advance(room as u64);
        let is_last = self.cause.is_some() && place.end == self.outgoing.queued();
        let is_ping = mem::take(&mut self.pending).ping;
        header.offset = place.start;
        header.flags = self.flags() | bit(is_ping, flag::PING) | bit(is_last, flag::CLOSE);
        Some(Packet { header: header.encode(), data: self.outgoing.bytes(place) })
    }

    /// The flags that every packet carries.
    fn flags(&self) -> u8 {
        // A worker takes only a ping with no other flag as the request for a link, and a link that
        // has ended has nothing left to resend.
        bit(!self.is_requesting_link() && !self.has_ended(), flag::RESENDS)
            | bit(self.outgoing.round, flag::ROUND)
    }

    fn is_requesting_link(&self) -> bool {
        self.side == LinkSide::Host && !self.peer.has_answered
    }

    /// Whether the peer can have sent this.
    fn admits(&self, header: &PacketHeader, data: &[u8]) -> bool {
        let furthest = self.incoming.received + u64::from(MAX_WINDOW);
        let fits = if header.has(flag::MISSING) {
            header.offset <= self.outgoing.sent && data.is_empty()
        } else {
            header.offset.saturating_add(data.len() as u64) <= self.peer.end.unwrap_or(furthest)
        };
        fits && header.link_id == self.id && header.received <= self.outgoing.sent
    }

    /// Takes in the flags, acknowledgement and window that every packet carries.
    fn take_state(&mut self, header: &PacketHeader) {
        self.peer.has_answered = true;
        self.peer.round = header.has(flag::ROUND);
        self.pending.packet |= header.has(flag::PING);
        // A packet that a later one has overtaken holds nothing new.
        if header.received >= self.outgoing.acknowledged {
            if self.reach.obstacle().is_some() {
                // A packet shows the peer at once what it has missed meanwhile.
                self.pending.packet = true;
            }
            self.reach.heard_peer();
            self.outgoing.acknowledge(header.received, header.window);
        }
    }

    fn take_data<'a>(
        &mut self,
        header: &PacketHeader,
        data: &'a [u8],
    ) -> Result<Cow<'a, [u8]>, DroppedPacket> {
        let end = header.offset + data.len() as u64;
        let is_repeat = !data.is_empty() && end <= self.incoming.received;
        // Without this flag the peer has ended, so a gap will never be filled.
        let is_lost = header.offset > self.incoming.received && !header.has(flag::RESENDS);
        let next = self.incoming.take(header.offset, data);
        if header.has(flag::CLOSE) {
            self.peer.end = Some(end);
        }
        let has_all = self.peer.end.is_some_and(|end| self.incoming.received >= end);
        if has_all || is_lost {
            // A peer that has closed takes nothing more, so its last acknowledgement is exact.
            let SendBuffer { acknowledged, sent, .. } = self.outgoing;
            let taken = if self.peer.end.is_some() { acknowledged } else { sent };
            self.end(
                if has_all { DisconnectReason::PeerClosed } else { DisconnectReason::LostMessage },
                taken,
            );
        } else {
            let (told, window) = self.told;
            self.pending.packet |= self.incoming.received - told > u64::from(window / 4);
            self.pending.request = self.incoming.gap_end().is_some();
        }
        if is_repeat { Err(DroppedPacket) } else { Ok(next) }
    }

    fn ping(&mut self) {
        if !self.has_ended() {
            (self.pending.packet, self.pending.ping) = (true, true);
        }
    }

    /// Ends the link. `taken` is the most that the peer may have read.
    fn end(&mut self, cause: DisconnectReason, taken: u64) {
        if !self.has_ended() {
            self.stage = LinkStage::Ended;
            self.cause.get_or_insert(cause);
            self.outgoing.end(taken);
            self.stop_taking();
        }
    }

    fn stop_taking(&mut self) {
        self.incoming.drop_early();
        // A worker that has never answered has no link to be told about.
        self.pending =
            PendingSignals { packet: !self.is_requesting_link(), ..PendingSignals::default() };
    }
}

fn bit(is_set: bool, flag: u8) -> u8 {
    if is_set { flag } else { 0 }
}

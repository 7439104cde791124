//! Both ends of a link on a virtual clock, with a broker that drops, repeats and delays packets.

use std::collections::BTreeMap;
use std::time::Duration;

use seqlane_core::nats::{DisconnectReason, Link, LinkId, LinkSide, PacketHeader, requested_link};

pub const ID: LinkId = *b"a-link-of-12";
pub const HOST: usize = 0;
pub const WORKER: usize = 1;
pub const TICK_MS: u64 = 250;
const FOREVER: Duration = Duration::from_secs(1 << 30);

/// One end of the link, with counts of the bytes that it was given to send and that it received.
pub struct LinkEnd {
    pub link: Link,
    pub given: u64,
    pub got: u64,
    pub connection: Option<u64>,
}

/// A host, a worker and the broker between them. Time is in milliseconds.
pub struct Network {
    pub ends: [LinkEnd; 2],
    pub now: u64,
    pub window: u32,
    pub max_payload: usize,
    /// Gives the delay of each copy that the broker delivers of the next packet.
    pub delays: Box<dyn FnMut() -> Vec<u64>>,
    /// How many bytes of data all packets so far have carried.
    pub carried: u64,
    /// The packets on their way, each with the end that it goes to, by due time and then by serial.
    in_flight: BTreeMap<(u64, u64), (usize, Vec<u8>)>,
    serial: u64,
}

/// The test data's byte at `offset`. It differs at any small shift, so a misplaced byte shows.
fn byte_at(offset: u64) -> u8 {
    (offset.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8
}

impl Network {
    /// Makes a network whose two ends have already heard from each other.
    pub fn new(health_timeout: Option<Duration>) -> Self {
        let ends = [LinkSide::Host, LinkSide::Worker].map(|side| LinkEnd {
            link: Link::new(ID, side, health_timeout, Some(0)),
            given: 0,
            got: 0,
            connection: Some(0),
        });
        let (now, carried, in_flight, serial) = Default::default();
        let (window, max_payload, delays) = (4096, 256, Box::new(|| vec![1]));
        let mut network =
            Self { ends, now, window, max_payload, delays, carried, in_flight, serial };
        network.run(10);
        network
    }

    pub fn write(&mut self, side: usize, count: u64) {
        let end = &mut self.ends[side];
        if end.link.cause().is_none() {
            end.link.write(&(end.given..end.given + count).map(byte_at).collect::<Vec<_>>());
            end.given += count;
        }
    }

    pub fn set_connected(&mut self, side: usize, is_connected: bool) {
        let end = &mut self.ends[side];
        if end.connection.is_some() != is_connected {
            end.connection = is_connected.then_some(self.now + 1);
            end.link.see_broker(end.connection);
        }
    }

    pub fn heal(&mut self) {
        self.delays = Box::new(|| vec![1]);
        self.set_connected(HOST, true);
        self.set_connected(WORKER, true);
    }

    pub fn run(&mut self, milliseconds: u64) {
        let until = self.now + milliseconds;
        loop {
            self.publish(HOST);
            self.publish(WORKER);
            let tick_at = (self.now / TICK_MS + 1) * TICK_MS;
            if let Some(next) = self.in_flight.first_entry()
                && next.key().0 < tick_at.min(until + 1)
            {
                let ((due, _), (side, message)) = next.remove_entry();
                self.now = due;
                self.deliver(side, &message);
            } else if tick_at <= until {
                self.now = tick_at;
                self.ends.iter_mut().for_each(|end| end.link.tick());
            } else {
                return self.now = until;
            }
        }
    }

    pub fn is_all_delivered(&self) -> bool {
        let [host, worker] = &self.ends;
        (host.got, worker.got) == (worker.given, host.given)
    }

    fn publish(&mut self, side: usize) {
        while let Some(packet) = self.ends[side].link.poll_transmit(self.window, self.max_payload) {
            let message = packet.parts().concat();
            let (header, data) = PacketHeader::decode(&message).unwrap();
            assert!(message.len() <= self.max_payload && self.ends[side].connection.is_some());
            let room = self.ends[1 - side].got + u64::from(self.window);
            assert!(data.is_empty() || header.offset + data.len() as u64 <= room);
            self.carried += data.len() as u64;
            // A request goes to the worker's service, and not to its link.
            if side == WORKER || requested_link(&message).is_none() {
                for delay in (self.delays)() {
                    self.serial += 1;
                    let key = (self.now + delay, self.serial);
                    self.in_flight.insert(key, (1 - side, message.clone()));
                }
            }
        }
    }

    fn deliver(&mut self, side: usize, message: &[u8]) {
        let end = &mut self.ends[side];
        if end.connection.is_none() || end.link.has_ended() {
            let sender = &mut self.ends[1 - side];
            if sender.connection.is_some() {
                sender.link.no_responders();
            }
        } else if let Ok(data) = end.link.receive(message) {
            assert!(data.iter().copied().eq((end.got..).map(byte_at).take(data.len())));
            end.got += data.len() as u64;
            assert!(self.ends[side].got <= self.ends[1 - side].given);
        }
    }
}

/// Plays `script` as writes, faults and outages, and then lets the broker heal. Each end gets an
/// exact prefix, and all of it unless the link has ended for a cause that the script gave.
pub fn bytes_arrive_exactly(script: &[u8]) {
    let mut network = Network::new(None);
    let (mut closed, mut was_aborted, mut offline_ms) = ([false; 2], false, 0);
    for step in script.chunks_exact(2) {
        let (side, amount) = (usize::from(step[0] & 1), u64::from(step[1]));
        match step[0] >> 1 & 15 {
            0..=3 => network.write(side, amount * amount / 8),
            4..=6 => network.delays = Box::new(random_delays(amount)),
            7 => network.set_connected(side, amount % 4 != 0),
            8 if amount < 16 => {
                closed[side] = true;
                // Two ends that both close take no data, so only a linger's end parts them.
                let linger = if closed[1 - side] { Duration::from_secs(5) } else { FOREVER };
                network.ends[side].link.close(linger);
            }
            8 if amount < 20 => {
                was_aborted = true;
                network.ends[side].link.abort();
            }
            9 => network.max_payload = 64 + usize::from(step[1]) * 8,
            kind => {
                let milliseconds = if kind == 10 { amount * 8 } else { amount / 8 };
                if offline_ms > 0 || network.ends.iter().any(|end| end.connection.is_none()) {
                    offline_ms += milliseconds;
                }
                network.run(milliseconds);
            }
        }
    }
    network.heal();
    network.run(60_000);

    let was_cut =
        network.ends.iter().any(|end| end.link.cause() == Some(DisconnectReason::NoResponders));
    let has_gone = was_aborted || closed.contains(&true);
    let may_be_cut = offline_ms > 3000;
    assert!(!was_cut || has_gone || may_be_cut);
    for side in [HOST, WORKER] {
        let (end, peer) = (&network.ends[side], &network.ends[1 - side]);
        assert_eq!(end.link.has_ended(), has_gone || was_cut);
        // Whatever lies beyond may be given to another peer.
        assert!(end.link.consumed() >= peer.got);
        if !(was_aborted || may_be_cut || closed[1 - side]) {
            assert_eq!(peer.got, end.given);
        }
    }
}

/// Seeded faults for [`Network::delays`], which range from none to the loss of most packets.
pub fn random_delays(seed: u64) -> impl FnMut() -> Vec<u64> {
    let mut count = seed << 32;
    let mut roll = move || {
        count += 1;
        u64::from(byte_at(count.wrapping_mul(count) ^ seed))
    };
    let (loss, spread) = ([0, 3, 40, 200][seed as usize % 4], [0, 0, 1, 4][seed as usize / 4 % 4]);
    move || {
        let copies = if roll() < loss { 0 } else { 1 + u64::from(roll() < 20) };
        (0..copies).map(|_| 1 + roll() * spread).collect()
    }
}

/// Any packets with the link's id, near its true state or not, cause no panic and no endless work.
pub fn any_packets_are_survived(script: &[u8]) {
    let mut network = Network::new(Some(Duration::from_secs(30)));
    network.write(HOST, 10_000);
    network.run(1);
    let link = &mut network.ends[HOST].link;
    for step in script.chunks_exact(5) {
        let number = |byte: u8| if byte > 250 { u64::MAX << (255 - byte) } else { u64::from(byte) };
        let header = PacketHeader {
            link_id: ID,
            flags: step[0],
            offset: number(step[1]),
            received: number(step[2]).saturating_mul(20),
            window: number(step[3]).saturating_mul(20) as u32,
        };
        let message = [&header.encode()[..], &[0; 32][..usize::from(step[4] % 32)]].concat();
        _ = link.receive(&message);
        _ = link.receive(step);
        match step[4] >> 5 {
            0 => link.tick(),
            1 if step[3] == 0 => link.close(FOREVER),
            2..=4 => continue,
            _ => {}
        }
        assert!((0..100).any(|_| link.poll_transmit(4096, 1024).is_none()));
    }
}

//! A link's promises under a faulty broker, and its rules for giving a peer up.

mod seeded;
#[path = "checks/nats.rs"]
mod simulation;

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use seqlane_core::nats::{
    DisconnectReason, DroppedPacket, Link, LinkSide, PacketHeader, flag, requested_link,
};
use simulation::{HOST, ID, Network, TICK_MS, WORKER, random_delays};

const HEALTH_TIMEOUT: Duration = Duration::from_secs(30);

proptest! {
    #![proptest_config(seeded::config(500))]

    #[test]
    fn bytes_arrive_exactly_under_any_faults(script in vec(any::<u8>(), 0..200)) {
        simulation::bytes_arrive_exactly(&script);
    }

    #[test]
    fn any_packets_are_survived(script in vec(any::<u8>(), 0..400)) {
        simulation::any_packets_are_survived(&script);
    }
}

/// Runs until the host's link has ended, and returns how many milliseconds that took, and why.
fn run_to_end(network: &mut Network) -> (u64, DisconnectReason) {
    let began = network.now;
    while !network.ends[HOST].link.has_ended() {
        assert!(network.now - began < 100_000);
        network.run(TICK_MS);
    }
    (network.now - began, network.ends[HOST].link.cause().unwrap())
}

fn packet(flags: u8, offset: u64, received: u64, data: &[u8]) -> Vec<u8> {
    [&PacketHeader { link_id: ID, flags, offset, received, window: 100 }.encode(), data].concat()
}

/// A host's end that has asked for its link, and has had no answer yet.
fn requesting_host() -> Link {
    let mut link = Link::new(ID, LinkSide::Host, None, Some(0));
    let request = link.poll_transmit(100, 100).unwrap().parts().concat();
    assert_eq!(requested_link(&request), Some(ID));
    link
}

/// A host's end that has received the two bytes `ab`.
fn answered_host() -> Link {
    let mut link = requesting_host();
    assert_eq!(*link.receive(&packet(flag::RESENDS, 0, 0, b"ab")).unwrap(), *b"ab");
    link
}

#[test]
fn a_rare_loss_costs_little_more_than_what_was_lost() {
    let mut network = Network::new(Some(HEALTH_TIMEOUT));
    network.delays = Box::new(random_delays(1));
    network.write(WORKER, 1_000_000);
    network.run(10_000);
    assert!(network.is_all_delivered());
    assert!((1_000_001..1_030_000).contains(&network.carried), "{}", network.carried);
}

#[test]
fn a_slow_line_is_sent_nothing_twice() {
    let mut network = Network::new(Some(HEALTH_TIMEOUT));
    network.delays = Box::new(|| vec![5000]);
    network.write(HOST, 10_000);
    network.run(40_000);
    assert!(network.is_all_delivered() && network.carried == 10_000);
}

#[test]
fn a_loss_at_the_tail_is_mended_within_two_ticks() {
    let mut network = Network::new(None);
    network.delays = Box::new(Vec::new);
    network.write(WORKER, 10);
    network.run(1);
    network.heal();
    network.run(2 * TICK_MS);
    assert!(network.is_all_delivered());
}

#[test]
fn after_an_outage_a_peer_has_the_health_timeout_to_subscribe_again() {
    let mut network = Network::new(Some(HEALTH_TIMEOUT));
    for side in [HOST, WORKER] {
        network.set_connected(side, false);
        network.write(side, 10_000);
    }
    network.run(10_000);
    network.set_connected(HOST, true);
    network.run(19_000);
    assert_eq!(network.ends[HOST].link.obstacle(), Some(DisconnectReason::BrokerLost));
    network.heal();
    network.run(TICK_MS);
    assert!(network.is_all_delivered() && network.ends[HOST].link.obstacle().is_none());
}

#[test]
fn an_outage_ends_a_link_at_the_health_timeout() {
    let mut network = Network::new(Some(HEALTH_TIMEOUT));
    network.set_connected(HOST, false);
    assert_eq!(run_to_end(&mut network), (30_250, DisconnectReason::BrokerLost));
}

#[test]
fn a_peer_that_dies_is_out_of_reach_at_once_and_gone_within_five_seconds() {
    let mut network = Network::new(None);
    network.set_connected(WORKER, false);
    network.run(3 * TICK_MS);
    assert_eq!(network.ends[HOST].link.obstacle(), Some(DisconnectReason::NoResponders));
    assert_eq!(run_to_end(&mut network), (4000, DisconnectReason::NoResponders));
}

#[test]
fn a_peer_that_is_listed_without_its_link_is_not_waited_for() {
    let mut network = Network::new(Some(HEALTH_TIMEOUT));
    network.set_connected(HOST, false);
    network.set_connected(WORKER, false);
    network.ends[WORKER].link.abort();
    network.set_connected(HOST, true);
    network.run(10_000);
    network.ends[HOST].link.peer_is_listed();
    assert_eq!(run_to_end(&mut network), (4000, DisconnectReason::NoResponders));
}

#[test]
fn a_silence_is_the_peers_only_if_the_broker_answers() {
    for has_answered in [true, false] {
        let mut network = Network::new(Some(HEALTH_TIMEOUT));
        network.delays = Box::new(Vec::new);
        assert!(!network.ends[HOST].link.take_broker_check());
        network.run(2000);
        let link = &mut network.ends[HOST].link;
        assert!(link.take_broker_check() && !link.take_broker_check());
        link.broker_checked(has_answered);
        let obstacle = (!has_answered).then_some(DisconnectReason::BrokerSilent);
        assert_eq!(link.obstacle(), obstacle);
        let cause = obstacle.unwrap_or(DisconnectReason::PeerSilent(HEALTH_TIMEOUT));
        assert_eq!(run_to_end(&mut network), (28_250, cause));
    }
}

#[test]
fn a_broker_that_cannot_even_be_asked_is_silent_until_it_answers() {
    let mut network = Network::new(Some(HEALTH_TIMEOUT));
    network.delays = Box::new(Vec::new);
    network.run(4000);
    let link = &mut network.ends[HOST].link;
    assert_eq!(link.obstacle(), Some(DisconnectReason::BrokerSilent));
    assert!(link.take_broker_check());
    link.broker_checked(true);
    assert_eq!(link.obstacle(), None);
}

#[test]
fn a_close_gives_up_on_its_data_after_the_linger() {
    let mut network = Network::new(None);
    network.delays = Box::new(Vec::new);
    network.write(HOST, 10);
    network.ends[HOST].link.close(Duration::from_secs(5));
    assert_eq!(run_to_end(&mut network), (5250, DisconnectReason::Closed));
}

#[test]
fn a_peer_that_does_not_resend_is_refused_and_is_told_so() {
    for mut link in [requesting_host(), Link::new(ID, LinkSide::Worker, None, Some(0))] {
        assert!(link.receive(&packet(flag::PING, 0, 0, b"ab")).unwrap().is_empty());
        assert_eq!(link.cause(), Some(DisconnectReason::PeerTooOld));
        let last = link.poll_transmit(100, 100).unwrap().parts().concat();
        assert_eq!(PacketHeader::decode(&last).unwrap().0.flags, flag::CLOSE);
    }
}

#[test]
fn a_peer_whose_first_packet_closes_the_link_is_not_called_too_old() {
    let mut link = requesting_host();
    link.receive(&packet(flag::CLOSE, 0, 0, b"")).unwrap();
    assert_eq!(link.cause(), Some(DisconnectReason::PeerClosed));
}

#[test]
fn a_gap_before_the_last_packet_of_an_ended_peer_ends_the_link_at_once() {
    let mut link = answered_host();
    assert!(link.receive(&packet(flag::CLOSE, 3, 0, b"")).unwrap().is_empty());
    assert_eq!(link.cause(), Some(DisconnectReason::LostMessage));
}

#[test]
fn an_unanswered_request_for_a_link_ends_at_an_outage_or_a_missing_worker() {
    let [mut cut, mut alone] = [(); 2].map(|()| requesting_host());
    cut.see_broker(Some(1));
    alone.no_responders();
    assert_eq!(cut.cause(), Some(DisconnectReason::BrokerLost));
    assert_eq!(alone.cause(), Some(DisconnectReason::NoResponders));
}

#[test]
fn the_reserved_flag_of_an_older_worker_is_ignored() {
    let mut link = answered_host();
    assert_eq!(*link.receive(&packet(flag::RESENDS | 2, 2, 0, b"c")).unwrap(), *b"c");
    assert_eq!(link.cause(), None);
}

#[test]
fn a_close_says_exactly_what_was_taken() {
    let mut link = answered_host();
    link.write(b"12345");
    link.poll_transmit(100, 100);
    assert_eq!(*link.receive(&packet(flag::CLOSE, 2, 3, b"c")).unwrap(), *b"c");
    assert_eq!((link.cause(), link.consumed()), (Some(DisconnectReason::PeerClosed), 3));
}

#[test]
fn a_repeat_or_what_the_peer_cannot_have_sent_is_dropped_and_ends_nothing() {
    let mut link = answered_host();
    let foreign = [b"another-link", &packet(0, 2, 0, b"c")[12..]].concat();
    for message in
        [packet(0, 0, 0, b"ab"), packet(0, 1 << 40, 0, b""), packet(0, 2, 1, b""), foreign]
    {
        assert_eq!(link.receive(&message), Err(DroppedPacket));
    }
    assert_eq!(link.cause(), None);
}

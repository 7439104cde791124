//! A link's promises under a faulty broker, and its rules for giving a peer up.

#[path = "checks/nats.rs"]
mod simulation;

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use seqlane_core::nats::{Cause, Dropped, Header, Link, Role, flag, requested_link};
use simulation::{HOST, ID, Network, TICK_MS, WORKER, fates};

const HEALTH_TIMEOUT: Duration = Duration::from_secs(30);

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn bytes_arrive_exactly_under_any_faults(script in vec(any::<u8>(), 0..200)) {
        simulation::bytes_arrive_exactly(&script);
    }

    #[test]
    fn any_packets_are_survived(script in vec(any::<u8>(), 0..400)) {
        simulation::any_packets_are_survived(&script);
    }
}

/// How many milliseconds pass until the host's end is over, and why it is.
fn run_to_end(network: &mut Network) -> (u64, Cause) {
    let began = network.now;
    while !network.ends[HOST].link.has_ended() {
        assert!(network.now - began < 100_000);
        network.run(TICK_MS);
    }
    (network.now - began, network.ends[HOST].link.cause().unwrap())
}

/// A packet of a peer that never sends again.
fn plain(flags: u8, offset: u64, received: u64, data: &[u8]) -> Vec<u8> {
    [&Header { link_id: ID, flags, offset, received, window: 100 }.encode(), data].concat()
}

fn host_of_a_plain_peer() -> Link {
    let mut link = Link::new(ID, Role::Host, None, Some(0));
    let request = link.poll_transmit(100, 100).unwrap().parts().concat();
    assert_eq!(requested_link(&request), Some(ID));
    assert_eq!(*link.receive(&plain(0, 0, 0, b"ab")).unwrap(), *b"ab");
    link
}

#[test]
fn a_rare_loss_costs_little_more_than_what_was_lost() {
    let mut network = Network::new(Some(HEALTH_TIMEOUT));
    network.fate = Box::new(fates(1));
    network.write(WORKER, 1_000_000);
    network.run(10_000);
    assert!(network.is_all_delivered());
    assert!((1_000_001..1_030_000).contains(&network.carried), "{}", network.carried);
}

#[test]
fn a_slow_line_is_sent_nothing_twice() {
    let mut network = Network::new(Some(HEALTH_TIMEOUT));
    network.fate = Box::new(|| vec![5000]);
    network.write(HOST, 10_000);
    network.run(40_000);
    assert!(network.is_all_delivered() && network.carried == 10_000);
}

#[test]
fn a_loss_at_the_tail_is_mended_within_two_ticks() {
    let mut network = Network::new(None);
    network.fate = Box::new(Vec::new);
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
    assert_eq!(network.ends[HOST].link.obstacle(), Some(Cause::BrokerLost));
    network.heal();
    network.run(TICK_MS);
    assert!(network.is_all_delivered() && network.ends[HOST].link.obstacle().is_none());
}

#[test]
fn an_outage_ends_a_link_at_the_health_timeout() {
    let mut network = Network::new(Some(HEALTH_TIMEOUT));
    network.set_connected(HOST, false);
    assert_eq!(run_to_end(&mut network), (30_250, Cause::BrokerLost));
}

#[test]
fn a_peer_that_dies_is_out_of_reach_at_once_and_gone_within_five_seconds() {
    let mut network = Network::new(None);
    network.set_connected(WORKER, false);
    network.run(3 * TICK_MS);
    assert_eq!(network.ends[HOST].link.obstacle(), Some(Cause::NoResponders));
    assert_eq!(run_to_end(&mut network), (4000, Cause::NoResponders));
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
    assert_eq!(run_to_end(&mut network), (4000, Cause::NoResponders));
}

#[test]
fn a_silence_is_the_peers_only_if_the_broker_answers() {
    for has_answered in [true, false] {
        let mut network = Network::new(Some(HEALTH_TIMEOUT));
        network.fate = Box::new(Vec::new);
        assert!(!network.ends[HOST].link.take_broker_check());
        network.run(2000);
        let link = &mut network.ends[HOST].link;
        assert!(link.take_broker_check() && !link.take_broker_check());
        link.broker_checked(has_answered);
        let obstacle = (!has_answered).then_some(Cause::BrokerSilent);
        assert_eq!(link.obstacle(), obstacle);
        let cause = obstacle.unwrap_or(Cause::PeerSilent(HEALTH_TIMEOUT));
        assert_eq!(run_to_end(&mut network), (28_250, cause));
    }
}

#[test]
fn a_broker_that_cannot_even_be_asked_is_silent_until_it_answers() {
    let mut network = Network::new(Some(HEALTH_TIMEOUT));
    network.fate = Box::new(Vec::new);
    network.run(4000);
    let link = &mut network.ends[HOST].link;
    assert_eq!(link.obstacle(), Some(Cause::BrokerSilent));
    assert!(link.take_broker_check());
    link.broker_checked(true);
    assert_eq!(link.obstacle(), None);
}

#[test]
fn a_close_gives_up_on_its_data_after_the_linger() {
    let mut network = Network::new(None);
    network.fate = Box::new(Vec::new);
    network.write(HOST, 10);
    network.ends[HOST].link.close(Duration::from_secs(5));
    assert_eq!(run_to_end(&mut network), (5250, Cause::Closed));
}

#[test]
fn with_a_peer_that_never_sends_again_any_loss_or_outage_ends_the_link() {
    let [mut gapped, mut cut, mut alone] = [(); 3].map(|()| host_of_a_plain_peer());
    assert!(gapped.receive(&plain(0, 3, 0, b"d")).unwrap().is_empty());
    cut.see_broker(Some(1));
    alone.no_responders();
    assert_eq!(
        [gapped, cut, alone].map(|link| link.cause()),
        [Cause::LostMessage, Cause::BrokerLost, Cause::NoResponders].map(Some)
    );
}

#[test]
fn a_close_says_exactly_what_was_taken() {
    let mut link = host_of_a_plain_peer();
    link.write(b"12345");
    link.poll_transmit(100, 100);
    assert_eq!(*link.receive(&plain(flag::CLOSE, 2, 3, b"c")).unwrap(), *b"c");
    assert_eq!((link.cause(), link.consumed()), (Some(Cause::PeerClosed), 3));
}

#[test]
fn a_repeat_or_what_the_peer_cannot_have_sent_is_dropped_and_ends_nothing() {
    let mut link = host_of_a_plain_peer();
    let foreign = [b"another-link", &plain(0, 2, 0, b"c")[12..]].concat();
    for message in [plain(0, 0, 0, b"ab"), plain(0, 1 << 40, 0, b""), plain(0, 2, 1, b""), foreign]
    {
        assert_eq!(link.receive(&message), Err(Dropped));
    }
    assert_eq!(link.cause(), None);
}

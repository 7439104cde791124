//! Seeded properties of the router and the connection.

#[allow(dead_code, reason = "the codec has its own tests")]
mod checks;
mod seeded;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

const PEER_LINES: &str = include_str!("../../fuzz/seeds/peer.ndjson");

proptest! {
    #![proptest_config(seeded::config(1500))]

    #[test]
    fn streams_stay_honest_under_any_operations(script in vec(any::<u8>(), 0..300)) {
        checks::router::streams_stay_honest(&script);
    }

    #[test]
    fn a_connection_keeps_its_promises_under_any_peer(script in vec(any::<u8>(), 0..400)) {
        checks::host::promises_hold(&script);
    }

    #[test]
    fn a_connection_survives_a_peers_lines_in_any_order(
        head in any::<[u8; 2]>(),
        lines in vec(select(Vec::from_iter(PEER_LINES.split_inclusive('\n'))), 0..24),
    ) {
        checks::host::any_output_is_survived(&[&head, lines.concat().as_bytes()].concat());
    }

    #[test]
    fn flow_control_loses_no_reply(script in vec(any::<u8>(), 0..500)) {
        checks::flow::no_reply_is_lost(&script);
    }
}

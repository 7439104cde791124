//! Seeded properties of the router and the connection.

#[allow(dead_code, reason = "the codec has its own tests")]
mod checks;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn streams_stay_honest_under_any_operations(script in vec(any::<u8>(), 0..300)) {
        checks::router::streams_stay_honest(&script);
    }

    #[test]
    fn a_connection_keeps_its_promises_under_any_peer(script in vec(any::<u8>(), 0..400)) {
        checks::conn::promises_hold(&script);
    }

    #[test]
    fn flow_control_loses_no_reply(script in vec(any::<u8>(), 0..500)) {
        checks::flow::no_reply_is_lost(&script);
    }
}

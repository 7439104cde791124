//! The settings of every property test.

use proptest::test_runner::{Config, RngSeed};

/// Tries this many cases, which are the same in every run.
pub fn config(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

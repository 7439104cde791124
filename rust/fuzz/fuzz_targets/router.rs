//! The router under any sequence of operations.

#![no_main]

#[allow(dead_code, reason = "each target uses its own checks")]
#[path = "../../core/tests/checks/mod.rs"]
mod checks;

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    checks::router::streams_stay_honest(script);
    checks::flow::no_reply_is_lost(script);
});

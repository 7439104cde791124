//! A connection under any sequence of its own steps and a faulty peer's, and under any bytes.

#![no_main]

#[allow(dead_code, reason = "each target uses its own checks")]
#[path = "../../core/tests/checks/mod.rs"]
mod checks;

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    checks::host::promises_hold(script);
    checks::host::any_output_is_survived(script);
});

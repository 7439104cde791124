//! The string writer and the frame encoder against the decoders and serde_json.

#![no_main]

#[allow(dead_code, reason = "each target uses its own checks")]
#[path = "../../core/tests/checks/mod.rs"]
mod checks;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    checks::json::strings_round_trip(data);
    checks::encode::frames_round_trip(data);
});

//! A sidecar's reader of requests against serde_json.

#![no_main]

#[allow(dead_code, reason = "each target uses its own checks")]
#[path = "../../core/tests/checks/mod.rs"]
mod checks;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&[piece, limit], data)) = data.split_first_chunk() else { return };
    checks::serve::requests_are_read(data, 1 + usize::from(piece), 1 + usize::from(limit));
});

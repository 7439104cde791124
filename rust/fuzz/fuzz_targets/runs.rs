//! Binary runs against plain frames, against damage, and on any bytes.

#![no_main]

#[allow(dead_code, reason = "each target uses its own checks")]
#[path = "../../core/tests/checks/mod.rs"]
mod checks;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let script = &data[..data.len().min(200)];
    checks::runs::any_frame_is_survived(data);
    checks::runs::runs_are_as_plain_frames(script);
    checks::runs::damage_gives_no_wrong_text(script);
    checks::runs::yielded_chunks_arrive(script);
});

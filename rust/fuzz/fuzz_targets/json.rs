//! The JSON reader against serde_json.

#![no_main]

#[allow(dead_code, reason = "each target uses its own checks")]
#[path = "../../core/tests/checks/mod.rs"]
mod checks;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    checks::json::reader_agrees_with_serde_json(data);
    checks::json::reader_agrees_with_serde_json(&[b"\"", data, b"\""].concat());
    for line in data.split(|byte| *byte == b'\n') {
        checks::json::reader_agrees_with_serde_json(line);
    }
});

//! The JSON tree, and a chat completion's way to chunks and back, on any body.

#![no_main]

#[path = "../../core/tests/checks/openai.rs"]
mod openai;

libfuzzer_sys::fuzz_target!(|data: &[u8]| openai::all_hold(data));

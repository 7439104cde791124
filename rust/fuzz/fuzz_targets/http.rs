//! The event parser, the writer and the dialects' rules, on any body.

#![no_main]

#[allow(dead_code, reason = "the property tests use the rest")]
#[path = "../../core/tests/checks/http.rs"]
mod http;

libfuzzer_sys::fuzz_target!(|data: &[u8]| http::all_hold(data));

//! Kept replies under any sequence of steps, and under whatever comes back from Redis.

#![no_main]

#[path = "../../core/tests/checks/store.rs"]
mod store;

libfuzzer_sys::fuzz_target!(|input: &[u8]| match input {
    [0, script @ ..] => store::readers_get_what_was_kept(script),
    [1, script @ ..] => store::redis::followers_get_the_log(script),
    [2, script @ ..] => store::redis::a_runner_writes_the_log(script),
    _ => store::redis::any_report_is_survived(input),
});

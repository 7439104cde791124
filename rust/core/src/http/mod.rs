//! Model APIs over HTTP: server-sent events, and what each API's events mean.

pub mod dialect;
pub mod sse;

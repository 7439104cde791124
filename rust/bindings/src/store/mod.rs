//! The native half of a `ReplyStore`.

mod logs;
mod redis;
mod sink;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use seqlane_core::store::OwnedName;
use seqlane_core::{Interruption, Outcome};

pub use logs::{StoreState, StoreWaker};
pub use sink::Sink;

pub fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<redis::FoundReply>()?;
    module.add_class::<redis::RedisSync>()?;
    module.add_class::<redis::SentCall>()?;
    module.add_class::<logs::ParsedCursor>()?;
    module.add_class::<logs::ReplyLogs>()?;
    module.add_class::<Sink>()
}

/// Reads a run, a host's id or a digest.
fn digits<const N: usize>(text: &str) -> PyResult<[u8; N]> {
    text.as_bytes().try_into().map_err(|_| PyValueError::new_err(format!("expected {N} digits")))
}

fn owned_name(text: &str) -> PyResult<OwnedName> {
    OwnedName::parse(text).ok_or_else(|| PyValueError::new_err("expected the digests of a name"))
}

/// The reason and the words from which Python builds an error.
fn explained(why: &Interruption) -> (String, String) {
    let failure = Outcome::from(why.clone()).failure().expect("it is not complete");
    (failure.reason.to_string(), failure.message)
}

//! Gives one of the host's messages to the core's session, and does the part of it that needs Python.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};
use seqlane_core::serve::{Duty, Open, Refusal};

use super::request_reader::{DecodedOpen, Message};
use super::session::NativeSession;
use crate::asyncio::time::now;
use crate::{callbacks, values};

pub fn dispatch(session: &NativeSession, message: &Message, py: Python<'_>) -> PyResult<()> {
    let (providers, call_id) = (session.providers(py), message.id.as_deref().unwrap_or_default());
    let refusal = match session.core.with(|core| core.handle(message, now())) {
        Ok(None) => return Ok(()),
        Ok(Some(Duty::ShutDown)) => return callbacks::providers::shut_down(providers),
        Ok(Some(Duty::ListProviders(listing))) => {
            let described = callbacks::providers::describe(providers, listing.is_for_go_host)?;
            let json = described.cast::<PyBytes>()?.as_bytes();
            session.core.with(|core| core.list_providers(call_id, &listing, json, now()));
            return Ok(());
        }
        Ok(Some(Duty::Open(Ok(decoded)))) => match open(session, call_id, decoded, py)? {
            Ok(()) => return Ok(()),
            Err(refusal) => refusal,
        },
        Ok(Some(Duty::Open(Err(invalid)))) => {
            Refusal::new("invalid_params", values::string(invalid.value(py).str()?.as_any())?)
        }
        Err(refusal) => refusal,
    };
    let redacted = callbacks::providers::redact(providers, &refusal.message)?;
    let redacted = values::wtf8(redacted.cast()?)?;
    session.core.with(|core| core.refuse(call_id, refusal.reason, &redacted, now()));
    Ok(())
}

/// Opens a stream and starts its provider, unless the core refuses.
fn open(
    session: &NativeSession,
    call_id: &str,
    decoded: &DecodedOpen,
    py: Python<'_>,
) -> PyResult<Result<(), Refusal>> {
    let (call, credit, number) = decoded;
    let call = call.bind(py);
    let provider_ref = call.getattr(intern!(py, "provider_ref"))?;
    let offer = session.offers.bind(py).get_item(&provider_ref)?;
    let unknown_provider = offer.is_none().then(|| provider_ref.repr()).transpose()?;
    let stream_id = call.getattr(intern!(py, "stream_id"))?.cast_into::<PyString>()?;
    let open = Open {
        stream_id: &values::wtf8(&stream_id)?,
        seq_base: call.getattr(intern!(py, "seq_base"))?.extract()?,
        credit: *credit,
        number: *number,
        unknown_provider: unknown_provider.as_ref().map(|quoted| quoted.to_str()).transpose()?,
    };
    match session.core.with(|core| core.open(call_id, open, now())) {
        Ok(key) => callbacks::providers::start(session.providers(py), key, offer, call).map(Ok),
        Err(refusal) => Ok(Err(refusal)),
    }
}

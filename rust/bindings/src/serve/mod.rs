//! The native half of `seqlane.serve`: a connection's outbox, and a sender for each stream.

mod outbox;
mod pump;
mod reply_writer;
mod request_reader;
mod sender;

use pyo3::prelude::*;

pub fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<outbox::Outbox>()?;
    module.add_class::<request_reader::RequestReader>()?;
    module.add_class::<pump::Pump>()?;
    crate::raw::send::install_send::<pump::Pump>(module.py());
    module.add_class::<reply_writer::NativeReplyWriter>()?;
    module.add_class::<sender::Sender>()
}

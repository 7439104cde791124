//! The native half of `seqlane.serve`: it runs the core's session on an event loop and a transport,
//! and takes the chunks that providers yield or push.

mod dispatch;
mod items;
mod lookahead;
mod pump;
mod reply_writer;
mod request_reader;
mod session;
mod shared;

use pyo3::prelude::*;

pub fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<items::ShuffledGroup>()?;
    module.add_class::<pump::Pump>()?;
    crate::raw::send::install_send::<pump::Pump>(module.py());
    module.add_class::<reply_writer::NativeReplyWriter>()?;
    module.add_class::<request_reader::RequestReader>()?;
    module.add_class::<session::NativeSession>()
}

//! The native half of `seqlane.Stream`, and the ways to read one.

mod access;
mod handle;
mod iterator;
mod opening;
mod read;
mod snapshot;
pub mod take;

use pyo3::prelude::*;

use crate::raw::send::install_send;
pub use handle::NativeStream;
pub use iterator::StreamIterator;
pub use read::{Mode, Read};
pub use snapshot::StreamSnapshot;

pub fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<iterator::StreamIterator>()?;
    module.add_class::<opening::Done>()?;
    install_send::<opening::Done>(module.py());
    module.add_class::<opening::Opening>()?;
    install_send::<opening::Opening>(module.py());
    module.add_class::<read::Read>()?;
    install_send::<read::Read>(module.py());
    module.add_class::<snapshot::StreamSnapshot>()?;
    module.add_class::<NativeStream>()
}

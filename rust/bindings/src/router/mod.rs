//! The native half of `seqlane.Router`: the one method that a host calls for every chunk, so that
//! no Python frame is spent on it.

mod state;
mod table;

use std::sync::OnceLock;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyString;
use pyo3::{PyTraverseError, PyVisit};

use crate::asyncio::time::now;
use crate::values::{self, Chunk};

pub use state::State;
pub use table::{NativeTable, Registration};

pub fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<NativeRouter>()?;
    module.add_class::<NativeTable>()
}

#[pyclass(frozen, subclass, module = "seqlane._core")]
#[derive(Default)]
pub struct NativeRouter(OnceLock<Py<NativeTable>>);

#[pymethods]
impl NativeRouter {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs))]
    fn new(_args: &Bound<'_, PyAny>, _kwargs: Option<&Bound<'_, PyAny>>) -> Self {
        Self::default()
    }

    fn _attach(&self, table: Py<NativeTable>) {
        drop(self.0.set(table));
    }

    /// Route the chunk numbered `seq`, counting from 1.
    fn route_chunk(
        &self,
        py: Python<'_>,
        stream_id: &Bound<'_, PyString>,
        seq: &Bound<'_, PyAny>,
        chunk: &Bound<'_, Chunk>,
    ) -> PyResult<()> {
        let table = self.0.get();
        let table = table.ok_or_else(|| PyRuntimeError::new_err("Router.__init__ did not run"))?;
        let (id, seq) = (values::wtf8(stream_id)?, values::int("seq", seq, 1)?);
        let chunk = chunk.get().to_core(py)?;
        table.get().update(py, |state| state.router.route_chunk(&id, seq, chunk, 0, now()))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(self.0.get())
    }
}

//! The base of the Python `Router`, with the one method that a host calls for every chunk, so
//! that no Python frame is spent on it.

use std::sync::OnceLock;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyString;
use pyo3::{PyTraverseError, PyVisit};

use crate::table::Table;
use crate::time::now;
use crate::values::{self, Chunk};

#[pyclass(frozen, subclass, module = "seqlane._core")]
#[derive(Default)]
pub struct ChunkRouter(OnceLock<Target>);

struct Target {
    table: Py<Table>,
    dispatch: Py<PyAny>,
}

#[pymethods]
impl ChunkRouter {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs))]
    fn new(_args: &Bound<'_, PyAny>, _kwargs: Option<&Bound<'_, PyAny>>) -> Self {
        Self::default()
    }

    /// `dispatch` is called with the notices that a chunk causes.
    fn _attach(&self, table: Py<Table>, dispatch: Py<PyAny>) {
        drop(self.0.set(Target { table, dispatch }));
    }

    /// Route the chunk numbered `seq`, counting from 1.
    fn route_chunk(
        &self,
        py: Python<'_>,
        stream_id: &Bound<'_, PyString>,
        seq: &Bound<'_, PyAny>,
        chunk: &Bound<'_, Chunk>,
    ) -> PyResult<()> {
        let target = self.0.get();
        let target =
            target.ok_or_else(|| PyRuntimeError::new_err("Router.__init__ did not run"))?;
        let (id, seq) = (values::wtf8(stream_id)?, values::int("seq", seq, 1)?);
        let chunk = chunk.get().to_core(py)?;
        let shared = &target.table.get().0;
        let ((), notices) =
            shared.update(py, |s| s.router.route_chunk(&id, seq, chunk, 0, now()))?;
        if notices.is_some() {
            target.dispatch.call1(py, (notices,))?;
        }
        Ok(())
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        let Some(Target { table, dispatch }) = self.0.get() else { return Ok(()) };
        visit.call(table).and_then(|()| visit.call(dispatch))
    }
}

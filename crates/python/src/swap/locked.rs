use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use headrace_disk::AlignedBuffer;
use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;

/// The end of each allocation, by its start. Taken only under the GIL, so no fork finds it held.
fn allocations() -> MutexGuard<'static, BTreeMap<usize, usize>> {
    static ALLOCATIONS: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());
    ALLOCATIONS.lock().unwrap()
}

/// Memory that the engine needs no copy for. It is locked if the process may lock that much.
#[pyclass(frozen, module = "headrace._native")]
pub struct LockedPages(AlignedBuffer);

#[pymethods]
impl LockedPages {
    #[new]
    fn new(py: Python<'_>, length: usize) -> PyResult<Self> {
        let buffer = py.detach(|| AlignedBuffer::new(length).inspect(|buffer| _ = buffer.lock()));
        let pages =
            Self(buffer.map_err(|cause| PyMemoryError::new_err(format!("cannot map {length} bytes: {cause}")))?);
        allocations().insert(pages.address(), pages.address() + length);
        Ok(pages)
    }

    #[getter]
    fn address(&self) -> usize {
        self.0.start().expose_provenance()
    }

    /// Whether one allocation holds all of the range.
    #[staticmethod]
    fn hold(start: usize, end: usize) -> bool {
        allocations().range(..=start).next_back().is_some_and(|(_, &limit)| end <= limit)
    }

    /// Stops counting the allocation that starts here, and tells whether there was one.
    #[staticmethod]
    fn forget(start: usize) -> bool {
        allocations().remove(&start).is_some()
    }
}

impl Drop for LockedPages {
    fn drop(&mut self) {
        Self::forget(self.address());
    }
}

use std::ffi::c_int;
use std::ops::Range;
use std::sync::Arc;

use headrace_memory::{Buffer, Site};
use pyo3::exceptions::PyValueError;
use pyo3::ffi;
use pyo3::prelude::*;

/// Writable bytes under the buffer protocol: part of a result, or the elements of a caller's tensor.
#[pyclass(frozen, module = "headrace._native")]
pub struct Memory {
    address: usize,
    length: usize,
    _owner: Owner,
}

#[expect(dead_code, reason = "they are held to keep the bytes alive")]
enum Owner {
    Python(Py<PyAny>),
    Result(Arc<Buffer>),
    Preview(Site),
}

impl Memory {
    pub fn of_result(buffer: &Arc<Buffer>, range: Range<usize>) -> Self {
        let (start, length) = buffer.as_raw();
        assert!(range.start <= range.end && range.end <= length);
        let address = start.expose_provenance() + range.start;
        Self { address, length: range.len(), _owner: Owner::Result(Arc::clone(buffer)) }
    }

    /// Python may not touch the bytes before their read has succeeded.
    pub fn of_site(site: Site) -> Self {
        let (start, length) = site.as_raw();
        Self { address: start.expose_provenance(), length, _owner: Owner::Preview(site) }
    }

    /// The address and the length.
    pub fn span(&self) -> (usize, usize) {
        (self.address, self.length)
    }
}

#[pymethods]
impl Memory {
    /// The caller vouches that the bytes stay valid while `owner` lives. Torch tensors have no buffer protocol.
    #[new]
    fn new(address: usize, length: usize, owner: Py<PyAny>) -> PyResult<Self> {
        if length > isize::MAX as usize || (address == 0 && length > 0) {
            return Err(PyValueError::new_err("the value has no memory of its own"));
        }
        // Even an empty buffer may not be null.
        Ok(Self { address: if length == 0 { 64 } else { address }, length, _owner: Owner::Python(owner) })
    }

    fn part(this: Bound<'_, Self>, start: usize, length: usize) -> PyResult<Self> {
        let (address, whole) = this.get().span();
        if start.saturating_add(length) > whole {
            return Err(PyValueError::new_err("the part lies outside the memory"));
        }
        Self::new(address + start, length, this.into_any().unbind())
    }

    fn __len__(&self) -> usize {
        self.length
    }

    /// # Safety
    /// `view` must be valid for writes, as it is when Python calls this.
    unsafe fn __getbuffer__(this: Bound<'_, Self>, view: *mut ffi::Py_buffer, flags: c_int) -> PyResult<()> {
        let (address, length) = this.get().span();
        let start = std::ptr::with_exposed_provenance_mut(address);
        // SAFETY: the view takes a reference to `this`, whose owner keeps the bytes valid.
        match unsafe { ffi::PyBuffer_FillInfo(view, this.as_ptr(), start, length as isize, 0, flags) } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(this.py())),
        }
    }
}

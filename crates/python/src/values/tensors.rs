//! The usual tensor, which is copied as it lies. Asking torch about it from here takes half the time that Python does.
//!
//! Any other, and any that has to be refused, is left to the package's codec.

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyString, PyTuple};

macro_rules! names {
    ($($name:ident),*) => {
        pub struct Names {
            $($name: Py<PyString>),*
        }

        pub fn names(py: Python<'_>) -> &'static Names {
            static NAMES: PyOnceLock<Names> = PyOnceLock::new();
            NAMES.get_or_init(py, || Names { $($name: PyString::intern(py, stringify!($name)).unbind()),* })
        }
    };
}

names!(
    data_ptr,
    dtype,
    is_conj,
    is_contiguous,
    is_cpu,
    is_neg,
    is_nested,
    is_quantized,
    itemsize,
    nbytes,
    shape,
    untyped_storage
);

#[derive(FromPyObject)]
pub struct Torch(
    /// `torch.Tensor`.
    Py<PyAny>,
    /// Gives a dtype's stored name.
    Py<PyAny>,
);

pub struct UsualTensor<'py> {
    pub dtype: PyBackedStr,
    pub element_bytes: u64,
    pub shape: Vec<u64>,
    /// The address and the length, which is not 0.
    pub span: (usize, usize),
    /// It keeps those bytes alive.
    pub storage: Bound<'py, PyAny>,
}

impl Torch {
    pub fn usual_tensor<'py>(&self, value: &Bound<'py, PyAny>) -> PyResult<Option<UsualTensor<'py>>> {
        if !value.get_type().is(&self.0) {
            return Ok(None);
        }
        match self.examine(value) {
            // It has no storage.
            Err(error) if error.is_instance_of::<pyo3::exceptions::PyRuntimeError>(value.py()) => Ok(None),
            examined => examined,
        }
    }

    fn examine<'py>(&self, tensor: &Bound<'py, PyAny>) -> PyResult<Option<UsualTensor<'py>>> {
        let (py, names) = (tensor.py(), names(tensor.py()));
        let has = |name| tensor.getattr(name)?.is_truthy();
        let says = |name| tensor.call_method0(name)?.is_truthy();
        let is_plain = has(&names.is_cpu)? && !has(&names.is_nested)? && !has(&names.is_quantized)?;
        if !is_plain || !says(&names.is_contiguous)? || says(&names.is_conj)? || says(&names.is_neg)? {
            return Ok(None);
        }
        let storage = tensor.call_method0(&names.untyped_storage)?;
        let (start, address): (usize, usize) =
            (storage.call_method0(&names.data_ptr)?.extract()?, tensor.call_method0(&names.data_ptr)?.extract()?);
        let end = start.saturating_add(storage.call_method0(&names.nbytes)?.extract()?);
        let sizes = tensor.getattr(&names.shape)?.cast_into::<PyTuple>()?;
        let shape = sizes.iter_borrowed().map(|size| size.extract()).collect::<PyResult<Vec<u64>>>()?;
        let element_bytes = tensor.getattr(&names.itemsize)?.extract()?;
        let length = shape.iter().copied().fold(element_bytes, u64::saturating_mul) as usize;
        if length == 0 || start == 0 || address < start || address.saturating_add(length) > end {
            return Ok(None);
        }
        let dtype = self.1.bind(py).call1((tensor.getattr(&names.dtype)?,))?.extract()?;
        Ok(Some(UsualTensor { dtype, element_bytes, shape, span: (address, length), storage }))
    }
}

//! Has PyO3 fill its lazy statics at import.
//!
//! A thread that fills one waits for the GIL halfway through. If another forks just then, the child's first use of that
//! static waits for ever. With the stable ABI, even iterating over a list has one.

use std::path::Path;

use num_bigint::BigInt;
use pyo3::IntoPyObjectExt;
use pyo3::panic::PanicException;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyMapping, PySequence};

pub fn fill_lazy_statics(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    _ = (py.get_type::<PyMapping>(), py.get_type::<PySequence>(), py.get_type::<PanicException>());
    _ = PyList::empty(py).try_iter()?.size_hint();
    crate::values::names_in_torch(py);
    Path::new("/").into_bound_py_any(py)?;
    1.into_bound_py_any(py)?.extract::<BigInt>()?;
    let like_numpys = c"type('bool_', (), {'__module__': 'numpy', '__bool__': lambda _: True})()";
    py.eval(like_numpys, None, None)?.extract::<bool>()?;
    let saved = c"type('', (), dict(name='', fields=[], reserved=0, consumed={}, samples=[]))";
    py.eval(saved, None, None)?.extract::<crate::calls::Partition>()?;
    // The error for an argument of the wrong type.
    _ = module.call_method1("display_size", (py.None(),));
    Ok(())
}

//! The native half of `headrace.swap`.

mod errands;
mod locked;
mod queue;
mod worker;

use pyo3::prelude::*;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<locked::LockedPages>()?;
    module.add_class::<queue::SwapQueue>()
}

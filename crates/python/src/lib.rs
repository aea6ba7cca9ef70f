//! `headrace._native`. Each function converts its arguments, lets go of the GIL, calls, and converts back.

mod arguments;
mod call;
mod checkpoint;
mod client;
mod decode;
mod encode;
mod errors;
mod loans;
mod mailbox;
mod memory;
mod metrics;
mod pickler;
mod rows;
mod sampler_classes;
mod sampling;
mod server;
mod staging;
mod streaming;
mod swap;
mod tags;

#[pyo3::pymodule(gil_used = true)]
mod _native {
    use headrace::raw::{PUT_TIMEOUT as PUT, TAKE_TIMEOUT as TAKE};
    use headrace_protocol::{Kind, Layout};
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        call::Call,
        checkpoint::Load,
        client::{Client, connect},
        decode::Column,
        encode::Columns,
        errors::install_errors,
        mailbox::Mailbox,
        memory::Memory,
        pickler::install_pickler,
        rows::Rows,
        sampler_classes::sample,
        sampling::{Sampling, balance, first_groups},
        server::{Server, run_command},
        streaming::{Lease, Streaming},
        tags::Tags,
    };

    #[pymodule_init]
    fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::metrics::register(module)?;
        crate::staging::register(module)?;
        crate::swap::register(module)
    }

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    #[pymodule_export]
    const PUT_TIMEOUT: f64 = PUT.as_secs_f64();
    #[pymodule_export]
    const TAKE_TIMEOUT: f64 = TAKE.as_secs_f64();

    #[pymodule_export]
    const TENSOR: i32 = Kind::Tensor as i32;
    #[pymodule_export]
    const ARRAY: i32 = Kind::Array as i32;
    #[pymodule_export]
    const PICKLE: i32 = Kind::Pickle as i32;
    #[pymodule_export]
    const BUNDLE: i32 = Kind::Bundle as i32;

    #[pymodule_export]
    const LIST: i32 = Layout::List as i32;
    #[pymodule_export]
    const DENSE: i32 = Layout::Dense as i32;
    #[pymodule_export]
    const JAGGED: i32 = Layout::Jagged as i32;
    #[pymodule_export]
    const STRIDED: i32 = Layout::Strided as i32;
}

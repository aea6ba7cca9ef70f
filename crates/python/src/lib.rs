//! `headrace._native`. Each function converts its arguments, lets go of the GIL, calls, and converts back.

mod arguments;
mod calls;
mod command;
mod errors;
mod forking;
mod installation;
mod metrics;
mod running;
mod sampler_classes;
mod server;
mod staging;
mod swap;
mod values;

#[pyo3::pymodule(gil_used = true)]
mod _native {
    use headrace_client_core::{MARKS_KEPT, TAKE_TIMEOUT};
    use headrace_memory::ReleaseLimits;
    use headrace_protocol::{Kind, Layout};
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        calls::{
            Client, Lease, ListPage, Load, Preview, Publisher, Sampling, Saved, Scan, ScanPage, Streaming,
            VersionReader, Weights, connect, connect_later, outline, tensor_names,
        },
        command::{assumed_address, display_size, run_command},
        errors::install_errors,
        metrics::Exporter,
        running::{Call, Mailbox},
        sampler_classes::{balance, sample},
        server::{Server, default_data_dir, default_encrypt},
        staging::{Reader, ReleaseQueue, allocate, copy_memory, parse_size, post},
        swap::{LockedPages, SwapQueue},
        values::{Column, Columns, Memory, Rows, Tags, install_pickler},
    };

    #[pymodule_init]
    fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
        headrace_observe::set_installation_check(crate::installation::examine);
        crate::forking::fill_lazy_statics(module)?;
        module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
        module.add("MARKS_KEPT", MARKS_KEPT)?;
        module.add("PUBLIC_PARTITION", headrace_protocol::messages::PUBLIC_PARTITION)?;
        module.add("SHARED_BYTES_MIN", crate::values::SHARED_BYTES_MIN)?;
        module.add("RESTART_TIME", headrace_protocol::limits::RESTART_TIME_MAX.as_secs_f64())?;
        module.add("TAKE_TIMEOUT", TAKE_TIMEOUT.as_secs_f64())?;
        for kind in [Kind::Bytes, Kind::Text, Kind::Tensor, Kind::Array, Kind::Pickle, Kind::Bundle] {
            module.add(format!("{kind:?}").to_uppercase(), kind as i32)?;
        }
        for layout in [Layout::List, Layout::Dense, Layout::Jagged, Layout::Strided] {
            module.add(format!("{layout:?}").to_uppercase(), layout as i32)?;
        }
        let ReleaseLimits { flush_buffers, flush_bytes, held_bytes_max } = ReleaseLimits::default();
        module.add("RELEASE_LIMITS", (flush_buffers, flush_bytes, held_bytes_max))
    }
}

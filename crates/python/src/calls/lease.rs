use std::time::Duration;

use pyo3::prelude::*;

use crate::arguments::{Any, flag, positions, seconds};
use crate::errors::Fallible;
use crate::running::Call;
use crate::values::Rows;

/// `rows` are positions in its batch, or `None` for all.
#[pyclass(frozen, module = "headrace._native")]
pub struct Lease(pub headrace_client_core::Lease);

#[pymethods]
impl Lease {
    fn rows_at(&self, rows: Option<Any>) -> Fallible<Rows> {
        Ok(Rows::leased(self.0.rows_at(rows.map(positions).transpose()?.as_deref())?, self.0.id()))
    }

    fn note_delivery(&self) {
        self.0.note_delivery();
    }

    /// `timeout` is that of a stream, whose next batch waits for this.
    #[pyo3(signature = (rows = None, timeout = None))]
    fn acknowledge(&self, rows: Option<Any>, timeout: Option<Any>) -> Fallible<Call> {
        Ok(Call::void(match rows {
            Some(rows) => self.0.acknowledge_rows(&positions(rows)?)?,
            None => self.0.acknowledge(timeout.map_or(Ok(Duration::ZERO), |it| seconds("timeout", it))?),
        }))
    }

    fn is_unanswered(&self) -> bool {
        self.0.is_unanswered()
    }

    #[pyo3(signature = (rows = None, failed = None))]
    fn release(&self, rows: Option<Any>, failed: Option<Any>) -> Fallible<()> {
        let has_failed = failed.map_or(Ok(true), |failed| flag("`failed`", failed))?;
        match rows {
            Some(rows) => self.0.release_rows(&positions(rows)?, has_failed)?,
            None => self.0.release(has_failed),
        }
        Ok(())
    }

    fn renew(&self) -> Call {
        Call::void(self.0.renew())
    }
}

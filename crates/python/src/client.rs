use headrace::Options;
use headrace::raw::{self, Gathered, whole_millis};
use headrace_protocol::messages::{self, Clear, Directory, Fields, List, Publish, Resolve, Take};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arguments::{Rows, count, field_names, name, seconds, text};
use crate::call::{Call, object};
use crate::decode::Column;
use crate::encode::Columns;
use crate::hooks::Fallible;
use crate::tags::{self, Tags};

type Any<'a, 'py> = &'a Bound<'py, PyAny>;

#[pyfunction]
pub fn connect(address: Any, token: Option<Any>) -> Fallible<Call> {
    let token = token.map(|token| text("the token", token)).transpose()?;
    let options = token.into_iter().fold(Options::default(), Options::token);
    let connecting = headrace::Client::connect_with(text("the address", address)?, options);
    Ok(Call::new(connecting, |py, client| object(py, Client(client))))
}

#[pyclass(frozen, module = "headrace._native")]
pub struct Client(headrace::Client);

fn wrap(columns: Vec<Gathered>) -> Vec<Column> {
    columns.into_iter().map(Column::from).collect()
}

#[pymethods]
impl Client {
    /// With `describe`, gives the rows' merged tags and the fields that all of them have.
    #[pyo3(signature = (partition, rows, tags, columns, timeout, describe = false))]
    fn put(
        &self,
        partition: Any,
        rows: Option<&Rows>,
        tags: Option<&Tags>,
        columns: &mut Columns,
        timeout: Any,
        describe: bool,
    ) -> Fallible<Call> {
        let (partition, timeout) = (name("partition", partition)?, seconds("timeout", timeout)?);
        let (issuer, (columns, parts)) = (rows.and_then(|rows| rows.issuer), columns.finish());
        let publish = Publish::new(&partition, rows.map(|it| it.rows.clone()), tags.map(|it| it.0.clone()), columns)?;
        let putting = raw::put(&self.0, Publish { describe, ..publish }, parts, timeout, issuer);
        Ok(Call::new(putting, |py, published| object(py, (tags::decode(py, &published.tags)?, published.fields))))
    }

    /// Gives the columns, the fields that `lenient` left out although some rows have them, and whether the rows have
    /// any field in common.
    #[pyo3(signature = (partition, rows, fields, lenient = false))]
    fn get(&self, partition: Any, rows: &Rows, fields: Option<Any>, lenient: bool) -> Fallible<Call> {
        let fields = fields.map(field_names).transpose()?.map(|names| Fields { names });
        let request = Resolve { partition: name("partition", partition)?, rows: rows.rows.clone(), fields, lenient };
        Ok(Call::new(raw::get(&self.0, request, rows.issuer), |py, (resolved, columns)| {
            object(py, (wrap(columns), resolved.partial_fields, resolved.share_a_field))
        }))
    }

    /// Gives `{partition: {key: tag}}`.
    fn list(&self, partition: Option<Any>) -> Fallible<Call> {
        let partition = partition.map(|partition| name("partition", partition)).transpose()?;
        Ok(Call::new(raw::ask(&self.0, List { partition }, None), |py, listing| {
            let partitions = PyDict::new(py);
            for listed in listing.partitions {
                let (rows, tags) = (PyDict::new(py), tags::decode(py, &listed.tags)?);
                listed.keys.keys()?.into_iter().zip(tags).try_for_each(|(key, tag)| rows.set_item(key, tag))?;
                partitions.set_item(listed.name, rows)?;
            }
            Ok(partitions.into_any())
        }))
    }

    fn clear(&self, partition: Any, rows: &Rows) -> Fallible<Call> {
        let request = Clear { partition: name("partition", partition)?, rows: rows.rows.clone() };
        Ok(Call::void(raw::ask(&self.0, request, rows.issuer)))
    }

    fn remove(&self, partition: Any) -> Fallible<Call> {
        Ok(Call::void(raw::ask(&self.0, messages::Drop { partition: name("partition", partition)? }, None)))
    }

    /// Gives the lease, the rows, their keys, their tags and their columns.
    fn take(&self, partition: Any, task: Any, fields: Any, rows: Any, timeout: Any) -> Fallible<Call> {
        let request = Take {
            partition: name("partition", partition)?,
            task: name("task", task)?,
            fields: field_names(fields)?,
            row_count: count("rows", rows)?,
            timeout_ms: whole_millis(seconds("timeout", timeout)?),
        };
        Ok(Call::new(raw::take(&self.0, request), |py, (taken, columns, lease)| {
            let rows = Rows { rows: messages::Rows::by_id(taken.ids.clone()), issuer: lease.issuer() };
            let keys: Vec<_> = taken.optional_keys()?.collect();
            object(py, (Lease(lease), rows, keys, tags::decode(py, &taken.tags)?, wrap(columns)))
        }))
    }

    /// Has unattached units, each given by its address and token, join the controller.
    fn introduce(&self, units: Vec<(String, String)>) -> Call {
        Call::void(raw::introduce(&self.0, units))
    }

    fn ping(&self) -> Call {
        Call::void(raw::ask(&self.0, Directory {}, None))
    }

    fn close(&self) {
        self.0.close();
    }
}

#[pyclass(frozen, module = "headrace._native")]
pub struct Lease(raw::Lease);

#[pymethods]
impl Lease {
    fn acknowledge(&self) -> Call {
        Call::void(self.0.acknowledge())
    }

    fn release(&self) {
        self.0.release();
    }
}

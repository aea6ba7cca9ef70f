use std::path::PathBuf;

use headrace::Options;
use headrace_client_core::{EncodedPartition, EncodedPut, Tensors, WireClient};
use headrace_protocol::messages::{Clear, Directory};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::checkpoint::Load;
use crate::arguments::{self, Any, name, optional_names, seconds, text};
use crate::errors::{Fallible, wrong_type};
use crate::running::{Call, object};
use crate::staging::Reader;
use crate::values::{Column, Columns, Rows, Tags, encode_filter, present_written, tags_by_key};

#[pyfunction]
pub fn connect(address: Any, token: Option<Any>) -> Fallible<Call> {
    let token = token.map(|token| text("the token", token)).transpose()?;
    let options = token.into_iter().fold(Options::default(), Options::token);
    let connecting = headrace::Client::connect_with(text("the address", address)?, options);
    Ok(Call::new(connecting, |py, client| object(py, Client(client))))
}

#[pyclass(frozen, module = "headrace._native")]
pub struct Client(pub headrace::Client);

fn path(value: Any) -> Fallible<PathBuf> {
    Ok(value.extract().map_err(|_| wrong_type("the path", "a string or a Path", value))?)
}

impl Client {
    pub fn wire(&self) -> &WireClient {
        WireClient::of(&self.0)
    }
}

pub fn encoded(client: &WireClient, partition: Any) -> Fallible<EncodedPartition> {
    Ok(EncodedPartition { client: client.clone(), name: name("partition", partition)?.into() })
}

#[pymethods]
impl Client {
    /// With `describe`, gives [what was written](present_written).
    #[pyo3(signature = (partition, rows, tags, columns, timeout, describe = false, groups = None))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's")]
    fn put(
        &self,
        partition: Any,
        rows: Option<&Rows>,
        tags: Option<&Tags>,
        columns: &mut Columns,
        timeout: Option<Any>,
        describe: bool,
        groups: Option<Any>,
    ) -> Fallible<Call> {
        let (partition, timeout) =
            (encoded(self.wire(), partition)?, timeout.map(|it| seconds("timeout", it)).transpose()?);
        groups.into_iter().try_for_each(|groups| arguments::check_ordered("groups", groups))?;
        let (rows, lease, tags) =
            (rows.map(Rows::message), rows.and_then(|it| it.lease), tags.map(|tags| tags.0.clone()));
        let (groups, (columns, (parts, loans))) = (groups.map(arguments::groups).transpose()?, columns.finish());
        let put = EncodedPut { rows, lease, tags, groups, columns, parts, timeout, describe, collects_voided: false };
        Ok(Call::new(partition.put(put)?, |py, written| present_written(py, &written)).borrowing(loans))
    }

    /// Gives the columns, the fields that `lenient` left out although some rows have them, and whether the rows have
    /// any field in common.
    #[pyo3(signature = (partition, rows, fields, lenient = false))]
    fn get(&self, partition: Any, rows: &Rows, fields: Option<Any>, lenient: bool) -> Fallible<Call> {
        let (fields, partition) = (optional_names("field", fields)?, encoded(self.wire(), partition)?);
        Ok(Call::new(partition.get(rows.message(), fields, lenient, Tensors::Read), |py, (resolved, columns)| {
            object(py, (Column::all(columns), resolved.partial_fields, resolved.share_a_field))
        }))
    }

    /// Gives the columns, and the reader of those that hold tensors.
    fn get_deferring(&self, partition: Any, rows: &Rows, fields: Option<Any>) -> Fallible<Call> {
        let (fields, partition) = (optional_names("field", fields)?, encoded(self.wire(), partition)?);
        Ok(Call::new(partition.get(rows.message(), fields, false, Tensors::Deferred), |py, (_, mut columns)| {
            let reader = Reader::out_of(&mut columns);
            object(py, (Column::all(columns), reader))
        }))
    }

    /// Gives `{partition: {key: tag}}`.
    #[pyo3(signature = (partition, filter = None))]
    fn list(&self, partition: Option<Any>, filter: Option<Any>) -> Fallible<Call> {
        let partition = partition.map(|partition| name("partition", partition)).transpose()?;
        Ok(Call::new(self.wire().list(partition, encode_filter(filter)?), |py, listing| {
            let partitions = PyDict::new(py);
            for listed in listing.partitions {
                partitions.set_item(listed.name, tags_by_key(py, &listed.keys, &listed.tags)?)?;
            }
            Ok(partitions.into_any())
        }))
    }

    #[pyo3(signature = (partition, rows, filter = None, groups = None))]
    fn clear(&self, partition: Any, rows: Option<&Rows>, filter: Option<Any>, groups: Option<Any>) -> Fallible<Call> {
        let (partition, groups) = (encoded(self.wire(), partition)?, groups.map(arguments::groups).transpose()?);
        let (rows, lease, filter) = (rows.map(Rows::message), rows.and_then(|rows| rows.lease), encode_filter(filter)?);
        Ok(Call::void(partition.clear(Clear { rows, lease, filter, groups, ..Clear::default() })))
    }

    fn remove(&self, partition: Any) -> Fallible<Call> {
        Ok(Call::void(self.0.partition(name("partition", partition)?).remove()))
    }

    /// `finished` are the rows of batches that are to be saved as acknowledged.
    #[pyo3(signature = (file, with_cells = true, finished = Vec::new()))]
    fn save_checkpoint(&self, file: Any, with_cells: bool, finished: Vec<PyRef<'_, Rows>>) -> Fallible<Call> {
        let finished = finished.iter().filter_map(|rows| rows.lease).collect();
        Ok(Call::void(self.wire().save_checkpoint(path(file)?, with_cells, finished)))
    }

    fn load_checkpoint(&self, file: Any) -> Fallible<Call> {
        Ok(Call::void(self.0.load_checkpoint(path(file)?)))
    }

    fn begin_load(&self) -> Call {
        Call::new(self.wire().begin_load(), |py, load| object(py, Load(Some(load).into())))
    }

    /// Has unattached units, each given by its address and token, join the controller.
    fn introduce(&self, units: Vec<(String, String)>) -> Call {
        Call::void(self.wire().introduce(units))
    }

    /// The addresses of the units that the controller has now.
    fn units(&self) -> Call {
        Call::new(self.wire().inspect(Directory {}), |py, directory| {
            object(py, Vec::from_iter(directory.contacts.into_values().map(|contact| contact.address)))
        })
    }

    /// How many absent units have files that a live one can see, and does not serve yet.
    fn unserved_estates(&self) -> Call {
        Call::new(self.wire().inspect(Directory {}), |py, directory| object(py, directory.unserved_estates))
    }

    #[getter]
    fn is_durable(&self) -> bool {
        self.wire().is_durable()
    }

    fn ping(&self) -> Call {
        Call::void(self.wire().inspect(Directory {}))
    }

    fn close(&self) {
        self.0.close();
    }
}

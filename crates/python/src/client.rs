use std::path::PathBuf;

use headrace::Options;
use headrace::raw::{self, Tensors};
use headrace_protocol::messages::{self, Clear, Directory, Fields, List, Publish, Resolve};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arguments::{self, Any, name, names, seconds, text};
use crate::call::{Call, object};
use crate::checkpoint::Load;
use crate::decode::Column;
use crate::encode::Columns;
use crate::errors::{Fallible, wrong_type};
use crate::rows::Rows;
use crate::staging::Reader;
use crate::tags::{self, Tags, encode_filter};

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

fn resolution(partition: Any, rows: &Rows, fields: Option<Any>, lenient: bool) -> Fallible<Resolve> {
    let fields = fields.map(|fields| names("field", fields)).transpose()?.map(|names| Fields { names });
    Ok(Resolve { partition: name("partition", partition)?, rows: rows.message(), fields, lenient, keeps_cells: false })
}

#[pymethods]
impl Client {
    /// With `describe`, gives the rows' merged tags, the fields that all of them have, and the rows by id.
    #[pyo3(signature = (partition, rows, tags, columns, timeout, describe = false, groups = None))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's")]
    fn put(
        &self,
        partition: Any,
        rows: Option<&Rows>,
        tags: Option<&Tags>,
        columns: &mut Columns,
        timeout: Any,
        describe: bool,
        groups: Option<Any>,
    ) -> Fallible<Call> {
        let (partition, timeout) = (name("partition", partition)?, seconds("timeout", timeout)?);
        groups.into_iter().try_for_each(|groups| arguments::check_ordered("groups", groups))?;
        let lease = rows.and_then(|rows| rows.lease);
        let (rows, tags) = (rows.map(Rows::message), tags.map(|tags| tags.0.clone()));
        let (groups, (columns, (parts, loans))) = (groups.map(arguments::groups).transpose()?, columns.finish());
        let publish = Publish { describe, lease, ..Publish::new(&partition, rows, tags, groups, columns)? };
        let call = Call::new(raw::put(&self.0, publish, parts, timeout), |py, published| {
            object(py, (tags::decode(py, &published.rows.tags)?, published.fields, Rows::of(&published.rows)))
        });
        Ok(call.borrowing(loans))
    }

    /// Gives the columns, the fields that `lenient` left out although some rows have them, and whether the rows have
    /// any field in common.
    #[pyo3(signature = (partition, rows, fields, lenient = false))]
    fn get(&self, partition: Any, rows: &Rows, fields: Option<Any>, lenient: bool) -> Fallible<Call> {
        let request = resolution(partition, rows, fields, lenient)?;
        Ok(Call::new(raw::get(&self.0, request), |py, (resolved, columns)| {
            object(py, (Column::all(columns), resolved.partial_fields, resolved.share_a_field))
        }))
    }

    /// Gives the columns, and the reader of those that hold tensors.
    fn get_deferring(&self, partition: Any, rows: &Rows, fields: Option<Any>) -> Fallible<Call> {
        let request = resolution(partition, rows, fields, false)?;
        Ok(Call::new(raw::get_with(&self.0, request, Tensors::Deferred), |py, (_, mut columns)| {
            let reader = Reader::out_of(&mut columns);
            object(py, (Column::all(columns), reader))
        }))
    }

    /// Gives `{partition: {key: tag}}`.
    #[pyo3(signature = (partition, filter = None))]
    fn list(&self, partition: Option<Any>, filter: Option<Any>) -> Fallible<Call> {
        let partition = partition.map(|partition| name("partition", partition)).transpose()?;
        Ok(Call::new(raw::ask(&self.0, List { partition, filter: encode_filter(filter)? }), |py, listing| {
            let partitions = PyDict::new(py);
            for listed in listing.partitions {
                partitions.set_item(listed.name, tags::by_key(py, &listed.keys, &listed.tags)?)?;
            }
            Ok(partitions.into_any())
        }))
    }

    #[pyo3(signature = (partition, rows, filter = None, groups = None))]
    fn clear(&self, partition: Any, rows: Option<&Rows>, filter: Option<Any>, groups: Option<Any>) -> Fallible<Call> {
        let (partition, groups) = (name("partition", partition)?, groups.map(arguments::groups).transpose()?);
        let request = Clear {
            partition,
            rows: rows.map(Rows::message),
            filter: encode_filter(filter)?,
            groups,
            lease: rows.and_then(|rows| rows.lease),
        };
        Ok(Call::void(raw::ask(&self.0, request)))
    }

    fn remove(&self, partition: Any) -> Fallible<Call> {
        Ok(Call::void(raw::ask(&self.0, messages::Drop { partition: name("partition", partition)? })))
    }

    /// `finished` are the rows of batches that are to be saved as acknowledged.
    #[pyo3(signature = (file, with_cells = true, finished = Vec::new()))]
    fn save_checkpoint(&self, file: Any, with_cells: bool, finished: Vec<PyRef<'_, Rows>>) -> Fallible<Call> {
        let finished = finished.iter().filter_map(|rows| rows.lease).collect();
        Ok(Call::void(raw::save_checkpoint(&self.0, path(file)?, with_cells, finished)))
    }

    fn load_checkpoint(&self, file: Any) -> Fallible<Call> {
        Ok(Call::void(raw::load_checkpoint(&self.0, path(file)?)))
    }

    fn begin_load(&self) -> Call {
        Call::new(raw::Load::begin(&self.0), |py, load| object(py, Load::new(load)))
    }

    /// Has unattached units, each given by its address and token, join the controller.
    fn introduce(&self, units: Vec<(String, String)>) -> Call {
        Call::void(raw::introduce(&self.0, units))
    }

    /// The addresses of the units that the controller has now.
    fn units(&self) -> Call {
        Call::new(raw::inspect(&self.0, Directory {}), |py, directory| {
            object(py, Vec::from_iter(directory.contacts.into_values().map(|contact| contact.address)))
        })
    }

    fn ping(&self) -> Call {
        Call::void(raw::inspect(&self.0, Directory {}))
    }

    fn close(&self) {
        self.0.close();
    }
}

use std::path::PathBuf;

use headrace::Options;
use headrace_client_core::{EncodedPartition, EncodedPut, Reading, Tensors, WireClient};
use headrace_protocol::messages::{Clear, Directory, Fields, Link, ListFields, Resolve};
use pyo3::prelude::*;

use super::checkpoint::Load;
use super::listing::next_page;
use super::previews::reading_call;
use crate::arguments::{self, Any, flag, name, names, optional_names, seconds, text, windows};
use crate::errors::{Fallible, wrong_type};
use crate::running::{Call, object};
use crate::staging::Reader;
use crate::values::{Column, Columns, Rows, encode_filter, given_tags, present_written};

fn options(token: Option<Any>) -> Fallible<Options> {
    let token = token.map(|token| text("the token", token)).transpose()?;
    Ok(token.into_iter().fold(Options::default(), Options::token))
}

#[pyfunction]
#[pyo3(signature = (address, token, wait = None))]
pub fn connect(address: Any, token: Option<Any>, wait: Option<Any>) -> Fallible<Call> {
    let wait = wait.map(|wait| seconds("`wait`", wait)).transpose()?.unwrap_or_default();
    let connecting = headrace::Client::connect_with(text("the address", address)?, options(token)?.wait(wait));
    Ok(Call::new(connecting, |py, client| object(py, Client(client))))
}

/// Gives a client that connects with its first call.
#[pyfunction]
pub fn connect_later(address: Any, token: Option<Any>) -> Fallible<Client> {
    Ok(Client(headrace_client_core::connect_later(text("the address", address)?, &options(token)?)?))
}

/// All that a put, an append and a link have in common.
fn labelled(rows: Option<&Rows>, tags: Option<Any>, groups: Option<Any>, timeout: Option<Any>) -> Fallible<EncodedPut> {
    let timeout = timeout.map(|it| seconds("timeout", it)).transpose()?;
    groups.into_iter().try_for_each(|groups| arguments::check_ordered("groups", groups))?;
    let (tags, groups) = (tags.map(given_tags).transpose()?, groups.map(arguments::groups).transpose()?);
    Ok(EncodedPut {
        rows: rows.map(Rows::message),
        lease: rows.and_then(|it| it.lease),
        tags,
        groups,
        timeout,
        ..Default::default()
    })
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
    /// With `describe`, gives [what was written](present_written). With any `finish`, it appends.
    #[pyo3(signature = (partition, rows, tags, columns, timeout, describe = false, groups = None, finish = None, acknowledge = None))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's")]
    fn put(
        &self,
        partition: Any,
        rows: Option<&Rows>,
        tags: Option<Any>,
        columns: &mut Columns,
        timeout: Option<Any>,
        describe: bool,
        groups: Option<Any>,
        finish: Option<Any>,
        acknowledge: Option<Any>,
    ) -> Fallible<Call> {
        let (partition, put) = (encoded(self.wire(), partition)?, labelled(rows, tags, groups, timeout)?);
        let (appends, finishes) = (finish.is_some(), finish.map_or(Ok(false), |it| flag("`finish`", it))?);
        let acknowledges = acknowledge.map_or(Ok(false), |it| flag("`acknowledge`", it))?;
        let (columns, (parts, loans)) = columns.finish();
        let put = EncodedPut { columns, parts, appends, finishes, acknowledges, describe, ..put };
        Ok(Call::new(partition.put(put)?, |py, written| present_written(py, &written)).borrowing(loans))
    }

    /// `source` is the partition, the rows and the fields that it is to.
    #[pyo3(signature = (partition, rows, source, tags = None, groups = None, timeout = None, is_tethered = false))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's")]
    fn link<'py>(
        &self,
        partition: Any,
        rows: &Rows,
        source: (Bound<'py, PyAny>, PyRef<'py, Rows>, Bound<'py, PyAny>),
        tags: Option<Any>,
        groups: Option<Any>,
        timeout: Option<Any>,
        is_tethered: bool,
    ) -> Fallible<Call> {
        let (keys, fields) = (source.1.message().keys, names("field", &source.2)?);
        let link = Some(Link { partition: name("partition", &source.0)?.into(), keys, fields, is_tethered });
        let put = EncodedPut { link, ..labelled(Some(rows), tags, groups, timeout)? };
        Ok(Call::new(encoded(self.wire(), partition)?.put(put)?, |py, _| object(py, py.None())))
    }

    /// Gives the columns, the fields that `lenient` left out although some rows have them, and whether the rows have
    /// any field in common. With `defers`, it gives the columns, and the reader of those that hold tensors.
    #[pyo3(signature = (partition, rows, fields, lenient = false, *, unfinished = None, slices = None, copy = true, defers = false, previews = false))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's")]
    fn get(
        &self,
        partition: Any,
        rows: &Rows,
        fields: Option<Any>,
        lenient: bool,
        unfinished: Option<Any>,
        slices: Option<Any>,
        copy: bool,
        defers: bool,
        previews: bool,
    ) -> Fallible<Call> {
        let fields = optional_names("field", fields)?.map(|names| Fields { names });
        let with_unfinished = unfinished.map_or(Ok(false), |it| flag("`unfinished`", it))?;
        let request = Resolve { rows: rows.message(), fields, lenient, with_unfinished, ..Resolve::default() };
        let tensors = if defers { Tensors::Deferred } else { Tensors::Read };
        let (windows, partition) = (windows(slices)?, encoded(self.wire(), partition)?);
        let get = |previewer| Ok(partition.get(request, Reading { tensors, windows, wants_views: !copy, previewer }));
        reading_call(previews, get, move |py, (resolved, mut columns)| {
            match defers.then(|| Reader::out_of(&mut columns)) {
                Some(reader) => object(py, (Column::all(columns), reader)),
                None => object(py, (Column::all(columns), resolved.partial_fields, resolved.share_a_field)),
            }
        })
    }

    /// Gives, for each row, `None` or its ready fields, its unfinished ones, and `{field: public key}`.
    fn list_fields(&self, partition: Any, rows: &Rows) -> Fallible<Call> {
        let listing = encoded(self.wire(), partition)?.ask(|partition| ListFields { partition, rows: rows.message() });
        Ok(Call::new(listing, |py, lists| {
            object(
                py,
                Vec::from_iter(
                    lists.rows.into_iter().map(|it| it.exists.then_some((it.ready, it.unfinished, it.tethered))),
                ),
            )
        }))
    }

    /// Gives the keys that it has cleared.
    fn clear_untethered(&self, stale: &Rows) -> Call {
        Call::new(self.wire().clear_untethered(stale.message()), |py, rows| object(py, rows.keys.keys()?))
    }

    fn partitions(&self) -> Call {
        Call::new(self.0.partitions(), |py, names| object(py, names))
    }

    /// Gives what [`next_page`] does.
    #[pyo3(signature = (partition, filter = None))]
    fn list(&self, partition: Option<Any>, filter: Option<Any>) -> Fallible<Call> {
        let partition = partition.map(|partition| name("partition", partition)).transpose()?;
        Ok(next_page(self.wire().list_in_pages(partition, encode_filter(filter)?)))
    }

    #[pyo3(signature = (partition, rows, filter = None, groups = None, fields = None))]
    fn clear(
        &self,
        partition: Any,
        rows: Option<&Rows>,
        filter: Option<Any>,
        groups: Option<Any>,
        fields: Option<Any>,
    ) -> Fallible<Call> {
        let fields = optional_names("field", fields)?.map(|names| Fields { names });
        let (partition, groups) = (encoded(self.wire(), partition)?, groups.map(arguments::groups).transpose()?);
        let (rows, lease, filter) = (rows.map(Rows::message), rows.and_then(|rows| rows.lease), encode_filter(filter)?);
        Ok(Call::void(partition.clear(Clear { rows, lease, filter, groups, fields, ..Clear::default() })))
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

    /// For each unit that answers: the bytes that it holds, those that it could hold, and whether a put waits for it.
    fn unit_loads(&self) -> Call {
        Call::new(self.wire().measure_units(), |py, units| {
            let loads = units.into_iter().filter_map(|unit| {
                let (usage, _) = unit.usage.ok()?;
                let memory = if usage.is_durable { 0 } else { unit.capacity };
                let is_pressed = if usage.is_durable { usage.lacks_disk_room } else { usage.waiting_writers > 0 };
                Some((usage.held_bytes(), memory + usage.disk_capacity, is_pressed))
            });
            object(py, Vec::from_iter(loads))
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

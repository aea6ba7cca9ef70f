//! Taking rows, and following what happens to them.

use headrace::raw::{self, TAKE_TIMEOUT, Tensors, whole_millis};
use headrace_protocol::messages::{
    Follow, Lifetime, ListGroups, ListLost, ListSetAside, Seal, Seat, SetLifetime, Take,
};
use headrace_protocol::{ensure, error};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arguments::{Any, count, millis, name, names, text};
use crate::call::{Call, object};
use crate::client::Client;
use crate::decode::Column;
use crate::errors::{Fallible, wrong_type};
use crate::rows::{self, Rows};
use crate::staging::Reader;
use crate::tags::{self, encode_filter};

/// A client's calls on one partition.
#[pyclass(frozen, module = "headrace._native")]
pub struct Streaming {
    client: headrace::Client,
    partition: String,
}

/// The consumer, its loop, and whether it is a prefetch.
#[derive(FromPyObject)]
struct Asker(u64, u64, bool);

#[pymethods]
impl Streaming {
    #[new]
    fn new(client: &Client, partition: Any) -> Fallible<Self> {
        Ok(Self { client: client.0.clone(), partition: name("partition", partition)? })
    }

    /// Gives the lease, the rows, their keys, groups and tags, their columns, and a reader.
    ///
    /// With `defers`, the reader has the tensors. It is for the caller to note the delivery.
    fn take(
        &self,
        task: Any,
        fields: Any,
        rows: Option<Any>,
        options: &Bound<'_, PyDict>,
        defers: bool,
        asker: Asker,
    ) -> Fallible<Call> {
        let Asker(consumer, stream, is_prefetch) = asker;
        let mut take = Take {
            partition: self.partition.clone(),
            task: name("task", task)?,
            fields: names("field", fields)?,
            row_count: rows.map(|rows| count("`rows`", rows)).transpose()?,
            timeout_ms: whole_millis(TAKE_TIMEOUT),
            consumer,
            stream,
            is_prefetch,
            ..Take::default()
        };
        apply_options(&mut take, options)?;
        take.check()?;
        let tensors = if defers { Tensors::Deferred } else { Tensors::Read };
        Ok(Call::new(raw::take_with(&self.client, take, tensors), move |py, (list, mut columns, lease)| {
            let described = rows::present(py, &list);
            // Tags that cannot be rebuilt are the rows' own fault, so that attempt counts.
            if described.is_err() {
                lease.note_delivery();
            }
            let reader = defers.then(|| Reader::out_of(&mut columns));
            let rows = Rows::leased(&list, lease.id());
            object(py, (Lease(lease), rows, described?, Column::all(columns), reader))
        }))
    }

    fn seal(&self) -> Call {
        Call::void(raw::ask(&self.client, Seal { partition: self.partition.clone() }))
    }

    fn set_lifetime(&self, tasks: Any, ttl: Option<Any>) -> Fallible<Call> {
        let time_to_live_ms = ttl.map(|ttl| millis("`ttl`", ttl)).transpose()?;
        let lifetime = Lifetime { tasks: names("task", tasks)?, time_to_live_ms };
        Ok(Call::void(raw::ask(&self.client, SetLifetime { partition: self.partition.clone(), lifetime })))
    }

    /// Gives the keys, groups and tags.
    fn set_aside(&self, task: Any, retry: bool) -> Fallible<Call> {
        let request = ListSetAside { partition: self.partition.clone(), task: name("task", task)?, retry };
        Ok(Call::new(raw::ask(&self.client, request), |py, list| rows::present(py, &list)))
    }

    /// Gives the keys, groups and tags.
    fn lost(&self, clear: bool) -> Call {
        let request = ListLost { partition: self.partition.clone(), clear };
        Call::new(raw::ask(&self.client, request), |py, list| rows::present(py, &list))
    }

    /// Gives `{group: count}`.
    fn incomplete_groups(&self, group_size: Any, fields: Any) -> Fallible<Call> {
        let (group_size, fields) = (count("`group_size`", group_size)?, names("field", fields)?);
        let request = ListGroups { partition: self.partition.clone(), group_size, fields };
        Ok(Call::new(raw::ask(&self.client, request), |py, groups| {
            let counts = PyDict::new(py);
            groups
                .labels
                .iter()?
                .zip(groups.counts)
                .try_for_each(|(it, count)| counts.set_item(rows::group(py, it)?, count))?;
            Ok(counts.into_any())
        }))
    }

    /// Gives `{key: tag}` for the changed rows, the cleared keys, and the cursor.
    fn changes(&self, cursor: Option<Any>, filter: Option<Any>, timeout: Any) -> Fallible<Call> {
        let request = Follow {
            partition: self.partition.clone(),
            cursor: cursor.map(|cursor| text("the cursor", cursor).map(Into::into)).transpose()?,
            filter: encode_filter(filter)?,
            timeout_ms: millis("timeout", timeout)?,
        };
        Ok(Call::new(raw::await_answer(&self.client, request), |py, changes| {
            let changed = tags::by_key(py, &changes.changed.keys, &changes.changed.tags)?;
            object(py, (changed, changes.cleared.keys()?, &changes.cursor))
        }))
    }
}

/// An option that is `None` counts as not given.
fn apply_options(take: &mut Take, options: &Bound<'_, PyDict>) -> Fallible<()> {
    let [mut rank, mut ranks, mut replica, mut replicas] = [None; 4];
    for (option, value) in options {
        let (option, given) = (text("an option's name", &option)?, (!value.is_none()).then_some(&value));
        let what = format!("`{option}`");
        let number = || given.map(|value| count(&what, value)).transpose();
        let string = || given.map(|value| text(&what, value).map(str::to_owned)).transpose();
        match option {
            "timeout" => take.timeout_ms = millis("timeout", &value)?,
            "where" => take.filter = encode_filter(given)?,
            "group_size" => take.group_size = number()?,
            "order_by" => take.order.by_tag = string()?,
            "descending" => take.order.descending = value.extract().map_err(|_| wrong_type(&what, "a bool", &value))?,
            "seed" => take.order.seed = number()?,
            "weight_by" => take.order.weight_tag = string()?,
            "uses" => take.terms.uses = number()?,
            "lease" => take.terms.lease_ms = given.map(|value| millis(&what, value)).transpose()?,
            "max_attempts" => take.terms.attempts_max = number()?,
            "max_tokens" => take.tokens_max = number()?,
            "token_field" => take.token_field = string()?,
            "token_tag" => take.token_tag = string()?,
            "rank" => rank = number()?,
            "ranks" => ranks = number()?,
            "replica" => replica = number()?,
            "replicas" => replicas = number()?,
            _ => return Err(error!(InvalidInput, "a take has no option {option:?}").into()),
        }
    }
    ensure!(rank.is_some() == ranks.is_some(), InvalidInput, "give `rank` and `ranks` together");
    ensure!(replica.is_some() == replicas.is_some(), InvalidInput, "give `replica` and `replicas` together");
    take.seat = ranks.or(replicas).map(|_| Seat {
        rank: rank.unwrap_or(0),
        ranks: ranks.unwrap_or(1),
        replica: replica.unwrap_or(0),
        replicas: replicas.unwrap_or(1),
    });
    Ok(())
}

#[pyclass(frozen, module = "headrace._native")]
pub struct Lease(raw::Lease);

#[pymethods]
impl Lease {
    fn note_delivery(&self) {
        self.0.note_delivery();
    }

    fn acknowledge(&self) -> Call {
        Call::void(self.0.acknowledge())
    }

    fn release(&self) {
        self.0.release();
    }
}

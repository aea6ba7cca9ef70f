//! Which task writes which field. Nobody declares that, so it is inferred from what the writer has taken.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use headrace_protocol::Result;
use headrace_protocol::messages::{Consumer, Publish, Published};

use crate::Ledger;
use crate::partition::Partition;

/// The task that each connection last asked for rows.
#[derive(Default)]
pub struct Roles(HashMap<u64, Arc<Consumer>>);

impl Roles {
    pub fn note(&mut self, connection: u64, partition: &str, task: &str) {
        if !self.0.get(&connection).is_some_and(|role| role.partition == partition && role.task == task) {
            self.0.insert(connection, Arc::new(Consumer { partition: partition.into(), task: task.into() }));
        }
    }

    pub fn forget(&mut self, connection: u64) {
        self.0.remove(&connection);
    }
}

#[derive(Default)]
pub struct Authors {
    pub of_rows: Option<Arc<Consumer>>,
    pub of_fields: BTreeMap<String, Arc<Consumer>>,
}

impl Ledger {
    pub(crate) fn publish_for(&mut self, connection: u64, publish: &Publish) -> Result<Published> {
        let author = self.author(connection, publish);
        let created_before = self.partitions.get(&publish.partition).map_or(0, Partition::created_rows);
        let published = self.publish(connection, publish)?;
        let Some(partition) = self.partitions.get_mut(&publish.partition).filter(|_| publish.row_count > 0) else {
            return Ok(published);
        };
        if partition.created_rows() > created_before {
            partition.authors.of_rows.clone_from(&author);
        }
        let authors = &mut partition.authors.of_fields;
        for field in publish.columns.iter().map(|column| &column.field) {
            match &author {
                Some(author) if authors.get(field) == Some(author) => {}
                Some(author) => _ = authors.insert(field.clone(), Arc::clone(author)),
                None => _ = authors.remove(field),
            }
        }
        Ok(published)
    }

    /// One connection may serve several tasks, so a lease on the written rows says more than its last request.
    fn author(&self, connection: u64, publish: &Publish) -> Option<Arc<Consumer>> {
        let role = self.roles.0.get(&connection)?;
        let holder = publish.rows.ids.first().and_then(|&row| self.shared.lease_behind(connection, publish.lease, row));
        Some(match holder {
            Some(lease) if lease.task != role.task || lease.partition != role.partition => {
                Arc::new(Consumer { partition: lease.partition.clone(), task: lease.task.clone() })
            }
            _ => Arc::clone(role),
        })
    }
}

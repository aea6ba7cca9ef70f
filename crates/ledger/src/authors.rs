//! Which task writes which field. Nobody declares that, so it is inferred from what the writer has taken. Only
//! statistics depend on it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use headrace_protocol::messages::Consumer;

/// The task that each connection last asked for rows.
#[derive(Default)]
pub struct Roles(HashMap<u64, Arc<Consumer>>);

impl Roles {
    pub fn note(&mut self, connection: u64, partition: &str, task: &str) {
        if !self.0.get(&connection).is_some_and(|role| role.partition == partition && role.task == task) {
            self.0.insert(connection, Arc::new(Consumer { partition: partition.into(), task: task.into() }));
        }
    }

    pub fn of(&self, connection: u64) -> Option<&Arc<Consumer>> {
        self.0.get(&connection)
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

use headrace_protocol::{Result, messages};

use super::rows::encode_keys;

/// The stored values that [linked](super::Partition::link) rows are to share.
#[derive(Clone)]
#[must_use]
pub struct Link {
    link: Result<messages::Link>,
    partition: Option<String>,
}

impl Link {
    /// To those fields of one key, or of one for each row.
    pub fn new(fields: impl IntoIterator<Item: Into<String>>, to: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let fields = fields.into_iter().map(Into::into).collect();
        let link = encode_keys(to).map(|rows| messages::Link { keys: rows.keys, fields, ..Default::default() });
        Self { link, partition: None }
    }

    /// Those keys are in this partition. The default is that of the linked rows.
    pub fn partition(self, name: &str) -> Self {
        Self { partition: Some(name.into()), ..self }
    }

    pub(super) fn encode(self, default_partition: &str) -> Result<messages::Link> {
        Ok(messages::Link { partition: self.partition.unwrap_or_else(|| default_partition.into()), ..self.link? })
    }
}

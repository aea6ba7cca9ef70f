use headrace_protocol::Result;
use headrace_protocol::messages::{Fetch, Order, SavedDraws, Take};

use crate::rows::{Filter, Row};

/// Which rows a request wants, and in what order. Requests with the same rule share a queue.
#[derive(Clone, Default, PartialEq)]
pub struct Rule {
    /// Sorted.
    pub fields: Vec<String>,
    pub filter: Filter,
    pub group_size: Option<u64>,
    pub order: Order,
    pub is_for_fetches: bool,
}

impl Rule {
    pub fn of_take(take: &Take) -> Result<Self> {
        let (filter, order) = (Filter::parse(&take.filter)?, take.order.clone());
        Ok(Self { fields: sorted(&take.fields), filter, group_size: take.group_size, order, is_for_fetches: false })
    }

    pub fn of_draws(saved: &SavedDraws) -> Result<Self> {
        let (filter, order) = (Filter::parse(&saved.filter)?, saved.order.clone());
        Ok(Self { fields: sorted(&saved.fields), filter, group_size: saved.group_size, order, is_for_fetches: false })
    }

    pub fn of_fetch(fetch: &Fetch) -> Self {
        Self { fields: sorted(&fetch.fields), is_for_fetches: true, ..Self::default() }
    }

    pub fn passes(&self, row: &Row) -> bool {
        self.filter.passes(row.tag()) && (self.group_size.is_none() || row.group().is_some())
    }

    /// Whether it takes rows as they come, whatever their tags and groups.
    pub fn is_plain(&self) -> bool {
        self.filter.is_empty() && self.group_size.is_none() && self.order == Order::default()
    }
}

fn sorted(fields: &[String]) -> Vec<String> {
    let mut fields = fields.to_vec();
    fields.sort_unstable();
    fields
}

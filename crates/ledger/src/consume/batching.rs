//! Decides how many row groups make a batch, and which rank gets which.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use headrace_protocol::limits::{CELLS_PER_CALL_MAX, ROWS_PER_CALL_MAX};
use headrace_protocol::messages::Take;
use headrace_protocol::{Layout, Result, RowId, error, quote_some};
use headrace_sampling::balance;

use super::selection::RowGroup;
use crate::cell::Form;
use crate::rows::{Scalar, Table};

/// The row groups that a take could have now.
#[derive(Default)]
pub struct Draft {
    row_groups: Vec<RowGroup>,
    /// Each row group's tokens, if there is a budget.
    tokens: Vec<f64>,
    /// The positions of each rank's row groups, if there is a budget.
    bins: Vec<Vec<usize>>,
    /// Whether the take has no reason to wait for more.
    pub is_full: bool,
}

impl Draft {
    pub fn new(take: &Take, row_groups: impl Iterator<Item = RowGroup>, table: &Table) -> Result<Self> {
        let mut draft = Self::fill(take, row_groups, table)?;
        let rows = draft.row_count(take);
        draft.is_full |= take.rows_enough_for_all().is_some_and(|enough| rows >= enough);
        Ok(draft)
    }

    fn fill(take: &Take, row_groups: impl Iterator<Item = RowGroup>, table: &Table) -> Result<Self> {
        let rows_max =
            take.row_count.unwrap_or(ROWS_PER_CALL_MAX.min(CELLS_PER_CALL_MAX / take.fields.len().max(1)) as u64);
        let (ranks, per_rank) = (take.ranks() as usize, (rows_max / take.group_size.unwrap_or(1)) as usize);
        let Some(budget) = take.tokens_max else {
            let row_groups: Vec<_> = row_groups.take(ranks * per_rank).collect();
            return Ok(Self { is_full: row_groups.len() == ranks * per_rank, row_groups, ..Self::default() });
        };

        let mut draft = Self { bins: vec![Vec::new(); ranks], ..Self::default() };
        // The ranks that have room, by their tokens and their row groups. Each row group goes to the lightest.
        let mut open: BinaryHeap<_> = (0..ranks).map(|rank| Reverse((0u64, 0, rank))).collect();
        for row_group in row_groups {
            let (tokens, Some(Reverse((held, count, rank)))) = (count_tokens(take, &row_group, table)?, open.pop())
            else {
                break;
            };
            let total = held.saturating_add(tokens);
            // One that exceeds the budget by itself goes alone. It would otherwise block the task for ever.
            if total > budget && count > 0 {
                draft.is_full = true;
                break;
            }
            draft.bins[rank].push(draft.row_groups.len());
            draft.row_groups.push(row_group);
            draft.tokens.push(tokens as f64);
            open.extend((total < budget && count + 1 < per_rank).then_some(Reverse((total, count + 1, rank))));
            if open.is_empty() {
                draft.is_full = true;
                break;
            }
        }
        Ok(draft)
    }

    pub fn is_empty(&self) -> bool {
        self.row_groups.is_empty()
    }

    pub fn row_count(&self, take: &Take) -> u64 {
        self.row_groups.len() as u64 * take.group_size.unwrap_or(1)
    }

    /// In the order in which they were drawn.
    pub fn rows(&self) -> Vec<RowId> {
        self.row_groups.concat()
    }

    /// The rows of each rank.
    pub fn into_shares(self, take: &Take, table: &Table) -> Result<Vec<Vec<RowId>>> {
        let Self { row_groups, tokens, bins, .. } = self;
        let ranks = take.ranks() as usize;
        let bins = match take.tokens_max {
            _ if ranks == 1 => vec![(0..row_groups.len()).collect()],
            None => {
                let tokens = row_groups.iter().map(|row_group| Ok(count_tokens(take, row_group, table)? as f64));
                balance(&tokens.collect::<Result<Vec<_>>>()?, ranks, true)
            }
            Some(budget) => {
                let total = |bin: &Vec<usize>| bin.iter().map(|&position| tokens[position]).sum::<f64>();
                let heaviest = |bins: &[Vec<usize>]| bins.iter().map(total).fold(0.0, f64::max);
                let balanced = balance(&tokens, ranks, true);
                if heaviest(&balanced) < heaviest(&bins).min(budget as f64) { balanced } else { bins }
            }
        };
        Ok(bins.iter().map(|bin| bin.iter().flat_map(|&position| &row_groups[position]).copied().collect()).collect())
    }
}

fn count_tokens(take: &Take, row_group: &RowGroup, table: &Table) -> Result<u64> {
    row_group.iter().try_fold(0u64, |total, &row| Ok(total.saturating_add(tokens_of_row(take, row, table)?)))
}

fn tokens_of_row(take: &Take, id: RowId, table: &Table) -> Result<u64> {
    let row = &table.rows[&id];
    let name = || row.name(id);
    if let Some(entry) = &take.token_tag {
        let tokens = Scalar::in_tag(row.tag(), entry).and_then(|value| value.as_float()).filter(|&count| count >= 0.0);
        let refusal = || error!(InvalidInput, "the tag of {} has no count of tokens in {entry:?}", name());
        return tokens.map(|count| count.ceil() as u64).ok_or_else(refusal);
    }
    let named = take.token_field.as_ref().map_or(&take.fields[..], std::slice::from_ref);
    // The longest, so that the budget holds whichever of them has the tokens.
    let (mut longest, mut may_have_tokens, mut has_unclear) = (None, false, false);
    for (field, cell) in
        named.iter().filter_map(|name| table.field(name).and_then(|(at, it)| Some((it, row.cell(at)?))))
    {
        let Form { format, shape } = cell.form();
        let size = shape.get(field.ragged_axis() as usize).or(shape.first()).copied().filter(|_| format.has_shape());
        let is_axis_clear =
            field.has_ragged_axis() || take.token_field.is_some() || size >= shape.iter().max().copied();
        // One number for each row, such as a reward.
        let is_single = format.layout() == Layout::Dense && shape.iter().all(|&size| size == 1);
        may_have_tokens |= size.is_some() && is_axis_clear && !is_single;
        has_unclear |= !format.has_shape() || !is_axis_clear;
        longest = longest.max(size);
    }
    match longest.filter(|_| may_have_tokens || !has_unclear || take.tokens_max.is_none()) {
        Some(tokens) => Ok(tokens),
        // Nobody asked for tokens to be counted; ranks then get equal numbers of rows.
        None if take.tokens_max.is_none() && take.token_field.is_none() => Ok(1),
        None => Err(error!(
            InvalidInput,
            "tokens cannot be counted in {} of {}: that takes a tensor whose axis of tokens is clear; give `token_field` or `token_tag`",
            quote_some(named),
            name()
        )),
    }
}

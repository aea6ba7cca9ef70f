//! Which rows make the next batch.

use headrace_protocol::RowId;
use headrace_sampling::balance;

use super::World;
use super::state::Row;
use crate::support::Wish;

type RowGroup<'a> = Vec<&'a Row>;

pub struct Draft {
    /// By rank.
    pub shares: Vec<Vec<RowId>>,
    /// All of those rows, in the order in which they were drawn.
    pub drawn: Vec<RowId>,
    pub is_full: bool,
    /// If not, the ledger may choose other rows.
    pub is_determined: bool,
}

impl World {
    /// Oldest first.
    pub fn eligible(&self, wish: &Wish) -> Vec<&Row> {
        let wanted = self.rows_of(wish.partition).filter(|row| row.is_open_to(wish.task) && wish.rule.passes(&row.tag));
        wanted.filter(|row| self.has_fields(row, &wish.rule.fields) && !self.is_held(row, wish.task)).collect()
    }

    pub fn draft(&self, wish: &Wish) -> Draft {
        self.draft_by(wish, |row| row.mark(wish.task).is_rewound.then(|| row.mark(wish.task).turn))
    }

    pub fn draft_in_order_of_arrival(&self, wish: &Wish) -> Draft {
        self.draft_by(wish, |_| None)
    }

    /// Row groups whose rows all have a `turn` come first.
    fn draft_by(&self, wish: &Wish, turn: impl Fn(&Row) -> Option<u64>) -> Draft {
        let (rows, size) = (self.eligible(wish), wish.rule.rows_per_group());
        let (mut row_groups, mut is_determined) = (Vec::<RowGroup>::new(), wish.rule.order.seed.is_none());
        for (position, &row) in rows.iter().enumerate() {
            if wish.rule.group_size.is_none() {
                row_groups.push(vec![row]);
            } else if row.group.is_some() {
                let so_far: RowGroup = rows[..=position].iter().copied().filter(|it| it.group == row.group).collect();
                is_determined &= so_far.len() <= size;
                row_groups.extend(so_far.len().is_multiple_of(size).then(|| so_far[so_far.len() - size..].to_vec()));
            }
        }
        if let Some(name) = &wish.rule.order.by_tag {
            let sign = if wish.rule.order.descending { -1 } else { 1 };
            let rank = |row: &&Row| row.tag.get(name).map_or(i64::MAX, |value| sign * value);
            row_groups.sort_by_key(|row_group| row_group.iter().map(rank).min());
        }
        row_groups.sort_by_key(|row_group| match row_group.iter().map(|row| turn(row)).min().flatten() {
            Some(turn) => (turn, row_group.last().unwrap().id),
            None => (u64::MAX, 0),
        });
        let tokens: Vec<u64> =
            row_groups.iter().map(|row_group| row_group.iter().map(|row| row.tokens(wish)).sum()).collect();
        let (bins, is_full) = fill(wish, &tokens);
        let ids = |bin: Vec<usize>| bin.into_iter().flat_map(|at| &row_groups[at]).map(|row| row.id).collect();
        let drawn: Vec<_> = ids((0..bins.iter().map(Vec::len).sum()).collect());
        let is_full =
            is_full || wish.rows_that_suffice().is_some_and(|rows| drawn.len() >= wish.ranks() * rows as usize);
        Draft { shares: bins.into_iter().map(ids).collect(), drawn, is_full, is_determined }
    }
}

/// The positions of each rank's row groups, and whether waiting could add none.
fn fill(wish: &Wish, tokens: &[u64]) -> (Vec<Vec<usize>>, bool) {
    let most = wish.rows.map_or(usize::MAX, |rows| rows as usize / wish.rule.rows_per_group());
    let budget = wish.tokens_max.unwrap_or(u64::MAX);
    let load = |bin: &Vec<usize>| bin.iter().map(|&position| tokens[position]).sum::<u64>();
    let has_room = |bin: &Vec<usize>| bin.len() < most && load(bin) < budget;
    let (mut bins, mut count) = (vec![Vec::new(); wish.ranks()], 0);
    while count < tokens.len() {
        match bins.iter_mut().filter(|bin| has_room(bin)).min_by_key(|bin| (load(bin), bin.len())) {
            Some(bin) if bin.is_empty() || load(bin) + tokens[count] <= budget => bin.push(count),
            _ => break,
        }
        count += 1;
    }
    let is_full = count < tokens.len() || !bins.iter().any(has_room);

    let balanced = balance(&tokens[..count].iter().map(|&it| it as f64).collect::<Vec<_>>(), bins.len(), true);
    let heaviest = |bins: &[Vec<usize>]| bins.iter().map(load).max().unwrap();
    let is_better = wish.tokens_max.is_none() || heaviest(&balanced) < heaviest(&bins).min(budget);
    (if is_better { balanced } else { bins }, is_full)
}

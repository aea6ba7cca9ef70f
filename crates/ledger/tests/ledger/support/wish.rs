//! Takes with random combinations of options.

use headrace_protocol::messages::{Order, Seat, Take, Terms};
use headrace_protocol::tag::Token;

use super::{Dice, Name, Tag, condition, strings};

/// Takes with the same rule are served in turn.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rule {
    /// Sorted.
    pub fields: Vec<Name>,
    /// On the entry `version`.
    pub condition: Option<(Name, i64)>,
    pub group_size: Option<u64>,
    pub order: Order,
}

#[derive(Clone, Debug)]
pub struct Wish {
    pub partition: Name,
    pub task: Name,
    pub rule: Rule,
    pub rows: Option<u64>,
    pub rows_enough: Option<u64>,
    pub tokens_max: Option<u64>,
    /// By the entry `tokens`, and not by the longest field.
    pub counts_by_tag: bool,
    pub seat: Option<Seat>,
    pub terms: Terms,
    pub timeout_ms: u64,
    pub consumer: u64,
    pub stream: u64,
    pub is_prefetch: bool,
}

impl Rule {
    pub fn random(dice: &mut Dice, fields: &[Name], group_size: u64) -> Self {
        let mut fields = dice.some(fields, 0, 2);
        fields.sort_unstable();
        let order = match dice.below(6) {
            0 | 1 => Order { by_tag: Some("score".into()), descending: dice.percent(50), ..Order::default() },
            2 => {
                Order { seed: Some(dice.below(9)), weight_tag: dice.maybe(50, |_| "score".into()), ..Order::default() }
            }
            _ => Order::default(),
        };
        let condition = dice.maybe(40, |dice| (dice.pick(&[">=", "<=", "!="]), dice.below(4) as i64));
        Self { fields, condition, group_size: dice.maybe(40, |_| group_size), order }
    }

    pub fn passes(&self, tag: &Tag) -> bool {
        match (self.condition, tag.get("version").copied()) {
            (None, _) => true,
            (Some(("!=", operand)), version) => version != Some(operand),
            (Some((">=", operand)), Some(version)) => version >= operand,
            (Some(("<=", operand)), Some(version)) => version <= operand,
            _ => false,
        }
    }

    pub fn filter(&self) -> Vec<u8> {
        self.condition.map_or(Vec::new(), |(operator, operand)| condition("version", operator, &[Token::Int(operand)]))
    }

    /// How many rows are delivered together.
    pub fn rows_per_group(&self) -> usize {
        self.group_size.unwrap_or(1) as usize
    }
}

impl Wish {
    pub fn random(dice: &mut Dice, partition: Name, task: Name, rule: Rule) -> Self {
        let tokens_max = dice.maybe(35, |dice| dice.one_to(9));
        let rows = (tokens_max.is_none() || dice.percent(50)).then(|| dice.one_to(3) * rule.rows_per_group() as u64);
        let terms = Terms {
            lease_ms: dice.maybe(40, |dice| 10 + dice.below(60)),
            attempts_max: dice.maybe(40, |dice| dice.one_to(3)),
            uses: dice.maybe(30, |dice| dice.one_to(3)),
        };
        let (counts_by_tag, timeout_ms) = (rule.fields.is_empty() || dice.percent(40), dice.pick(&[0, 15, 60, 200]));
        Self {
            partition,
            task,
            rule,
            rows,
            rows_enough: dice.maybe(25, |dice| dice.one_to(rows.unwrap_or(4))),
            tokens_max,
            counts_by_tag,
            seat: None,
            terms,
            timeout_ms,
            consumer: 0,
            stream: 0,
            is_prefetch: false,
        }
    }

    pub fn take(&self) -> Take {
        Take {
            partition: self.partition.into(),
            task: self.task.into(),
            fields: strings(&self.rule.fields),
            row_count: self.rows,
            timeout_ms: self.timeout_ms,
            filter: self.rule.filter(),
            group_size: self.rule.group_size,
            order: self.rule.order.clone(),
            tokens_max: self.tokens_max,
            token_field: None,
            token_tag: self.counts_by_tag.then(|| "tokens".into()),
            seat: self.seat,
            terms: self.terms,
            consumer: self.consumer,
            stream: self.stream,
            prefetch: self.is_prefetch.then_some(self.stream),
            cancelled_prefetches: Vec::from_iter((self.stream != 0 && !self.is_prefetch).then_some(self.stream)),
            rows_enough: self.rows_enough,
            ..Take::default()
        }
    }

    /// Checks one rank's batch, given each row's group and tokens.
    pub fn check_batch(&self, rows: &[(Option<i64>, u64)]) {
        let size = self.rule.rows_per_group();
        let is_whole = |row_group: &[(Option<i64>, u64)]| {
            row_group.len() == size && row_group.iter().all(|(group, _)| group.is_some() && *group == row_group[0].0)
        };
        assert!(self.rule.group_size.is_none() || rows.chunks(size).all(is_whole), "broken groups: {rows:?}");
        assert!(self.rows.is_none_or(|most| rows.len() as u64 <= most), "too many rows: {rows:?}");
        let tokens: u64 = rows.iter().map(|(_, tokens)| tokens).sum();
        assert!(self.tokens_max.is_none_or(|budget| tokens <= budget || rows.len() == size), "over budget: {rows:?}");
    }
}

//! Finds whole groups of consecutive rows.

use std::ops::Range;

use headrace_protocol::RowId;

/// The first `count` runs of `size` consecutive ids among the ascending `ready`, or `None` if there are fewer.
///
/// `put_of` gives the ids that were created together with one. If they are whole groups, runs align to their start, so
/// that none mixes two prompts. Other rows are grouped by adjacency alone.
pub fn first_groups(
    ready: impl Iterator<Item = RowId>,
    size: u64,
    count: u64,
    put_of: impl Fn(RowId) -> Option<Range<RowId>>,
) -> Option<Vec<RowId>> {
    let wanted = size.saturating_mul(count);
    let (mut chosen, mut run_length, mut run_origin) = (Vec::<RowId>::new(), 0, None);
    for id in ready {
        if run_length == 0 && chosen.len() as u64 == wanted {
            break;
        }
        let origin = put_of(id).filter(|put| (put.end - put.start) % size == 0).map(|put| put.start);
        if origin != run_origin || chosen.last().and_then(|last| last.checked_add(1)) != Some(id) {
            chosen.truncate(chosen.len() - run_length as usize);
            (run_length, run_origin) = (0, origin);
        }
        if run_length > 0 || origin.is_none_or(|start| (id - start) % size == 0) {
            chosen.push(id);
            run_length = (run_length + 1) % size;
        }
    }
    (run_length == 0 && chosen.len() as u64 == wanted).then_some(chosen)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_align_to_the_put_that_made_them() {
        let ready = || [2, 3, 4, 5, 6, 7].into_iter();
        assert_eq!(first_groups(ready(), 4, 1, |_| Some(0..8)), Some(vec![4, 5, 6, 7]));
        assert_eq!(first_groups(ready().take(5), 4, 1, |_| Some(0..8)), None);
        assert_eq!(first_groups(ready(), 4, 1, |_| None), Some(vec![2, 3, 4, 5]));
    }

    #[test]
    fn a_loose_row_joins_no_aligned_group() {
        let put_of = |id| Some(if id == 0 { 0..1 } else { 1..3 });
        assert_eq!(first_groups(0..3, 2, 1, put_of), Some(vec![1, 2]));
    }
}

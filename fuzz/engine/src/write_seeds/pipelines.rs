//! Scripts of shared and growing values, of batches that end row by row, and of limits.

use headrace_fuzz_engine::deployment::ISSUER;
use headrace_fuzz_engine::script::Event;
use headrace_protocol::messages::*;
use headrace_protocol::{CellsBuilder, Format, Kind};

use crate::parts::*;

pub fn scripts() -> Vec<Script> {
    let replicated = Seat { rank: 0, ranks: 1, replica: 0, replicas: 2 };
    vec![repeats(), appends(), links(), tethers(), parts(None), parts(Some(replicated)), limits(), load()]
}

fn named(keys: &[&str]) -> Rows {
    Rows::by_key(keys.iter().collect())
}

fn cut() -> Cut {
    Cut { with_cells: true, finished: Vec::new() }
}

fn clear(partition: &str, keys: &[&str], field: Option<&str>) -> Clear {
    let fields = field.map(|field| Fields { names: names(&[field]) });
    Clear { partition: partition.into(), rows: Some(named(keys)), fields, ..Clear::default() }
}

/// Its four cells have two values, of 200 bytes each.
fn repeated() -> WrittenColumn {
    let mut cells = CellsBuilder::default();
    let format = cells.format(&Format::plain(Kind::Bytes));
    (0..ROWS).for_each(|_| cells.push(format, &[], 200));
    WrittenColumn::new("x".into(), cells.finish(), None).with_repeats(0, &[(1, 0), (3, 2)])
}

/// For a put of the repeated column.
fn reserve_halves() -> Reserve {
    Reserve { cell_runs: vec![2, 200], ..reserve() }
}

fn link(partition: &str, keys: &[&str], source: &str, to: &[&str]) -> Publish {
    let (fields, is_tethered) = (names(&["x"]), source == PUBLIC_PARTITION);
    let link = Some(Link { partition: source.into(), keys: named(to).keys, fields, is_tethered });
    Publish { link, ..Publish::new(partition, Some(named(keys)), None, None, Vec::new()).unwrap() }
}

fn repeats() -> Script {
    let put = |allocation| Publish { columns: vec![repeated()], ..put(Some(keys()), "x", stripes(allocation)) };
    (stocked().ask_unit(reserve_halves()).ask(put(2)).ask(take()).ask(clear("p", &["a"], None)))
        .ask(clear("p", &["d"], Some("x")))
        .ask(Count { partition: "p".into(), filter: FILTER.into(), fields: names(&["x"]) })
        .ask_unit(reserve_halves())
        .ask(put(3))
}

fn appends() -> Script {
    let append =
        |allocation, finishes| Publish { appends: true, finishes, ..put(Some(keys()), "y", stripes(allocation)) };
    (stocked().ask_unit(reserve()).ask(append(2, false)).ask_unit(reserve()).ask(append(3, false)))
        .ask(Resolve { partition: "p".into(), rows: keys(), with_unfinished: true, ..Resolve::default() })
        .ask(cut())
        .ask(TurnPage { cut: PUT + 6 })
        .ask(clear("p", &["b"], Some("y")))
        .ask_unit(reserve())
        .ask(append(4, true))
        .ask(Take { fields: names(&["y"]), ..take() })
}

fn links() -> Script {
    (stocked().ask(link("p", &["a", "e"], "p", &["b"])).ask(link("q", &["a", "b"], "p", &["e", "c"])))
        .ask(clear("p", &["b"], None))
        .ask(cut())
        .ask(TurnPage { cut: PUT + 4 })
        .ask(Drop { partition: "p".into() })
        .ask(link("p", &["a"], "q", &["a"]))
        .event(Event::LoseOrRegainUnit)
        .ask(ListLost { partition: "q".into(), clear: true })
}

fn tethers() -> Script {
    let public = Publish { partition: PUBLIC_PARTITION.into(), ..put(Some(keys()), "x", stripes(2)) };
    (stocked().ask_unit(reserve()).ask(public).ask(link("p", &["e", "f"], PUBLIC_PARTITION, &["a", "b"])))
        .ask(ListFields { partition: "p".into(), rows: named(&["a", "e"]) })
        .ask(clear(PUBLIC_PARTITION, &["a"], None))
        .ask(clear("p", &["e"], Some("x")))
        .ask(cut())
        .ask(ClearUntethered { stale: named(&["b", "c"]) })
        .ask(link("p", &["f"], PUBLIC_PARTITION, &["d"]))
}

fn parts(seat: Option<Seat>) -> Script {
    let terms = Terms { lease_ms: Some(30), attempts_max: Some(2), uses: None };
    let take = Take { row_count: Some(ROWS + 1), rows_enough: seat.is_none().then_some(1), terms, seat, ..take() };
    let other = Take { seat: seat.map(|seat| Seat { replica: 1, ..seat }), ..take.clone() };
    let row = |id| Rows::by_id(vec![id], ISSUER);
    let tagged = Publish::new("p", Some(row(3)), Some(GivenTags::ForAll(tags())), None, Vec::new()).unwrap();
    (stocked().ask(Seal { partition: "p".into() }).ask(take.clone()))
        .ask(Acknowledge { lease: lease(1), rows: Some(row(0)) })
        .ask(Release { request: PUT + 2, has_failed: true, rows: vec![1], is_done: false })
        .ask(Release { request: PUT + 2, has_failed: false, rows: vec![2], is_done: false })
        .ask(Renew { lease: lease(1) })
        .ask_as(1, other)
        .ask(Publish { lease: Some(lease(1)), acknowledges: true, ..tagged })
        .ask_as(1, Acknowledge { lease: lease(2), rows: None })
        .ask(take)
}

fn limits() -> Script {
    let admit = Admit { partition: "p".into(), row_count: ROWS, bytes: 400, timeout_ms: 50, ..Admit::default() };
    let linking = link("q", &["a"], "p", &["d"]);
    let limit = |name: &str| SetLimit { partition: name.into(), limit: Limit { rows: Some(6), bytes: Some(900) } };
    (stocked().ask(limit("p")).ask(admit.clone()).ask_as(1, admit.clone()).ask(clear("p", &["a", "b"], None)))
        .ask_unit(reserve())
        .ask(Publish { admission: Some(PUT + 2), ..put(None, "x", stripes(2)) })
        .ask(Crowded { partition: "p".into(), row_count: 1, bytes: 400, rows: named(&["c"]) })
        .ask(limit("q"))
        .ask(Admit { partition: "q".into(), row_count: 1, link: linking.link.clone(), ..admit })
        .ask(linking)
}

/// The second chunk shares all of its pieces with the first.
fn load() -> Script {
    let chunk = |partition: &str, first_id, column| {
        let (ids, has_key) = ((first_id..first_id + ROWS).collect(), vec![true; ROWS as usize]);
        let rows = RowList { ids, has_key, keys: keys().keys, tags: tags(), groups: groups(), issuer: 1 };
        let (put_positions, put_sizes) = (vec![0, 1, 2, 3], vec![4; 4]);
        Chunk { partition: partition.into(), rows, put_positions, put_sizes, columns: vec![column] }
    };
    let mut pieces = Pieces::default();
    [1, 1, 3, 3].into_iter().for_each(|number| pieces.push(200, Share::Again(number)));
    let copies =
        WrittenColumn { pieces: Some(pieces), unfinished: vec![1], tethers: [(0, "a".into())].into(), ..repeated() };
    let partition = |name: &str| SavedPartition {
        name: name.into(),
        fields: vec![SavedField { name: "x".into(), ..SavedField::default() }],
        limit: Limit { rows: Some(5), bytes: None },
        ..SavedPartition::default()
    };
    let partitions = vec![SavedPartition { once_tethered: vec![0, 2], ..partition(PUBLIC_PARTITION) }, partition("p")];
    let saved = SavedState { next_row: 2 * ROWS, partitions, ..SavedState::default() };
    (stocked().ask(BeginLoad {}).ask_unit(reserve_halves()))
        .ask(Stage { load: PUT + 1, chunk: chunk(PUBLIC_PARTITION, 0, repeated()), stripes: stripes(2) })
        .ask(Stage { load: PUT + 1, chunk: chunk("p", ROWS, copies), stripes: Vec::new() })
        .ask(Commit { load: PUT + 1, saved, issuer: 2, keep_cells: false })
        .ask(take())
        .ask(ClearUntethered::default())
}

//! Sequences of appends and links that random runs seldom make.

use headrace_protocol::ErrorKind;
use headrace_protocol::messages::{Clear, ClearUntethered, Fields, PUBLIC_PARTITION};

use crate::support::*;

fn clear_field(bench: &mut Bench) {
    let (rows, fields) = (Some(by_key(&["a"])), Some(Fields { names: strings(&["x"]) }));
    bench.ask(Clear { partition: TRAIN.into(), rows, fields, ..Clear::default() }).unwrap();
}

#[test]
fn a_value_that_has_lost_a_piece_grows_again_once_it_is_cleared() {
    let (mut bench, append) = (Bench::new(), Write { appends: true, ..Write::put(TRAIN, keyed(&["a"]), vec!["x"]) });
    bench.write(&append).unwrap();
    bench.replace_unit();
    assert_eq!(kind(bench.write(&append)), Err(ErrorKind::Unavailable));
    clear_field(&mut bench);
    assert_eq!([(); 2].map(|()| bench.write(&append)), [Ok(()), Ok(())]);
}

#[test]
fn a_public_key_that_is_written_anew_is_not_cleared_for_its_old_links() {
    let (mut bench, public) = (Bench::new(), Write::put(PUBLIC_PARTITION, keyed(&["p"]), vec!["x"]));
    let source = Some(Source { partition: PUBLIC_PARTITION, keys: strings(&["p"]), is_tethered: true });
    let link = Write { source, ..Write::put(TRAIN, keyed(&["a"]), vec!["x"]) };
    bench.write(&public).unwrap();
    for is_written_anew in [true, false] {
        bench.write(&link).unwrap();
        clear_field(&mut bench);
        is_written_anew.then(|| bench.write(&public).unwrap());
        assert_eq!(bench.ask(ClearUntethered::default()).unwrap().ids.is_empty(), is_written_anew);
    }
}

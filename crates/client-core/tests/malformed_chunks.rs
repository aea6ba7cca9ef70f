//! A checkpoint can have the right checksums and still be nonsense.

use bytes::Bytes;
use headrace_client_core::WireClient;
use headrace_client_core::api::{Client, ErrorKind, Options};
use headrace_protocol::Cells;
use headrace_protocol::messages::{Chunk, RowList, WrittenColumn};
use headrace_server::{Config, Server, SpillConfig};
use prost::Message;

#[test]
fn cells_whose_lists_do_not_match_are_refused_before_they_are_cut_into_stripes() {
    let folder = tempfile::tempdir().unwrap();
    let spill = SpillConfig { folders: vec![folder.path().into()], ..SpillConfig::default() };
    let config = Config { memory: Some(1 << 20), spill, token: Some("secret".into()), ..Config::default() };
    let server = Server::start(config).unwrap();
    let client =
        Client::connect_with(&server.address().to_string(), Options::default().token("secret")).wait().unwrap();

    // One cell of one byte: with no rank at all, and with a rank of 3 but no sizes.
    for encoded in [&b"\x2a\x01\x01"[..], b"\x12\x01\x00\x1a\x01\x03\x2a\x01\x01"] {
        let column = WrittenColumn::new("x".into(), Cells::decode(encoded).unwrap(), None);
        let rows = RowList { ids: vec![0], ..RowList::default() };
        let chunk = Chunk { rows, columns: vec![column], ..Chunk::default() };
        let load = WireClient::of(&client).begin_load().wait().unwrap();
        let refusal = load.stage(chunk, vec![Bytes::from_static(b"a")]).wait().unwrap_err();
        assert!(matches!(refusal.kind(), ErrorKind::InvalidInput | ErrorKind::CorruptData), "{refusal}");
        assert!(refusal.to_string().contains("malformed"), "{refusal}");
    }
}

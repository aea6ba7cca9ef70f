//! Real servers: a controller and two units, over each transport.

use headrace::{Client, ErrorKind, Options, Partition, Result};
use headrace_server::{Config, Role, Server};

pub const TOKEN: &str = "a test's token";
pub const UNIT_BYTES: usize = 16 << 20;

pub fn start(role: Role) -> Server {
    Server::start(Config { role, memory: Some(UNIT_BYTES as u64), token: Some(TOKEN.into()), ..Config::default() })
        .unwrap()
}

pub fn over_each_transport(test: impl Fn(Client, Partition) -> Result<()>) {
    for tcp_only in [false, true] {
        let controller = start(Role::Controller);
        let address = controller.address().to_string();
        let _units = [(); 2].map(|()| start(Role::Unit { controller: address.clone() }));
        let client = Client::connect_with(&address, Options::default().token(TOKEN).tcp_only(tcp_only));
        let client = client.wait().unwrap();
        test(client.clone(), client.partition("train")).unwrap();
    }
}

pub fn kind<T>(result: Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

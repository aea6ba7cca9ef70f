use tokio::net::TcpSocket;

/// An address that refuses connections until a server listens there. The kernel gives it to nobody else meanwhile.
pub fn reserve() -> std::io::Result<(TcpSocket, String)> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(([127, 0, 0, 1], 0).into())?;
    let address = socket.local_addr()?.to_string();
    Ok((socket, address))
}

//! Long transfers change a socket's options, which must not outlast them.

use std::net::{TcpListener, TcpStream};

use headrace_memory::fork::PrivateFd;
use tokio::time::{sleep, timeout};

use super::gulping::GULPED_BYTES_MIN as LONG;
use super::lending::LENT_BYTES_MIN;
use super::*;

const PATIENCE: Duration = Duration::from_secs(60);

fn connected() -> [Socket; 2] {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    [TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener.accept().unwrap().0].map(|end| {
        end.set_nonblocking(true).unwrap();
        let peer = end.peer_addr().ok();
        Socket::new(PrivateFd::open(|| Ok(end.into())).unwrap(), peer).unwrap()
    })
}

async fn send(socket: &Socket, bytes: &[u8]) {
    // SAFETY: the bytes are borrowed until this returns, and are only read.
    unsafe { socket.transfer(Interest::WRITABLE, Vectors::to_read([bytes].into_iter())) }.await.unwrap();
}

/// The byte is sent only once the receiver waits.
async fn assert_one_byte_is_heard([sender, receiver]: &[Socket; 2]) {
    let mut byte = [[0]];
    let (received, ()) = tokio::join!(timeout(PATIENCE, receiver.receive(&mut byte)), async {
        sleep(Duration::from_millis(10)).await;
        send(sender, &[7]).await;
    });
    received.unwrap().unwrap();
    assert_eq!(byte, [[7]]);
}

#[tokio::test]
async fn a_stream_of_any_length_arrives_and_so_does_a_byte_after_it() {
    let ends = connected();
    for length in [LONG - 1, LONG, LONG + 1, 16 * LONG + 5] {
        let (sent, mut received) = (Vec::from_iter((0..length).map(|it| (it % 251) as u8)), [vec![0; length]]);
        tokio::join!(ends[1].receive(&mut received), send(&ends[0], &sent)).0.unwrap();
        assert!(received[0] == sent);
        assert_one_byte_is_heard(&ends).await;
    }
}

#[tokio::test]
async fn only_a_long_stream_of_long_parts_is_lent() {
    let [socket, _] = connected();
    assert!(socket.is_worth_lending(LENT_BYTES_MIN, 1) && socket.is_worth_lending(64 << 20, 64));
    assert!(!socket.is_worth_lending(LENT_BYTES_MIN - 1, 1) && !socket.is_worth_lending(64 << 20, 2048));
}

#[tokio::test]
async fn lending_leaves_the_socket_as_it_was_even_if_it_is_cancelled() {
    let ([sender, _receiver], bytes) = (connected(), vec![0; 16 * LENT_BYTES_MIN as usize]);
    let (options, pipe) = (SockRef::from(sender.fd().get_ref()), sender.pipe_for(LENT_BYTES_MIN, 1).unwrap());
    let settings = || (options.tcp_nodelay().unwrap(), options.tcp_notsent_lowat().unwrap());
    let before = settings();
    for (bytes, fits) in [(&bytes[..1], true), (&bytes[..], false)] {
        let mut vectors = Vectors::to_read([bytes].into_iter());
        let lent = timeout(Duration::from_millis(100), sender.lend(&pipe, &mut vectors)).await;
        assert!(fits || lent.is_err());
        assert_eq!(settings(), before);
    }
}

#[tokio::test]
async fn a_cancelled_stream_leaves_the_socket_as_it_was() {
    let ends = connected();
    assert!(timeout(Duration::ZERO, ends[1].receive(&mut [vec![0; LONG]])).await.is_err());
    assert_one_byte_is_heard(&ends).await;
}

#[tokio::test]
async fn a_trickle_is_read_and_an_early_end_is_an_error() {
    let ([sender, receiver], mut target) = (connected(), [vec![0; LONG]]);
    let trickle = async {
        sleep(Duration::from_millis(10)).await;
        send(&sender, &[7]).await;
        while rustix::io::ioctl_fionread(receiver.fd().get_ref()).unwrap() > 0 {
            sleep(Duration::from_millis(10)).await;
        }
        sender.close();
    };
    let (received, ()) = tokio::join!(receiver.receive(&mut target), async {
        timeout(PATIENCE, trickle).await.expect("the byte is not read");
    });
    assert_eq!((received.unwrap_err().kind(), target[0][0]), (io::ErrorKind::UnexpectedEof, 7));
}

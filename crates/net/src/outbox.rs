use std::io;
use std::sync::Mutex;

use headrace_protocol::frame::Framed;
use headrace_protocol::{Error, Result, frame};
use tokio::sync::Notify;

use crate::Socket;
use crate::inbox::IDLE_CAPACITY;

/// A socket with a queue of frames to send. Any thread can add to it, and none waits to do so.
pub struct Outbox {
    socket: Socket,
    length_max: usize,
    queue: Mutex<Queue>,
    has_work: Notify,
}

#[derive(Default)]
struct Queue {
    bytes: Vec<u8>,
    sent: usize,
}

impl Outbox {
    pub fn new(socket: Socket, length_max: usize) -> Self {
        Self { socket, length_max, queue: Mutex::default(), has_work: Notify::new() }
    }

    pub fn socket(&self) -> &Socket {
        &self.socket
    }

    /// Queues a frame, without sending it yet. Fails only if the message is too long.
    pub fn queue(&self, id: u64, message: &impl Framed) -> Result<()> {
        frame::encode(id, message, self.length_max, &mut self.queue.lock().unwrap().bytes)
    }

    pub fn queued_bytes(&self) -> usize {
        let queue = self.queue.lock().unwrap();
        queue.bytes.len() - queue.sent
    }

    /// Has [`run`](Self::run) send the queue. Frames that other tasks queue until then share the system call.
    pub fn flush_soon(&self) {
        self.has_work.notify_one();
    }

    /// Sends what the socket takes now, and leaves the rest to [`run`](Self::run).
    pub fn flush_now(&self) {
        if self.try_flush().is_err() {
            self.flush_soon();
        }
    }

    /// Waits until the queue is empty.
    pub async fn flush(&self) -> io::Result<()> {
        self.socket.when_writable(|| self.try_flush()).await
    }

    /// Sends in the background until the socket fails.
    pub async fn run(&self) -> Error {
        loop {
            self.has_work.notified().await;
            if let Err(cause) = self.flush().await {
                return cause.into();
            }
        }
    }

    fn try_flush(&self) -> io::Result<()> {
        let queue = &mut *self.queue.lock().unwrap();
        while queue.sent < queue.bytes.len() {
            queue.sent += self.socket.try_send(&queue.bytes[queue.sent..])?;
        }
        queue.sent = 0;
        queue.bytes.clear();
        queue.bytes.shrink_to(IDLE_CAPACITY);
        Ok(())
    }
}

//! A socket's transfers under TLS.

use std::io::{self, IoSlice, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Mutex;

use rustix::net::{self, SendAncillaryBuffer, SendFlags};

use super::Socket;
use crate::tls::Tls;

/// Unlike a file, it raises no SIGPIPE.
pub(super) struct Sender<'a>(BorrowedFd<'a>);

impl Write for Sender<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        Ok(net::sendmsg(self.0, parts, &mut SendAncillaryBuffer::default(), SendFlags::NOSIGNAL)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Socket {
    /// All that follows is encrypted. Returns the session's [binding](Tls::binding).
    pub(crate) async fn start_tls(&self, tls: Tls) -> io::Result<[u8; 32]> {
        let tls = self.tls.get_or_init(|| Box::new(Mutex::new(tls)));
        loop {
            self.when_writable(|| tls.lock().unwrap().flush(&mut self.sender())).await?;
            if !tls.lock().unwrap().is_handshaking() {
                return tls.lock().unwrap().binding();
            }
            if !tls.lock().unwrap().feed()? {
                self.receive_records(tls, 0).await?;
            }
        }
    }

    pub(super) fn sender(&self) -> Sender<'_> {
        Sender(self.fd().as_fd())
    }

    /// Waits until `decrypt` gives some bytes. Nothing is lost if it is cancelled.
    pub(super) async fn receive_decrypted(
        &self,
        tls: &Mutex<Tls>,
        wanted: usize,
        mut decrypt: impl FnMut(&mut Tls) -> io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            let given = decrypt(&mut tls.lock().unwrap())?;
            if given > 0 {
                return Ok(given);
            }
            self.receive_records(tls, wanted).await?;
        }
    }

    async fn receive_records(&self, tls: &Mutex<Tls>, wanted: usize) -> io::Result<()> {
        let mut buffer = tls.lock().unwrap().lend_buffer(wanted);
        self.receive_from_kernel(&mut buffer).await?;
        tls.lock().unwrap().take_back(buffer);
        Ok(())
    }
}

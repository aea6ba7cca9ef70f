//! Connections that delay, hold up and lose what is sent, and that end at each end in their own time.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::task::{Context, Poll, Waker};

use headrace_net::simulated::{Acceptor, Network, Stream};

use crate::world::{HostId, ProcessId, Shared, World};

/// The kernel gives up on a silent peer after this.
const TIMEOUT_MS: u64 = 14_000;

enum Parcel {
    /// To a listener.
    Knock,
    Bytes(Vec<u8>),
    End(ErrorKind),
}

/// Of a connection. The ends `2n` and `2n + 1` belong together.
#[derive(Default)]
struct End {
    owner: Option<ProcessId>,
    address: Option<SocketAddr>,
    /// With when each arrives.
    on_the_way: VecDeque<(u64, Parcel)>,
    arrived: VecDeque<u8>,
    failure: Option<ErrorKind>,
    /// What it sends gets nowhere.
    is_mute: bool,
    is_closed: bool,
    reader: Option<Waker>,
}

struct Port {
    address: SocketAddr,
    owner: ProcessId,
    backlog: VecDeque<usize>,
    acceptor: Option<Waker>,
}

#[derive(Default)]
pub struct Wires {
    ends: Vec<End>,
    /// The ends that have something on the way.
    busy: BTreeSet<usize>,
    /// Oldest first.
    ports: Vec<Port>,
    /// Until when nothing gets to or from a host.
    isolation: BTreeMap<HostId, u64>,
}

impl Wires {
    fn post(&mut self, world: &mut World, to: usize, parcel: Parcel, delay_ms: u64) {
        let end = &mut self.ends[to];
        let Some(owner) = end.owner.filter(|_| !end.is_closed) else { return };
        let due = end.on_the_way.back().map_or(0, |&(due, _)| due).max(world.now_ms + 1 + delay_ms);
        end.on_the_way.push_back((due, parcel));
        self.busy.insert(to);
        world.alarms.insert((due, owner));
    }

    fn send(&mut self, world: &mut World, from: usize, parcel: Parcel) {
        if !self.ends[from].is_mute {
            let delay_ms =
                if world.dice.within(0..200) == 0 { world.dice.skewed(300) } else { world.dice.within(0..2) };
            self.post(world, from ^ 1, parcel, delay_ms);
        }
    }

    /// Hands a process what has arrived for it.
    pub fn deliver(&mut self, world: &mut World, process: ProcessId) {
        let own = self.busy.iter().copied().filter(|&index| self.ends[index].owner == Some(process));
        for index in Vec::from_iter(own) {
            let hosts = [index, index ^ 1].map(|end| self.ends[end].owner.map(|owner| world.lives[owner].host));
            let isolated_until = hosts.iter().flatten().filter_map(|host| self.isolation.get(host)).max();
            if let Some(&until) = isolated_until.filter(|&&until| until > world.now_ms) {
                world.alarms.insert((until, process));
                continue;
            }
            let end = &mut self.ends[index];
            while end.on_the_way.front().is_some_and(|(due, _)| *due <= world.now_ms)
                && let Some((_, parcel)) = end.on_the_way.pop_front()
            {
                match (parcel, self.ports.iter_mut().find(|it| (Some(it.address), it.owner) == (end.address, process)))
                {
                    (Parcel::Knock, Some(port)) => {
                        port.backlog.push_back(index);
                        port.acceptor.take().into_iter().for_each(Waker::wake);
                    }
                    (Parcel::Knock, None) => {}
                    (Parcel::Bytes(bytes), _) => end.arrived.extend(bytes),
                    (Parcel::End(kind), _) => _ = end.failure.get_or_insert(kind),
                }
                end.reader.take().into_iter().for_each(Waker::wake);
            }
            if end.on_the_way.is_empty() {
                self.busy.remove(&index);
            }
        }
    }

    fn close(&mut self, world: &mut World, index: usize) {
        if !std::mem::replace(&mut self.ends[index].is_closed, true) {
            self.send(world, index, Parcel::End(ErrorKind::UnexpectedEof));
        }
        let end = &mut self.ends[index];
        (end.is_mute, end.on_the_way) = (true, VecDeque::new());
        end.failure.get_or_insert(ErrorKind::UnexpectedEof);
        end.reader.take().into_iter().for_each(Waker::wake);
        self.busy.remove(&index);
    }

    /// The end gets only some of what was on the way. Returns how long it takes to learn of that.
    fn sever(&mut self, world: &mut World, index: usize) -> u64 {
        self.ends[index ^ 1].is_mute = true;
        let on_the_way = &mut self.ends[index].on_the_way;
        let kept = world.dice.within(0..on_the_way.len() as u64 + 1) as usize;
        if kept < on_the_way.len() {
            world.count("messages dropped");
        }
        on_the_way.truncate(kept);
        let (kind, delay_ms) = match world.dice.percent(10) {
            true => (ErrorKind::TimedOut, TIMEOUT_MS),
            false => (ErrorKind::ConnectionReset, world.dice.skewed(1000)),
        };
        self.post(world, index, Parcel::End(kind), delay_ms);
        delay_ms
    }

    /// Without `has_power`, its kernel tells nobody.
    pub fn bury(&mut self, world: &mut World, process: ProcessId, has_power: bool) {
        self.ports.retain(|port| port.owner != process);
        for index in 0..self.ends.len() {
            if self.ends[index].owner == Some(process) && !self.ends[index].is_closed {
                if !has_power {
                    self.sever(world, index ^ 1);
                }
                self.close(world, index);
            }
        }
    }

    /// Breaks a connection, if there is one. Returns the process that had opened it, and how long that may not notice.
    pub fn cut(&mut self, world: &mut World) -> Option<(ProcessId, u64)> {
        let is_open = |index: &usize| !self.ends[*index].is_mute && !self.ends[index ^ 1].is_mute;
        let busy = Vec::from_iter(self.busy.iter().copied().filter(is_open));
        let open = if busy.is_empty() { Vec::from_iter((0..self.ends.len()).filter(is_open)) } else { busy };
        let index = (!open.is_empty()).then(|| world.dice.pick(&open))?;
        let mut unaware_ms = 0;
        if world.dice.percent(50) {
            // The sender gives up and says it all again on a new connection. The first copy turns up around then.
            world.count("messages repeated");
            let due = world.now_ms + world.dice.skewed(100) + 1;
            self.ends[index].on_the_way.iter_mut().for_each(|(at, _)| *at = due.max(*at));
            world.alarms.insert((due, self.ends[index].owner?));
            self.post(world, index, Parcel::End(ErrorKind::ConnectionReset), 100);
            self.ends.iter_mut().skip(index & !1).take(2).for_each(|end| end.is_mute = true);
            self.ends[index ^ 1].on_the_way.clear();
            self.post(world, index ^ 1, Parcel::End(ErrorKind::ConnectionReset), 0);
        } else {
            self.sever(world, index | 1);
            unaware_ms = self.sever(world, index & !1);
        }
        Some((self.ends[index & !1].owner?, unaware_ms + 500))
    }

    pub fn isolate(&mut self, host: HostId, until_ms: u64) {
        self.isolation.entry(host).and_modify(|known| *known = until_ms.max(*known)).or_insert(until_ms);
    }

    /// Whether something that the process has sent may still be acted on.
    pub fn has_traces_of(&self, process: ProcessId) -> bool {
        let mut others = (0..self.ends.len()).filter(|index| self.ends[index ^ 1].owner == Some(process));
        others.any(|index| {
            let end = &self.ends[index];
            let is_coming = end.on_the_way.iter().any(|(_, parcel)| matches!(parcel, Parcel::Bytes(_)));
            !end.is_closed && (is_coming || !end.arrived.is_empty())
        })
    }
}

/// A process's way into the network.
#[derive(Clone)]
pub struct Plug {
    pub world: Shared<World>,
    pub wires: Shared<Wires>,
    pub process: ProcessId,
}

struct Socket(Plug, usize);

struct Listener(Plug, SocketAddr);

impl Network for Plug {
    fn connect(&self, address: SocketAddr) -> Box<dyn Stream> {
        let (world, wires) = (&mut *self.world.get(), &mut *self.wires.get());
        let (index, listener) =
            (wires.ends.len(), wires.ports.iter().rfind(|it| it.address == address).map(|it| it.owner));
        let listener = listener.filter(|_| world.lives[self.process].death.is_none());
        wires.ends.push(End { owner: Some(self.process), ..End::default() });
        wires.ends.push(End { owner: listener, address: Some(address), is_mute: listener.is_none(), ..End::default() });
        match listener {
            Some(_) => wires.send(world, index, Parcel::Knock),
            None => wires.post(world, index, Parcel::End(ErrorKind::ConnectionRefused), 0),
        }
        Box::new(Socket(self.clone(), index))
    }

    /// An address that is in use moves here, as a name or a floating address does, and back when this process ends.
    fn listen(&self, mut address: SocketAddr) -> (Box<dyn Acceptor>, SocketAddr) {
        if address.port() == 0 {
            address.set_port(1024 + self.process as u16);
        }
        self.wires.get().ports.push(Port { address, owner: self.process, backlog: VecDeque::new(), acceptor: None });
        (Box::new(Listener(self.clone(), address)), address)
    }

    fn fill_at_random(&self, bytes: &mut [u8]) {
        self.world.get().dice.fill(bytes);
    }
}

impl Acceptor for Listener {
    fn poll_accept(&self, context: &mut Context<'_>) -> Poll<(Box<dyn Stream>, SocketAddr)> {
        let (Self(plug, address), wires) = (self, &mut *self.0.wires.get());
        let Some(port) = wires.ports.iter_mut().find(|it| (it.address, it.owner) == (*address, plug.process)) else {
            return Poll::Pending;
        };
        port.acceptor = Some(context.waker().clone());
        let peer = SocketAddr::from(([192, 0, 2, 254], 1));
        port.backlog
            .pop_front()
            .map_or(Poll::Pending, |index| Poll::Ready((Box::new(Socket(plug.clone(), index)), peer)))
    }
}

impl Stream for Socket {
    fn send(&self, bytes: &[u8]) -> io::Result<()> {
        let (world, wires) = (&mut *self.0.world.get(), &mut *self.0.wires.get());
        // A peer that has closed is noticed only by reading.
        match wires.ends[self.1].failure {
            Some(kind) if kind != ErrorKind::UnexpectedEof || wires.ends[self.1].is_closed => return Err(kind.into()),
            _ if world.lives[self.0.process].death.is_some() => return Ok(()),
            _ => world.note(self.0.process, bytes.len()),
        }
        wires.send(world, self.1, Parcel::Bytes(bytes.to_vec()));
        Ok(())
    }

    fn poll_receive(&self, context: &mut Context<'_>, length_max: usize) -> Poll<io::Result<Vec<u8>>> {
        let end = &mut self.0.wires.get().ends[self.1];
        if !end.arrived.is_empty() {
            let mut bytes = vec![0; length_max.min(end.arrived.len())];
            return Poll::Ready(io::Read::read_exact(&mut end.arrived, &mut bytes).map(|()| bytes));
        }
        end.reader = Some(context.waker().clone());
        end.failure.map_or(Poll::Pending, |kind| Poll::Ready(Err(kind.into())))
    }

    fn has_peer_closed(&self) -> bool {
        let end = &self.0.wires.get().ends[self.1];
        end.arrived.is_empty() && end.failure.is_some()
    }

    fn close(&self) {
        let world = &mut *self.0.world.get();
        // What becomes of a dead process's sockets depends on how it has died.
        if world.lives[self.0.process].death.is_none() {
            self.0.wires.get().close(world, self.1);
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.close();
    }
}

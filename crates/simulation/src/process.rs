//! A simulated process: a runtime whose clock moves only when it is told to.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use headrace_journal::Files;
use headrace_net::simulated;
use headrace_server::{Device, Platform, Scale, Work};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use crate::disk::Mount;
use crate::network::Plug;
use crate::world::{ProcessId, Shared, World};

pub struct Process {
    pub plug: Plug,
    runtime: Runtime,
    /// Ends with why the process has exited, if that was a failure.
    main: JoinHandle<Option<headrace_protocol::Error>>,
    /// The world's time at its start, and its own.
    started: (u64, Instant),
    /// The world's time that its clock shows.
    clock_ms: u64,
    pub stopped_until_ms: u64,
}

impl Process {
    pub fn start(plug: Plug, main: impl Future<Output = Option<headrace_protocol::Error>> + Send + 'static) -> Self {
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().expect("it opens nothing");
        let now_ms = plug.world.get().now_ms;
        plug.world.get().alarms.insert((now_ms + 1, plug.process));
        let (main, started) = (runtime.spawn(main), (now_ms, runtime.block_on(async { Instant::now() })));
        Self { plug, runtime, main, started, clock_ms: now_ms, stopped_until_ms: 0 }
    }

    /// Runs its timers up to now, and then all that it can do within this millisecond.
    pub fn step(&mut self) {
        let now_ms = self.plug.world.get().now_ms;
        if now_ms < self.stopped_until_ms || now_ms < self.clock_ms {
            return;
        }
        let (was_stopped, now) =
            (self.clock_ms <= self.stopped_until_ms, self.started.1 + millis(now_ms - self.started.0));
        let step = async {
            if was_stopped {
                tokio::time::advance(now - Instant::now()).await;
            } else if Instant::now() < now {
                tokio::time::sleep_until(now).await;
            }
            self.plug.wires.get().deliver(&mut self.plug.world.get(), self.plug.process);
            // A paused clock moves on only once all tasks are idle.
            tokio::time::sleep_until(now + millis(1)).await;
        };
        simulated::within(Arc::new(self.plug.clone()), || self.runtime.block_on(step));
        self.clock_ms = now_ms + 1;
    }

    /// `None` while it runs.
    pub fn exit(&mut self) -> Option<Option<headrace_protocol::Error>> {
        self.main.is_finished().then(|| self.runtime.block_on(&mut self.main).ok().flatten())
    }
}

pub fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Has the process run again after that time, and returns it. Other timers may be served late.
pub fn alarm_in(world: &Shared<World>, process: ProcessId, time_ms: u64) -> Duration {
    let world = &mut *world.get();
    world.alarms.insert((world.now_ms + time_ms, process));
    millis(time_ms)
}

pub struct Machine {
    pub mount: Mount,
    pub scale: Scale,
}

impl Platform for Machine {
    fn files(&self) -> Arc<dyn Files> {
        Arc::new(self.mount.clone())
    }

    fn device(&self) -> io::Result<Box<dyn Device>> {
        Ok(Box::new(self.mount.clone()))
    }

    fn runtime(&self, _name: &str, _threads: usize) -> io::Result<Handle> {
        Ok(Handle::current())
    }

    fn spawn(&self, _name: &str, work: Work) -> io::Result<()> {
        tokio::spawn(work);
        Ok(())
    }

    fn lag(&self) -> Option<Duration> {
        let lag_ms = self.mount.world.get().dice.skewed(15);
        (lag_ms > 0).then(|| alarm_in(&self.mount.world, self.mount.process, lag_ms))
    }

    fn feigns_contention(&self) -> bool {
        self.mount.world.get().dice.percent(25)
    }

    fn scale(&self) -> Scale {
        self.scale
    }
}

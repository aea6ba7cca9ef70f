//! The hosts, and a supervisor that starts again whatever has died on them.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use headrace_protocol::{Error, ErrorKind};
use headrace_server::{Config, Role, Scale, serve};

use crate::disk::{Mount, Plant, Volume};
use crate::network::{Plug, Wires};
use crate::process::{Machine, Process};
use crate::world::{Death, HostId, Life, ProcessId, Shared, World};

pub const ADDRESS: &str = "192.0.2.100:7733";
pub const TOKEN: &str = "simulated";
/// Servers run on the first so many. Each client has one of its own.
const SERVER_HOSTS: usize = 4;
/// Small, so that puts are cut into stripes, and cells are read from disk.
const UNIT_MEMORY: u64 = 32 << 10;

/// Makes one life of a client.
pub type Program = Box<dyn Fn(Plug) -> Pin<Box<dyn Future<Output = ()> + Send>>>;

pub enum Job {
    Server(Role),
    Client { program: Program, is_mortal: bool },
}

/// What the supervisor keeps running.
pub struct Post {
    pub job: Job,
    host: HostId,
    pub holder: Option<ProcessId>,
    /// If it is vacant: when it is filled, and who had it last. `None` once it has been given up.
    pub vacancy: Option<(u64, Option<ProcessId>)>,
}

pub struct Cluster {
    pub world: Shared<World>,
    pub wires: Shared<Wires>,
    /// One that all hosts share, or one for each.
    pub volumes: Vec<Shared<Volume>>,
    pub posts: Vec<Post>,
    pub processes: BTreeMap<ProcessId, Process>,
    scale: Scale,
    plant: Option<Plant>,
    /// When something last happened that processes answer by their own timers.
    pub stirred_ms: u64,
    polled_ms: u64,
    /// For the next server to start.
    pub next_fuse: Option<(u64, Death)>,
}

impl Cluster {
    pub fn new(world: Shared<World>, plant: Option<Plant>) -> Self {
        let mut dice = world.get().dice.fork();
        let (volume_count, can_punch) = (if dice.percent(70) { 1 } else { SERVER_HOSTS }, dice.percent(70));
        let volumes = (0..volume_count).map(|_| Shared::new(Volume::new(can_punch))).collect();
        let (restated_bytes, compacted_bytes_min) = (dice.pick(&[1, 200, 5000]), dice.pick(&[500, 4000, 1 << 20]));
        let (waste_bytes_min, step_reads) = (dice.pick(&[0, 4096, 1 << 20]), usize::isqrt(restated_bytes).div_ceil(4));
        let scale = Scale { restated_bytes, compacted_bytes_min, waste_bytes_min, step_reads, socket_threads_max: 1 };
        let (wires, posts, processes, stirred_ms, polled_ms, next_fuse) = Default::default();
        let mut cluster =
            Self { world, wires, volumes, posts, processes, scale, plant, stirred_ms, polled_ms, next_fuse };
        let (role, least) = if dice.percent(30) { (Role::AllInOne, 0) } else { (Role::Controller, 1) };
        cluster.add(Job::Server(role));
        (0..least + dice.within(0..3)).for_each(|_| cluster.add_unit());
        cluster
    }

    pub fn is_shared(&self) -> bool {
        self.volumes.len() == 1
    }

    pub fn add_unit(&mut self) {
        self.add(Job::Server(Role::Unit { controller: ADDRESS.into() }));
    }

    pub fn add(&mut self, job: Job) {
        let world = &mut *self.world.get();
        let host = match job {
            Job::Server(_) => world.dice.within(0..SERVER_HOSTS as u64) as usize,
            Job::Client { .. } => SERVER_HOSTS + self.posts.len(),
        };
        self.posts.push(Post { job, host, holder: None, vacancy: Some((world.now_ms, None)) });
    }

    pub fn are_clients_done(&self) -> bool {
        let mut clients = self.posts.iter().filter(|post| matches!(post.job, Job::Client { .. }));
        clients.all(|post| post.holder.is_none() && post.vacancy.is_none())
    }

    /// Goes on to the next moment at which there is something to do, but not past `limit_ms`.
    pub fn step(&mut self, limit_ms: u64) {
        let (now_ms, due) = {
            let world = &mut *self.world.get();
            // Processes do not tell when their own timers end, so all are run now and then.
            let poll_ms = self.polled_ms + (self.polled_ms.saturating_sub(self.stirred_ms) / 4).clamp(15, 500);
            let vacancies = self.posts.iter().filter_map(|post| Some(post.vacancy?.0));
            let next = vacancies.chain(world.alarms.first().map(|alarm| alarm.0)).fold(poll_ms.min(limit_ms), u64::min);
            world.now_ms = next.max(world.now_ms + 1);
            let later = world.alarms.split_off(&(world.now_ms + 1, 0));
            let mut due = Vec::from_iter(std::mem::replace(&mut world.alarms, later).into_iter().map(|alarm| alarm.1));
            if world.now_ms >= poll_ms {
                (self.polled_ms, due) = (world.now_ms, self.processes.keys().copied().collect());
            }
            (world.now_ms, due)
        };
        for id in due {
            let Some(process) = self.processes.get_mut(&id) else { continue };
            process.step();
            let (exit, death) = (process.exit(), self.world.get().lives[id].death);
            match (death, exit) {
                (Some(death), _) => self.kill(id, death),
                (None, Some(failure)) => self.note_exit(id, failure),
                (None, None) => {}
            }
        }
        for post in 0..self.posts.len() {
            if let Some((_, last_holder)) = self.posts[post].vacancy.filter(|&(due_ms, _)| due_ms <= now_ms) {
                self.fill(post, last_holder);
            }
        }
    }

    /// A power cut takes other processes with it.
    pub fn kill(&mut self, victim: ProcessId, death: Death) {
        let host = self.world.get().lives[victim].host;
        self.world.get().tell(format_args!("{death:?} of process {victim} on host {host}"));
        let dies = |id: &ProcessId| match (death, self.world.get().lives[*id].host) {
            (Death::Exit | Death::Kill, _) => *id == victim,
            (Death::PowerCut, other) => other == host,
            (Death::Blackout, other) => other < SERVER_HOSTS,
        };
        for id in Vec::from_iter(self.processes.keys().copied().filter(dies)) {
            self.world.get().lives[id].death = Some(death);
            drop(self.processes.remove(&id));
            let world = &mut *self.world.get();
            self.wires.get().bury(world, id, matches!(death, Death::Exit | Death::Kill));
            if let Some(post) = self.posts.iter_mut().find(|post| post.holder == Some(id)) {
                let most_ms = if world.dice.percent(5) { 8000 } else { 200 };
                (post.holder, post.vacancy) = (None, Some((world.now_ms + world.dice.skewed(most_ms), Some(id))));
            }
        }
        let world = &mut *self.world.get();
        self.stirred_ms = world.now_ms;
        match death {
            Death::Blackout => self.volumes.iter().for_each(|volume| volume.get().lose_power(None, world)),
            Death::PowerCut if host >= SERVER_HOSTS => {}
            Death::PowerCut if self.is_shared() => self.volumes[0].get().lose_power(Some(host), world),
            Death::PowerCut => self.volumes[host].get().lose_power(None, world),
            Death::Exit | Death::Kill => {}
        }
    }

    fn note_exit(&mut self, id: ProcessId, failure: Option<Error>) {
        let post = self.posts.iter().position(|post| post.holder == Some(id));
        self.kill(id, Death::Exit);
        match failure {
            None => post.into_iter().for_each(|post| self.posts[post].vacancy = None),
            // It was deposed or forgotten, or its disk has failed during its start.
            Some(failure) => {
                self.world.get().tell(format_args!("it says: {failure}"));
                let is_usual = match failure.kind() {
                    ErrorKind::NotFound => true,
                    _ if self.world.get().lives[id].has_served => failure.to_string().contains("has taken over"),
                    ErrorKind::Unavailable | ErrorKind::StoreFull => !failure.to_string().contains("internal"),
                    _ => false,
                };
                assert!(is_usual, "a server has failed: {failure}");
            }
        }
    }

    fn fill(&mut self, index: usize, last_holder: Option<ProcessId>) {
        let (is_shared, post) = (self.is_shared(), &mut self.posts[index]);
        let id = {
            let world = &mut *self.world.get();
            match post.job {
                // The model can settle what a dead client was doing only once that is over.
                Job::Client { .. } if last_holder.is_some_and(|last| self.wires.get().has_traces_of(last)) => {
                    return post.vacancy = Some((world.now_ms + 100, last_holder));
                }
                Job::Server(_) if is_shared => post.host = world.dice.within(0..SERVER_HOSTS as u64) as usize,
                _ => {}
            }
            let fuse = self.next_fuse.take_if(|_| matches!(post.job, Job::Server(_)));
            world.lives.push(Life { host: post.host, death: None, fuse, cut_off_ms: Vec::new(), has_served: false });
            world.tell(format_args!(
                "process {} starts on host {}, for post {index}",
                world.lives.len() - 1,
                post.host
            ));
            self.stirred_ms = world.now_ms;
            world.lives.len() - 1
        };
        let plug = Plug { world: self.world.clone(), wires: self.wires.clone(), process: id };
        let process = match &post.job {
            Job::Client { program, .. } => {
                let life = program(plug.clone());
                Process::start(plug, async {
                    life.await;
                    None
                })
            }
            Job::Server(role) => {
                let volume = self.volumes[post.host % self.volumes.len()].clone();
                let mount = Mount { world: self.world.clone(), volume, process: id, plant: self.plant };
                let (config, machine) = (configure(role, post.host), Arc::new(Machine { mount, scale: self.scale }));
                let world = self.world.clone();
                let on_ready = move || world.get().lives[id].has_served = true;
                Process::start(plug, async move { Some(serve(&config, machine, on_ready).await) })
            }
        };
        (post.holder, post.vacancy) = (Some(id), None);
        self.processes.insert(id, process);
    }
}

fn configure(role: &Role, host: HostId) -> Config {
    Config {
        role: role.clone(),
        listen: if matches!(role, Role::Unit { .. }) { format!("192.0.2.{}:0", host + 1) } else { ADDRESS.into() },
        memory: Some(UNIT_MEMORY),
        controller_memory: Some(16 << 20),
        data_dir: Some("/data".into()),
        patience: Some(Duration::MAX),
        token: Some(TOKEN.into()),
        encrypt: Some(false),
        ..Config::default()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.world.get().lives.iter_mut().for_each(|life| life.death = Some(Death::Kill));
    }
}

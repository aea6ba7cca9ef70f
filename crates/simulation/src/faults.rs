//! What goes wrong, and when.

use headrace_server::Role;

use crate::cluster::{Cluster, Job};
use crate::dice::Dice;
use crate::world::{Death, ProcessId, World};

pub struct Faults {
    dice: Dice,
    left: u64,
    pub next_ms: u64,
    /// When the disks have room again.
    room_ms: u64,
}

impl Faults {
    pub fn new(mut dice: Dice) -> Self {
        Self { left: dice.within(1..9), next_ms: dice.within(0..200), room_ms: 0, dice }
    }

    pub fn are_over(&self) -> bool {
        self.next_ms == u64::MAX
    }

    pub fn strike_if_due(&mut self, cluster: &mut Cluster) {
        let now_ms = cluster.world.get().now_ms;
        if now_ms < self.next_ms {
            return;
        }
        if now_ms >= self.room_ms {
            cluster.volumes.iter().for_each(|volume| volume.get().capacity = None);
        }
        self.next_ms = match self.left.checked_sub(1) {
            Some(left) => {
                (self.left, cluster.stirred_ms) = (left, now_ms);
                if let Some(fault) = self.strike(cluster, now_ms) {
                    cluster.world.get().tell(format_args!("fault: {fault}"));
                    cluster.world.get().count(fault);
                }
                now_ms + self.dice.skewed(1000)
            }
            None if now_ms < self.room_ms => self.room_ms,
            None => u64::MAX,
        };
    }

    /// `None` if there was nothing to strike.
    fn strike(&mut self, cluster: &mut Cluster, now_ms: u64) -> Option<&'static str> {
        let dice = &mut self.dice;
        let mut pick = |cluster: &Cluster, is_wanted: fn(&Job) -> bool| {
            let holders: Vec<_> =
                cluster.posts.iter().filter(|it| is_wanted(&it.job)).filter_map(|it| it.holder).collect();
            (!holders.is_empty()).then(|| dice.pick(&holders))
        };
        let controller = cluster.posts[0].holder;
        let unit = pick(cluster, |job| matches!(job, Job::Server(Role::Unit { .. })));
        let any_client = pick(cluster, |job| matches!(job, Job::Client { .. }));
        let client = pick(cluster, |job| matches!(job, Job::Client { is_mortal: true, .. }));
        let server = if dice.percent(50) { controller.or(unit) } else { unit.or(controller) };
        let (volume, time_ms) = (dice.pick(&cluster.volumes), dice.skewed(30_000));
        Some(match dice.within(0..100) {
            0..3 => {
                volume.get().failing_listings += dice.within(1..4);
                "spells of failing listings"
            }
            3..15 => {
                cluster.kill(server?, Death::Kill);
                "servers killed"
            }
            15..22 => {
                cluster.kill(server?, Death::PowerCut);
                "power cuts of a host"
            }
            22..28 => {
                cluster.kill(server?, Death::Blackout);
                "power cuts of all hosts"
            }
            28..48 => {
                let death = dice.pick(&[Death::Kill, Death::PowerCut, Death::Blackout]);
                let fuse = Some((dice.skewed(60), death));
                match dice.percent(50) {
                    true => cluster.world.get().lives[server?].fuse = fuse,
                    false => {
                        cluster.kill(server?, Death::Kill);
                        // Its successor dies during the recovery.
                        cluster.next_fuse = fuse;
                    }
                }
                "fuses lit"
            }
            48..54 => {
                cluster.kill(client?, dice.pick(&[Death::Kill, Death::PowerCut]));
                "clients killed"
            }
            54..62 => {
                volume.get().failing_syncs += dice.within(1..4);
                "spells of failing syncs"
            }
            62..65 => {
                volume.get().failing_writes += dice.within(1..4);
                "spells of failing writes"
            }
            65..72 => {
                let used = volume.get().used_pages();
                (volume.get().capacity, self.room_ms) = (Some(used + dice.skewed(8)), now_ms + time_ms.min(5000));
                "disks filled"
            }
            72..86 => {
                let (opener, time_ms) = cluster.wires.get().cut(&mut cluster.world.get())?;
                cluster.world.get().lives[opener].cut_off_ms.push(now_ms..now_ms + time_ms);
                "connections cut"
            }
            86..90 => {
                let victim = dice.pick(&[server?, any_client.or(server)?]);
                let host = cluster.world.get().lives[victim].host;
                cluster.wires.get().isolate(host, now_ms + time_ms);
                cut_off(cluster, victim, time_ms);
                "hosts isolated"
            }
            90..93 => {
                stop(cluster, dice.pick(&[server?, any_client.or(server)?]), time_ms);
                "processes stopped"
            }
            93..97 if cluster.is_shared() => {
                // The supervisor takes it for dead.
                let rival = controller?;
                if dice.percent(50) {
                    stop(cluster, rival, time_ms.min(3000));
                }
                (cluster.posts[0].holder, cluster.posts[0].vacancy) = (None, Some((now_ms, None)));
                "second controllers"
            }
            97 | 98 if cluster.is_shared() => {
                let units = cluster.posts.iter().filter(|it| matches!(it.job, Job::Server(Role::Unit { .. })));
                let (unit, count) = (unit?, units.filter(|it| it.holder.is_some() || it.vacancy.is_some()).count());
                (count > 1).then(|| cluster.posts.iter_mut().find(|it| it.holder == Some(unit)))??.holder = None;
                cluster.kill(unit, Death::Kill);
                "units that stay away"
            }
            _ => {
                cluster.add_unit();
                "units added"
            }
        })
    }
}

/// If it is a server, all others are cut off from it.
fn cut_off(cluster: &Cluster, id: ProcessId, time_ms: u64) {
    let is_client = cluster.posts.iter().any(|post| post.holder == Some(id) && matches!(post.job, Job::Client { .. }));
    let World { lives, now_ms, .. } = &mut *cluster.world.get();
    let victims = (0..).zip(lives).filter(|(other, _)| *other == id || !is_client);
    victims.for_each(|(_, life)| life.cut_off_ms.push(*now_ms..*now_ms + time_ms));
}

fn stop(cluster: &mut Cluster, id: ProcessId, time_ms: u64) {
    let until_ms = cluster.world.get().now_ms + time_ms;
    cluster.processes.entry(id).and_modify(|process| process.stopped_until_ms = until_ms);
    cluster.world.get().alarms.insert((until_ms, id));
    if !cluster.posts.iter().any(|post| post.holder == Some(id) && matches!(post.job, Job::Server(Role::Unit { .. }))) {
        cut_off(cluster, id, time_ms);
    }
}

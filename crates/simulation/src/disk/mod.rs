//! A process's calls to its file system, any of which can be its last.

mod contents;
mod volume;

use std::io::{self, ErrorKind};
use std::path::Path;

use headrace_journal::{File, Files};
use headrace_server::{BlockRead, Device};

use self::contents::{Change, Contents, PAGE_BYTES, SECTOR_BYTES};
pub use self::volume::Volume;
use crate::world::{ProcessId, Shared, World};

/// A call that is left out, as if the code had forgotten it. It shows that the simulation would notice.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Plant {
    /// The journal is not synced.
    JournalSync,
    /// Cells are not synced.
    SegmentSync,
    /// The name of a new segment is not synced.
    FolderSync,
    /// A sync that fails is taken to have worked.
    IgnoredFailure,
    /// A controller does not look for its successor.
    Fence,
}

#[derive(Clone)]
pub struct Mount {
    pub world: Shared<World>,
    pub volume: Shared<Volume>,
    pub process: ProcessId,
    pub plant: Option<Plant>,
}

struct OpenFile {
    mount: Mount,
    node: usize,
    is_journal: bool,
}

fn broken() -> io::Error {
    io::Error::other("the simulated disk has failed")
}

/// Whether a call is one of the failures that a spell has `left`.
fn fails(left: &mut u64, percent: u64, counted_as: &'static str, world: &mut World) -> bool {
    let fails = *left > 0 && world.dice.percent(percent);
    if fails {
        *left -= 1;
        world.count(counted_as);
    }
    fails
}

impl Mount {
    /// For a call that reads.
    fn look<T>(&self, call: impl FnOnce(&mut Volume) -> io::Result<T>) -> io::Result<T> {
        self.world.get().lives[self.process].death.map_or(Ok(()), |_| Err(broken()))?;
        call(&mut self.volume.get())
    }

    /// For one that writes. If the process dies in it, it has had its effect or not.
    fn act<T>(&self, call: impl FnOnce(&mut Volume, &mut World) -> io::Result<T>) -> io::Result<T> {
        self.look(|volume| {
            let world = &mut *self.world.get();
            let life = &mut world.lives[self.process];
            life.death =
                life.fuse.take_if(|(left, _)| std::mem::replace(left, left.saturating_sub(1)) == 0).map(|it| it.1);
            if life.death.is_none() {
                world.note(self.process, 0);
                return call(volume, world);
            }
            world.count("deaths between two writes");
            if world.dice.percent(50) {
                _ = call(volume, world);
            }
            Err(broken())
        })
    }

    fn file(&self, path: &Path, node: usize) -> Box<dyn File> {
        Box::new(OpenFile { mount: self.clone(), node, is_journal: path.extension().is_some_and(|it| it == "journal") })
    }

    /// Returns whether the sync works.
    fn try_sync(&self, volume: &mut Volume, world: &mut World) -> bool {
        !fails(&mut volume.failing_syncs, 60, "syncs failed", world)
    }
}

impl Files for Mount {
    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        self.look(|volume| {
            volume.check_folder(folder)?;
            if fails(&mut volume.failing_listings, 60, "listings failed", &mut self.world.get()) {
                return Err(broken());
            }
            let is_later = |path: &Path| volume.find(path).is_ok_and(|it| volume.nodes[it].creator > self.process);
            let is_hidden =
                |path: &Path| self.plant == Some(Plant::Fence) && folder.ends_with("controller") && is_later(path);
            Ok(volume
                .children(folder)
                .filter(|path| !is_hidden(path))
                .filter_map(|path| Some(path.file_name()?.to_str()?.into()))
                .collect())
        })
    }

    fn create_folder(&self, folder: &Path) -> io::Result<bool> {
        self.act(|volume, _| {
            volume.check_folder(folder).or_else(|_| volume.create(folder, None, self.process).map(drop))
        })
        .map(|()| true)
    }

    fn remove_folder(&self, folder: &Path) -> io::Result<()> {
        self.act(|volume, _| {
            volume.children(folder).next().map_or(Ok(()), |_| Err(ErrorKind::DirectoryNotEmpty))?;
            volume.place(volume.find(folder)?, None)
        })
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        self.act(|volume, world| {
            volume.check_folder(folder)?;
            if self.plant == Some(Plant::FolderSync) && folder.parent().is_some_and(|it| it.ends_with("units")) {
                return Ok(());
            }
            self.try_sync(volume, world).then(|| volume.sync_folder(folder)).ok_or_else(broken)
        })
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn File>> {
        self.act(|volume, _| volume.create(path, Some(Contents::default()), self.process))
            .map(|node| self.file(path, node))
    }

    fn open(&self, path: &Path, _for_writing: bool) -> io::Result<Box<dyn File>> {
        self.look(|volume| volume.find(path)).map(|node| self.file(path, node))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.act(|volume, world| {
            if from.extension().is_some_and(|it| it == "draft") {
                world.count("segments compacted");
            }
            volume.place(volume.find(from)?, Some(to))
        })
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.act(|volume, world| {
            if path.extension().is_some_and(|it| it == "journal") {
                world.count("journal files removed");
            }
            volume.place(volume.find(path)?, None)
        })
    }

    fn free_bytes(&self, _folder: &Path) -> io::Result<u64> {
        self.look(|volume| Ok(volume.free_pages() * PAGE_BYTES))
    }
}

impl Device for Mount {
    fn write(&mut self, path: &Path, offset: u64, blocks: &[u8]) -> io::Result<()> {
        self.open(path, true)?.write_at(blocks, offset)
    }

    fn read(&mut self, reads: Vec<BlockRead<'_>>) -> io::Result<()> {
        reads.into_iter().try_for_each(|(path, parts)| {
            let file = self.open(&path, false)?;
            parts.into_iter().try_for_each(|(offset, target)| file.read_at(target, offset))
        })
    }
}

impl OpenFile {
    fn contents<'a>(&self, volume: &'a mut Volume) -> &'a mut Contents {
        volume.nodes[self.node].contents.as_mut().expect("only files are opened")
    }

    fn change(&self, volume: &mut Volume, world: &World, change: Change) {
        self.contents(volume).change(world.lives[self.mount.process].host, change);
    }
}

impl File for OpenFile {
    fn read_at(&self, target: &mut [u8], offset: u64) -> io::Result<()> {
        self.mount.look(|volume| {
            let image = &self.contents(volume).cached;
            let is_there = target.is_empty() || offset + target.len() as u64 <= image.length;
            is_there.then(|| image.read(target, offset)).ok_or_else(|| ErrorKind::UnexpectedEof.into())
        })
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.mount.act(|volume, world| {
            let range = offset..offset + bytes.len() as u64;
            let failure =
                if volume.capacity.is_some() && self.contents(volume).cached.growth(range) > volume.free_pages() {
                    world.count("writes to a full disk");
                    Some(ErrorKind::StorageFull.into())
                } else if fails(&mut volume.failing_writes, 30, "writes failed", world) {
                    Some(broken())
                } else {
                    None
                };
            // A failure, or a death, leaves the start of it.
            let length = match failure.is_some() || world.lives[self.mount.process].death.is_some() {
                true => {
                    let end = (offset + world.dice.within(0..bytes.len() as u64 + 1))
                        .min(offset.next_multiple_of(PAGE_BYTES));
                    (end / SECTOR_BYTES * SECTOR_BYTES).saturating_sub(offset) as usize
                }
                false => bytes.len(),
            };
            let change = match bytes[..length].iter().fold(0, |any, byte| any | byte) {
                0 => Change::Clear(offset..offset + length as u64),
                _ => Change::Write(offset, bytes[..length].into()),
            };
            if length > 0 {
                self.change(volume, world, change);
            }
            failure.map_or(Ok(()), Err)
        })
    }

    fn length(&self) -> io::Result<u64> {
        self.mount.look(|volume| Ok(self.contents(volume).cached.length))
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.mount.act(|volume, world| {
            self.change(volume, world, Change::Truncate(length));
            Ok(())
        })
    }

    fn punch(&self, offset: u64, length: u64) -> io::Result<()> {
        self.mount.act(|volume, world| {
            let punched = volume.can_punch.then(|| self.change(volume, world, Change::Punch(offset..offset + length)));
            punched.ok_or_else(|| ErrorKind::Unsupported.into())
        })
    }

    fn sync(&self) -> io::Result<()> {
        self.mount.act(|volume, world| {
            if self.mount.plant == Some(if self.is_journal { Plant::JournalSync } else { Plant::SegmentSync }) {
                return Ok(());
            }
            if self.mount.try_sync(volume, world) {
                self.contents(volume).sync();
                return Ok(());
            }
            self.contents(volume).fail_sync(&mut world.dice);
            if self.mount.plant == Some(Plant::IgnoredFailure) { Ok(()) } else { Err(broken()) }
        })
    }
}

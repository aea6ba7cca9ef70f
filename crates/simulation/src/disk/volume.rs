//! One file system: its names, which a power cut can take back one by one, and its room.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::contents::Contents;
use crate::world::{HostId, ProcessId, World};

#[derive(Default)]
pub struct Node {
    /// `None` for a folder.
    pub contents: Option<Contents>,
    pub creator: ProcessId,
    /// Where it is for sure, and then each place that it has had since. `None` is nowhere.
    places: Vec<Option<PathBuf>>,
}

#[derive(Default)]
pub struct Volume {
    pub nodes: Vec<Node>,
    names: BTreeMap<PathBuf, usize>,
    /// While it is short of room: how many pages it can hold.
    pub capacity: Option<u64>,
    /// So many of the next syncs fail, and so many of the next writes and listings.
    pub failing_syncs: u64,
    pub failing_writes: u64,
    pub failing_listings: u64,
    pub can_punch: bool,
}

impl Volume {
    pub fn new(can_punch: bool) -> Self {
        Self { can_punch, ..Self::default() }
    }

    pub fn find(&self, path: &Path) -> io::Result<usize> {
        self.names.get(path).copied().ok_or_else(|| ErrorKind::NotFound.into())
    }

    pub fn check_folder(&self, path: &Path) -> io::Result<()> {
        if path.parent().is_none() { Ok(()) } else { self.find(path).map(drop) }
    }

    pub fn children(&self, folder: &Path) -> impl Iterator<Item = &Path> {
        let below = self.names.range(folder.to_owned()..).map(|(path, _)| &**path);
        below.take_while(move |path| path.starts_with(folder)).filter(move |path| path.parent() == Some(folder))
    }

    pub fn create(&mut self, path: &Path, contents: Option<Contents>, creator: ProcessId) -> io::Result<usize> {
        if self.names.contains_key(path) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        self.nodes.push(Node { contents, creator, places: vec![None] });
        self.place(self.nodes.len() - 1, Some(path)).map(|()| self.nodes.len() - 1)
    }

    pub fn place(&mut self, node: usize, path: Option<&Path>) -> io::Result<()> {
        path.and_then(Path::parent).map_or(Ok(()), |parent| self.check_folder(parent))?;
        let places = &mut self.nodes[node].places;
        places.last().into_iter().flatten().for_each(|old| _ = self.names.remove(old));
        places.push(path.map(Into::into));
        if let Some(replaced) = path.and_then(|path| self.names.insert(path.into(), node)) {
            self.nodes[replaced].places.push(None);
        }
        Ok(())
    }

    /// Makes sure of each move into or out of the folder.
    pub fn sync_folder(&mut self, folder: &Path) {
        for Node { places, .. } in self.nodes.iter_mut().filter(|node| node.places.len() > 1) {
            let touches = |step: &[Option<PathBuf>]| step.iter().flatten().any(|path| path.parent() == Some(folder));
            places.drain(..places.windows(2).rposition(touches).map_or(0, |step| step + 1));
        }
    }

    /// Of the files that have names, with their pages.
    pub fn files(&self) -> impl Iterator<Item = (&Path, u64)> {
        let pages = |node: usize| Some(self.nodes[node].contents.as_ref()?.cached.pages.len() as u64);
        self.names.iter().filter_map(move |(path, &node)| Some((&**path, pages(node)?)))
    }

    pub fn used_pages(&self) -> u64 {
        self.files().map(|(_, pages)| pages).sum()
    }

    pub fn free_pages(&self) -> u64 {
        self.capacity.map_or(1 << 20, |capacity| capacity.saturating_sub(self.used_pages()))
    }

    /// A host that only mounts it loses its cache of files. With `None`, the volume itself loses power.
    pub fn lose_power(&mut self, host: Option<HostId>, world: &mut World) {
        for contents in self.nodes.iter_mut().filter_map(|node| node.contents.as_mut()) {
            (0..contents.lose_power(host, &mut world.dice)).for_each(|_| world.count("writes torn"));
        }
        if host.is_some() {
            return;
        }
        let were_sure = |node: &Node| node.contents.is_none().then(|| node.places[0].clone()).flatten();
        let folders: BTreeMap<_, _> =
            (0..).zip(&self.nodes).filter_map(|(at, it)| Some((were_sure(it)?, at))).collect();
        self.names.clear();
        for (index, node) in self.nodes.iter_mut().enumerate() {
            node.places = vec![world.dice.pick(&node.places)];
            self.names.extend(node.places[0].clone().map(|path| (path, index)));
        }
        // A folder that has something is not removed. One that was never created takes its contents with it.
        for path in Vec::from_iter(self.names.keys().cloned()) {
            for folder in path.ancestors().skip(1) {
                if let Some(&node) = folders.get(folder) {
                    self.nodes[node].places = vec![Some(folder.into())];
                    self.names.insert(folder.into(), node);
                }
            }
            if path.parent().is_some_and(|parent| self.check_folder(parent).is_err()) {
                self.names.remove(&path);
            }
        }
        for (index, node) in self.nodes.iter_mut().enumerate() {
            node.places[0].take_if(|path| self.names.get(path) != Some(&index));
        }
    }
}

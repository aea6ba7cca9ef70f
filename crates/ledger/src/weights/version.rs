//! One version: its parts, and the line of hosts through which it is passed on.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use headrace_protocol::messages::{EVERY_TENSOR, OpenVersion, OpenedVersion, Part, RelayingHost, Stretch};
use headrace_protocol::{Result, Slice, Ticket, UnitId, ensure, error, quote_some, tag};

use crate::units::Units;

pub struct Version {
    pub number: i64,
    pub part_count: u64,
    /// Each with its metadata.
    parts: BTreeMap<u64, (Part, Vec<u8>)>,
    names: HashSet<Box<str>>,
    homes: BTreeSet<UnitId>,
    pub bytes: u64,
    opens: BTreeSet<Ticket>,
    /// Those that have moved, each with the readers that know only its old place.
    vacated: Vec<(Stretch, BTreeSet<Ticket>)>,
    /// In the order in which they have asked. A host only ever asks earlier ones, so no two wait for each other.
    hosts: Vec<Host>,
}

struct Host {
    units: Vec<UnitId>,
    selections: BTreeSet<u64>,
}

impl Version {
    pub fn new(number: i64, part_count: u64) -> Self {
        let (parts, names, homes, opens, vacated, hosts) = Default::default();
        Self { number, part_count, parts, names, homes, bytes: 0, opens, vacated, hosts }
    }

    pub fn missing_count(&self) -> u64 {
        self.part_count - self.parts.len() as u64
    }

    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    pub fn describe_gaps(&self) -> String {
        let missing = Vec::from_iter((0..self.part_count).filter(|part| !self.parts.contains_key(part)));
        format!("version {} lacks part {} of its {}", self.number, quote_some(&missing), self.part_count)
    }

    pub fn check_fits(&self, names: &[&str], metadata: &[u8]) -> Result<()> {
        let taken = Vec::from_iter(names.iter().filter(|&&name| self.names.contains(name)));
        ensure!(taken.is_empty(), InvalidInput, "another part has the tensors {}", quote_some(&taken));
        tag::merge(&self.metadata()?, metadata).map(drop).map_err(|cause| cause.context("the parts' metadata together"))
    }

    fn metadata(&self) -> Result<Box<[u8]>> {
        let mut given = self.parts.values().map(|(_, metadata)| metadata).filter(|metadata| *metadata != tag::EMPTY);
        given.try_fold(tag::EMPTY.into(), |merged: Box<[u8]>, metadata| tag::merge(&merged, metadata))
    }

    /// The part must be new, and must fit.
    pub fn add(&mut self, index: u64, part: Part, metadata: Vec<u8>) {
        self.bytes += bytes_of(&part);
        self.names.extend(part.names.keys().into_iter().flatten().map(Box::from));
        self.homes.extend(part.stretches.iter().map(|stretch| stretch.unit));
        self.parts.insert(index, (part, metadata));
        if self.missing_count() == 0 {
            self.names = HashSet::new();
        }
    }

    pub fn withdraw(&mut self, index: u64, units: &mut Units) {
        let Some((part, _)) = self.parts.remove(&index) else { return };
        part.names.keys().into_iter().flatten().for_each(|name| _ = self.names.remove(name));
        self.bytes -= bytes_of(&part);
        part.stretches.into_iter().for_each(|stretch| free(stretch, units));
        self.homes = self.stretches().map(|it| it.unit).collect();
    }

    pub fn stretches(&self) -> impl Iterator<Item = Stretch> {
        self.parts.values().flat_map(|(part, _)| &part.stretches).copied()
    }

    /// Returns whether it had the stretch.
    pub fn relocate(&mut self, old: Stretch, new: Stretch, units: &mut Units) -> bool {
        let mut stretches = self.parts.values_mut().flat_map(|(part, _)| &mut part.stretches);
        let Some(stretch) = stretches.find(|stretch| **stretch == old) else { return false };
        *stretch = new;
        self.homes = self.stretches().map(|it| it.unit).collect();
        if self.is_open() {
            self.vacated.push((old, self.opens.clone()))
        } else {
            free(old, units)
        }
        true
    }

    pub fn is_open(&self) -> bool {
        !self.opens.is_empty()
    }

    pub fn close(&mut self, ticket: Ticket, units: &mut Units) {
        self.opens.remove(&ticket);
        self.vacated.iter_mut().for_each(|(_, readers)| _ = readers.remove(&ticket));
        self.vacated.extract_if(.., |(_, readers)| readers.is_empty()).for_each(|(stretch, _)| free(stretch, units));
    }

    pub fn discard(&self, id: u64, units: &mut Units) {
        self.stretches().for_each(|stretch| free(stretch, units));
        units.order_unmirroring(id);
    }

    pub fn check_present(&self, units: &Units) -> Result<()> {
        self.homes.iter().try_for_each(|&home| units.check_present(home)).map_err(|gone| {
            error!(Unavailable, "version {} is lost, since {gone}; publish it again", self.number).lasting()
        })
    }

    /// Puts the reader's host in the line, unless it is there.
    pub fn open(&mut self, id: u64, ticket: Ticket, request: &OpenVersion, units: &Units) -> Result<OpenedVersion> {
        let metadata = self.metadata()?.into();
        let known = self.hosts.iter().position(|host| host.units.first() == request.near.first());
        let place = known.unwrap_or(self.hosts.len());
        if known.is_none() && !request.near.is_empty() {
            self.hosts.push(Host { units: request.near.clone(), selections: BTreeSet::new() });
        }
        self.hosts.get_mut(place).into_iter().for_each(|host| _ = host.selections.insert(request.selection));
        // No host is made to fetch what its own readers do not want.
        let has_it = |host: &&Host| [EVERY_TENSOR, request.selection].iter().any(|it| host.selections.contains(it));
        let upstream = self.hosts[..place].iter().rev().filter(has_it);
        let upstream = upstream.filter(|host| units.check_present(host.units[0]).is_ok());
        self.opens.insert(ticket);
        Ok(OpenedVersion {
            id,
            version: self.number,
            metadata,
            parts: self.parts.values().map(|(part, _)| part.clone()).collect(),
            upstream: upstream.map(|host| RelayingHost { units: host.units.clone() }).collect(),
        })
    }
}

fn free(Stretch { unit, allocation, length }: Stretch, units: &mut Units) {
    units.order_free(unit, Slice::new(allocation, 0..length));
}

fn bytes_of(part: &Part) -> u64 {
    part.stretches.iter().map(|stretch| stretch.length).sum()
}

//! Which versions of one model are kept, and who reads them.

use std::collections::{BTreeMap, BTreeSet};

use headrace_protocol::limits::{PARTS_MAX, STRETCH_BYTES_MAX, check_distinct, check_name};
use headrace_protocol::messages::{
    OpenVersion, OpenedVersion, PartBegun, PartTerms, PublishPart, ReaderStatistics, Stretch, WeightsStatistics,
};
use headrace_protocol::{Error, Result, Ticket, ensure, error, quote_some, tag};

use super::version::Version;
use crate::units::Units;

#[derive(Default)]
pub struct Model {
    /// By id. Those that are neither `whole` nor `pending` stay only while they are open.
    versions: BTreeMap<u64, Version>,
    whole: BTreeMap<i64, u64>,
    pending: BTreeMap<i64, u64>,
    /// The publishers that have begun since the last removal.
    pub begun: BTreeSet<Ticket>,
    /// For each connection: the ids of the pending versions, and their parts, that end with it.
    tied_parts: BTreeMap<u64, BTreeSet<(u64, u64)>>,
    /// The connection with which all versions end.
    owner: Option<u64>,
    pub waiting: BTreeMap<Ticket, OpenVersion>,
    /// By connection.
    readers: BTreeMap<u64, Reader>,
}

#[derive(Default)]
struct Reader {
    name: String,
    version: Option<i64>,
    open_count: u64,
}

impl Model {
    pub fn is_unused(&self) -> bool {
        self.versions.is_empty() && self.waiting.is_empty() && self.readers.is_empty() && self.begun.is_empty()
    }

    /// Newest first. One that is lost does not count, so that it can be published again.
    fn present<'a>(&'a self, units: &'a Units) -> impl Iterator<Item = (i64, u64)> {
        self.whole
            .iter()
            .rev()
            .filter(|(_, id)| self.versions[id].check_present(units).is_ok())
            .map(|(&it, &id)| (it, id))
    }

    pub fn newest(&self, units: &Units) -> Option<i64> {
        self.present(units).next().map(|(number, _)| number)
    }

    pub fn begin(&mut self, terms: &PartTerms, units: &mut Units) -> Result<PartBegun> {
        let &PartTerms { version, part, parts, keep, .. } = terms;
        ensure!((1..=PARTS_MAX).contains(&parts), InvalidInput, "`parts` must be from 1 to {PARTS_MAX}, not {parts}");
        ensure!(part < parts, InvalidInput, "`part` must be less than `parts`, which is {parts}, not {part}");
        ensure!(keep > 0, InvalidInput, "`keep` must be more than 0");
        if let Some(newest) = self.newest(units).filter(|&newest| newest >= version) {
            let remedy = "versions only go up, so call `remove` first to resume from an earlier one";
            return Err(error!(InvalidInput, "version {version} is not above the newest, {newest}; {remedy}"));
        }
        if let Some(&id) = self.pending.get(&version) {
            let count = self.versions[&id].part_count;
            ensure!(
                count == parts,
                InvalidInput,
                "version {version} was begun with `parts={count}`, not {parts}; call `remove` to start over"
            );
            // Or the other parts of a new attempt could complete the version with this part of an old one.
            self.withdraw(id, part, units);
        }
        Ok(PartBegun { newest_bytes: self.present(units).next().map_or(0, |(_, id)| self.versions[&id].bytes) })
    }

    fn withdraw(&mut self, id: u64, part: u64, units: &mut Units) {
        self.tied_parts.values_mut().for_each(|parts| _ = parts.remove(&(id, part)));
        if let Some(version) = self.versions.get_mut(&id).filter(|version| version.missing_count() > 0) {
            version.withdraw(part, units);
            self.pending.retain(|_, other| *other != id || !version.is_empty());
        }
    }

    pub fn publish(
        &mut self,
        connection: u64,
        request: PublishPart,
        last_id: &mut u64,
        units: &mut Units,
    ) -> Result<()> {
        let PublishPart { terms, part, metadata, begun } = request;
        let is_wanted = self.begun.contains(&Ticket { connection, request: begun });
        ensure!(is_wanted, InvalidInput, "`remove` was called while version {} was being published", terms.version);
        let names = part.names.keys()?;
        names.iter().try_for_each(|name| check_name("tensor", name))?;
        check_distinct("the tensor", names.iter().copied())?;
        tag::merge(tag::EMPTY, &metadata)?;
        check_distinct("the allocation", part.stretches.iter().map(|it| (it.unit, it.allocation)))?;
        for stretch in &part.stretches {
            ensure!((1..=STRETCH_BYTES_MAX).contains(&stretch.length), InvalidInput, "a stretch has a wrong length");
            units.check_unsettled(stretch.unit, stretch.allocation)?;
        }
        self.begin(&terms, units)?;
        if let Some(others) = self.pending.get(&terms.version).map(|id| &self.versions[id]) {
            others.check_fits(&names, &metadata)?;
            others.check_present(units).inspect_err(|_| _ = self.pending.remove(&terms.version))?;
        }

        let id = *self.pending.entry(terms.version).or_insert_with(|| {
            *last_id += 1;
            *last_id
        });
        part.stretches.iter().for_each(|stretch| units.seal_one(stretch.unit, stretch.allocation));
        let version = self.versions.entry(id).or_insert_with(|| Version::new(terms.version, terms.parts));
        version.add(terms.part, part, metadata);
        self.owner = terms.ends_with_client.then_some(connection);
        self.tied_parts.entry(connection).or_default().insert((id, terms.part));
        if version.missing_count() == 0 {
            self.pending.retain(|&number, _| number > terms.version);
            self.whole.insert(terms.version, id);
            self.keep_only(terms.keep, units);
        }
        Ok(())
    }

    /// Those that are lost go first.
    pub fn keep_only(&mut self, count: u64, units: &Units) {
        self.whole = self.present(units).take(count as usize).collect();
    }

    pub fn remove(&mut self) {
        self.whole.clear();
        self.pending.clear();
        self.begun.clear();
    }

    /// Frees the versions that nobody can read any more.
    pub fn tidy(&mut self, units: &mut Units) {
        let listed = BTreeSet::from_iter(self.whole.values().chain(self.pending.values()));
        let pending = BTreeSet::from_iter(self.pending.values());
        self.tied_parts.retain(|_, parts| {
            parts.retain(|(id, _)| pending.contains(id));
            !parts.is_empty()
        });
        self.versions.retain(|id, version| {
            let is_kept = version.is_open() || listed.contains(id);
            if !is_kept {
                version.discard(*id, units);
            }
            is_kept
        });
    }

    /// Of the versions that can still be opened.
    pub fn stretches(&self) -> impl Iterator<Item = Stretch> {
        self.whole.values().chain(self.pending.values()).flat_map(|id| self.versions[id].stretches())
    }

    /// Returns whether it had the stretch.
    pub fn relocate(&mut self, old: Stretch, new: Stretch, units: &mut Units) -> bool {
        self.versions.values_mut().any(|version| version.relocate(old, new, units))
    }

    pub fn note_reader(&mut self, connection: u64, name: &str) {
        name.clone_into(&mut self.readers.entry(connection).or_default().name);
    }

    pub fn untie_parts(&mut self, connection: u64) {
        self.tied_parts.remove(&connection);
    }

    pub fn disconnect(&mut self, connection: u64, units: &mut Units) {
        self.readers.remove(&connection);
        self.lose_publisher(connection, units);
    }

    /// Withdraws the parts and versions that end with the connection.
    pub fn lose_publisher(&mut self, connection: u64, units: &mut Units) {
        let parts = self.tied_parts.remove(&connection).unwrap_or_default();
        parts.into_iter().for_each(|(id, part)| self.withdraw(id, part, units));
        if self.owner == Some(connection) {
            self.remove();
        }
        self.tidy(units);
    }

    /// `None` if the version has yet to come.
    pub fn open(&mut self, ticket: Ticket, request: &OpenVersion, units: &Units) -> Option<Result<OpenedVersion>> {
        let (newest, newest_id) = self.present(units).next()?;
        let id = match request.version {
            None if request.newer_than.is_none_or(|known| newest > known) => newest_id,
            Some(wanted) if wanted <= newest => match self.whole.get(&wanted) {
                Some(&id) => self.versions[&id].check_present(units).ok().map(|()| id)?,
                None => {
                    let kept = quote_some(&Vec::from_iter(self.whole.keys().rev()));
                    return Some(Err(error!(NotFound, "there is no version {wanted}; those kept are {kept}")));
                }
            },
            _ => return None,
        };
        let opened = self.versions.get_mut(&id)?.open(id, ticket, request, units);
        self.readers.entry(ticket.connection).or_default().open_count += u64::from(opened.is_ok());
        Some(opened)
    }

    pub fn close(&mut self, ticket: Ticket, id: u64, was_read: bool, units: &mut Units) {
        let Some(version) = self.versions.get_mut(&id) else { return };
        version.close(ticket, units);
        if let Some(reader) = self.readers.get_mut(&ticket.connection) {
            reader.open_count -= 1;
            reader.version = was_read.then_some(version.number).or(reader.version);
        }
    }

    pub fn explain_wait(&self, request: &OpenVersion, units: &Units) -> Error {
        let is_wanted = |number: i64| request.version.map_or(request.newer_than < Some(number), |it| it == number);
        let mut wanted = self.whole.iter().rev().filter(|&(&number, _)| is_wanted(number));
        if let Some(loss) = wanted.find_map(|(_, id)| self.versions[id].check_present(units).err()) {
            return loss;
        }
        let wanted = match (request.version, request.newer_than) {
            (Some(version), _) => format!("no version {version}"),
            (_, Some(known)) => format!("no version newer than {known}"),
            _ => "no version".into(),
        };
        let seconds = request.timeout_ms as f64 / 1000.0;
        let mut explanation = error!(Deadline, "{wanted} came within {seconds} s");
        explanation = match self.whole.keys().last() {
            Some(newest) => explanation.remark(format_args!("the newest is {newest}")),
            None => explanation.remark("none is stored, and weights do not outlast a restart of the controller"),
        };
        let latest = self.pending.values().last();
        latest.into_iter().fold(explanation, |it, id| it.remark(self.versions[id].describe_gaps()))
    }

    pub fn statistics(&self, name: &str, units: &Units) -> WeightsStatistics {
        let waiting = BTreeSet::from_iter(self.waiting.keys().map(|ticket| ticket.connection));
        let mut readers = BTreeMap::<_, ReaderStatistics>::new();
        // The clients of one process count as one reader.
        for (connection, reader) in &self.readers {
            let shown = readers.entry(reader.name.clone()).or_default();
            shown.version = shown.version.max(reader.version);
            shown.is_reading |= reader.open_count > 0;
            shown.is_waiting |= waiting.contains(connection);
        }
        let newest = self.whole.keys().last().copied();
        WeightsStatistics {
            name: name.into(),
            newest,
            is_lost: newest != self.newest(units),
            bytes: self.versions.values().map(|version| version.bytes).sum(),
            missing_parts: self.pending.iter().map(|(&it, id)| (it, self.versions[id].missing_count())).collect(),
            readers,
        }
    }
}

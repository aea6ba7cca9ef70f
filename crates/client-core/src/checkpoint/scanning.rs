//! Scans a partition in a checkpoint, with no server. Chunks are by their rows' fields, so they are merged by id.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::path::Path;
use std::sync::Arc;

use headrace_memory::Filling;
use headrace_protocol::messages::{
    Chunk, Holders, LocatedColumn, PageLoad, RowList, SavedState, Scan, ScanCursor, ScanPage, Share, WrittenColumn,
};
use headrace_protocol::{CellsBuilder, Format, Result, RowId};

use super::file::{Bookmark, Reader, damaged};
use crate::calls::Scanned;
use crate::transfer::Gathered;

pub struct SavedRows {
    pub state: SavedState,
    reader: Reader,
    chunks: Vec<ChunkPlace>,
    /// The partition's chunks, by their first rows.
    firsts: BTreeMap<RowId, usize>,
    /// By their numbers.
    shared: HashMap<u64, Piece>,
    /// The rest of each chunk that the scan has reached, by the id of its next row.
    open: BTreeMap<RowId, VecDeque<Row>>,
}

struct ChunkPlace {
    message: Bookmark,
    cells: Bookmark,
    is_checked: bool,
}

#[derive(Clone, Copy)]
struct Piece {
    chunk: usize,
    offset: u64,
    length: u64,
}

struct Row {
    id: RowId,
    key: Option<Box<str>>,
    group: Box<[u8]>,
    tag: Box<[u8]>,
    cells: Vec<Cell>,
}

struct Cell {
    field: Arc<String>,
    format: Arc<Format>,
    shape: Box<[u64]>,
    pieces: Box<[Piece]>,
    is_unfinished: bool,
}

impl Cell {
    fn length(&self) -> u64 {
        self.pieces.iter().map(|piece| piece.length).sum()
    }
}

/// For each piece of a column: its cell's position, its share, and where its bytes are if they come with the column.
fn place(column: &WrittenColumn, chunk: usize, end: &mut u64) -> impl Iterator<Item = (usize, Share, Piece)> {
    column.pieces().map(move |(position, length, share)| {
        let offset = std::mem::replace(end, end.saturating_add(if share.has_bytes() { length } else { 0 }));
        (position, share, Piece { chunk, offset, length })
    })
}

impl SavedRows {
    /// It reads every chunk's description, and none of the cells.
    pub fn open(path: &Path, partition: &str) -> Result<Self> {
        let (mut reader, contents) = Reader::open(path)?;
        let state = reader.message()?;
        let (mut chunks, mut firsts, mut shared) = (Vec::new(), BTreeMap::new(), HashMap::<_, Piece>::new());
        for index in 0..contents.chunk_count as usize {
            let (message, chunk, cells) = (reader.bookmark()?, reader.message::<Chunk>()?, reader.bookmark()?);
            chunk.rows.check().map_err(damaged)?;
            chunk.columns.iter().try_for_each(|column| column.check(chunk.rows.ids.len())).map_err(damaged)?;
            WrittenColumn::check_shares(&chunk.columns, |number| Some(shared.get(&number)?.length)).map_err(damaged)?;
            let mut end = 0;
            for column in &chunk.columns {
                shared.extend(place(column, index, &mut end).filter_map(|(_, share, piece)| match share {
                    Share::First(number) => Some((number, piece)),
                    _ => None,
                }));
            }
            if reader.skip_section()? != end {
                return Err(damaged("a chunk's cells do not match their description"));
            }
            firsts.extend(chunk.rows.ids.first().filter(|_| chunk.partition == partition).map(|&id| (id, index)));
            chunks.push(ChunkPlace { message, cells, is_checked: false });
        }
        reader.check_end()?;
        Ok(Self { state, reader, chunks, firsts, shared, open: BTreeMap::new() })
    }

    /// A cursor must be that of the last page. `passes` is the scan's filter.
    pub fn scan(&mut self, scan: &Scan, passes: impl Fn(&[u8]) -> bool) -> Result<Scanned> {
        scan.check()?;
        let mut unopened = scan.cursor.map_or(0, |cursor| cursor.row);
        if scan.cursor.is_none() {
            self.open.clear();
        }
        let named = HashSet::<&String>::from_iter(scan.named_fields());
        let needed = if scan.needs_all_fields { named.len() } else { 0 };
        let (mut rows, mut load, mut is_over) = (Vec::new(), PageLoad::default(), false);
        while !load.fills(scan) && !is_over {
            let Some(mut row) = self.next_row(&mut unopened)? else {
                is_over = true;
                break;
            };
            row.cells.retain(|cell| {
                (scan.with_unfinished || !cell.is_unfinished) && (scan.fields.is_none() || named.contains(&*cell.field))
            });
            is_over = scan.key.is_some() && scan.key.as_deref() == row.key.as_deref();
            if (scan.key.is_none() || is_over) && row.cells.len() >= needed && passes(&row.tag) {
                row.cells.iter().for_each(|cell| load.add_cell(scan, cell.length()));
                load.add_row(row.tag.len() + row.key.as_deref().map_or(0, str::len));
                rows.push(row);
            }
        }
        let next = (!is_over).then_some(ScanCursor { row: unopened, ..ScanCursor::default() });
        self.read_page(&rows, scan.only_describes, ScanPage { row_count: load.rows, next, ..ScanPage::default() })
    }

    /// Chunks whose first ids are `unopened` or above have not been reached.
    fn next_row(&mut self, unopened: &mut RowId) -> Result<Option<Row>> {
        if let Some((&first, &index)) = self.firsts.range(*unopened..).next()
            && self.open.first_key_value().is_none_or(|(&id, _)| first < id)
        {
            *unopened = first.checked_add(1).ok_or_else(|| damaged("a row's id is too large"))?;
            let rows = self.read_rows(index)?;
            self.open.insert(first, rows);
        }
        let Some((_, mut rows)) = self.open.pop_first() else { return Ok(None) };
        let row = rows.pop_front();
        self.open.extend(rows.front().map(|next| next.id).map(|id| (id, rows)));
        Ok(row)
    }

    fn read_rows(&mut self, index: usize) -> Result<VecDeque<Row>> {
        self.reader.go_to(self.chunks[index].message)?;
        let Chunk { rows: list, columns, .. } = self.reader.message()?;
        let labels = list.optional_keys()?.zip(list.groups.iter()?).zip(list.tags.iter()?);
        let mut rows = VecDeque::from_iter(list.ids.iter().zip(labels).map(|(&id, ((key, group), tag))| Row {
            id,
            key: key.map(Into::into),
            group: group.into(),
            tag: tag.into(),
            cells: Vec::with_capacity(columns.len()),
        }));
        let mut end = 0;
        for column in &columns {
            let field = Arc::new(column.field.clone());
            let formats = Vec::from_iter(column.cells.formats().iter().cloned().map(Arc::new));
            let mut places = place(column, index, &mut end).peekable();
            for (position, (row, cell)) in rows.iter_mut().zip(column.cells.iter()).enumerate() {
                let own = std::iter::from_fn(|| places.next_if(|&(at, ..)| at == position));
                let pieces = own.map(|(_, share, piece)| match share {
                    Share::Again(number) => self.shared[&number],
                    _ => piece,
                });
                row.cells.push(Cell {
                    field: Arc::clone(&field),
                    format: Arc::clone(&formats[cell.format]),
                    shape: cell.shape.into(),
                    pieces: pieces.collect(),
                    is_unfinished: column.unfinished.binary_search(&(position as u32)).is_ok(),
                });
            }
        }
        Ok(rows)
    }

    fn read_page(&mut self, rows: &[Row], only_describes: bool, mut page: ScanPage) -> Result<Scanned> {
        let (mut by_field, mut gathered) = (BTreeMap::<&str, (Holders, Vec<&Cell>)>::new(), Vec::new());
        for (position, row) in (0..).zip(rows) {
            for cell in &row.cells {
                let (holders, cells) = by_field.entry(&cell.field).or_default();
                holders.positions.push(position);
                holders.unfinished_count += u64::from(cell.is_unfinished);
                cells.push(cell);
            }
        }
        for (field, (holders, saved)) in by_field {
            let mut cells = CellsBuilder::default();
            for cell in &saved {
                let format = cells.format(&cell.format);
                cells.push(format, &cell.shape, cell.length());
            }
            let (field, cells) = (field.to_owned(), cells.finish());
            page.holders.push(holders);
            if only_describes {
                page.columns.push(LocatedColumn { field, cells, ..LocatedColumn::default() });
                continue;
            }
            let (mut filling, mut end) = (Filling::new(cells.total_bytes() as usize)?, 0);
            for &piece in saved.iter().flat_map(|cell| &cell.pieces) {
                self.read_piece(piece, filling.piece(end..end + piece.length as usize).as_mut())?;
                end += piece.length as usize;
            }
            gathered.push(Gathered::packed(field, cells, filling.finish()));
        }
        let rows = if only_describes { &[] } else { rows };
        page.rows = RowList {
            ids: rows.iter().map(|row| row.id).collect(),
            has_key: rows.iter().map(|row| row.key.is_some()).collect(),
            keys: rows.iter().map(|row| row.key.as_deref().unwrap_or_default()).collect(),
            tags: rows.iter().map(|row| &row.tag).collect(),
            groups: rows.iter().map(|row| &row.group).collect(),
            issuer: 0,
        };
        Ok((page, gathered))
    }

    fn read_piece(&mut self, piece: Piece, bytes: &mut [u8]) -> Result<()> {
        let ChunkPlace { cells, is_checked, .. } = &mut self.chunks[piece.chunk];
        if !*is_checked {
            self.reader.go_to(*cells)?;
            self.reader.check_section()?;
            *is_checked = true;
        }
        self.reader.read_part(*cells, piece.offset, bytes)
    }
}

//! The view that fills a terminal. Snapshots are taken on another thread, so a silent server never holds up a key.

use std::collections::VecDeque;
use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use crossterm::event::{self, Event, KeyCode, KeyModifiers};
use crossterm::style::{Print, PrintStyledContent, Stylize};
use crossterm::terminal::{self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{cursor, execute, queue};
use headrace::Client;
use headrace_protocol::Result;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::arguments::Arguments;
use super::table::{Line, Style, wrap};
use super::text;
use super::window::Window;
use crate::output::shorten;
use crate::snapshot::Snapshot;

const KEY_WAIT: Duration = Duration::from_millis(50);
/// However long the window is, no more snapshots than about this are kept.
const HISTORY_LENGTH_MAX: u64 = 20;

pub fn is_possible() -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|it| it != "dumb")
}

pub fn run(client: Client, first: Snapshot, arguments: &Arguments) -> Result<()> {
    let is_stopped = Arc::<AtomicBool>::default();
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&is_stopped))?;
    }
    let mut lines = text::report(&arguments.address, Window { before: &first, now: &first });
    let (sender, reports) = mpsc::sync_channel(1);
    let (address, interval) = (arguments.address.clone(), arguments.interval);
    let mut history = History { snapshots: VecDeque::from([first]), span_ms: arguments.window.as_millis() as u64 };
    thread::Builder::new().name("headrace-top".into()).spawn(move || {
        loop {
            thread::sleep(interval);
            if sender.send(history.next_report(&client, &address)).is_err() {
                break;
            }
        }
    })?;

    let (mut screen, mut is_stale) = (Screen::open()?, true);
    while !is_stopped.load(Relaxed) {
        if let Ok(report) = reports.try_recv() {
            (lines, is_stale) = (report, true);
        }
        if std::mem::take(&mut is_stale) {
            screen.draw(&lines)?;
        }
        if event::poll(KEY_WAIT)? {
            match event::read()? {
                Event::Key(key) if matches!(key.code, KeyCode::Char('q') | KeyCode::Esc) => break,
                Event::Key(key) if key.code == KeyCode::Char('c') && key.modifiers == KeyModifiers::CONTROL => break,
                Event::Key(key) => screen.scroll(key.code),
                _ => {}
            }
            is_stale = true;
        }
    }
    Ok(())
}

struct History {
    /// Oldest first.
    snapshots: VecDeque<Snapshot>,
    span_ms: u64,
}

impl History {
    fn next_report(&mut self, client: &Client, address: &str) -> Vec<Line> {
        let now = match Snapshot::take(client) {
            Ok(now) => now,
            Err(cause) => {
                self.snapshots.clear();
                return vec![Line::new(Style::Alert, &format!("{cause}; trying again"))];
            }
        };
        let now_ms = now.controller.uptime_ms;
        // What lies in the future was told by a controller that has been replaced.
        self.snapshots.retain(|it| it.controller.uptime_ms <= now_ms);
        let age_ms = |snapshot: &Snapshot| now_ms - snapshot.controller.uptime_ms;
        while self.snapshots.get(1).is_some_and(|it| age_ms(it) >= self.span_ms) {
            self.snapshots.pop_front();
        }
        let report = text::report(address, Window { before: self.snapshots.front().unwrap_or(&now), now: &now });
        if self.snapshots.back().is_none_or(|it| age_ms(it) >= self.span_ms / HISTORY_LENGTH_MAX) {
            self.snapshots.push_back(now);
        }
        report
    }
}

/// Gives the terminal back as it was when dropped.
struct Screen {
    first_line: usize,
    page_lines: usize,
}

impl Screen {
    fn open() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        let screen = Self { first_line: 0, page_lines: 0 };
        execute!(io::stdout(), EnterAlternateScreen, cursor::Hide).map(|()| screen)
    }

    fn scroll(&mut self, key: KeyCode) {
        self.first_line = match key {
            KeyCode::Up | KeyCode::Char('k') => self.first_line.saturating_sub(1),
            KeyCode::Down | KeyCode::Char('j') => self.first_line + 1,
            KeyCode::PageUp => self.first_line.saturating_sub(self.page_lines),
            KeyCode::PageDown | KeyCode::Char(' ') => self.first_line + self.page_lines,
            _ => self.first_line,
        };
    }

    fn draw(&mut self, lines: &[Line]) -> io::Result<()> {
        let (width, height) =
            terminal::size().map(|(width, height)| (usize::from(width).max(2), usize::from(height)))?;
        // The sentences above the tables are wrapped, and the tables are cut.
        let (sentences, tables) =
            lines.split_at(lines.iter().position(|it| it.style == Style::Heading).unwrap_or(lines.len()));
        let lines: Vec<_> = sentences.iter().flat_map(|line| wrap(line, width)).chain(tables.iter().cloned()).collect();
        self.page_lines = height.saturating_sub(1).max(1);
        self.first_line = self.first_line.min(lines.len().saturating_sub(self.page_lines));

        let mut frame = Vec::new();
        for row in 0..self.page_lines {
            queue!(frame, cursor::MoveTo(0, row as u16), Clear(ClearType::CurrentLine))?;
            let Some(Line { text, style }) = lines.get(self.first_line + row) else { continue };
            let text = shorten(text, width);
            match style {
                Style::Plain => queue!(frame, Print(text))?,
                Style::Heading => queue!(frame, PrintStyledContent(text.bold()))?,
                Style::Alert => queue!(frame, PrintStyledContent(text.bold().red()))?,
            }
        }
        let help = if lines.len() > self.page_lines { "q quits, arrows scroll" } else { "q quits" };
        queue!(frame, cursor::MoveTo(0, self.page_lines as u16), Clear(ClearType::CurrentLine))?;
        queue!(frame, PrintStyledContent(shorten(help, width - 1).dim()))?;
        io::stdout().write_all(&frame).and_then(|()| io::stdout().flush())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        _ = execute!(io::stdout(), cursor::Show, LeaveAlternateScreen);
        _ = terminal::disable_raw_mode();
    }
}

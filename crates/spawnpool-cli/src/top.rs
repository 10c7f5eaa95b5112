//! `spawnpool top`

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Block, Paragraph, Row, Sparkline, Table, Wrap};

use crate::failure::Failure;
use crate::profile::{Profile, Reader, Source};
use crate::report::summary::{OwnerLine, Summary};
use crate::report::text;
use crate::screen::{self, Input, Screen};

const REDRAW: Duration = Duration::from_millis(250);
const REPRINT: Duration = Duration::from_secs(1);
/// A running game writes at least every other second.
const SILENCE: Duration = Duration::from_secs(3);
/// Columns of `OwnerLine::cells`, in the order in which they give way on a narrow screen.
const DISPENSABLE: [usize; 4] = [8, 1, 4, 7];

#[derive(clap::Args)]
#[command(
    after_help = "Press q to leave, and space to pause. Off a terminal it prints a table each second, \
    until the game ends.\n\nExample:\n  SPAWNPOOL_PROFILE=game.jsonl ./game &\n  spawnpool top game.jsonl"
)]
pub(crate) struct TopOptions {
    /// What a running game is recording
    profile: PathBuf,
}

struct Follower<'a> {
    path: &'a Path,
    reader: Reader,
    last_news: Instant,
}

impl Follower<'_> {
    /// Returns whether the file has changed.
    fn catch_up(&mut self) -> Result<bool, Failure> {
        let (before, source) = (self.reader.bytes_read(), Source::live(self.path));
        if self.path.metadata().is_ok_and(|file| file.is_file() && file.len() < before) {
            // The game has been started again.
            self.reader = Reader::open(&source, None)?;
        }
        self.reader.catch_up()?;
        let processes = &self.reader.profile.processes;
        let best = processes.best(None).map_err(Failure::new)?;
        if best != processes.chosen_id() && self.path.is_file() {
            // A launcher has started the game.
            self.reader = Reader::open(&source, best)?;
            self.reader.catch_up()?;
        }
        let has_news = self.reader.bytes_read() != before;
        if has_news {
            self.last_news = Instant::now();
        }
        Ok(has_news)
    }

    fn is_silent(&self) -> bool {
        self.last_news.elapsed() > SILENCE
    }
}

pub(crate) fn run(TopOptions { profile: path }: &TopOptions) -> Result<ExitCode, Failure> {
    let mut follower = Follower {
        path,
        reader: Reader::open(&Source::live(path), None)?,
        last_news: Instant::now(),
    };
    follower.catch_up()?;
    follower.reader.require_header()?;
    if screen::can_show() { show(follower) } else { print(follower) }
}

fn print(mut follower: Follower<'_>) -> Result<ExitCode, Failure> {
    let (mut out, mut has_news) = (io::stdout().lock(), true);
    while !follower.is_silent() {
        if has_news {
            let summary = Summary::of(&follower.reader.profile);
            writeln!(out, "{}", summary.headline())?;
            summary
                .resident
                .iter()
                .try_for_each(|resident| writeln!(out, "{}", resident.end.sentence()))?;
            text::write_owners(&mut out, &summary)?;
            summary.leaks.iter().try_for_each(|leak| writeln!(out, "LEAK? {}", leak.sentence()))?;
            if summary.complete {
                break;
            }
            writeln!(out)?;
        }
        std::thread::sleep(REPRINT);
        has_news = follower.catch_up()?;
    }
    Ok(ExitCode::SUCCESS)
}

fn show(mut follower: Follower<'_>) -> Result<ExitCode, Failure> {
    let (mut screen, mut is_paused) = (Screen::open()?, false);
    let mut summary = Summary::of(&follower.reader.profile);
    loop {
        if !is_paused && follower.catch_up()? {
            summary = Summary::of(&follower.reader.profile);
        }
        let state = match () {
            _ if is_paused => "paused",
            _ if summary.complete => "ended",
            _ if follower.is_silent() => "silent",
            _ => "running",
        };
        screen.draw(|frame| draw(frame, &summary, &follower.reader.profile, state))?;
        match screen.input_before(Instant::now() + REDRAW)? {
            Some(Input::Leave(status)) => return Ok(status),
            Some(Input::Pause) => is_paused = !is_paused,
            None => {}
        }
    }
}

fn draw(frame: &mut Frame<'_>, summary: &Summary, profile: &Profile, state: &str) {
    let leak_lines = summary.leaks.len().min(3) as u16;
    let parts =
        summary.resident.as_ref().map(|resident| resident.end.sentence()).unwrap_or_default();
    let part_lines =
        (parts.len() as u16).div_ceil(frame.area().width.saturating_sub(8).max(1)).min(3);
    let heights = [
        Constraint::Length(1),
        Constraint::Length(part_lines),
        Constraint::Length(leak_lines),
        Constraint::Length(5),
        Constraint::Fill(1),
    ];
    let [title, resident, leaks, history, owners] = Layout::vertical(heights).areas(frame.area());

    let status = format!(" frame {}, {:.1} s, {state}  ", summary.frames, summary.seconds);
    let heading =
        [" spawnpool top ".bold().reversed(), status.into(), "space pauses, q leaves".dim()];
    frame.render_widget(Line::from_iter(heading), title);
    frame.render_widget(Paragraph::new(parts).wrap(Wrap { trim: true }), resident);
    for (leak, row) in summary.leaks.iter().zip(leaks.rows()) {
        frame.render_widget(format!(" LEAK? {}", leak.sentence()).red().bold(), row);
    }

    let columns = history.width.saturating_sub(2);
    let total = |column: u16| {
        let time = (profile.end() as f64 * f64::from(column + 1) / f64::from(columns)) as u64;
        let tops = profile.owners.iter().filter(|owner| owner.path.len() == 1);
        tops.map(|owner| profile.live_bytes(owner).before(time.saturating_add(1)))
            .fold(0, u64::saturating_add)
    };
    // The widget multiplies each value by its height.
    let totals = (0..columns).map(|column| total(column).min(1 << 48));
    let chart = Sparkline::default().data(totals).green();
    frame.render_widget(chart.block(Block::bordered().title(" live bytes over the run ")), history);
    frame.render_widget(table(summary, owners.width, owners.height), owners);
}

fn table(summary: &Summary, width: u16, height: u16) -> Table<'static> {
    const COLUMN: u16 = 9;
    let fitting = usize::from(width.saturating_sub(24) / (COLUMN + 1));
    let hidden =
        &DISPENSABLE[..OwnerLine::TITLES.len().saturating_sub(fitting).min(DISPENSABLE.len())];
    let row = |label: String, cells: [String; 9]| {
        let shown = cells.into_iter().enumerate().filter(|(column, _)| !hidden.contains(column));
        Row::new(
            [Line::from(label)]
                .into_iter()
                .chain(shown.map(|(_, cell)| Line::from(cell).right_aligned())),
        )
    };
    let rows =
        text::largest(&summary.owners, height.saturating_sub(3).into()).into_iter().map(|owner| {
            let is_leaking = summary.leaks.iter().any(|leak| leak.path == owner.path);
            let style = if is_leaking { Style::new().red().bold() } else { Style::new() };
            row("  ".repeat(owner.depth) + &owner.label(), owner.cells()).style(style)
        });
    let numbers =
        std::iter::repeat_n(Constraint::Length(COLUMN), OwnerLine::TITLES.len() - hidden.len());
    Table::new(rows, [Constraint::Fill(1)].into_iter().chain(numbers))
        .header(row("owner".into(), OwnerLine::TITLES.map(String::from)).bold())
        .block(Block::bordered().title(" the largest owners "))
}

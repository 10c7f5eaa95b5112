//! The demo's live view.

mod field;
mod growth;
mod panels;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::Stylize;
use ratatui::text::Line;
use spawnpool::{OwnerKind, ReportEntry};
use spawnpool_sandbox::Game;

use crate::failure::Failure;
use crate::screen::{Input, Screen};
use growth::OwnerGrowth;

const FRAME_TIME: Duration = Duration::from_millis(33);

/// Plays until `frames` are done or the user leaves. `step` plays one, and says how long it took.
pub(crate) fn play(
    game: &mut Game,
    frames: Option<u64>,
    mut step: impl FnMut(&mut Game) -> Duration,
) -> Result<ExitCode, Failure> {
    let mut screen = Screen::open()?;
    let mut growth = OwnerGrowth::default();
    let (mut is_paused, mut step_time) = (false, Duration::ZERO);
    while frames.is_none_or(|frames| game.frames() < frames) {
        let deadline = Instant::now() + FRAME_TIME;
        if !is_paused {
            step_time = step(game);
        }
        screen.draw(|frame| draw(frame, game, &mut growth, step_time, is_paused))?;
        while let Some(input) = screen.input_before(deadline)? {
            match input {
                Input::Leave(status) => return Ok(status),
                Input::Pause => is_paused = !is_paused,
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn draw(
    frame: &mut Frame<'_>,
    game: &mut Game,
    growth: &mut OwnerGrowth,
    step_time: Duration,
    is_paused: bool,
) {
    let (survey, report) = (game.survey(), spawnpool::report());
    growth.observe(game.frames(), report.entries());

    // On a short screen the pools give way, so that every budget is there.
    let has_room = usize::from(frame.area().height) >= report.entries().len() + 13;
    let is_shown = |(_, entry): &(usize, &ReportEntry)| has_room || entry.kind == OwnerKind::Budget;
    let owners: Vec<_> = report.entries().iter().enumerate().filter(is_shown).collect();
    let tree_height = owners.len() as u16 + 3;
    let [title, top, tree] = Layout::vertical([
        Constraint::Length(1),
        Constraint::Min(9),
        Constraint::Length(tree_height),
    ])
    .areas(frame.area());
    let [map, classes] =
        Layout::horizontal([Constraint::Fill(1), Constraint::Length(33)]).areas(top);

    let mut heading = Line::from(vec![
        " spawnpool ".bold().reversed(),
        format!(" frame {}, {:.2} ms  ", game.frames(), step_time.as_secs_f64() * 1e3).into(),
    ]);
    heading.push_span(match growth.suspect(report.entries()) {
        Some(name) => format!(" LEAK? {name} keeps growing ").red().bold().reversed(),
        None if is_paused => "paused; space resumes, q leaves".dim(),
        None => "space pauses, q leaves".dim(),
    });
    frame.render_widget(heading, title);
    frame.render_widget(field::Field { map: game.map(), survey: &survey }, map);
    frame.render_widget(panels::classes(&survey.classes), classes);
    frame.render_widget(panels::budgets(&owners, growth), tree);
}

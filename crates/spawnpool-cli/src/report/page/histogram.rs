//! A pool's sizes against its classes, as inline SVG.

use std::collections::BTreeMap;

use maud::{Markup, html};

use crate::report::summary::Padding;
use crate::units;

const WIDTH: f64 = 960.0;
const LEFT: f64 = 76.0;
const RIGHT: f64 = 24.0;
const TOP: f64 = 12.0;
const BOTTOM: f64 = 26.0;

/// Maps data to the picture.
struct Frame {
    height: f64,
    end: f64,
    top: f64,
}

impl Frame {
    fn x(&self, value: f64) -> f64 {
        (LEFT + (WIDTH - LEFT - RIGHT) * value / self.end).round()
    }

    fn y(&self, value: f64) -> f64 {
        (self.height - BOTTOM - (self.height - BOTTOM - TOP) * value / self.top).round()
    }

    fn draw(&self, marks: Markup) -> Markup {
        html! {
            svg viewBox={ "0 0 " (WIDTH) " " (self.height) } role="img" aria-label="The peak count of each size, and the classes" {
                @for value in [0.0, self.top / 2.0, self.top].map(f64::floor) {
                    line.grid x1=(LEFT) x2=(WIDTH - RIGHT) y1=(self.y(value)) y2=(self.y(value)) {}
                    text x=(LEFT - 8.0) y=(self.y(value) + 4.0) text-anchor="end" { (units::count(value as u64)) }
                }
                (marks)
            }
        }
    }
}

pub(super) fn of(padding: &Padding) -> Markup {
    let mut peaks = BTreeMap::<u64, f64>::new();
    padding.sizes.iter().for_each(|line| *peaks.entry(line.size).or_default() += line.peak as f64);
    let largest =
        padding.sizes.iter().map(|line| line.class.unwrap_or(line.size)).fold(8, u64::max);
    // By the square root, so that small sizes stay apart beside a large one.
    let place = |size: u64| (size as f64).sqrt();
    let frame = Frame {
        height: 150.0,
        end: place(largest),
        top: peaks.values().copied().fold(2.0, f64::max),
    };
    let mut last_label = f64::MIN;
    let mut has_room = |x: f64| {
        x - last_label >= 36.0 && {
            last_label = x;
            true
        }
    };
    let marks = html! {
        @for &class in padding.classes.iter().filter(|&&class| class <= largest) {
            @let x = frame.x(place(class));
            line.class x1=(x) x2=(x) y1=(TOP) y2=(frame.y(0.0) + 4.0) {}
            @if has_room(x) { text x=(x) y=(frame.height - 6.0) text-anchor="middle" { (class) } }
        }
        @for (&size, &peak) in &peaks {
            @let height = (frame.y(0.0) - frame.y(peak)).max(1.0);
            rect x=(frame.x(place(size)) - 5.0) y=(frame.y(0.0) - height) width="5" height=(height) {
                title { (peak) " of " (size) " B" }
            }
        }
    };
    frame.draw(marks)
}

//! Numbers and names, short and harmless enough to show.

pub(crate) fn bytes(count: u64) -> String {
    match scaled(count as f64, 1024.0, ["Ki", "Mi", "Gi", "Ti"]) {
        Some((number, prefix)) => format!("{number} {prefix}B"),
        None => format!("{count} B"),
    }
}

pub(crate) fn count(count: u64) -> String {
    match scaled(count as f64, 1000.0, ["k", "M", "G", "T"]) {
        Some((number, prefix)) => format!("{number}{prefix}"),
        None => count.to_string(),
    }
}

/// Of calls in a frame.
pub(crate) fn rate(calls: f64) -> String {
    if calls < 100.0 { format!("{calls:.1}") } else { count(calls as u64) }
}

pub(crate) fn percent(share: f64) -> String {
    format!("{:.*}%", usize::from(share < 0.095), 100.0 * share)
}

fn scaled(mut value: f64, step: f64, prefixes: [&str; 4]) -> Option<(String, &str)> {
    let mut chosen = None;
    for prefix in prefixes {
        if value >= step {
            value /= step;
            chosen = Some(prefix);
        }
    }
    let decimals = usize::from(value < 99.95);
    chosen.map(|prefix| (format!("{value:.decimals$}"), prefix))
}

/// Control and direction characters would otherwise act on a terminal or a page.
fn is_harmful(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

fn escaped(text: &str, escape: impl Fn(char) -> String) -> String {
    text.chars().fold(String::new(), |mut all, character| {
        if is_harmful(character) {
            all += &escape(character)
        } else {
            all.push(character)
        }
        all
    })
}

/// A user's text, with whatever could act on the reader's screen spelt out.
pub(crate) fn text(text: &str) -> String {
    escaped(text, |character| character.escape_default().collect())
}

pub(crate) fn short_text(name: &str) -> String {
    match name.char_indices().nth(48) {
        Some((end, _)) => text(&name[..end]) + "...",
        None => text(name),
    }
}

/// The same for one line of JSON, which keeps its meaning. A JSON string is then also a TOML key.
pub(crate) fn without_controls(json: &str) -> String {
    escaped(json, |character| format!("\\u{:04x}", u32::from(character)))
}

pub(crate) fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').parse().ok();
    number
        .filter(|percent| (0.0..=1e6).contains(percent))
        .ok_or("expected a number from 0 to 1000000")
}

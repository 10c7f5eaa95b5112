//! Runs the program of `bench/cpp/calls.cpp`, and prints its tables.
//!
//! It writes a line for each row and size, with tabs between the table, its peer, the row, and each pair of runs: our
//! nanoseconds, a space, and the peer's.

use std::process::{Command, Stdio};

use measure::{Ratio, median};

use crate::table::{Figures, print};

fn figures(pairs: &[&str]) -> Figures {
    let number = |text: &str| text.parse::<f64>().expect("it prints numbers");
    let pairs = pairs.iter().map(|pair| pair.split_once(' ').expect("they come in pairs"));
    let pairs = pairs.map(|(ours, peers)| (number(ours), number(peers)));
    let ratios = vec![Ratio::of(pairs.clone().map(|(ours, peers)| peers / ours))];
    Figures { nanoseconds: median(pairs.map(|(ours, _)| ours)), ratios }
}

pub(crate) fn compare(file: &str, words: &[String]) {
    let output =
        Command::new(file).args(words).stderr(Stdio::inherit()).output().expect("the program runs");
    assert!(output.status.success(), "the program failed");
    let text = String::from_utf8_lossy(&output.stdout);
    let lines = Vec::from_iter(text.lines().map(|line| Vec::from_iter(line.split('\t'))));
    for table in lines.chunk_by(|one, next| one[0] == next[0]) {
        let row = |sizes: &[Vec<&str>; 2]| {
            (sizes[0][2].into(), sizes.each_ref().map(|line| figures(&line[3..])))
        };
        print(table[0][0], &[table[0][1]], table.as_chunks().0.iter().map(row));
    }
}

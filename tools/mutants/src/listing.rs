//! Asks cargo-mutants for its mutants, and finds the expression that each one changes.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::process::Command;

use serde::Deserialize;
use syn::spanned::Spanned;
use syn::visit::{self, Visit};
use syn::{BinOp, Expr};

use crate::{Result, output_of};

const QUOTED_CHARS: usize = 60;

pub(crate) struct Mutant {
    pub(crate) id: usize,
    /// It has no line number, so that it outlasts edits elsewhere.
    pub(crate) name: String,
    pub(crate) file: String,
    pub(crate) line: usize,
    /// An expression or a function's statements, and what stands in for it.
    pub(crate) site: Range<usize>,
    pub(crate) replacement: String,
    pub(crate) needs_parentheses: bool,
}

#[derive(Deserialize)]
struct Listed {
    name: String,
    file: String,
    function: Option<serde::de::IgnoredAny>,
    genre: String,
    span: Span,
    replacement: String,
}

#[derive(Deserialize)]
struct Span {
    start: Position,
    end: Position,
}

#[derive(Deserialize)]
struct Position {
    line: usize,
    column: usize,
}

impl Position {
    fn offset_in(&self, source: &str) -> usize {
        let line: usize = source.split_inclusive('\n').take(self.line - 1).map(str::len).sum();
        line + source[line..].chars().take(self.column - 1).map(char::len_utf8).sum::<usize>()
    }
}

/// Every expression of a file, with whether it needs parentheses, or `None` if it binds a name.
#[derive(Default)]
struct Expressions(Vec<(Range<usize>, Option<bool>)>);

fn binds(expression: &Expr) -> bool {
    match expression {
        Expr::Binary(both) if matches!(both.op, BinOp::And(_)) => {
            binds(&both.left) || binds(&both.right)
        }
        other => matches!(other, Expr::Let(_)),
    }
}

impl Visit<'_> for Expressions {
    fn visit_expr(&mut self, expression: &Expr) {
        let needs_parentheses =
            (!binds(expression)).then_some(!matches!(expression, Expr::Match(_)));
        self.0.push((expression.span().byte_range(), needs_parentheses));
        visit::visit_expr(self, expression);
    }
}

impl Listed {
    /// `None` if it cannot stand behind a switch.
    fn place(self, id: usize, source: &str, expressions: &Expressions) -> Option<Mutant> {
        let span = self.span.start.offset_in(source)..self.span.end.offset_in(source);
        let change = self.name.split_once(": ")?.1;
        let mut name = format!("{}: {change}", self.file.split_once("/src/")?.1);
        let (site, needs_parentheses) = if self.genre == "FnValue" {
            (span.clone(), false)
        } else {
            let around =
                expressions.0.iter().filter(|(at, _)| at.start <= span.start && span.end <= at.end);
            let (site, needs_parentheses) = around.min_by_key(|(at, _)| at.len())?;
            let words = Vec::from_iter(source[site.clone()].split_whitespace()).join(" ");
            name += &format!(": `{}`", String::from_iter(words.chars().take(QUOTED_CHARS)));
            (site.clone(), (*needs_parentheses)?)
        };
        let (before, mut after) = (&source[site.start..span.start], &source[span.end..site.end]);
        if self.genre == "StructField" {
            after = after.trim_start_matches(',');
        }
        let replacement = format!("{before}{}{after}", self.replacement);
        syn::parse_str::<Expr>(&replacement).ok()?;
        let (file, line) = (self.file, self.span.start.line);
        Some(Mutant { id, name, file, line, site, replacement, needs_parentheses })
    }
}

/// Also says how many were listed. Those in constants are left out: a switch is thrown too late.
pub(crate) fn list() -> Result<(Vec<Mutant>, usize)> {
    let arguments = "mutants --package spawnpool --list --json --exclude **/tests/*";
    let listed: Vec<Listed> =
        serde_json::from_str(&output_of(Command::new("cargo").args(arguments.split(' ')))?)?;
    let (count, mut files, mut names) = (listed.len(), BTreeMap::new(), HashMap::new());
    let mut mutants = Vec::new();
    for (id, listed) in listed.into_iter().enumerate().filter(|(_, one)| one.function.is_some()) {
        if !files.contains_key(&listed.file) {
            let (source, mut expressions) =
                (std::fs::read_to_string(&listed.file)?, Expressions::default());
            expressions.visit_file(&syn::parse_file(&source)?);
            files.insert(listed.file.clone(), (source, expressions));
        }
        let (source, expressions) = &files[&listed.file];
        let Some(mut mutant) = listed.place(id, source, expressions) else { continue };
        let twins = names.entry(mutant.name.clone()).and_modify(|twins| *twins += 1).or_insert(1);
        if *twins > 1 {
            mutant.name += &format!(" ({twins})");
        }
        mutants.push(mutant);
    }
    Ok((mutants, count))
}

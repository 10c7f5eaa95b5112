//! A copy of the checkout with the mutants woven in, and its builds.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::listing::Mutant;
use crate::weave::Woven;
use crate::{FEATURES, Result, lines_of, output_of};

const SOURCE: &str = "crates/spawnpool/src/";
const PREAMBLE: &str = "#![no_std]\n#![feature(core_intrinsics, const_eval_select)]\n\
    extern crate self as spawnpool;\npub mod switch;";

pub(crate) struct WovenCopy(PathBuf);

impl WovenCopy {
    pub(crate) fn new(folder: &Path) -> Result<Self> {
        let copy = Self(folder.join("tree"));
        copy.write(&format!("{SOURCE}switch.rs"), include_bytes!("../switch.rs"))?;
        Ok(copy)
    }

    /// A file that is the same keeps its time, so that cargo does not build it again.
    fn write(&self, name: &str, contents: &[u8]) -> Result<()> {
        let path = self.0.join(name);
        if !fs::read(&path).is_ok_and(|old| old == contents) {
            fs::create_dir_all(path.parent().unwrap_or(&self.0))?;
            fs::write(path, contents)?;
        }
        Ok(())
    }

    fn weave(&self, mutants: &[Mutant]) -> Result<BTreeMap<String, Woven>> {
        let mut files = BTreeMap::new();
        for name in
            output_of(Command::new("git").args(["ls-files", "-co", "--exclude-standard"]))?.lines()
        {
            let mut contents = fs::read(name)?;
            if name.starts_with(SOURCE) {
                let own = mutants.iter().filter(|mutant| mutant.file == name).collect();
                let woven = Woven::new(str::from_utf8(&contents)?, own);
                // Forced inlining would take minutes. Only the crate root, which has no mutant, changes in length.
                contents = woven
                    .text
                    .replace("inline(always)", "inline        ")
                    .replace("#![no_std]", PREAMBLE)
                    .into();
                files.insert(name.into(), woven);
            }
            self.write(name, &contents)?;
        }
        Ok(files)
    }

    /// Whether it succeeded, and its messages.
    fn cargo(&self, arguments: &str, features: &str) -> Result<(bool, Vec<Value>)> {
        let output = Command::new("cargo")
            .args(arguments.split(' '))
            .args(["--features", features, "--features", "spawnpool/plan,spawnpool/allocator-api2"])
            .args(["--message-format", "json", "--target-dir", "../target"])
            .envs([("RUSTC_BOOTSTRAP", "spawnpool"), ("RUSTFLAGS", "--cap-lints allow")])
            .envs([("CARGO_INCREMENTAL", "0"), ("CARGO_PROFILE_DEV_DEBUG", "line-tables-only")])
            .current_dir(&self.0)
            .output()?;
        let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
        Ok((output.status.success(), messages.collect::<serde_json::Result<_>>()?))
    }

    pub(crate) fn weave_those_that_compile(&self, mut mutants: Vec<Mutant>) -> Result<Vec<Mutant>> {
        let record = self.0.with_file_name("unviable");
        let mut unviable = lines_of(&record);
        for (profile, features) in ["dev", "test"]
            .into_iter()
            .flat_map(|profile| FEATURES.map(|features| (profile, features)))
        {
            loop {
                mutants.retain(|mutant| !unviable.contains(&mutant.name));
                let files = self.weave(&mutants)?;
                let (is_built, messages) = self.cargo(
                    &format!("check --package spawnpool --lib --profile {profile}"),
                    features,
                )?;
                if is_built {
                    break;
                }
                let blamed = [Woven::guilty_of, Woven::suspected_of].map(|blame| {
                    HashSet::<usize>::from_iter(
                        errors(&messages).filter_map(|error| culprit(error, &files, blame)),
                    )
                });
                let blamed =
                    blamed.iter().find(|ids| !ids.is_empty()).ok_or_else(|| describe(&messages))?;
                eprintln!("{} mutants do not compile", blamed.len());
                unviable.extend(
                    mutants
                        .iter()
                        .filter(|one| blamed.contains(&one.id))
                        .map(|one| one.name.clone()),
                );
                fs::write(&record, Vec::from_iter(unviable.iter().map(String::as_str)).join("\n"))?;
            }
        }
        Ok(mutants)
    }

    pub(crate) fn build_tests(&self, features: &str) -> Result<Vec<PathBuf>> {
        let arguments = "build --package spawnpool --package spawnpool-fuzz --tests";
        let (is_built, messages) = self.cargo(arguments, features)?;
        // Those two take long, and no mutant fails them alone.
        let is_wanted = |message: &&Value| {
            !["must_not_compile", "soak"].map(Value::from).contains(&message["target"]["name"])
        };
        let programs =
            messages.iter().filter(is_wanted).filter_map(|message| message["executable"].as_str());
        if is_built {
            Ok(programs.map(PathBuf::from).collect())
        } else {
            Err(describe(&messages).into())
        }
    }
}

fn errors(messages: &[Value]) -> impl Iterator<Item = &Value> {
    messages.iter().map(|message| &message["message"]).filter(|message| message["level"] == "error")
}

fn describe(messages: &[Value]) -> String {
    errors(messages).filter_map(|error| error["rendered"].as_str()).take(5).collect()
}

fn culprit(
    error: &Value,
    files: &BTreeMap<String, Woven>,
    blame: fn(&Woven, usize) -> Option<usize>,
) -> Option<usize> {
    let through_macros =
        |span| std::iter::successors(Some(span), |span: &&Value| span["expansion"].get("span"));
    error["spans"].as_array()?.iter().flat_map(through_macros).find_map(|span| {
        blame(files.get(span["file_name"].as_str()?)?, span["byte_start"].as_u64()? as usize)
    })
}

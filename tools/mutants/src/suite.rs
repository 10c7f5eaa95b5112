//! The tests of one build, with the mutants that each reaches.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::Instant;

use crate::listing::Mutant;
use crate::{Result, lines_of, output_of};

struct Test {
    program: PathBuf,
    name: String,
    seconds: f64,
    /// `None` if it cannot be traced, since that makes system calls.
    reached: Option<HashSet<usize>>,
}

impl Test {
    fn reaches(&self, mutant: &Mutant) -> Option<bool> {
        self.reached.as_ref().map(|reached| reached.contains(&mutant.id))
    }

    /// A mutant can loop or allocate without end, and can leave children behind.
    fn passes(&self, (variable, value): (&str, &str), seconds: f64) -> bool {
        let status = Command::new("timeout")
            .args(["--signal=KILL", &seconds.to_string(), "prlimit", "--as=6000000000", "--core=0"])
            .arg(&self.program)
            .args(["--exact", &self.name])
            .envs([(variable, value), ("RUST_BACKTRACE", "0"), ("PROPTEST_MAX_SHRINK_ITERS", "0")])
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .status();
        status.expect("timeout is installed").success()
    }
}

pub(crate) struct Suite {
    tests: Vec<Test>,
    /// How many mutants of a file each test has caught. It will probably catch more.
    catches: Mutex<HashMap<(String, usize), u32>>,
}

impl Suite {
    pub(crate) fn trace(programs: &[PathBuf], folder: &Path) -> Result<Self> {
        let (mut tests, trace) = (Vec::new(), folder.join("trace"));
        for program in programs {
            for name in output_of(Command::new(program).arg("--list"))?
                .lines()
                .filter_map(|line| line.strip_suffix(": test"))
            {
                let mut test = Test {
                    program: program.clone(),
                    name: name.into(),
                    seconds: 0.0,
                    reached: None,
                };
                std::fs::write(&trace, "")?;
                let time = |test: &Test, setting: (&str, &str)| {
                    let start = Instant::now();
                    test.passes(setting, 120.0).then(|| start.elapsed().as_secs_f64())
                };
                if let Some(seconds) = time(&test, ("MUTANT_TRACE", &trace.to_string_lossy())) {
                    test.seconds = seconds;
                    test.reached =
                        Some(lines_of(&trace).iter().filter_map(|id| id.parse().ok()).collect());
                } else {
                    // One that fails with no mutant would seem to catch them all.
                    test.seconds = time(&test, ("MUTANT", "none"))
                        .ok_or_else(|| format!("{name} fails with no mutant"))?;
                }
                tests.push(test);
            }
        }
        Ok(Self { tests, catches: Mutex::default() })
    }

    pub(crate) fn reaches(&self, mutant: &Mutant) -> bool {
        self.tests.iter().any(|test| test.reaches(mutant) == Some(true))
    }

    pub(crate) fn catches(&self, mutant: &Mutant, mut seconds: f64) -> bool {
        let catches = || self.catches.lock().expect("no thread panics");
        let mut tests = Vec::from_iter(
            self.tests.iter().enumerate().filter(|(_, test)| test.reaches(mutant) != Some(false)),
        );
        tests.sort_by_cached_key(|&(at, test)| {
            (test.seconds * 1e6) as u32
                / (1 + 4 * catches().get(&(mutant.file.clone(), at)).unwrap_or(&0))
        });
        for (at, test) in tests {
            if test.seconds <= seconds {
                seconds -= test.seconds;
                if !test.passes(("MUTANT", &mutant.id.to_string()), 2.0 + 4.0 * test.seconds) {
                    *catches().entry((mutant.file.clone(), at)).or_default() += 1;
                    return true;
                }
            }
        }
        false
    }
}

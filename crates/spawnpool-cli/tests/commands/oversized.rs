//! A file past each limit of each reader. The benchmarks time these too.

pub(crate) const MAP: &str = "type octile\nheight 1\nwidth 2\nmap\n..\n";
pub(crate) const PLAN: &str = "format = 'spawnpool-plan'\nversion = 1\n";
const PROFILE: &str = "{\"format\":\"spawnpool-profile\",\"version\":1}\n";
const MIB: usize = 1 << 20;

pub(crate) struct Case {
    /// It reads the file `big`, and perhaps `small`, which is `MAP`.
    pub(crate) command: &'static str,
    pub(crate) message: &'static str,
    pub(crate) text: fn() -> String,
}

fn owners(count: usize, path: &str) -> String {
    let owner =
        |id| format!("{{\"type\":\"owner\",\"id\":{id},\"kind\":\"budget\",\"path\":[{path}]}}\n");
    PROFILE.to_owned() + &String::from_iter((0..count).map(owner))
}

fn sizes() -> String {
    let peaks = Vec::from_iter((1..=1024).map(|size| format!("[{size},8,1]"))).join(",");
    let line = |name| {
        format!(
            "{{\"type\":\"sizes\",\"kind\":\"pool\",\"name\":\"{name}\",\"classes\":[],\"peaks\":[{peaks}]}}\n"
        )
    };
    PROFILE.to_owned() + &String::from_iter((0..=1024).map(line))
}

const fn case(command: &'static str, message: &'static str, text: fn() -> String) -> Case {
    Case { command, message, text }
}

pub(crate) const CASES: [Case; 15] = [
    case("demo --map big", "the line is over 128 KiB", || ".".repeat(MIB)),
    case("demo --map big", "the file is over 256 MiB", || "\n".repeat(256 * MIB + 1)),
    case("demo --map big", "is more than 67108864 cells", || {
        "height 32768\nwidth 32768\nmap\n".into()
    }),
    case("demo --map big", "ends after 0 of its 8192 rows", || {
        "height 8192\nwidth 8192\nmap\n".into()
    }),
    case("paths small big", "the line is over 128 KiB", || {
        "version 1\n".to_owned() + &"0 ".repeat(MIB)
    }),
    case("paths small big", "the file is over 256 MiB", || " \n".repeat(128 * MIB + 1)),
    case("report big", "the line is over 6 MiB", || PROFILE.to_owned() + &"[".repeat(7 * MIB)),
    case("report big", "recursion limit", || owners(1, &"[".repeat(MIB))),
    case("report big", "over 20000 owners", || owners(20_001, "\"a\"")),
    case("report big", "a path needs 1 to 64 names", || owners(1, &vec!["\"\""; MIB].join(","))),
    case("report big", "the names take over 64 MiB", || {
        owners(65, &format!("{:?}", "a".repeat(MIB)))
    }),
    case("report big", "over 1048576 sizes", sizes),
    case("demo --plan big", "over 4 MiB", || PLAN.to_owned() + &"#".repeat(4 * MIB)),
    case("demo --plan big", "line 3", || format!("{PLAN}a = {}", "[".repeat(4 * MIB - 100))),
    case("demo --plan big", "1 to 256 classes", || {
        format!("{PLAN}heap = {{ capacities = [], classes = [{}] }}", "8,".repeat(2 * MIB - 100))
    }),
];

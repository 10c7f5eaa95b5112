//! Tells the game's own modules from the system's and its drivers, and says what one lacks.

use serde::Serialize;

use super::Profile;

const SYSTEM_FOLDERS: [&str; 10] = [
    "/lib/",
    "/lib64/",
    "/usr/lib/",
    "/usr/lib64/",
    "/system/",
    "/vendor/",
    "/apex/",
    "/run/host/",
    "/nix/store/",
    "c:/windows/",
];
/// In the names of those that a runtime or a container may keep anywhere.
const DRIVERS: [&str; 13] = [
    "libgallium",
    "_dri.so",
    "libllvm",
    "libnvidia",
    "libgl.so",
    "libglx",
    "libegl",
    "libvulkan",
    "libdrm",
    "libx11",
    "libxcb",
    "libwayland",
    "libpulse",
];

/// A module whose calls cannot be shown in full.
#[derive(Serialize)]
pub(crate) struct Unnamed {
    pub(crate) module: String,
    pub(crate) lacks: Lack,
    pub(crate) is_the_games: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Lack {
    /// It is gone, or is another build.
    File,
    Names,
    Lines,
}

/// The path may be another system's.
pub(crate) fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

pub(crate) struct Provenance {
    program: String,
    /// Where that is. A game may be installed among the system's libraries.
    folder: Option<String>,
}

fn normalised(path: &str) -> String {
    path.trim_start_matches(r"\\?\").replace('\\', "/").to_ascii_lowercase()
}

impl Provenance {
    pub(crate) fn of(profile: &Profile) -> Self {
        let name = profile.processes.chosen().map_or("", |process| &process.name);
        let program = profile.code.modules.values().find(|module| file_name(&module.path) == name);
        Self::of_program(program.map_or("", |module| &module.path))
    }

    fn of_program(path: &str) -> Self {
        let program = normalised(path);
        let folder = program.rfind('/').map(|end| program[..=end].to_owned());
        Self {
            folder: folder.filter(|folder| !SYSTEM_FOLDERS.contains(&&**folder) && folder != "/"),
            program,
        }
    }

    pub(crate) fn is_the_games(&self, path: &str) -> bool {
        let path = normalised(path);
        let is_beside = self.folder.as_ref().is_some_and(|folder| path.starts_with(folder));
        let is_the_systems = SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder));
        let is_a_driver = DRIVERS.iter().any(|part| file_name(&path).contains(part));
        path == self.program || !is_a_driver && (is_beside || !is_the_systems)
    }
}

#[test]
fn a_module_is_the_games_unless_it_is_a_driver_or_the_systems() {
    let provenance = Provenance::of_program("/usr/lib/game/game");
    let own =
        ["/usr/lib/game/game", "/usr/lib/game/mods/ai.so", "/home/me/engine.so", r"D:\Game\ai.dll"];
    let others = [
        "/usr/lib/x86_64-linux-gnu/libSDL2.so",
        "/usr/lib/game/libgallium-25.so",
        r"C:\Windows\System32\d3d11.dll",
    ];
    assert!(own.iter().all(|path| provenance.is_the_games(path)));
    assert!(!others.iter().any(|path| provenance.is_the_games(path)));
}

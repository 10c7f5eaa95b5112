"""Builds the C library from this checkout. It needs cargo, and a game that uses the package does not."""

import re
from pathlib import Path
from typing import Any, ClassVar

from conan import ConanFile
from conan.tools.cmake import CMake, CMakeToolchain, cmake_layout
from conan.tools.files import copy, rm, rmdir


class SpawnpoolRecipe(ConanFile):
    name = "spawnpool"
    description = "Pools, arenas and memory budgets for games and simulations"
    license = ("MIT", "Apache-2.0")
    topics = ("allocator", "pool", "arena", "gamedev")
    package_type = "library"
    # Conan replaces the names with an object that has their values.
    settings: Any = ("os", "arch", "compiler", "build_type")
    options: ClassVar = {"shared": [True, False], "checks": [True, False]}
    default_options: ClassVar = {"shared": False, "checks": False}

    @property
    def checkout(self) -> Path:
        return Path(self.recipe_folder).parents[1]

    def set_version(self) -> None:
        manifest = (self.checkout / "Cargo.toml").read_text(encoding="utf-8")
        self.version = re.findall(r'^version = "(.+)"', manifest, re.MULTILINE)[0]

    def export_sources(self) -> None:
        # Cargo reads the manifest of each member of the workspace.
        members = ("crates/*", "fuzz/*", "hosts/*", "packaging/localize-coff/*")
        unneeded = ("target/*", "*/target/*", "*/node_modules/*")
        for pattern in ("CMakeLists.txt", "Cargo.*", "LICENSE-*", "README.md", "docs/*.md", *members):
            copy(self, pattern, self.checkout, self.export_sources_folder, excludes=unneeded)

    def configure(self) -> None:
        self.settings.rm_safe("compiler.cppstd")
        self.settings.rm_safe("compiler.libcxx")

    def package_id(self) -> None:
        # The library is optimised in every build type.
        del self.info.settings.build_type

    def layout(self) -> None:
        cmake_layout(self)

    def generate(self) -> None:
        toolchain = CMakeToolchain(self)
        toolchain.cache_variables["SPAWNPOOL_CHECKS"] = self.has("checks")
        toolchain.generate()

    def build(self) -> None:
        cmake = CMake(self)
        cmake.configure()
        cmake.build()

    def package(self) -> None:
        CMake(self).install()
        package = Path(self.package_folder)
        copy(self, "LICENSE-*", self.source_folder, package / "licenses")
        for folder in ("cmake", "pkgconfig"):
            rmdir(self, package / "lib" / folder)
        static, shared = ("libspawnpool_c.a", "spawnpool_c.lib"), ("*.so*", "*.dylib", "*.dll*")
        for pattern in static if self.has("shared") else shared:
            rm(self, pattern, package, recursive=True)

    def package_info(self) -> None:
        """As in spawnpool-targets.cmake, which Conan replaces, but for the flags that depend on the game's linker."""
        info, system = self.cpp_info, str(self.settings.os)
        is_msvc = self.settings.compiler == "msvc"
        info.libs = ["spawnpool_c.dll" if is_msvc and self.has("shared") else "spawnpool_c"]
        info.defines = ["SPAWNPOOL_CHECKS"] if self.has("checks") else []
        if self.has("shared"):
            return
        info.defines.append("SPAWNPOOL_STATIC")
        flags = []
        if system == "Windows":
            info.system_libs = ["ntdll", "synchronization"]
            flags = [] if is_msvc else ["-Wl,--exclude-libs,libspawnpool_c.a"]
        elif system in ("Macos", "iOS"):
            flags = ["-Wl,-dead_strip"]
        elif system != "Emscripten":
            info.system_libs = ["dl", "m"] if system == "Android" else ["pthread", "dl", "m"]
        info.exelinkflags, info.sharedlinkflags = flags, flags

    def has(self, option: str) -> bool:
        return bool(getattr(self.options, option))

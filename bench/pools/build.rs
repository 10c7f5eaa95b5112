//! Compiles the Boost peer, which needs Debian's libboost-dev or its like.

fn main() {
    println!("cargo::rerun-if-changed=src/boost_pool.cpp");
    println!("cargo::rerun-if-changed=src/loops.hpp");
    cc::Build::new()
        .cpp(true)
        .std("c++17")
        .define("NDEBUG", None)
        .file("src/boost_pool.cpp")
        .compile("boost_pool");
}

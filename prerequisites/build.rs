//! Checks for what librdkafka's build needs. A missing C compiler, pkg-config or OpenSSL is told clearly by others.

use std::env;
use std::process::Command;

fn runs(program: &str) -> bool {
    Command::new(program).arg("--version").output().is_ok()
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system != "linux") {
        println!("cargo::error=trueup builds only for Linux; use a container or a virtual machine");
    }
    let has_cxx = env::var_os("CXX").is_some() || ["g++", "clang++", "c++"].into_iter().any(runs);
    for (is_there, tool, package) in
        [(runs("make"), "`make`", "make"), (runs("bash"), "`bash`", "bash"), (has_cxx, "a C++ compiler", "g++")]
    {
        if !is_there {
            println!(
                "cargo::error=building trueup needs {tool} on the path; on Debian or Ubuntu: apt install {package}"
            );
        }
    }
}

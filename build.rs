//! Scripts run commands by the thousand, and loading the binary is most of what a command costs.

use std::env::{var, var_os};
use std::fs;
use std::path::Path;

const HOT_FUNCTIONS: &str = "link/hot-functions.txt";

fn main() {
    println!("cargo::rerun-if-env-changed=ROTA_PIE");
    println!("cargo::rerun-if-changed={HOT_FUNCTIONS}");
    if var("CARGO_CFG_TARGET_ENV").is_ok_and(|libc| libc == "gnu") {
        // With the unwinder linked in, the C library is the only one left to load.
        println!("cargo::rustc-link-lib=static:+whole-archive,-bundle=gcc_eh");
        // A C module that job_submit.lua loads calls back into Lua.
        println!("cargo::rustc-link-arg-bins=-Wl,--export-dynamic-symbol=lua_*,--export-dynamic-symbol=luaL_*");
        // At a fixed address there are no pointers to relocate. Libraries, heap and stack are still placed at random.
        if var_os("ROTA_PIE").is_none() {
            println!("cargo::rustc-link-arg-bins=-no-pie");
        }
        // Other flags may name a linker that takes no such script, as gold and mold do not.
        let has_own_flags = var("CARGO_ENCODED_RUSTFLAGS").is_ok_and(|flags| flags == "-Csymbol-mangling-version=v0");
        if has_own_flags && var_os("RUSTC_LINKER").is_none() && var("PROFILE").is_ok_and(|name| name == "release") {
            put_hot_functions_together();
        }
    }
}

/// A command runs a hundredth of the code. Spread over the binary, that would be mapped a few functions at a time, along
/// with the code of features that it does not use. The order changes nothing but speed and memory.
fn put_hot_functions_together() {
    let mut script = String::from("SECTIONS { .text.hot : {\n");
    for group in fs::read_to_string(HOT_FUNCTIONS).expect("the list is in the package").split("\n\n") {
        let prefixes = group.lines().filter(|line| !line.starts_with('#'));
        let sections = Vec::from_iter(prefixes.map(|prefix| format!(".text.{prefix}* .text.unlikely.{prefix}*")));
        script += &format!("*({})\n", sections.join("\n"));
    }
    let path = Path::new(&var_os("OUT_DIR").expect("cargo sets it")).join("hot.ld");
    fs::write(&path, script + "} } INSERT BEFORE .text;\n").expect("OUT_DIR takes writes");
    println!("cargo::rustc-link-arg-bins=-T{}", path.display());
}

//! Scripts run commands by the thousand, and loading the binary is most of what a command costs.

use std::env::{var, var_os};

fn main() {
    println!("cargo::rerun-if-env-changed=ROTA_PIE");
    if var("CARGO_CFG_TARGET_ENV").is_ok_and(|libc| libc == "gnu") {
        // With the unwinder linked in, the C library is the only one left to load.
        println!("cargo::rustc-link-lib=static:+whole-archive,-bundle=gcc_eh");
        // A C module that job_submit.lua loads calls back into Lua.
        println!("cargo::rustc-link-arg-bins=-Wl,--export-dynamic-symbol=lua_*,--export-dynamic-symbol=luaL_*");
        // At a fixed address there are no pointers to relocate. Libraries, heap and stack are still placed at random.
        if var_os("ROTA_PIE").is_none() {
            println!("cargo::rustc-link-arg-bins=-no-pie");
        }
    }
}

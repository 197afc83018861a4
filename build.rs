//! Links the binary at a fixed address. Relocating its 24,000 pointers is a third of what a command costs, and scripts
//! run commands by the thousand. Libraries, heap and stack are still placed at random; `ROTA_PIE=1` places it so too.

fn main() {
    println!("cargo::rerun-if-env-changed=ROTA_PIE");
    if std::env::var_os("ROTA_PIE").is_none() && std::env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|libc| libc == "gnu") {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}

//! Benchmarks that need the library's insides. `cargo bench --features internals -- NAME` runs one.

mod priorities;

/// Runs the benchmark that the first argument names, and returns its report.
pub fn run(arguments: &[String]) -> anyhow::Result<String> {
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["priorities"] => priorities::run(),
        _ => anyhow::bail!("name one of: priorities"),
    }
}

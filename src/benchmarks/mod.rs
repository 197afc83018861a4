//! Benchmarks that need the library's insides. `cargo bench --features internals -- NAME` runs one.

mod packing;
mod priorities;

/// Runs the benchmark that the first argument names, and returns its report.
pub fn run(arguments: &[String]) -> anyhow::Result<String> {
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["priorities"] => priorities::run(),
        ["packing", nodes, pods, seed] => packing::run(nodes.as_ref(), pods.as_ref(), seed.parse()?),
        _ => anyhow::bail!("name one of: priorities; packing NODES.csv PODS.csv SEED"),
    }
}

//! Benchmarks that need the library's insides. With the feature `internals`, `rota benchmark NAME` runs one.

mod history;
mod orders;
mod packing;
mod planner;
mod priorities;

/// Runs the benchmark that the first argument names, and returns its report.
pub fn run(arguments: &[&str]) -> anyhow::Result<String> {
    match arguments {
        ["fill-history", directory, jobs] => history::fill(directory.as_ref(), jobs.parse()?),
        ["passes"] => planner::passes(),
        ["why"] => planner::why(),
        ["forecast"] => planner::forecast(),
        ["greedy", log] => orders::greedy(log.as_ref()),
        ["pods", pods] => orders::pods(pods.as_ref()),
        ["priorities"] => priorities::run(),
        ["packing", nodes, pods, seed] => packing::run(nodes.as_ref(), pods.as_ref(), seed.parse()?),
        ["faults", seeds] => crate::simulator::faults::run(match seeds.split_once("..") {
            Some((first, past)) => first.parse()?..past.parse()?,
            None => 0..seeds.parse()?,
        }),
        _ => anyhow::bail!(
            "name one of: passes; why; forecast; priorities; faults SEEDS; packing NODES.csv PODS.csv SEED; \
             greedy LOG.swf; pods PODS.csv"
        ),
    }
}

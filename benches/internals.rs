fn main() -> anyhow::Result<()> {
    // cargo adds `--bench` to the arguments.
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    println!("{}", rota::benchmarks::run(&arguments)?);
    Ok(())
}

fn main() -> std::process::ExitCode {
    rota::main()
}

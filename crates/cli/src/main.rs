fn main() -> std::process::ExitCode {
    headrace_cli::run(std::env::args_os()).into()
}
